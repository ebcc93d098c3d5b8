//! How a command ends.

/// How a command ended, if not with an error. Its number is the exit status.
#[derive(Clone, Copy)]
pub enum Outcome {
    Done = 0,
    FoundProblems = 1,
    /// `EX_TEMPFAIL`: run me again.
    Stopped = 75,
}
