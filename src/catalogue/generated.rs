//! A corpus for trying things out. It is an ordinary raw token file that lives in memory, so it
//! takes the same path through the loader as real data, and leaves nothing behind.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::order::mix;
use crate::settings::Settings;
use crate::storage::disk;

const FEWEST_TOKENS: u64 = 1 << 22;
const MOST_TOKENS: u64 = 1 << 27;
/// GPT-2's.
const VOCAB_SIZE: u64 = 50_257;

impl Settings {
    /// Points these settings at a generated corpus, splits validation data off it, and allows
    /// padding, so that any number of ranks works. Set the sizes first.
    ///
    /// The corpus is the same in every process. It has 4 Mi tokens, or two steps' worth if that is
    /// more, up to 128 Mi, and stays in memory until the process ends. Its ids are below 50,257, or
    /// below a smaller `vocab_size`.
    pub fn use_generated_corpus(&mut self) -> Result<()> {
        let step = self.global_batch_size.saturating_mul(self.seq_length as u64);
        let tokens = step.saturating_mul(2).clamp(FEWEST_TOKENS, MOST_TOKENS);
        let vocab_size = self.vocab_size.map_or(VOCAB_SIZE, |size| size.clamp(1, VOCAB_SIZE));
        let path =
            disk::create_anonymous("generated-corpus", |file| generate(file, tokens, vocab_size))
                .map_err(|cause| Error::io("write", Path::new("the generated corpus"), &cause))?;

        self.data_path = vec![path.into()];
        self.dtype = Some(Dtype::Uint16);
        self.allow_padding = true;
        if self.split.is_none() && self.valid_data_path.is_empty() {
            self.split = "95,5".parse().ok();
        }
        Ok(())
    }
}

/// Low ids are far more frequent than high ones, so a model has something to learn.
fn generate(file: impl Write, tokens: u64, vocab_size: u64) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    for position in 1..=tokens {
        let random = mix(position);
        let token = ((random >> 32) * vocab_size) >> 32 >> (random % 16);
        writer.write_all(&(token as u16).to_le_bytes())?;
    }
    writer.flush()
}
