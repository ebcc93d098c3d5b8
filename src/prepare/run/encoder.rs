//! From records' texts to documents of tokens.

use std::path::Path;
use std::sync::Mutex;

use tokenizers::pipeline::PipelineToken;

use super::bad_records::BadRecordLimit;
use super::job::{Eod, Job};
use crate::base::progress::Heartbeat;
use crate::base::threads::lock;
use crate::base::tokens::Dtype;
use crate::base::{Error, ErrorKind, Result};
use crate::prepare::input::{Chunk, LONG_RECORD, LineCounter, Problem, Schema, can_allocate};
use crate::prepare::output::{Documents, Oddities, OutputFormat};
use crate::prepare::tokenizer::Tokenizer;

/// Threads share the heartbeat, so they do not touch it for every short record.
const TEXT_BETWEEN_BEATS: usize = 32 << 10;

pub struct Encoder {
    pub tokenizer: Tokenizer,
    pub dtype: Dtype,
    pub bos_token: Option<u32>,
    pub eod_token: Option<u32>,
    schema: Schema,
    /// A tokenizer keeps each thread's buffers at the largest that they have been. So long records,
    /// which come one at a time, have a copy of their own.
    long_record_tokenizer: Mutex<Option<Tokenizer>>,
}

/// The documents of one record. They are kept from record to record, so as to allocate once.
#[derive(Default)]
struct Encoded {
    /// The first token and the prompt, with which each document begins.
    masked: Vec<PipelineToken>,
    /// The rest of each document.
    responses: Vec<Vec<PipelineToken>>,
    oddities: Oddities,
}

impl Encoder {
    pub fn new(job: &Job, tokenizer_json: &str) -> Result<Self> {
        let mut tokenizer = Tokenizer::parse(&job.tokenizer, tokenizer_json)?;
        if job.continues_prompts {
            tokenizer.enable_continuation()?;
        }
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
        Ok(Self {
            tokenizer,
            dtype: OutputFormat::of(&job.schema).dtype_for(vocab_size),
            bos_token,
            eod_token,
            schema: job.schema.clone(),
            long_record_tokenizer: Mutex::default(),
        })
    }

    /// Warns of the tokens that the tokenizer's template would add, and that these settings do not.
    pub fn warn_of_template(&self) {
        let template = self.tokenizer.template();
        if let (Some(&first), None) = (template.before.first(), self.bos_token) {
            log::warn!(
                "the tokenizer's template begins each text with {}, but templates are not applied; \
                 if the model expects that token, give --bos-token {first}",
                self.tokenizer.text_of(first)
            );
        }
        if let (Some(&last), None) = (template.after.last(), self.eod_token) {
            log::warn!(
                "the tokenizer's template ends each text with {}, but templates are not applied; \
                 if the model expects that token, give --append-eod --eod-token {last}",
                self.tokenizer.text_of(last)
            );
        }
    }

    /// Tokenizes a `chunk` of the file at `path`.
    pub fn encode(
        &self,
        chunk: Chunk<'_>,
        path: &Path,
        limit: &BadRecordLimit,
        heartbeat: &Heartbeat,
    ) -> Result<Documents> {
        let mut documents = Documents::default();
        let mut encoded = Encoded::default();
        let mut text_since_beat = 0;
        chunk.records.for_each(&mut |position, texts| {
            let added = texts.and_then(|texts| {
                let len: usize = texts.iter().map(|text| text.len() + 1).sum();
                text_since_beat += len;
                if len > LONG_RECORD {
                    heartbeat.while_computing(|| self.tokenize_long(&texts, len, &mut encoded))?;
                } else {
                    self.tokenize(&self.tokenizer, &texts, &mut encoded)?;
                }
                self.store(&encoded, &mut documents)
            });
            let failure = match added {
                Ok(()) => None,
                Err(Problem::Fatal(problem)) => Some(problem),
                Err(Problem::Skippable(problem)) if limit.allows_another() => {
                    text_since_beat += problem.len();
                    documents.notes.add_bad_record(position, problem);
                    None
                }
                Err(Problem::Skippable(problem)) => Some(format!("{problem}; {}", limit.advice())),
            };
            if let Some(problem) = failure {
                let place = LineCounter::new(path).describe(position, heartbeat)?;
                return Err(Error::new(ErrorKind::File, problem).context(place));
            }
            if text_since_beat >= TEXT_BETWEEN_BEATS {
                text_since_beat = 0;
                heartbeat.beat()?;
            }
            Ok(())
        })?;
        Ok(documents)
    }

    /// A lack of memory is no fault of the record's, and the output must not depend on it. So the
    /// record is not skipped.
    fn tokenize_long(&self, texts: &[&str], len: usize, into: &mut Encoded) -> Result<(), Problem> {
        let needed = self.tokenizer.memory_for(len);
        let mut kept = lock(&self.long_record_tokenizer);
        if !can_allocate(needed) {
            *kept = None;
        }
        if !can_allocate(needed) {
            return Err(Problem::Fatal(format!(
                "tokenizing its {} MiB may take {} MiB, which is over the limit of this process's \
                 memory; cut it into shorter records, or give the job more memory",
                len >> 20,
                needed >> 20
            )));
        }
        if kept.is_none() {
            let copy = self.tokenizer.copy().map_err(|error| Problem::Fatal(error.to_string()))?;
            *kept = Some(copy);
        }
        self.tokenize(kept.as_ref().expect("made above"), texts, into)
    }

    /// A prompt is tokenized by itself, so that no token lies across the mask's edge and both
    /// responses of a pair follow the same tokens.
    fn tokenize(
        &self,
        tokenizer: &Tokenizer,
        texts: &[&str],
        into: &mut Encoded,
    ) -> Result<(), Problem> {
        let Encoded { masked, responses, oddities } = into;
        let (prompt, rest) = match texts {
            [prompt, rest @ ..] if self.schema.has_prompt() => (*prompt, rest),
            _ => ("", texts),
        };
        *oddities = Oddities::default();
        masked.clear();
        masked.extend(self.bos_token.map(PipelineToken::from));
        let start_of_text = masked.len();
        if !prompt.is_empty() {
            oddities.dropped_bytes +=
                tokenizer.encode(prompt, masked).map_err(Problem::Skippable)?;
        }

        responses.resize_with(rest.len(), Vec::new);
        for (text, tokens) in rest.iter().zip(responses) {
            tokens.clear();
            let dropped = if masked.len() > start_of_text {
                tokenizer.encode_after(prompt, text, tokens)
            } else {
                tokenizer.encode(text, tokens)
            };
            oddities.dropped_bytes += dropped.map_err(Problem::Skippable)?;
            let first = masked.get(start_of_text).or(tokens.first());
            oddities.doubled_starts += u64::from(is_token(first, self.bos_token));
            oddities.doubled_ends += u64::from(is_token(tokens.last(), self.eod_token));
        }
        Ok(())
    }

    fn store(&self, record: &Encoded, documents: &mut Documents) -> Result<(), Problem> {
        documents.notes.oddities += record.oddities;
        let masked = PipelineToken::cast_slice(&record.masked);
        for response in &record.responses {
            // Megatron keeps an empty text as a document, and gives it no separator.
            if response.is_empty() && !self.schema.is_masked() {
                documents.lengths.extend(0_i32.to_le_bytes());
                continue;
            }
            let parts = [masked, PipelineToken::cast_slice(response), self.eod_token.as_slice()];
            let len: usize = parts.iter().map(|ids| ids.len()).sum();
            let stored_len = i32::try_from(len).map_err(|_| {
                Problem::Fatal(format!("it has {len} tokens; a document must have under 2^31"))
            })?;
            self.make_room(len, documents)?;
            documents.lengths.extend(stored_len.to_le_bytes());
            for ids in parts {
                if self.dtype == Dtype::Uint16 {
                    documents.tokens.extend(ids.iter().flat_map(|&id| (id as u16).to_le_bytes()));
                } else {
                    documents.tokens.extend(ids.iter().flat_map(|&id| id.to_le_bytes()));
                }
            }
            if self.schema.is_masked() {
                documents.mask.extend((0..len).map(|place| u8::from(place >= masked.len())));
            }
        }
        Ok(())
    }

    /// A chunk of Parquet may have several long records.
    fn make_room(&self, tokens: usize, documents: &mut Documents) -> Result<(), Problem> {
        let mask_len = if self.schema.is_masked() { tokens } else { 0 };
        let for_tokens = documents.tokens.try_reserve(tokens * self.dtype.width() as usize);
        for_tokens.and_then(|()| documents.mask.try_reserve(mask_len)).map_err(|_| {
            let problem = "there is no memory for its tokens and its neighbours'; cut them into \
                           shorter records, or give the job more memory";
            Problem::Fatal(problem.to_owned())
        })
    }
}

fn is_token(found: Option<&PipelineToken>, wanted: Option<u32>) -> bool {
    found.is_some_and(|found| Some(found.id()) == wanted)
}
