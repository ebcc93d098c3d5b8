//! An exact, instant-start token loader for language-model training.
//!
//! What step N holds is a pure function of the plan: the sources and their weights, the sequence
//! length, the global batch size, the seed and the order. Every rank computes it locally, with no
//! index. So all ranks take the same number of steps, and a run resumes at once on any number.
//!
//! ```
//! use pretrain_loader::{Loader, Settings, comm::Solo};
//!
//! let comm = Solo; // or comm::Mpi::init(timeout)?
//! let mut settings = Settings::default();
//! settings.micro_batch_size = 4;
//! settings.use_generated_corpus()?; // or settings.data_path = vec!["corpus".into()]
//!
//! let mut loader = Loader::new(&settings, &comm)?;
//! while let Some(step) = loader.next_step(&comm)? {
//!     for batch in step {
//!         for row in batch?.rows() {
//!             assert_eq!(row.tokens[1..], row.labels[..2047]); // train here
//!         }
//!     }
//! }
//!
//! let mut validation = loader.validation().expect("the corpus has a split");
//! let mut sum = loader.loss_sum();
//! while let Some(step) = validation.next_step(&comm)? {
//!     for batch in step {
//!         for row in batch?.rows() {
//!             sum.add(&row, 2.5 * row.targets as f64); // the row's summed loss
//!         }
//!     }
//! }
//! assert_eq!(sum.reduce(&comm)?.total.loss, 2.5);
//! # Ok::<(), pretrain_loader::Error>(())
//! ```
//!
//! A function that every rank must call says so, and takes a [`Comm`](comm::Comm).
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | train and validate | [`Settings`], [`Loader`], [`LossSum`] |
//! | save and resume | [`State`], or [`Checkpoints`] for a folder |
//! | work with other ranks, and stop them all after one step | [`comm`] |
//! | write a binding, or an adapter for a trainer | [`session`] |
//! | ask about a run or its data without running it | [`Preview`], [`DataSummary`] |
//! | tokenize text, or check every byte of the data | [`prepare`], [`verify`] |
//!
//! # Features
//!
//! All are on by default. `mpi` adds `comm::Mpi`; nothing else needs MPI. `prepare` brings in the
//! tokenizer and the Parquet reader. `object-store` lets data be a URL. `cli` is what only the
//! binary needs.
//!
//! # What stays the same
//!
//! Later releases give the same sample orders, and read this one's states, checkpoints and prepared
//! files. The API is what these pages show, less the wording of messages, the implementations of
//! `clap`'s traits, which are there for the binary, and the form in which an [`Error`] is
//! serialised, which is there for the ranks.

mod base;
mod catalogue;
pub mod comm;
mod discovery;
mod format;
mod layout;
mod loader;
mod order;
mod plan;
pub mod prepare;
mod read;
pub mod session;
mod settings;
mod storage;
mod sys;
mod tools;

pub use crate::base::printable::printable;
pub use crate::base::progress::Traffic;
pub use crate::base::tokens::{Dtype, IGNORE_LABEL, Token};
pub use crate::base::{Error, ErrorKind, Result};
pub use crate::catalogue::{DataSummary, ShardSummary};
pub use crate::format::Format;
pub use crate::loader::{
    Batch, Checkpoints, Loader, Loss, LossSum, Record, Row, SampleId, Step, Validation,
    ValidationLoss,
};
pub use crate::order::dispatch;
pub use crate::plan::{Outline, SourceOutline, SourceUse, StageOutline, State};
pub use crate::read::StallWatch;
pub use crate::settings::{
    Balance, DataPath, Fetch, Io, KeyNames, Order, OutputDtype, Packing, PlanFile, RowKind, Seed,
    Settings, SourceSettings, Split, SplitBy, Stage, StepSet, TextUnit, TooLong, TrainOn,
};
pub use crate::storage::MemoryStore;
pub use crate::sys::trap_bus_errors;
pub use crate::tools::preview::{
    Appearance, Change, FetchCost, Fit, FoundDocument, Phrase, Preview, ShownStep, Span,
};
pub use crate::tools::verify;
