//! All that decides the output's bytes, as rank 0 finds it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::discovery::Finder;
use crate::prepare::chat::ChatFiles;
use crate::prepare::input::{Input, Layout, Prompt, Schema, Split, hash_of, probe_all};
use crate::prepare::request::Inputs;
use crate::prepare::syntax::{self, is_input_of_folder};
use crate::prepare::tokenizer::{TokenizerSource, adds_leading_space};
use crate::settings::{Settings, TrainOn};
use crate::storage::Lookup;

/// Raise this when the same request would give other bytes, so that caches are not mistaken.
const REVISION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub inputs: Vec<Input>,
    pub schema: Schema,
    /// Empty if there is none, as records that are tokens need none.
    pub tokenizer: String,
    /// Large, so it stays with rank 0 unless there turns out to be work.
    #[serde(skip)]
    pub tokenizer_json: String,
    tokenizer_hash: u128,
    pub bos_token: Option<u32>,
    pub eod_token: Option<Eod>,
    /// Whether responses must be kept from the space that the tokenizer puts in front of a text.
    pub continues_prompts: bool,
    /// If the records are conversations.
    pub chat: Option<ChatFiles>,
    /// `None` is the usual: the responses.
    pub train_on: Option<TrainOn>,
    /// It decides whether there is an output, but not what is in it. So it is in no key.
    pub max_bad_records: u64,
}

/// The names of cached copies depend on how this is serialized.
#[derive(Serialize, Deserialize)]
pub enum Eod {
    Given(u32),
    /// The tokenizer's own, by its text if the tokenizer's configuration has that.
    Own(Option<String>),
}

impl Job {
    pub fn new(settings: &Settings, inputs: Inputs, heartbeat: &Heartbeat) -> Result<Self> {
        let files = list(inputs, heartbeat)?;
        let (inputs, schema) = probe_all(&files, settings, heartbeat)?;
        let source = || TokenizerSource::of(settings);
        let tokenizer_json = match (schema.layout, &settings.tokenizer) {
            (Layout::Tokens, None) => String::new(),
            _ => source()?.tokenizer_json(heartbeat)?,
        };
        let eod_token = match settings.eod_token {
            _ if !settings.append_eod => None,
            Some(token) => Some(Eod::Given(token)),
            None if settings.tokenizer.is_none() => {
                let problem = "--append-eod needs an end token; give --eod-token or --tokenizer";
                return Err(Error::settings(problem));
            }
            None => Some(Eod::Own(source()?.end_token(heartbeat)?)),
        };
        let is_chat = schema.layout.needs_chat_template();
        let chat = is_chat.then(|| ChatFiles::find(settings, heartbeat)).transpose()?;
        if settings.chat_template.is_some() && !is_chat {
            log::warn!("--chat-template is for messages, and is not applied to {schema}");
        }
        let has_prompts = schema.layout == Layout::Texts && schema.prompt != Prompt::None;
        let train_on = settings.train_on.filter(|&turns| match turns {
            TrainOn::Assistant => false,
            TrainOn::Last => is_chat,
            TrainOn::All => schema.is_masked(),
        });
        Ok(Self {
            inputs,
            continues_prompts: has_prompts && adds_leading_space(&tokenizer_json),
            chat,
            train_on,
            max_bad_records: settings.max_bad_records,
            schema,
            tokenizer: settings.tokenizer.clone().unwrap_or_default(),
            tokenizer_hash: XxHash3_128::oneshot(tokenizer_json.as_bytes()),
            tokenizer_json,
            bos_token: settings.bos_token,
            eod_token,
        })
    }

    /// The same for two jobs only if their outputs are.
    pub fn key(&self) -> String {
        self.key_with(self.recipe())
    }

    /// The key under which version 0.1.0 put a space before each of this job's responses.
    pub fn faulty_key(&self) -> Option<String> {
        self.continues_prompts.then(|| self.key_with(self.first_recipe()))
    }

    /// The output's name in a cache.
    pub fn name(&self) -> String {
        let first = self.inputs[0].path.file_name().unwrap_or_default().to_string_lossy();
        let hint: String = first.chars().take_while(|&letter| letter != '.').take(40).collect();
        format!("{hint}-{}", self.key())
    }

    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.len).sum()
    }

    /// In the order of the output.
    pub fn splits(&self) -> Vec<Split<'_>> {
        let recipe = self.recipe();
        let chunk_len = self.chunk_len();
        self.inputs.iter().flat_map(|input| Split::all_of(input, recipe, chunk_len)).collect()
    }

    /// Finds an input that has been written to since it was probed.
    pub fn check_dates(&self, heartbeat: &Heartbeat) -> Result<()> {
        heartbeat.map(&self.inputs, Input::name, Input::check_date).map(drop)
    }

    /// The text in a chunk. A small job still has chunks for many threads, and a huge one has no
    /// more than every rank can keep a list of. As a power of two it seldom changes with one input.
    fn chunk_len(&self) -> u64 {
        let all = self.input_bytes().next_power_of_two();
        (all >> 6).clamp(16 << 10, 2 << 20).max(all >> 18).min(64 << 20)
    }

    fn key_with(&self, recipe: u128) -> String {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.identity).collect();
        format!("{:032x}", hash_of(&(recipe, inputs)))
    }

    /// A job whose tokens are still those of version 0.1.0 keeps its keys.
    fn recipe(&self) -> u128 {
        let first = self.first_recipe();
        if self.continues_prompts { hash_of(&(first, "continues prompts")) } else { first }
    }

    fn first_recipe(&self) -> u128 {
        let schema = self.schema.identity();
        let released = (REVISION, self.tokenizer_hash, schema, self.bos_token, &self.eod_token);
        let chat = self.chat.as_ref().map(|chat| (&chat.templates, &chat.special_tokens));
        match (chat, self.train_on) {
            (None, None) => hash_of(&released),
            more => hash_of(&(released, more)),
        }
    }
}

fn list(inputs: Inputs, heartbeat: &Heartbeat) -> Result<Vec<PathBuf>> {
    let files = match inputs {
        Inputs::Listed(files) => files,
        Inputs::Named(names) => {
            let finder = Finder { lookup: &Lookup::default(), heartbeat };
            heartbeat.on("--input".into(), || {
                finder.files(&names, is_input_of_folder, syntax::EXPECTED)
            })?
        }
    };
    if files.is_empty() {
        return Err(Error::settings("there is nothing to prepare; give --input"));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under other keys, what a release has prepared, or begun to, would not be recognised.
    #[test]
    fn a_job_and_its_splits_keep_their_released_keys() {
        let job = r#"{
            "inputs": [{
                "path": "/data/web.jsonl", "len": 20000, "syntax": "JsonLines",
                "seek_points": "Anywhere", "identity": 7, "sample_hash": 8, "modified": [9, 10]
            }],
            "schema": {"layout": "Texts", "prompt": "None", "keys": ["text"], "other_names": {}},
            "tokenizer": "words.json", "tokenizer_hash": 11,
            "bos_token": 1, "eod_token": {"Own": "</s>"},
            "continues_prompts": false, "max_bad_records": 3
        }"#;
        let job: Job = serde_json::from_str(job).unwrap();
        let splits: Vec<_> = job.splits().iter().map(|split| split.key).collect();
        assert_eq!(job.name(), "web-1118ba639e775171730eaba7ff0b65d2");
        assert_eq!(splits, [18_393_282_494_625_415_350, 17_494_573_610_729_699_625]);

        // Where its tokens have changed, neither a released copy nor a released chunk is used.
        let mended = Job { continues_prompts: true, ..job };
        assert_eq!(mended.faulty_key().unwrap(), "1118ba639e775171730eaba7ff0b65d2");
        assert_ne!(Some(mended.key()), mended.faulty_key());
        assert!(mended.splits().iter().all(|split| !splits.contains(&split.key)));
    }
}
