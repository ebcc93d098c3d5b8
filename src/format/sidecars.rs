//! What trainers and writers leave beside their tokens, known by its name. Folders and globs pass
//! over these; a file that is named exactly is read all the same.

use std::path::Path;

use crate::storage::{Lookup, has_extension, with_suffix, without_suffix};

/// Of files that describe data, or belong to a tokenizer or a job. None is ever read as tokens.
/// Compressed files and other formats of data are not here: to pass over those would lose data.
const DESCRIPTIVE_EXTENSIONS: [&str; 24] = [
    "csv", "dsc", "err", "info", "jinja", "json", "jsonl", "lock", "log", "md", "md5", "model",
    "out", "pkl", "py", "sh", "sha256", "tiktoken", "toml", "tsv", "txt", "vocab", "yaml", "yml",
];

/// Whether `name` is that of statistics, a manifest, a log, a marker such as `_SUCCESS`, or the like.
pub fn is_description(name: &Path) -> bool {
    if name.extension().is_some() {
        return DESCRIPTIVE_EXTENSIONS.iter().any(|extension| has_extension(name, extension));
    }
    let own_name = name.file_name().unwrap_or_default().as_encoded_bytes();
    own_name.len() > 3
        && own_name.iter().all(|&letter| letter.is_ascii_uppercase() || letter == b'_')
}

/// Whether `name` has the extension of a token file, but holds something that was derived from one.
pub fn is_derived(name: &Path, lookup: &Lookup) -> bool {
    if has_extension(name, "npy") {
        is_index_array(&words_of(name)) || is_mask(name)
    } else if has_extension(name, "idx") {
        // Other loaders' offsets into a tar or into JSON lines.
        let indexed = name.with_extension("");
        ["tar", "jsonl"].iter().any(|extension| has_extension(&indexed, extension))
            && !lookup.is_taken(&name.with_extension("bin"))
    } else {
        // datatrove shuffles into a second file, and a job that is killed leaves both.
        let endings = ["_unshuffled.ds", "_unshuffled.ds.index", "_unshuffled.ds.loss"];
        let stem = endings.iter().find_map(|ending| without_suffix(name, ending));
        stem.is_some_and(|stem| lookup.is_taken(&with_suffix(&stem, "_shuffled.ds")))
    }
}

/// Whether `name` is that of an array which says which tokens are trained on.
pub fn is_mask(name: &Path) -> bool {
    let names_a_mask = |pair: &[String]| {
        matches!(&*pair[0], "label" | "labels" | "loss") && matches!(&*pair[1], "mask" | "masks")
    };
    has_extension(name, "npy") && words_of(name).windows(2).any(names_a_mask)
}

/// Every trainer that caches its sample order as NumPy arrays says so in their names:
///
/// - Megatron, GPT-NeoX and NeMo: `P_train_indexmap_5ns_4sl_1234s_doc_idx`, `HASH_shuffle_idx`,
///   `HASH-GPTDataset-train-sample_index`, `X.jsonl.idx`
/// - OLMo: `global_indices_…`, `document-indices-L-HASH`, `instance-offsets-L-HASH`,
///   `documents-by-instance-L-HASH`, `instance-lengths`, `HASH-doc-lens`
fn is_index_array(words: &[String]) -> bool {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    words.iter().any(|word| matches!(*word, "indexmap" | "indices" | "offsets"))
        || matches!(
            words[..],
            [.., "idx" | "index" | "lens" | "lengths"] | ["documents", "by", "instance", ..]
        )
}

/// Those of the file's own name, without its extension.
fn words_of(name: &Path) -> Vec<String> {
    let stem = name.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    stem.split(|letter: char| !letter.is_alphanumeric()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_not_taken_for_what_lies_beside_it() {
        let names = [
            "index_of_books_00.npy",
            "wiki_index_text_document.bin",
            "search_index.bin",
            "part-0-00000.npy",
            "masked_lm_0.npy",
            "token_ids_part_0000.npy",
            "a.idx",
            "00000_unshuffled.ds",
            "A",
            "SHARD0",
            "web.bin.gz",
            "web.parquet",
        ];
        for name in names.map(Path::new) {
            assert!(!is_derived(name, &Lookup::default()) && !is_description(name), "{name:?}");
        }
    }
}
