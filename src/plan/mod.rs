//! From a step to its samples, and from a sample to the spans of shards that it is made of.
//!
//! It is a pure function of the settings and of the documents' lengths, which it is given as a
//! [`ShardIndex`](crate::order::ShardIndex). No ranks, threads, files or tokens come into it.
//!
//! ```text
//! step ─Timeline→ draws ─Blend→ a source's nth draw ─PassOrder→ sample ─Packer→ spans
//! ```

mod blend;
mod build;
mod changes;
mod course;
mod masking;
mod outline;
mod pass_order;
mod peer;
mod resume;
mod source;
mod source_sampler;
mod stages;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod timeline;
mod warnings;
mod weighted_blend;

pub use self::masking::{ExclusionList, Masking};
pub use self::outline::{Outline, SourceOutline, SourceUse, StageOutline};
pub use self::source::{Identity, Source};
pub use self::state::State;
pub use self::steps::{LeftOut, Plan, Sample, StepPlan};
pub use self::timeline::Remainder;
pub use self::warnings::warn_of_surprises;
