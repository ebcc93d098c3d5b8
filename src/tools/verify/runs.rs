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
    let scattered =
        shard.index.as_ref().and_then(|(file, index)| Some((file, index, index.places()?)));
    let Some((file, index, places)) = scattered else {
        return Ok(vec![Run { first_token: 0, bytes: shard.bytes_of(&(0..shard.tokens)) }]);
    };
    if index.notes().is_some() {
        return Ok(Vec::new());
    }
    let file = file.open(Path::new(""), Access::Index)?;
    let begun_before = |byte: u64| -> Result<u64> {
        let mut left = 0..places.len;
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            left = if (places.get(&file, middle)? as u64) < byte {
                middle + 1..left.end
            } else {
                left.start..middle
            };
        }
        Ok(left.start)
    };
    let first = begun_before(bytes.start)?.saturating_sub(1);
    let documents = first..begun_before(bytes.end)?.max(first);
    let (mut first_token, mut lengths) = (index.document_start(&file, first)?, Vec::new());
    index.read_lengths(&file, documents.clone(), &mut lengths)?;
    let run = |(place, len): (i64, u32)| {
        let (start, len) = (place as u64, u64::from(len));
        first_token += len;
        Run {
            first_token: first_token - len,
            bytes: start..start.saturating_add(len * shard.dtype.width()),
        }
    };
    Ok(places.read(&file, &documents)?.zip(lengths).map(run).collect())
}
