//! From a step's slots to ranks and micro-batches. Nothing here changes what a step holds.

mod assigner;
mod batch_schedule;
mod cost;
mod duration_budget;
mod fit;
mod rank;
#[cfg(test)]
mod tests;
mod token_budget;

pub use self::assigner::Assigner;
pub use self::batch_schedule::{BatchPosition, BatchSchedule};
pub use self::cost::Cost;
pub use self::fit::rank_counts_that_fit;
pub use self::rank::{Layout, RankAssignment};
