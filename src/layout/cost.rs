//! What a step is dealt by.

/// Of a sample, or of a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// What it takes of a budget: its inputs, or its duration in nanoseconds.
    pub size: u64,
    /// What the replicas should have equally much of.
    pub work: u64,
}

/// One replica's micro-batches of a step, each a list of the step's groups. An empty one is padding.
pub type MicroBatches = Vec<Vec<usize>>;
