//! Whether a run is of tokens or of records.

/// What the rows of a run hold. A run has only one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowKind {
    /// `seq_length` tokens, and their labels.
    Tokens,
    /// A [`Record`](crate::Record) each, which counts as one target.
    Records,
}

impl RowKind {
    /// What one target is called: "token" or "record".
    pub fn unit(self) -> &'static str {
        match self {
            Self::Tokens => "token",
            Self::Records => "record",
        }
    }
}
