//! The tokens that a batch may hold.

use std::fmt;

use super::{Dtype, IGNORE_LABEL};

/// A token must be in `0..end`.
#[derive(Clone, Copy)]
pub struct TokenLimit {
    pub end: u64,
    /// The output type, if that is what sets it, rather than the vocabulary.
    output: Option<Dtype>,
}

impl TokenLimit {
    pub fn of_vocabulary(size: u64) -> Self {
        Self { end: size, output: None }
    }

    /// What `output` can hold of the `stored` types, unless that is everything. In an unsigned
    /// type, an ignored label takes the place of a token.
    pub fn of_output(
        output: Dtype,
        mut stored: impl Iterator<Item = Dtype>,
        may_ignore_labels: bool,
    ) -> Option<Self> {
        let end = match output {
            Dtype::Uint16 | Dtype::Uint32 if may_ignore_labels => {
                (1 << (8 * output.width())) - IGNORE_LABEL.unsigned_abs()
            }
            _ if stored.all(|dtype| output.contains(dtype)) => return None,
            Dtype::Int32 => 1 << 31,
            _ => 1 << 63,
        };
        Some(Self { end, output: Some(output) })
    }
}

/// What is wrong with a token beyond it, and the first thing to try.
impl fmt::Display for TokenLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.end;
        match self.output {
            None => write!(f, "outside the vocabulary 0..{end}; raise --vocab-size"),
            Some(dtype) => write!(
                f,
                "outside 0..{end}, which is all that {dtype} holds beside the label \
                 {IGNORE_LABEL}; give a wider --output-dtype"
            ),
        }
    }
}
