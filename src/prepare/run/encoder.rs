//! From records' texts to documents of tokens.

use std::path::Path;

use tokenizers::pipeline::PipelineToken;

use super::job::{Eod, Job};
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::prepare::input::{Chunk, Schema, describe_position};
use crate::prepare::output::{Documents, OutputFormat};
use crate::prepare::tokenizer::Tokenizer;

/// Threads share the heartbeat, so they do not touch it for every short record.
const TEXT_BETWEEN_BEATS: usize = 32 << 10;

pub struct Encoder {
    pub tokenizer: Tokenizer,
    pub dtype: Dtype,
    pub bos_token: Option<u32>,
    pub eod_token: Option<u32>,
    schema: Schema,
}

impl Encoder {
    pub fn new(job: &Job, tokenizer_json: &str) -> Result<Self> {
        let tokenizer = Tokenizer::parse(&job.tokenizer, tokenizer_json)?;
        let vocab_size = tokenizer.vocab_size;
        let bos_token = job.bos_token;
        let eod_token = match &job.eod_token {
            Some(Eod::Own(configured)) => Some(tokenizer.end_token(configured.as_deref())?),
            Some(Eod::Given(token)) => Some(*token),
            None => None,
        };
        for (flag, token) in [("--bos-token", bos_token), ("--eod-token", eod_token)] {
            if let Some(token) = token.filter(|&token| u64::from(token) >= vocab_size) {
                return Err(Error::settings(format!(
                    "{flag} is {token}, but the tokenizer {} has only the ids below {vocab_size}",
                    job.tokenizer
                )));
            }
        }
        let dtype = OutputFormat::of(&job.schema).dtype_for(vocab_size);
        Ok(Self { tokenizer, dtype, bos_token, eod_token, schema: job.schema.clone() })
    }

    /// Tokenizes a `chunk` of the file at `path`.
    pub fn encode(
        &self,
        chunk: Chunk<'_>,
        path: &Path,
        heartbeat: &Heartbeat,
    ) -> Result<Documents> {
        let mut documents = Documents::default();
        let mut tokens = Vec::new();
        let mut text_since_beat = 0;
        chunk.records.for_each(&mut |position, texts| {
            let added = texts.and_then(|texts| {
                text_since_beat += texts.iter().map(|text| text.len() + 1).sum::<usize>();
                self.add(&texts, &mut tokens, &mut documents)
            });
            if let Err(problem) = added {
                let place = describe_position(path, position, heartbeat)?;
                return Err(Error::file(path, format!("{place}: {problem}")));
            }
            if text_since_beat >= TEXT_BETWEEN_BEATS {
                text_since_beat = 0;
                heartbeat.beat()?;
            }
            Ok(())
        })?;
        Ok(documents)
    }

    /// Adds one record's documents. A prompt is tokenized by itself, so that no token lies across
    /// the mask's edge and both responses of a pair follow the same tokens.
    fn add(
        &self,
        texts: &[&str],
        tokens: &mut Vec<PipelineToken>,
        documents: &mut Documents,
    ) -> Result<(), String> {
        let (prompt, responses) = texts.split_at(self.schema.has_prompt().into());
        tokens.clear();
        tokens.extend(self.bos_token.map(PipelineToken::from));
        if let [prompt] = prompt {
            self.tokenizer.encode(prompt, tokens)?;
        }
        let masked = tokens.len();
        for response in responses {
            tokens.truncate(masked);
            self.tokenizer.encode(response, tokens)?;
            if tokens.len() == masked && !self.schema.is_masked() {
                // Megatron keeps an empty text as a document, and gives it no separator.
                tokens.clear();
            } else {
                tokens.extend(self.eod_token.map(PipelineToken::from));
            }
            self.store(PipelineToken::cast_slice(tokens), masked, documents)?;
        }
        Ok(())
    }

    /// The first `masked` of the `ids` are no targets.
    fn store(&self, ids: &[u32], masked: usize, documents: &mut Documents) -> Result<(), String> {
        let len = i32::try_from(ids.len())
            .map_err(|_| format!("it has {} tokens; a document must have under 2^31", ids.len()))?;
        documents.lengths.extend(len.to_le_bytes());
        if self.dtype == Dtype::Uint16 {
            documents.tokens.extend(ids.iter().flat_map(|&id| (id as u16).to_le_bytes()));
        } else {
            documents.tokens.extend(ids.iter().flat_map(|&id| id.to_le_bytes()));
        }
        if self.schema.is_masked() {
            documents.mask.extend((0..ids.len()).map(|place| u8::from(place >= masked)));
        }
        Ok(())
    }
}
