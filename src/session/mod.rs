//! What a language binding, or an adapter for a trainer, is built on. The binary and the Python
//! package are both thin over it. A training loop in Rust needs only [`Loader`](crate::Loader).
//!
//! A [`Session`] is a loader whose caller holds no borrow between calls. So it can sit behind an
//! object of another language, or be driven by a trainer's hooks.
//!
//! ```
//! use std::time::Instant;
//!
//! use pretrain_loader::session::{Options, RankSpec, Session, Stats};
//! use pretrain_loader::{Settings, comm::Solo};
//!
//! let mut settings = Settings::default();
//! settings.train_iters = Some(3);
//! settings.use_generated_corpus()?;
//! let mut options = Options::default();
//! options.rank = Some(RankSpec::from_launcher()?);
//!
//! let comm = Solo; // or the trainer's own transport, as a `Comm`
//! let mut session = Session::new(&settings, &options, &comm)?;
//! let mut stats = Stats::default();
//! while let Some(step) = session.next_step(&comm)? {
//!     for _ in 0..step.micro_batches {
//!         let asked = Instant::now();
//!         let batch = session.next_batch_of(&step)?.expect("the step has so many");
//!         stats.count_wait(asked);
//!         stats.count_batch(batch.info());
//!         // Train here, and divide the summed loss by `step.global_targets()?.max(1)`.
//!     }
//!     let has_been_signalled = false;
//!     if session.should_stop(has_been_signalled, &comm)? {
//!         break;
//!     }
//! }
//! assert_eq!(stats.steps, 3);
//!
//! let mut validation = session.validation().expect("the corpus has a split");
//! while let Some(batch) = validation.next_batch(&comm)? {
//!     let losses: Vec<_> = batch.rows().map(|row| 2.5 * row.targets as f64).collect();
//!     validation.add(batch.info(), &losses)?;
//! }
//! assert_eq!(validation.reduce(&comm)?.total.loss, 2.5);
//! session.finish(&comm)?;
//! # Ok::<(), pretrain_loader::Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | place a rank as the trainer does | [`RankSpec`], in [`Options`] |
//! | take steps and micro-batches | [`Session`], [`StepInfo`] |
//! | validate, with a sum that refuses mistakes | [`ValidationPass`] |
//! | hand a batch's arrays to another language | [`Batch::export`](crate::Batch::export) |
//! | answer questions while the session waits | [`PlanView`], [`Stats`] |
//! | end a wait on Ctrl-C | [`interruptible`] |
//! | order a dataset that this crate does not read | [`BatchSampler`] |

mod cursor;
mod stats;
mod training;
mod validation;

pub use self::cursor::StepInfo;
pub use self::stats::Stats;
pub use self::training::{Options, Session};
pub use self::validation::ValidationPass;
pub use crate::base::interrupt::interruptible;
pub use crate::loader::{
    BatchInfo, BatchSampler, Dataset, Extent, IndexBatch, IndexBatches, PlanView, RankSpec,
    RawArray, RawArrays, RowInfo,
};
