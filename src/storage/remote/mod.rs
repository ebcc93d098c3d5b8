//! The back end for object stores and web servers.
//!
//! From the wire up:
//!
//! | file | job |
//! |---|---|
//! | `transport`, `odd_keys` | one HTTP request, and what its answer means |
//! | `stores`, `aws_profile` | each store's endpoint and credentials |
//! | `failure` | why a request failed, in words that hold no secret |
//! | `retry` | trying again, and sending a second request beside a slow one |
//! | `bucket` | listing, and getting a range of one version of an object |
//! | `pending` | work on the network's threads, which any other thread can wait for |
//! | `piece` | a range that is on its way, or has come |
//! | `rows`, `pages`, `streams` | which pieces to ask for and to keep, by the kind of access |
//! | `object` | all that, as a `Backend` and its `Object`s |
//! | `process` | the threads, the cache and the connections that a process has |

mod aws_profile;
mod bucket;
mod failure;
mod object;
mod odd_keys;
mod pages;
mod pending;
mod piece;
mod process;
mod retry;
mod rows;
mod stores;
mod streams;
mod transport;

pub use self::process::{backend_at, connect};
