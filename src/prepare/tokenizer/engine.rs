//! A Hugging Face tokenizer: text to ids and back.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};
use tokenizers::utils::byte_level::BYTES_CHAR_LOOKUP;

use super::continuation::stop_prepending;
use super::fingerprint::{fingerprint, vocabulary_of};
use super::source::TokenizerSource;
use super::spelling::Spelling;
use crate::base::message::first_few;
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::settings::Settings;

/// All of the text, and nothing around it.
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
    /// The file in the engine's own form.
    canonical_json: String,
    engine: PipelineTokenizer,
    continuation: Option<Continuation>,
    /// By id, as the file spells them. The engine keeps those that are `normalized` in that form.
    added_tokens: BTreeMap<u32, String>,
    is_unigram: bool,
    is_byte_level: bool,
    /// Only masks need it.
    spelling: OnceLock<Spelling>,
    /// Ids that the engine gives, but that are not the tokenizer's.
    stand_ins: Range<u64>,
    pub(crate) vocab_size: u64,
    fingerprint: u64,
}

/// The same tokenizer, but for the space that it puts in front of a text.
struct Continuation {
    engine: PipelineTokenizer,
    is_for_first_word_only: bool,
}

/// The tokens that a tokenizer's template puts around a text.
#[derive(Default)]
pub(crate) struct Template {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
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

    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(crate) fn parse(name: &str, json: &str) -> Result<Self> {
        let mut file: Value = serde_json::from_str(json).map_err(|cause| unusable(name, cause))?;
        tokenizers::canonicalize_value(&mut file).map_err(|cause| unusable(name, cause))?;
        let stand_ins = stand_in_for_missing_bytes(&mut file);
        let canonical_json = file.to_string();
        let engine = load(name, &canonical_json)?;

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
        let mut tokenizer = Self {
            name: name.to_owned(),
            canonical_json,
            engine,
            continuation: None,
            added_tokens: added_tokens_of(&file),
            is_unigram: file["model"]["type"] == "Unigram",
            is_byte_level: file["model"]["byte_level"] == true,
            spelling: OnceLock::new(),
            stand_ins,
            vocab_size,
            fingerprint: 0,
        };
        tokenizer.fingerprint =
            fingerprint(&vocabulary, &file["model"], |probe| tokenizer.ids_of(probe));
        Ok(tokenizer)
    }

    /// Makes [`encode_after`](Self::encode_after) leave out the space that this tokenizer puts in
    /// front of a text.
    pub(crate) fn enable_continuation(&mut self) -> Result<()> {
        let mut file: Value = serde_json::from_str(&self.canonical_json).expect("written as JSON");
        let is_for_first_word_only = stop_prepending(&mut file["normalizer"]);
        let engine = load(&self.name, &file.to_string())?;
        self.continuation = Some(Continuation { engine, is_for_first_word_only });
        Ok(())
    }

    /// One that shares no buffers with this.
    pub(crate) fn copy(&self) -> Result<Self> {
        let mut copy = Self {
            name: self.name.clone(),
            canonical_json: self.canonical_json.clone(),
            engine: load(&self.name, &self.canonical_json)?,
            continuation: None,
            added_tokens: self.added_tokens.clone(),
            spelling: OnceLock::new(),
            stand_ins: self.stand_ins.clone(),
            ..*self
        };
        if self.continuation.is_some() {
            copy.enable_continuation()?;
        }
        Ok(copy)
    }

    /// The memory that `len` bytes of text may take. One unbroken word is the worst case: it takes
    /// 90 bytes a byte with T5's Unigram and 42 with BPE, and growing buffers overshoot.
    pub(crate) fn memory_for(&self, len: usize) -> u64 {
        len as u64 * if self.is_unigram { 160 } else { 80 }
    }

    /// Appends the tokens of `text`. Gives the number of its bytes that the vocabulary lacks.
    pub(crate) fn encode(
        &self,
        text: &str,
        tokens: &mut Vec<PipelineToken>,
    ) -> Result<u64, String> {
        self.encode_by(&self.engine, text, tokens)
    }

    /// As [`encode`](Self::encode), for a `text` whose tokens follow those of `earlier`.
    pub(crate) fn encode_after(
        &self,
        earlier: &str,
        text: &str,
        tokens: &mut Vec<PipelineToken>,
    ) -> Result<u64, String> {
        let Some(Continuation { engine, is_for_first_word_only }) = &self.continuation else {
            return self.encode(text, tokens);
        };
        // If whitespace between the two is stripped, the space in front takes its place.
        let last = earlier.chars().next_back().filter(|letter| letter.is_whitespace());
        let first = text.chars().next().filter(|letter| letter.is_whitespace());
        if last.is_some_and(|space| strips(&self.engine, &format!("a{space}")))
            || first.is_some_and(|space| strips(engine, &format!("{space}a")))
        {
            return self.encode(text, tokens);
        }
        if !is_for_first_word_only {
            return self.encode_by(engine, text, tokens);
        }
        let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        Ok(self.encode_by(engine, word, tokens)? + self.encode(rest, tokens)?)
    }

    /// For each of the `tokens` of `text`, 1 if it has a byte in one of its `ranges`, which are in
    /// order.
    pub(crate) fn mask(
        &self,
        text: &str,
        tokens: &[PipelineToken],
        ranges: &[Range<usize>],
    ) -> Result<Vec<u8>, String> {
        let spelling = || Spelling::of(&self.engine, self.vocab_size, self.is_byte_level);
        if let Some(mask) = self.spelling.get_or_init(spelling).mask(text, tokens, ranges) {
            return Ok(mask);
        }

        // The tokens before an edge are those that the text up to it has too.
        let mut head = Vec::new();
        let mut tokens_before = |edge: usize| {
            head.clear();
            self.encode(&text[..edge], &mut head)?;
            let shared = head.iter().zip(tokens).take_while(|(one, other)| one == other).count();
            Ok::<_, String>((shared, shared < head.len()))
        };
        let mut mask = vec![0; tokens.len()];
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            let (start, _) = tokens_before(range.start)?;
            let (end, is_within_a_token) = tokens_before(range.end)?;
            let end = tokens.len().min(end + usize::from(is_within_a_token));
            mask[start.min(end)..end].fill(1);
        }
        Ok(mask)
    }

    /// As the file spells them.
    pub(crate) fn added_tokens(&self) -> impl Iterator<Item = &str> {
        self.added_tokens.values().map(String::as_str)
    }

    pub(crate) fn is_added(&self, id: u32) -> bool {
        self.added_tokens.contains_key(&id)
    }

    fn encode_by(
        &self,
        engine: &PipelineTokenizer,
        text: &str,
        tokens: &mut Vec<PipelineToken>,
    ) -> Result<u64, String> {
        let encoded = engine.encode_into(text, &WHOLE_AND_BARE, tokens);
        encoded.map_err(|cause| format!("the tokenizer {} fails on it: {cause}", self.name))?;
        let with_stand_ins = tokens.len();
        if !self.stand_ins.is_empty() {
            tokens.retain(|token| !self.stand_ins.contains(&token.id().into()));
        }
        Ok((with_stand_ins - tokens.len()) as u64)
    }

    /// It is found by trying it, as there are several ways to write one down.
    pub(crate) fn template(&self) -> Template {
        let with_template = EncodeOptions { add_special_tokens: true, ..WHOLE_AND_BARE };
        let added = self.added_tokens.values().map(String::as_str);
        // An added token is a text that even a tokenizer with no unknown token takes.
        for probe in ["a"].into_iter().chain(added) {
            if let Some(bare) = ids_by(&self.engine, probe, &WHOLE_AND_BARE)
                && let Some(whole) = ids_by(&self.engine, probe, &with_template)
                && let Some(start) = whole.windows(bare.len().max(1)).position(|ids| ids == bare)
            {
                let after = whole[start + bare.len()..].to_vec();
                return Template { before: whole[..start].to_vec(), after };
            }
        }
        Template::default()
    }

    /// For messages.
    pub(crate) fn text_of(&self, id: u32) -> String {
        let text = self.added_tokens.get(&id).cloned();
        text.or_else(|| self.engine.get_model().id_to_token(id)).unwrap_or_else(|| id.to_string())
    }

    /// Those that are marked `normalized` count only if there is no other.
    fn usual_end_tokens(&self) -> Vec<u32> {
        let added = self.engine.get_added_vocabulary();
        let found: Vec<_> =
            USUAL_END_TOKENS.iter().filter_map(|text| added.token_to_id(text)).collect();
        if !found.is_empty() {
            return found;
        }
        USUAL_END_TOKENS.iter().filter_map(|text| self.normalized_token(text)).collect()
    }

    /// The added token that the file spells `text`, if the engine knows it only as normalized.
    fn normalized_token(&self, text: &str) -> Option<u32> {
        self.added_tokens.values().find(|content| *content == text)?;
        match self.ids_of(text)?[..] {
            [id] => Some(id),
            _ => None,
        }
    }

    pub(crate) fn ids_of(&self, text: &str) -> Option<Vec<u32>> {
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
            Some(text) => {
                let id = added.token_to_id(text).or_else(|| in_model(text));
                id.or_else(|| self.normalized_token(text)).into_iter().collect()
            }
            None => self.usual_end_tokens(),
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

fn load(name: &str, canonical_json: &str) -> Result<PipelineTokenizer> {
    tokenizers::from_json(canonical_json).map_err(|cause| unusable(name, cause))
}

/// `None` if the engine refuses the text.
fn ids_by(engine: &PipelineTokenizer, text: &str, options: &EncodeOptions) -> Option<Vec<u32>> {
    let mut tokens = Vec::new();
    engine.encode_into(text, options, &mut tokens).ok()?;
    Some(PipelineToken::cast_slice(&tokens).to_vec())
}

/// Whether the whitespace around the letter of `probe` leaves no trace in its tokens.
fn strips(engine: &PipelineTokenizer, probe: &str) -> bool {
    ids_by(engine, probe, &WHOLE_AND_BARE) == ids_by(engine, probe.trim(), &WHOLE_AND_BARE)
}

fn added_tokens_of(file: &Value) -> BTreeMap<u32, String> {
    let entry = |token: &Value| {
        Some((token["id"].as_u64()?.try_into().ok()?, token["content"].as_str()?.to_owned()))
    };
    file["added_tokens"].as_array().into_iter().flatten().filter_map(entry).collect()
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
