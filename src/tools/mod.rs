//! Looking at a run or its data without running it: `plan`, `show`, `find` and `verify`.

pub mod preview;
mod runs;
pub mod verify;
