//! From a chunk of records to documents, in the bytes that are stored.

use std::path::Path;
use std::sync::Mutex;

use tokenizers::pipeline::PipelineToken;

use super::bad_records::BadRecordLimit;
use super::job::{Eod, Job};
use super::record_encoder::{Document, Encoded, RecordEncoder};
use crate::base::progress::Heartbeat;
use crate::base::threads::lock;
use crate::base::tokens::Dtype;
use crate::base::{Error, ErrorKind, Result};
use crate::prepare::chat::Chat;
use crate::prepare::input::{
    Chunk, LONG_RECORD, Layout, LineCounter, Problem, Record, can_allocate,
};
use crate::prepare::output::{Documents, OutputFormat};
use crate::prepare::tokenizer::Tokenizer;
use crate::settings::TrainOn;

/// Threads share the heartbeat, so they do not touch it for every short record.
const TEXT_BETWEEN_BEATS: usize = 32 << 10;
/// That of records which are tokens already. They may have ids that a tokenizer was given later.
const ANY_VOCABULARY: u64 = 1 << 31;

pub struct Encoder {
    pub tokenizer: Option<Tokenizer>,
    pub dtype: Dtype,
    pub records: RecordEncoder,
    /// A tokenizer keeps each thread's buffers at the largest that they have been. So long records,
    /// which come one at a time, have a copy of their own.
    long_record_tokenizer: Mutex<Option<Tokenizer>>,
}

impl Encoder {
    pub fn new(job: &Job, tokenizer_json: &str) -> Result<Self> {
        let parse = || Tokenizer::parse(&job.tokenizer, tokenizer_json);
        let is_tokenized = job.schema.layout == Layout::Tokens;
        let has_none = is_tokenized && job.tokenizer.is_empty();
        let mut tokenizer = (!has_none).then(parse).transpose()?;
        if let Some(tokenizer) = tokenizer.as_mut().filter(|_| job.continues_prompts) {
            tokenizer.enable_continuation()?;
        }
        let bos_token = job.bos_token;
        let eod_token = match (&job.eod_token, &tokenizer) {
            (Some(Eod::Own(configured)), Some(tokenizer)) => {
                Some(tokenizer.end_token(configured.as_deref())?)
            }
            (Some(Eod::Given(token)), _) => Some(*token),
            _ => None,
        };
        let vocab_size = match &tokenizer {
            Some(tokenizer) if !is_tokenized => tokenizer.vocab_size,
            _ => ANY_VOCABULARY,
        };
        for (flag, token) in [("--bos-token", bos_token), ("--eod-token", eod_token)] {
            if let Some(token) = token.filter(|&token| u64::from(token) >= vocab_size) {
                return Err(Error::settings(format!(
                    "{flag} is {token}, but the tokenizer {} has only the ids below {vocab_size}",
                    job.tokenizer
                )));
            }
        }
        let train_on = job.train_on.unwrap_or(TrainOn::Assistant);
        let chat = (job.chat.as_ref().zip(tokenizer.as_ref())).map(|(files, tokenizer)| {
            Chat::new(files, train_on, tokenizer, [bos_token, eod_token])
        });
        let records = RecordEncoder {
            schema: job.schema.clone(),
            chat: chat.transpose()?,
            bos_token,
            eod_token,
            trains_on_all: train_on == TrainOn::All,
        };
        Ok(Self {
            tokenizer,
            dtype: OutputFormat::of(&job.schema).dtype_for(vocab_size),
            records,
            long_record_tokenizer: Mutex::default(),
        })
    }

    /// Warns of tokens that the model may expect, and that these settings do not add.
    pub fn warn_of_surprises(&self) {
        let RecordEncoder { schema, chat, bos_token, eod_token, .. } = &self.records;
        for name in chat.iter().flat_map(|chat| &chat.unknown_tokens) {
            log::warn!(
                "the chat template writes {name}, but no tokenizer_config.json says what that is, \
                 so it is left out; give --tokenizer a folder with one"
            );
        }
        let tokenizer = self.tokenizer.as_ref().filter(|_| schema.layout == Layout::Texts);
        let Some(tokenizer) = tokenizer else { return };
        let template = tokenizer.template();
        if let (Some(&first), None) = (template.before.first(), bos_token) {
            log::warn!(
                "the tokenizer's template begins each text with {}, but templates are not applied; \
                 if the model expects that token, give --bos-token {first}",
                tokenizer.text_of(first)
            );
        }
        if let (Some(&last), None) = (template.after.last(), eod_token) {
            log::warn!(
                "the tokenizer's template ends each text with {}, but templates are not applied; \
                 if the model expects that token, give --append-eod --eod-token {last}",
                tokenizer.text_of(last)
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
        chunk.records.for_each(&mut |position, record| {
            let added = record.and_then(|record| {
                let len = record.size();
                text_since_beat += len;
                match &self.tokenizer {
                    Some(tokenizer) if len > LONG_RECORD => heartbeat
                        .while_computing(|| self.encode_long(&record, tokenizer, &mut encoded))?,
                    tokenizer => (self.records.encode(&record, tokenizer.as_ref(), &mut encoded))
                        .map_err(Problem::Skippable)?,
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
    fn encode_long(
        &self,
        record: &Record<'_>,
        tokenizer: &Tokenizer,
        into: &mut Encoded,
    ) -> Result<(), Problem> {
        let len = record.size();
        let needed = tokenizer.memory_for(len);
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
            let copy = tokenizer.copy().map_err(|error| Problem::Fatal(error.to_string()))?;
            *kept = Some(copy);
        }
        self.records.encode(record, kept.as_ref(), into).map_err(Problem::Skippable)
    }

    fn store(&self, record: &Encoded, documents: &mut Documents) -> Result<(), Problem> {
        documents.notes.oddities += record.oddities;
        for Document { tokens, mask } in &record.documents {
            let ids = PipelineToken::cast_slice(tokens);
            let len = ids.len();
            let stored_len = i32::try_from(len).map_err(|_| {
                Problem::Fatal(format!("it has {len} tokens; a document must have under 2^31"))
            })?;
            self.make_room(len, documents)?;
            documents.lengths.extend(stored_len.to_le_bytes());
            if self.dtype == Dtype::Uint16 {
                documents.tokens.extend(ids.iter().flat_map(|&id| (id as u16).to_le_bytes()));
            } else {
                documents.tokens.extend(ids.iter().flat_map(|&id| id.to_le_bytes()));
            }
            if self.records.schema.is_masked() {
                documents.mask.extend_from_slice(mask);
            }
        }
        Ok(())
    }

    /// A chunk of Parquet may have several long records.
    fn make_room(&self, tokens: usize, documents: &mut Documents) -> Result<(), Problem> {
        let mask_len = if self.records.schema.is_masked() { tokens } else { 0 };
        let for_tokens = documents.tokens.try_reserve(tokens * self.dtype.width() as usize);
        for_tokens.and_then(|()| documents.mask.try_reserve(mask_len)).map_err(|_| {
            let problem = "there is no memory for its tokens and its neighbours'; cut them into \
                           shorter records, or give the job more memory";
            Problem::Fatal(problem.to_owned())
        })
    }
}
