//! What makes two tokenizers the same. Stored provenances depend on all of it.

use std::collections::BTreeMap;
use std::hash::Hasher;

use serde_json::Value;
use twox_hash::XxHash3_64;

/// Normalizers and pre-tokenizers can be written down in many ways, so the fingerprint has what
/// they do to these.
const PROBES: [&str; 6] = [
    "the",
    "The QUICK brown fox doesn't jump; I'LL wait... (really?!)",
    "  two  spaces\tand a tab \n\n\r\nthen the end ",
    "1234567890 3.14 1,000 x2 snake_case camelCase a->b {}[]",
    "café cafe\u{301} Ångström ﬁ ２ ß\u{a0}\u{200b}",
    "Привет 你好世界 こんにちは 한국어 مرحبا नमस्ते 🙂",
];

/// The tokens of `model` by id. Unigram lists them in order, with their scores. The other models
/// map them to ids.
pub fn vocabulary_of(model: &Value) -> BTreeMap<u64, &str> {
    let mut vocabulary = BTreeMap::new();
    for (id, scored) in (0..).zip(items(&model["vocab"])) {
        if let Some(token) = scored[0].as_str() {
            vocabulary.insert(id, token);
        }
    }
    for (token, id) in model["vocab"].as_object().into_iter().flatten() {
        if let Some(id) = id.as_u64() {
            vocabulary.insert(id, token);
        }
    }
    vocabulary
}

/// It leaves out all that does not change a text's ids: the file's layout and version, truncation,
/// padding, templates and the decoder.
pub fn fingerprint(
    vocabulary: &BTreeMap<u64, &str>,
    model: &Value,
    encode: impl Fn(&str) -> Option<Vec<u32>>,
) -> u64 {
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
    for score in items(&model["vocab"]).filter_map(|scored| scored[1].as_f64()) {
        add(&(score as f32).to_le_bytes());
    }
    for probe in PROBES {
        // A tokenizer with no unknown token may refuse a probe, which says as much about it.
        let ids = encode(probe).unwrap_or_default();
        add(&ids.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    }
    hasher.finish()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
