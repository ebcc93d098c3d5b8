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

/// Whole names, but for any underscore in front.
const MARKERS: [&str; 13] = [
    "checksums",
    "commit",
    "complete",
    "completed",
    "done",
    "finished",
    "license",
    "md5sums",
    "notice",
    "readme",
    "sha256sums",
    "success",
    "version",
];

/// Whether `name` is that of statistics, a manifest, a log, a marker such as `_SUCCESS`, or the like.
pub fn is_description(name: &Path) -> bool {
    if name.extension().is_some() {
        return DESCRIPTIVE_EXTENSIONS.iter().any(|extension| has_extension(name, extension));
    }
    let own_name = name.file_name().unwrap_or_default().to_string_lossy();
    let word = own_name.trim_start_matches('_');
    MARKERS.iter().any(|marker| word.eq_ignore_ascii_case(marker))
}

/// Whether `name` is that of JSON lines which are not a list of shards or a job's figures.
pub fn is_json_lines_of_data(name: &Path) -> bool {
    let describes = |word: &String| matches!(&**word, "manifest" | "log" | "metrics" | "stats");
    has_extension(name, "jsonl") && !words_of(name).iter().any(describes)
}

/// Whether `name` has the extension of a token file, but holds something that was derived from one.
pub fn is_derived(name: &Path, lookup: &Lookup) -> bool {
    if has_extension(name, "npy") {
        is_index_array(name) || is_mask(name)
    } else if has_extension(name, "idx") {
        // Other loaders' offsets into a tar or into JSON lines.
        let indexed = name.with_extension("");
        ["tar", "jsonl"].iter().any(|extension| has_extension(&indexed, extension))
            && !lookup.is_taken(&name.with_extension("bin"))
    } else {
        is_spare_copy(name, lookup)
    }
}

/// datatrove shuffles into a second file, and a job that is killed leaves both. The shuffled one is
/// whole only if it has its index, which is written last.
fn is_spare_copy(name: &Path, lookup: &Lookup) -> bool {
    let stem_if = |kind: &str| {
        let mut endings = [".ds", ".ds.index", ".ds.loss"].into_iter();
        endings.find_map(|ending| without_suffix(name, &format!("_{kind}{ending}")))
    };
    let has = |stem: &Path, suffix| lookup.is_taken(&with_suffix(stem, suffix));
    if let Some(stem) = stem_if("unshuffled") {
        has(&stem, "_shuffled.ds") && has(&stem, "_shuffled.ds.index")
    } else if let Some(stem) = stem_if("shuffled") {
        has(&stem, "_unshuffled.ds") && !has(&stem, "_shuffled.ds.index")
    } else {
        false
    }
}

/// Whether `name` is that of an array which says which tokens are trained on.
pub fn is_mask(name: &Path) -> bool {
    let names_a_mask = |pair: &[String]| {
        matches!(&*pair[0], "label" | "labels" | "loss") && matches!(&*pair[1], "mask" | "masks")
    };
    has_extension(name, "npy") && words_of(name).windows(2).any(names_a_mask)
}

/// Every trainer that caches its sample order as NumPy arrays names them for what is numbered, and
/// then for what is kept of it:
///
/// - Megatron, GPT-NeoX and NeMo: `P_train_indexmap_5ns_4sl_1234s_doc_idx`, `HASH_index`,
///   `HASH-GPTDataset-train-sample_index`, `X.jsonl.idx`
/// - OLMo: `global_indices_…`, `document-indices-L-HASH`, `instance-offsets-L-HASH`,
///   `documents-by-instance-L-HASH`, `instance-lengths`, `bucket128-indices`, `HASH-doc-lens`
///
/// One such word is not enough: `wiki_index` and `stock_indices` are data.
fn is_index_array(name: &Path) -> bool {
    const NUMBERED: [&str; 10] = [
        "bucket", "dataset", "doc", "document", "exempt", "global", "instance", "sample",
        "sequence", "shuffle",
    ];
    const KEPT: [&str; 6] = ["idx", "index", "indices", "lengths", "lens", "offsets"];
    let is_hash =
        |word: &str| word.len() >= 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_numbered = |word: &str| {
        let noun = word.trim_end_matches(char::is_numeric).trim_end_matches('s');
        NUMBERED.contains(&noun) || is_hash(word)
    };

    let words = words_of(name);
    words.iter().any(|word| word == "indexmap")
        || words.windows(2).any(|pair| is_numbered(&pair[0]) && KEPT.contains(&&*pair[1]))
        || words.windows(3).any(|words| words == ["documents", "by", "instance"])
        || has_extension(&name.with_extension(""), "idx")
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
            "wiki_index.npy",
            "stock_indices-00.npy",
            "wave_lengths.npy",
            "WIKI",
            "SHARD0",
            "web.bin.gz",
            "web.parquet",
        ];
        for name in names.map(Path::new) {
            assert!(!is_derived(name, &Lookup::default()) && !is_description(name), "{name:?}");
        }
    }
}
