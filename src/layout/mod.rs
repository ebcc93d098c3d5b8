//! From a step's slots to ranks and micro-batches. Nothing here changes what a step holds.

mod assigner;
mod batch_schedule;
mod fit;
mod rank;
#[cfg(test)]
mod tests;

pub use self::assigner::Assigner;
pub use self::batch_schedule::{BatchPosition, BatchSchedule};
pub use self::fit::rank_counts_that_fit;
pub use self::rank::Layout;
