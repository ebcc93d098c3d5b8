//! What an input's name says of its contents.

use std::path::Path;

use serde::{Deserialize, Serialize};

pub const EXPECTED: &str = "names that end in .parquet, or in .jsonl, .json, .ndjson or .txt and \
                            perhaps .gz or .zst, or what `save_to_disk` writes";

/// The names of cached copies depend on the names of its variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    /// An object on each line.
    JsonLines,
    /// One array of objects.
    JsonArray,
    /// A document on each line.
    PlainText,
    /// Documents with blank lines between them.
    Paragraphs,
    /// One document.
    WholeText,
    Parquet,
    /// A stream of record batches.
    Arrow,
}

impl Syntax {
    pub fn is_plain(self) -> bool {
        matches!(self, Self::PlainText | Self::Paragraphs | Self::WholeText)
    }

    /// Its contents tell an array from lines, and `--text-unit` chooses among the plain ones.
    pub fn by_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut suffixes = name.split_once('.')?.1.rsplit('.');
        match suffixes.find(|suffix| !["gz", "zst", "zstd"].contains(suffix))? {
            "jsonl" | "json" | "ndjson" => Some(Self::JsonLines),
            "txt" => Some(Self::PlainText),
            "parquet" => Some(Self::Parquet),
            "arrow" => Some(Self::Arrow),
            _ => None,
        }
    }
}

/// Whether `path` is named like a file that can be prepared.
pub fn is_input(path: &Path) -> bool {
    Syntax::by_name(path).is_some()
}

/// Whether a folder stands for such a file in it. `datasets` leaves copies beside its Arrow files,
/// so those count only if the folder lists them.
pub fn is_input_of_folder(path: &Path) -> bool {
    Syntax::by_name(path).is_some_and(|syntax| syntax != Syntax::Arrow)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_suffix_but_for_compression_decides() {
        let of = |name| Syntax::by_name(Path::new(name));
        assert_eq!(of("c4-train.00000-of-01024.json.gz"), Some(Syntax::JsonLines));
        assert_eq!(of("a.bin/00.jsonl.zst"), Some(Syntax::JsonLines));
        assert_eq!(of("BOOK.TXT"), Some(Syntax::PlainText));
        assert_eq!(of("part.snappy.parquet"), Some(Syntax::Parquet));
        for other in ["txt", "a.gz", "a.csv.gz", "a.jsonl.bin", "a_text_document.prepared"] {
            assert_eq!(of(other), None, "{other}");
        }
    }
}
