//! Telling files apart by three blocks: the first, the middle one and the last.
//!
//! Two hashes are made of them. Both are stored, so neither can give way to the other.

use twox_hash::XxHash3_64;

use super::blob::{Blob, ReadAt};
use crate::base::Result;

const BLOCK: u64 = 4096;

/// Of what `file` holds from `offset` on. Saved states depend on it.
pub fn hash_samples(file: &Blob, offset: u64) -> Result<u64> {
    Ok(XxHash3_64::oneshot(&read_samples(file, offset, BLOCK)?.concat()))
}

/// Of an input of `prepare`. The names of cached copies depend on it.
#[cfg(feature = "prepare")]
pub fn hash_text_samples(file: &Blob) -> Result<u64> {
    let samples = read_samples(file, 0, 1)?;
    Ok(samples.iter().fold(0, |hash, sample| XxHash3_64::oneshot_with_seed(hash, sample)))
}

/// The middle block begins a multiple of `alignment` after `offset`.
fn read_samples(file: &Blob, offset: u64, alignment: u64) -> Result<Vec<Vec<u8>>> {
    let len = file.len() - offset;
    let block = BLOCK.min(len);
    let last = len - block;
    let starts = [0, last / 2 / alignment * alignment, last];
    if file.version().is_some() {
        // One round trip in place of three.
        for start in starts {
            file.will_need(offset + start..offset + start + block);
        }
    }
    let mut samples = Vec::new();
    for start in starts {
        let mut sample = vec![0; block as usize];
        file.read_into(offset + start, &mut sample)?;
        samples.push(sample);
    }
    Ok(samples)
}
