//! The peers' orders, which unlike ours need tables. Once it is built, a plan that follows a peer
//! is only one whose blend, passes or windows are listed.

mod megatron;
pub mod order;
mod tables;
