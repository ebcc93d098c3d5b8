//! One rank's batches, threads, state and validation.

mod batch;
mod checkpoint;
mod costs;
mod loss;
mod masks;
mod notices;
mod plan_file;
mod plan_view;
mod prefetch;
mod rank_spec;
#[cfg(test)]
mod remote_tests;
pub mod run_plan;
mod sampler;
mod shared_settings;
mod steps;
mod training;
mod whole_step;

pub use self::batch::array::RawArray;
pub use self::batch::buffers::RawArrays;
pub use self::batch::row::{Record, Row, RowInfo, SampleId};
pub use self::batch::{Batch, BatchInfo};
pub use self::checkpoint::Checkpoints;
pub(crate) use self::costs::Costs;
pub use self::loss::{Loss, LossSum, ValidationLoss};
pub(crate) use self::masks::MOST_EXCLUDED;
pub use self::plan_view::{Extent, PlanView};
pub use self::prefetch::lookahead::Pace;
pub use self::rank_spec::RankSpec;
pub(crate) use self::rank_spec::{needs_group, uncounted_targets};
pub use self::sampler::{BatchSampler, Dataset, IndexBatch, IndexBatches};
pub use self::steps::{Step, Validation};
pub use self::training::Loader;
pub(crate) use self::whole_step::{prepare_step, whole_step};
