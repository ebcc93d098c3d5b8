//! The tokens that a batch may hold.

use std::fmt;

use crate::{Dtype, IGNORE_LABEL};

/// A token must be in `0..end`.
#[derive(Clone, Copy)]
pub struct Ceiling {
    pub end: u64,
    /// The output type, if that is what sets it, rather than the vocabulary.
    output: Option<Dtype>,
}

impl Ceiling {
    pub fn of_vocabulary(size: u64) -> Self {
        Self { end: size, output: None }
    }

    /// The lowest that applies, if any does. In an unsigned type, an ignored label takes the place
    /// of a token.
    pub fn new(
        vocab_size: Option<u64>,
        stored: Dtype,
        output: Dtype,
        may_ignore_labels: bool,
    ) -> Option<Self> {
        let end = match output {
            Dtype::Int32 if !output.contains(stored) => Some(1 << 31),
            Dtype::Uint16 | Dtype::Uint32 if may_ignore_labels => {
                Some((1 << (8 * output.width())) - IGNORE_LABEL.unsigned_abs())
            }
            _ => None,
        };
        let of_output = end.map(|end| Self { end, output: Some(output) });
        vocab_size.map(Self::of_vocabulary).into_iter().chain(of_output).min_by_key(|it| it.end)
    }
}

/// What is wrong with a token beyond it, and the first thing to try.
impl fmt::Display for Ceiling {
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
