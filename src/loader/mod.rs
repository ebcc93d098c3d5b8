//! One rank's batches, threads, state and validation.

mod batch;
mod checkpoint;
mod loss;
mod plan_file;
mod plan_view;
mod prefetch;
mod rank_spec;
pub mod run_plan;
mod sampler;
mod shared_settings;
mod steps;
mod training;

pub use self::batch::Batch;
pub use self::batch::array::ArrayView;
pub use self::batch::buffers::Arrays;
pub use self::batch::row::{Record, Row, SampleId};
pub use self::checkpoint::Checkpoints;
pub use self::loss::{Loss, LossSum, ValidationLoss};
pub use self::plan_view::{Extent, PlanView};
pub use self::rank_spec::RankSpec;
pub use self::sampler::{BatchSampler, IndexBatch, IndexBatches};
pub use self::steps::{Step, Validation};
pub use self::training::Loader;
pub(crate) use self::training::whole_step;
