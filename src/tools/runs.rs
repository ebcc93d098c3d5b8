//! Which of a file's bytes are tokens.

use std::ops::Range;
use std::path::Path;

use crate::base::Result;
use crate::catalogue::Shard;
use crate::storage::Access;

/// Tokens that lie back to back.
pub struct Run {
    pub first_token: u64,
    pub bytes: Range<u64>,
}

impl Run {
    /// Those of its tokens whose first byte is in `block`.
    pub fn beginning_in(&self, block: &Range<u64>, width: u64) -> Self {
        let Range { start, end } = self.bytes;
        let before = |byte: u64| (byte.clamp(start, end) - start).div_ceil(width);
        let bytes = start + before(block.start) * width..start + before(block.end) * width;
        Self { first_token: self.first_token + before(block.start), bytes }
    }
}

/// In order, the runs that reach into `bytes` of the shard's file. Records have none.
pub fn runs_in(shard: &Shard, bytes: &Range<u64>) -> Result<Vec<Run>> {
    let places = shard.index.as_ref().and_then(|(_, index)| index.places());
    let Some(((file, index), places)) = shard.index.as_ref().zip(places) else {
        return Ok(vec![Run { first_token: 0, bytes: shard.bytes_of(&(0..shard.tokens)) }]);
    };
    if index.notes().is_some() {
        return Ok(Vec::new());
    }
    let file = file.open(Path::new(""), Access::Index)?;
    let documents_begun_before = |byte: u64| -> Result<u64> {
        let mut left = 0..places.len;
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            if (places.get(&file, middle)? as u64) < byte {
                left.start = middle + 1;
            } else {
                left.end = middle;
            }
        }
        Ok(left.start)
    };
    let first = documents_begun_before(bytes.start)?.saturating_sub(1);
    let documents = first..documents_begun_before(bytes.end)?.max(first);
    let mut lengths = Vec::new();
    index.read_lengths(&file, documents.clone(), &mut lengths)?;

    let mut first_token = index.document_start(&file, first)?;
    let mut runs = Vec::new();
    for (place, len) in places.read(&file, &documents)?.zip(lengths) {
        let start = place as u64;
        let end = start.saturating_add(u64::from(len) * shard.dtype.width());
        runs.push(Run { first_token, bytes: start..end });
        first_token += u64::from(len);
    }
    Ok(runs)
}
