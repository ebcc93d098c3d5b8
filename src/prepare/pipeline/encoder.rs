//! From records' texts to documents of tokens.

use tokenizers::pipeline::PipelineToken;

use super::job::{Eod, Job};
use super::journal::Body;
use super::shape::Shape;
use super::tokenizer::Tokenizer;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};

/// Threads share the pulse, so they do not touch it for every short record.
const TEXT_BETWEEN_BEATS: usize = 32 << 10;

pub struct Encoder {
    pub tokenizer: Tokenizer,
    pub dtype: Dtype,
    pub bos_token: Option<u32>,
    pub eod_token: Option<u32>,
    shape: Shape,
}

impl Encoder {
    pub fn new(job: &Job, tokenizer_json: &str) -> Result<Self> {
        let tokenizer = Tokenizer::parse(&job.tokenizer, tokenizer_json)?;
        let (bos_token, vocab_size) = (job.bos_token, tokenizer.vocab_size);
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
        // Each format's own writer chooses so.
        let dtype = match job.shape.is_masked() {
            false if vocab_size < 65_500 => Dtype::Uint16,
            false => Dtype::Int32,
            true if vocab_size <= 65_536 => Dtype::Uint16,
            true => Dtype::Uint32,
        };
        Ok(Self { tokenizer, dtype, bos_token, eod_token, shape: job.shape.clone() })
    }
}

/// The documents of one piece.
pub struct Documents<'a> {
    encoder: &'a Encoder,
    heartbeat: &'a Heartbeat,
    body: Body,
    tokens: Vec<PipelineToken>,
    text_since_beat: usize,
}

impl<'a> Documents<'a> {
    pub fn new(encoder: &'a Encoder, heartbeat: &'a Heartbeat) -> Self {
        Self { encoder, heartbeat, body: Body::default(), tokens: Vec::new(), text_since_beat: 0 }
    }

    pub fn shape(&self) -> &'a Shape {
        &self.encoder.shape
    }

    pub fn heartbeat(&self) -> &'a Heartbeat {
        self.heartbeat
    }

    /// `texts` has one for each of the shape's keys. A prompt is tokenized by itself, so that no
    /// token lies across the mask's edge and both responses of a pair follow the same tokens.
    pub fn add(&mut self, texts: &[impl AsRef<str>]) -> Result<(), String> {
        let Encoder { tokenizer, bos_token, eod_token, shape, .. } = self.encoder;
        let (prompt, responses) = texts.split_at(shape.has_prompt().into());
        self.tokens.clear();
        self.tokens.extend(bos_token.map(PipelineToken::from));
        prompt.iter().try_for_each(|text| tokenizer.encode(text.as_ref(), &mut self.tokens))?;
        let masked = self.tokens.len();
        for response in responses {
            self.tokens.truncate(masked);
            tokenizer.encode(response.as_ref(), &mut self.tokens)?;
            if self.tokens.len() == masked && !shape.is_masked() {
                // Megatron keeps an empty text as a document, and gives it no separator.
                self.tokens.clear();
            } else {
                self.tokens.extend(eod_token.map(PipelineToken::from));
            }
            self.store(masked)?;
        }
        self.text_since_beat += texts.iter().map(|text| text.as_ref().len() + 1).sum::<usize>();
        Ok(())
    }

    /// To be called after each record.
    pub fn beat(&mut self) -> Result<()> {
        if self.text_since_beat >= TEXT_BETWEEN_BEATS {
            self.text_since_beat = 0;
            self.heartbeat.beat()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Body {
        self.body
    }

    fn store(&mut self, masked: usize) -> Result<(), String> {
        let (ids, body) = (PipelineToken::cast_slice(&self.tokens), &mut self.body);
        let len = i32::try_from(ids.len())
            .map_err(|_| format!("it has {} tokens; a document must have under 2^31", ids.len()))?;
        body.lengths.extend(len.to_le_bytes());
        match self.encoder.dtype.width() {
            2 => body.tokens.extend(ids.iter().flat_map(|&id| (id as u16).to_le_bytes())),
            _ => body.tokens.extend(ids.iter().flat_map(|&id| id.to_le_bytes())),
        }
        if self.encoder.shape.is_masked() {
            body.mask.extend((0..ids.len()).map(|place| u8::from(place >= masked)));
        }
        Ok(())
    }
}
