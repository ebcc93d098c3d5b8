//! From a request to finished files, on all ranks together.
//!
//! Rank 0 probes the inputs, and sends the others the `Job`. Any thread of any rank tokenizes a
//! chunk, and stores it: at its place in the output if that is known, and else in its rank's journal.
//! When all chunks are done the ranks place the rest side by side, and one rank gives the files their
//! names.
//!
//! No cut depends on ranks or threads, so a later launch can use whatever chunks it finds.

mod assignment;
mod attempt;
mod bad_records;
mod encoder;
mod job;
mod make;
mod record_encoder;
mod tokenize;

#[cfg(test)]
pub use self::job::Job;
pub use self::make::make;
