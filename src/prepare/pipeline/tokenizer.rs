//! A Hugging Face tokenizer: text to ids and back, and what makes two of them the same.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;
use std::ops::Range;

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};
use tokenizers::utils::byte_level::BYTES_CHAR_LOOKUP;
use twox_hash::XxHash3_64;

use super::origin::{self, Origin};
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

/// Normalizers and pre-tokenizers can be written down in many ways, so the fingerprint has what
/// they do to these. Stored records depend on them.
const PROBES: [&str; 6] = [
    "the",
    "The QUICK brown fox doesn't jump; I'LL wait... (really?!)",
    "  two  spaces\tand a tab \n\n\r\nthen the end ",
    "1234567890 3.14 1,000 x2 snake_case camelCase a->b {}[]",
    "café cafe\u{301} Ångström ﬁ ２ ß\u{a0}\u{200b}",
    "Привет 你好世界 こんにちは 한국어 مرحبا नमस्ते 🙂",
];

/// A Hugging Face tokenizer.
pub struct Tokenizer {
    name: String,
    engine: PipelineTokenizer,
    /// Ids that the engine gives, but that are not the tokenizer's.
    stand_ins: Range<u64>,
    pub(super) vocab_size: u64,
    pub(super) fingerprint: u64,
}

impl Tokenizer {
    /// The one that [`Settings::tokenizer`] names. One from the hub is kept in the cache folder.
    pub fn open(settings: &Settings) -> Result<Self> {
        let name = origin::name_in(settings)?;
        Self::parse(name, &Origin::of(name, settings)?.tokenizer_json(&Heartbeat::default())?)
    }

    /// The text of `tokens`, special ones included. An id that the tokenizer lacks reads `<|id|>`.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let is_known = |token: &i64| (0..self.vocab_size as i64).contains(token);
        let mut text = String::new();
        for run in tokens.chunk_by(|a, b| is_known(a) && is_known(b)) {
            text += &if is_known(&run[0]) {
                let ids: Vec<_> = run.iter().map(|&token| token as u32).collect();
                self.engine.decode(&ids, false).map_err(|cause| unusable(&self.name, cause))?
            } else {
                format!("<|{}|>", run[0])
            };
        }
        Ok(text)
    }

    pub(super) fn parse(name: &str, json: &str) -> Result<Self> {
        let mut file: Value = serde_json::from_str(json).map_err(|cause| unusable(name, cause))?;
        tokenizers::canonicalize_value(&mut file).map_err(|cause| unusable(name, cause))?;
        let stand_ins = stand_in_for_missing_bytes(&mut file);
        let engine = tokenizers::from_json(&file.to_string()).map_err(|it| unusable(name, it))?;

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
        tokenizer.fingerprint = fingerprint(&vocabulary, &file["model"], &tokenizer);
        Ok(tokenizer)
    }

    /// Appends the tokens of `text`.
    pub(super) fn encode(&self, text: &str, tokens: &mut Vec<PipelineToken>) -> Result<(), String> {
        let encoded = self.engine.encode_into(text, &WHOLE_AND_BARE, tokens);
        if !self.stand_ins.is_empty() {
            tokens.retain(|token| !self.stand_ins.contains(&token.id().into()));
        }
        encoded.map_err(|cause| format!("the tokenizer {} fails on it: {cause}", self.name))
    }

    /// `configured` is its text, if the tokenizer's configuration has that.
    pub(super) fn end_token(&self, configured: Option<&str>) -> Result<u32> {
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
        let specials = first_few(specials.iter().map(|(id, it)| format!("{id} {}", it.content)));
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

/// Unigram lists its tokens in order, with their scores. The other models map them to ids.
fn vocabulary_of(model: &Value) -> BTreeMap<u64, &str> {
    let listed = (0..).zip(items(&model["vocab"])).map(|(id, pair)| (Some(id), pair[0].as_str()));
    let mapped = model["vocab"].as_object().into_iter().flatten();
    let mapped = mapped.map(|(token, id)| (id.as_u64(), Some(&**token)));
    listed.chain(mapped).filter_map(|(id, token)| id.zip(token)).collect()
}

/// Stored records depend on this. It leaves out all that does not change a text's ids: the file's
/// layout and version, truncation, padding, templates and the decoder.
fn fingerprint(vocabulary: &BTreeMap<u64, &str>, model: &Value, tokenizer: &Tokenizer) -> u64 {
    let mut hasher = XxHash3_64::new();
    let mut add = |bytes: &[u8]| {
        hasher.write(&(bytes.len() as u64).to_le_bytes());
        hasher.write(bytes);
    };
    for (id, token) in vocabulary {
        add(&id.to_le_bytes());
        add(token.as_bytes());
    }
    for half in items(&model["merges"]).flat_map(items).filter_map(Value::as_str) {
        add(half.as_bytes());
    }
    for score in items(&model["vocab"]).filter_map(|pair| pair[1].as_f64()) {
        add(&(score as f32).to_le_bytes());
    }
    for probe in PROBES {
        let mut tokens = Vec::new();
        // A tokenizer with no unknown token may refuse a probe, which says as much about it.
        if tokenizer.encode(probe, &mut tokens).is_err() {
            tokens.clear();
        }
        add(&tokens.iter().flat_map(|token| token.id().to_le_bytes()).collect::<Vec<_>>());
    }
    hasher.finish()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
