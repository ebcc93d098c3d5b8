//! `STEM.prepared`: how the token file beside it was made. It is a stored format.

use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::statistics::{Lengths, Statistics};
use crate::base::text::without_bom;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Access, Blob, Kind, Lookup, disk};

pub const SUFFIX: &str = ".prepared";
pub const VERSION: u64 = 1;
const MOST_BYTES: u64 = 1 << 20;

/// It names no other file, so that the files can be moved and renamed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub(super) version: u64,
    /// As the user gave it. Only for messages. It is empty if the input was tokens, and had none.
    pub(super) tokenizer: String,
    /// The same for every copy of a tokenizer, whatever its name and however it was saved.
    pub(super) tokenizer_fingerprint: String,
    pub(super) vocab_size: u64,
    pub(super) bos_token: Option<u32>,
    pub(super) eod_token: Option<u32>,
    /// The keys or columns that held the text.
    pub(super) fields: Vec<String>,
    /// Version 0.1.0 left these to be told from the fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) contents: Option<Contents>,
    pub(super) dtype: Dtype,
    pub(super) tokens: u64,
    pub(super) documents: u64,
    pub(super) empty_documents: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) skipped_records: u64,
    /// A hash of the inputs, the tokenizer's file and the settings.
    pub(super) made_from: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub has_mask: bool,
    pub has_pairs: bool,
    pub targets: u64,
    pub lengths: Lengths,
}

/// How [`prepare`](super::prepare) made a token file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Preparation {
    /// The tokenizer, as it was named then. It is empty if the input was tokens, and had none.
    pub tokenizer: String,
    /// The same for every copy of that tokenizer, whatever its name.
    pub tokenizer_fingerprint: String,
    /// One more than its greatest id.
    pub vocab_size: u64,
    /// The token that was put at the start of each document.
    pub bos_token: Option<u32>,
    /// The token that was put at the end of each document.
    pub eod_token: Option<u32>,
    /// The unusable records that were left out.
    pub skipped_records: u64,
    #[serde(skip)]
    pub(crate) contents: Option<Contents>,
}

impl Preparation {
    /// That of `token_file`, if it has a provenance that fits it.
    pub(crate) fn of(token_file: &Path, lookup: &Lookup) -> Result<Option<Self>> {
        let Some(found) = Provenance::read_beside(token_file, lookup)? else { return Ok(None) };
        Ok(found.describes(token_file)?.then_some(Self {
            tokenizer: found.tokenizer,
            tokenizer_fingerprint: found.tokenizer_fingerprint,
            vocab_size: found.vocab_size,
            bos_token: found.bos_token,
            eod_token: found.eod_token,
            skipped_records: found.skipped_records,
            contents: found.contents,
        }))
    }
}

impl Provenance {
    /// The provenance of `token_file`, if it has one.
    pub fn beside(token_file: &Path, lookup: &Lookup) -> Result<Option<Self>> {
        let Some(provenance) = Self::read_beside(token_file, lookup)? else { return Ok(None) };
        if provenance.describes(token_file)? {
            return Ok(Some(provenance));
        }
        log::warn!(
            "{} is not of the size that {} records, so its tokenizer is not known",
            token_file.display(),
            token_file.with_extension(&SUFFIX[1..]).display()
        );
        Ok(None)
    }

    fn read_beside(token_file: &Path, lookup: &Lookup) -> Result<Option<Self>> {
        if token_file.extension().is_none_or(|suffix| suffix != "bin" && suffix != "ds") {
            return Ok(None);
        }
        let path = token_file.with_extension(&SUFFIX[1..]);
        if !lookup.is_taken(&path) || matches!(lookup.kind(&path), Ok(Some(Kind::BrokenLink))) {
            return Ok(None);
        }
        let json = Blob::open(&path, Access::Header)?.head(MOST_BYTES)?;
        Self::parse(&String::from_utf8_lossy(&json), &path).map(Some)
    }

    pub fn has_mask(&self) -> bool {
        self.contents.map_or(self.fields.len() > 1, |contents| contents.has_mask)
    }

    pub fn has_pairs(&self) -> bool {
        let by_fields = self.has_mask() && self.fields.iter().any(|field| field == "rejected");
        self.contents.map_or(by_fields, |contents| contents.has_pairs)
    }

    pub(super) fn statistics(&self) -> Option<Statistics> {
        let Contents { targets, lengths, .. } = self.contents?;
        Some(Statistics::new(targets, self.tokens, Some(lengths), false))
    }

    /// Refuses token files whose ids, or whose documents' edges, do not mean the same. Their fields
    /// and their widths may differ. Those with no tokenizer cannot be compared.
    pub fn refuse_mix(files: &[(PathBuf, Self)]) -> Result<()> {
        let mut known = files.iter().filter(|(_, provenance)| !provenance.tokenizer.is_empty());
        let Some((first_path, first)) = known.next() else { return Ok(()) };
        for (path, other) in known {
            if let Some([this, that]) = first.difference_from(other) {
                return Err(Error::settings(format!(
                    "{} was prepared with {this}, but {} with {that}; prepare them alike, or give \
                     --allow-mixed-tokenizers",
                    first_path.display(),
                    path.display()
                )));
            }
        }
        Ok(())
    }

    /// What each of the two has in the first respect in which they differ.
    fn difference_from(&self, other: &Self) -> Option<[String; 2]> {
        let both = [self, other];
        if self.tokenizer_fingerprint != other.tokenizer_fingerprint {
            Some(both.map(Self::describe_tokenizer))
        } else if self.eod_token != other.eod_token {
            Some(both.map(|one| describe_separator(one.eod_token, "after", "--append-eod")))
        } else if self.bos_token != other.bos_token {
            Some(both.map(|one| describe_separator(one.bos_token, "before", "--bos-token")))
        } else {
            None
        }
    }

    /// Describes its tokenizer, if it has one with another `fingerprint`.
    pub(crate) fn tokenizer_unless(&self, fingerprint: u64) -> Option<String> {
        let own = &self.tokenizer_fingerprint;
        (!own.is_empty() && *own != format!("{fingerprint:016x}"))
            .then(|| self.describe_tokenizer())
    }

    fn describe_tokenizer(&self) -> String {
        let Self { tokenizer, vocab_size, tokenizer_fingerprint, .. } = self;
        format!(
            "the tokenizer {tokenizer} ({vocab_size} tokens, fingerprint {tokenizer_fingerprint})"
        )
    }

    /// That of one of this job's own outputs, if it is there.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        match disk::read_text(path, MOST_BYTES) {
            Ok(json) => Self::parse(&json, path).map(Some),
            Err(cause) if cause.kind() == NotFound => Ok(None),
            Err(cause) => Err(Error::io("read", path, &cause)),
        }
    }

    fn parse(json: &str, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        let json = without_bom(json);
        let damaged = |cause| {
            let expected = "expected the JSON that `prepare` wrote; restore it, or remove it";
            Error::file(path, format!("{cause}; {expected}"))
        };
        let Versioned { version } = serde_json::from_str(json).map_err(damaged)?;
        if version != VERSION {
            let problem =
                format!("is version {version}; expected {VERSION}; use a newer pretrain_loader");
            return Err(Error::file(path, problem));
        }
        serde_json::from_str(json).map_err(damaged)
    }

    /// Another program may have written over the tokens and left the provenance.
    pub(super) fn describes(&self, token_file: &Path) -> Result<bool> {
        let len = Blob::open(token_file, Access::Header)?.len();
        Ok(self.tokens.checked_mul(self.dtype.width()) == Some(len))
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn describe_separator(token: Option<u32>, side: &str, flag: &str) -> String {
    match token {
        Some(token) => format!("{token} {side} each document"),
        None => format!("no {flag}"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const RELEASED: &str = include_str!("../../tests/it/stored/text-v1.prepared");

    fn beside(provenance: &str, token_bytes: usize) -> Result<Option<Provenance>> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.v2.prepared"), provenance).unwrap();
        fs::write(folder.path().join("a.v2.bin"), vec![0; token_bytes]).unwrap();
        let lookup = Lookup::default();
        assert_eq!(Provenance::beside(&folder.path().join("b.bin"), &lookup), Ok(None));
        Provenance::beside(&folder.path().join("a.v2.bin"), &lookup)
    }

    #[test]
    fn a_released_provenance_is_read_unless_the_tokens_were_replaced() {
        let provenance = beside(RELEASED, 2 * 87_339).unwrap().unwrap();
        assert_eq!((provenance.vocab_size, provenance.eod_token), (50_257, Some(50_256)));
        assert_eq!(beside(RELEASED, 10), Ok(None));
    }

    #[test]
    fn a_newer_or_damaged_provenance_is_named() {
        let error = |provenance| beside(provenance, 0).unwrap_err().to_string();
        assert!(error(r#"{"version": 2}"#).contains("a.v2.prepared: is version 2; expected 1"));
        assert!(error(&RELEASED[..40]).contains("a.v2.prepared: EOF"));
    }

    #[test]
    fn a_mix_is_refused_by_what_differs() {
        let first: Provenance = serde_json::from_str(RELEASED).unwrap();
        let mixed = |change: fn(&mut Provenance)| {
            let mut other = first.clone();
            change(&mut other);
            let files = [("a".into(), first.clone()), ("b".into(), first.clone())];
            Provenance::refuse_mix(&[&files[..], &[("c".into(), other)]].concat())
        };
        assert_eq!(mixed(|other| other.tokenizer = "copy".into()), Ok(()));
        assert_eq!(mixed(|other| other.fields.clear()), Ok(()));
        assert_eq!(
            mixed(|other| other.eod_token = None).unwrap_err().to_string(),
            "a was prepared with 50256 after each document, but c with no --append-eod; prepare \
             them alike, or give --allow-mixed-tokenizers"
        );
        let error = |change| mixed(change).unwrap_err().to_string();
        assert!(error(|other| other.bos_token = Some(1)).contains("c with 1 before each document"));
        assert!(error(|other| other.tokenizer_fingerprint = "f".into()).contains("fingerprint f)"));
    }
}
