//! The `windows` packing: sample k is the L + 1 tokens from k·L. Neighbours share one token, so
//! every token but the first is a label exactly once.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    tokens: u64,
    seq_length: u64,
}

impl Windows {
    pub fn new(tokens: u64, seq_length: usize) -> Self {
        Self { tokens, seq_length: seq_length as u64 }
    }

    /// The number of full-length samples.
    pub fn whole(self) -> u64 {
        self.tokens.saturating_sub(1) / self.seq_length
    }

    /// The labels after the last full-length sample. They make sample number `self.whole()`.
    pub fn tail(self) -> u64 {
        self.tokens.saturating_sub(1) % self.seq_length
    }

    /// The samples that hold any token of `span`. They may include the short one.
    pub fn touching(self, span: Range<u64>) -> Range<u64> {
        if span.is_empty() {
            return 0..0;
        }
        span.start.saturating_sub(1) / self.seq_length..span.end.div_ceil(self.seq_length)
    }

    pub fn span(self, sample: u64) -> Range<u64> {
        let start = sample * self.seq_length;
        start..self.tokens.min(start + self.seq_length + 1)
    }
}
