//! A Hugging Face tokenizer: text to ids and back.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};
use tokenizers::utils::byte_level::BYTES_CHAR_LOOKUP;

use super::fingerprint::{fingerprint, vocabulary_of};
use super::source::TokenizerSource;
use crate::base::message::first_few;
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::settings::Settings;

/// As Megatron's `preprocess_data.py` does it: all of the text, and nothing around it.
const WHOLE_AND_BARE: EncodeOptions = EncodeOptions {
    add_special_tokens: false,
    encode_special_tokens: false,
    padding: Override::Off,
    truncation: Override::Off,
};

const USUAL_END_TOKENS: [&str; 4] = ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"];

/// A Hugging Face tokenizer.
pub struct Tokenizer {
    name: String,
    engine: PipelineTokenizer,
    /// Ids that the engine gives, but that are not the tokenizer's.
    stand_ins: Range<u64>,
    pub(crate) vocab_size: u64,
    pub(crate) fingerprint: u64,
}

impl Tokenizer {
    /// The one that [`Settings::tokenizer`] names. One from the hub is kept in the cache folder.
    pub fn open(settings: &Settings) -> Result<Self> {
        let json = TokenizerSource::of(settings)?.tokenizer_json(&Heartbeat::default())?;
        Self::parse(TokenizerSource::name_in(settings)?, &json)
    }

    /// The text of `tokens`, special ones included. An id that the tokenizer lacks reads `<|id|>`.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let is_known = |token: &i64| (0..self.vocab_size as i64).contains(token);
        let mut text = String::new();
        for run in tokens.chunk_by(|a, b| is_known(a) && is_known(b)) {
            if is_known(&run[0]) {
                let ids: Vec<_> = run.iter().map(|&token| token as u32).collect();
                let decoded = self.engine.decode(&ids, false);
                text += &decoded.map_err(|cause| unusable(&self.name, cause))?;
            } else {
                text += &format!("<|{}|>", run[0]);
            }
        }
        Ok(text)
    }

    pub(crate) fn parse(name: &str, json: &str) -> Result<Self> {
        let mut file: Value = serde_json::from_str(json).map_err(|cause| unusable(name, cause))?;
        tokenizers::canonicalize_value(&mut file).map_err(|cause| unusable(name, cause))?;
        let stand_ins = stand_in_for_missing_bytes(&mut file);
        let engine =
            tokenizers::from_json(&file.to_string()).map_err(|cause| unusable(name, cause))?;

        let added = engine.get_added_vocabulary().get_added_tokens_decoder();
        let mut vocabulary = vocabulary_of(&file["model"]);
        vocabulary.retain(|id, _| !stand_ins.contains(id));
        vocabulary.extend(added.iter().map(|(&id, token)| (id.into(), &*token.content)));
        let vocab_size = vocabulary.keys().next_back().map_or(0, |last| last.saturating_add(1));
        if !(1..=1 << 31).contains(&vocab_size) {
            return Err(unusable(name, format!("it has {vocab_size} ids, not from 1 to 2^31")));
        }
        // The engine numbers added tokens that the model lacks after all of the model's.
        if !stand_ins.is_empty() && vocab_size > stand_ins.start {
            return Err(unusable(name, "its model lacks both some bytes and some added tokens"));
        }
        let mut tokenizer =
            Self { name: name.to_owned(), engine, stand_ins, vocab_size, fingerprint: 0 };
        tokenizer.fingerprint =
            fingerprint(&vocabulary, &file["model"], |probe| tokenizer.ids_of(probe));
        Ok(tokenizer)
    }

    /// Appends the tokens of `text`.
    pub(crate) fn encode(&self, text: &str, tokens: &mut Vec<PipelineToken>) -> Result<(), String> {
        let encoded = self.engine.encode_into(text, &WHOLE_AND_BARE, tokens);
        if !self.stand_ins.is_empty() {
            tokens.retain(|token| !self.stand_ins.contains(&token.id().into()));
        }
        encoded.map_err(|cause| format!("the tokenizer {} fails on it: {cause}", self.name))
    }

    fn ids_of(&self, text: &str) -> Option<Vec<u32>> {
        let mut tokens = Vec::new();
        self.encode(text, &mut tokens).ok()?;
        Some(PipelineToken::cast_slice(&tokens).to_vec())
    }

    /// `configured` is its text, if the tokenizer's configuration has that.
    pub(crate) fn end_token(&self, configured: Option<&str>) -> Result<u32> {
        let added = self.engine.get_added_vocabulary();
        let in_model = |text: &str| {
            let model = self.engine.get_model();
            (0..self.vocab_size as u32).find(|&id| model.id_to_token(id).as_deref() == Some(text))
        };
        let found: Vec<_> = match configured.or(self.engine.get_token_for_role("eos_token")) {
            Some(text) => added.token_to_id(text).or_else(|| in_model(text)).into_iter().collect(),
            None => USUAL_END_TOKENS.iter().filter_map(|text| added.token_to_id(text)).collect(),
        };
        if let [only] = found[..] {
            return Ok(only);
        }
        let specials: BTreeMap<_, _> = added.get_added_tokens_decoder().into_iter().collect();
        let specials =
            first_few(specials.iter().map(|(id, token)| format!("{id} {}", token.content)));
        Err(Error::settings(format!(
            "--append-eod needs an end token, but the tokenizer {} does not say which is its own; \
             give the id in --eod-token. Its added tokens: {}",
            self.name,
            if specials.is_empty() { "none" } else { &specials }
        )))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.name).finish()
    }
}

fn unusable(name: &str, cause: impl fmt::Display) -> Error {
    Error::settings(format!(
        "--tokenizer {name}: {cause}; expected a tokenizer.json that Hugging Face's `tokenizers` \
         1.0 reads, which `save_pretrained` writes"
    ))
}

/// Some byte-level vocabularies, such as SmolLM's, lack a few bytes. Python's `tokenizers` drops
/// those from the text, but this engine refuses the file. So they get ids, which are dropped.
fn stand_in_for_missing_bytes(file: &mut Value) -> Range<u64> {
    let drops_bytes = file["model"]["byte_level"] == true && file["model"]["unk_token"].is_null();
    let Some(vocab) = file["model"]["vocab"].as_object_mut().filter(|_| drops_bytes) else {
        return 0..0;
    };
    let last = vocab.values().filter_map(Value::as_u64).max().unwrap_or(0).min(u32::MAX.into());
    let mut ids = last + 1..last + 1;
    for byte_of_utf_8 in (0..0xc0).chain(0xc2..0xf5) {
        vocab.entry(BYTES_CHAR_LOOKUP[byte_of_utf_8]).or_insert_with(|| {
            ids.end += 1;
            (ids.end - 1).into()
        });
    }
    ids
}
