//! Making data, running the binary, and reading what it leaves.

mod fixtures;
mod folder;
mod job;
mod peers;
mod store;
mod stored_runs;
mod trace;

use std::fmt::Display;

use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::{Batch, Loader, Result, Settings};
use proptest::test_runner::{Config, RngSeed};

pub use self::fixtures::*;
pub use self::folder::*;
pub use self::job::*;
pub use self::peers::*;
#[cfg(any(feature = "mpi", feature = "object-store"))]
pub use self::store::*;
pub use self::stored_runs::*;
pub use self::trace::*;

/// The same `cases` on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn assert_mentions(text: impl Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Seeded lengths whose logarithms are normal, as those of real documents nearly are.
pub fn log_normal_lengths(count: usize, median: f64, sigma: f64) -> Vec<usize> {
    let mut state = 1u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    let mut normal = || (0..12).map(|_| uniform()).sum::<f64>() - 6.0;
    (0..count).map(|_| (median * (sigma * normal()).exp()).ceil() as usize).collect()
}

/// Every micro-batch that is left to train on.
pub fn drain(loader: &mut Loader, comm: &dyn Comm) -> Vec<Batch> {
    training_batches(loader, comm).unwrap()
}

pub fn training_batches(loader: &mut Loader, comm: &dyn Comm) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    while let Some(step) = loader.next_step(comm)? {
        batches.extend(step.collect::<Result<Vec<_>>>()?);
    }
    Ok(batches)
}

pub fn validation_batches(loader: &Loader, comm: &dyn Comm) -> Result<Vec<Batch>> {
    let mut validation = loader.validation().unwrap();
    let mut batches = Vec::new();
    while let Some(step) = validation.next_step(comm)? {
        batches.extend(step.collect::<Result<Vec<_>>>()?);
    }
    Ok(batches)
}

/// Each rank's micro-batches, from ranks that are threads.
pub fn drain_ranks(ranks: usize, settings: &Settings) -> Vec<Vec<Batch>> {
    InProcess::run(ranks, |comm| drain(&mut Loader::new(settings, comm).unwrap(), comm))
}

/// The whole validation stream of `settings`, put back together from its rows.
pub fn validation_tokens(settings: &Settings) -> Result<Vec<i64>> {
    let mut tokens = Vec::new();
    for batch in validation_batches(&Loader::new(settings, &Solo)?, &Solo)? {
        for row in batch.rows().filter(|row| row.targets > 0) {
            assert!(tokens.pop().is_none_or(|shared| shared == row.tokens[0]));
            tokens.push(row.tokens[0]);
            tokens.extend(&row.labels[..row.targets]);
        }
    }
    Ok(tokens)
}
