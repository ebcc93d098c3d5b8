//! What the job knows of one token file: its header, its documents, and where a split cuts it.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::tokens::{Dtype, TokenLimit};
use crate::base::{Error, Result};
use crate::comm::Section;
use crate::format::listing::{self, Placement};
use crate::format::{Format, Header, Index};
use crate::order::mix;
use crate::settings::{Packing, Split};
use crate::storage::{Blob, PinnedFile};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    /// As the user knows it. The `file` may be one that was made from it, in the cache.
    pub name: PathBuf,
    pub file: PinnedFile,
    pub format: Format,
    pub dtype: Dtype,
    pub tokens: u64,
    pub index: Option<(PinnedFile, Index)>,
    pub mask: Option<PinnedFile>,
    /// What its tokens and its index are known by. Saved states depend on them.
    pub tokens_hash: u64,
    pub index_hash: u64,
    /// Whether its index is a listing in the cache.
    pub is_listed: bool,
    /// The member or column that holds its tokens.
    pub field: Option<String>,
    /// Records that its manifest says to leave out.
    pub skipped: u64,
    /// In place of an index: each document's first token and then the end, from a scan.
    #[serde(skip)]
    pub scanned: Option<Section<u64>>,
    /// What the plan cuts it into. These are its **items**.
    pub unit: Unit,
    /// Where the split's training and validation parts end.
    pub cuts: [Cut; 2],
}

/// The two things that an index lists. Those of a scan are both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Sequence,
    Document,
}

/// A place between two items.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cut {
    pub token: u64,
    pub item: u64,
}

/// The settings that decide how a shard is cut.
#[derive(Clone, Copy, Debug)]
pub struct Cutting {
    pub split: Option<Split>,
    pub packing: Packing,
    pub group_size: u64,
}

impl Cutting {
    pub const WHOLE: Self = Self { split: None, packing: Packing::Windows, group_size: 1 };
}

impl Shard {
    /// One whose index is a `listing` in the cache.
    pub fn listed(name: &str, file: &Blob, listing: Blob, cutting: Cutting) -> Result<Self> {
        let parsed = listing.reopen()?;
        let (header, footer) = listing::read(listing)?;
        let placement = footer.contents.placement;
        let shard = Self::new(
            name,
            if placement == Placement::Parsed { &parsed } else { file },
            header,
            cutting,
        )?;
        let tokens_hash = match placement {
            Placement::BackToBack => shard.tokens_hash,
            Placement::Apart | Placement::Records => mix(shard.tokens_hash) ^ footer.digest,
            Placement::Parsed => footer.digest,
        };
        Ok(Self {
            tokens_hash,
            index_hash: footer.digest,
            is_listed: true,
            field: footer.contents.field,
            skipped: footer.contents.skipped,
            ..shard
        })
    }

    /// Costs a few small reads, whatever the size of the file.
    pub fn new(name: &str, file: &Blob, header: Header, cutting: Cutting) -> Result<Self> {
        let by_tokens = cutting.split.map_or([header.tokens; 2], |it| it.edges(header.tokens));
        let file = PinnedFile::new(file, header.offset)?;
        let mask = header.mask.map(|mask| PinnedFile::new(&mask, 0)).transpose()?;
        let mut shard = Self {
            name: name.into(),
            format: header.format,
            dtype: header.dtype,
            tokens: header.tokens,
            index: None,
            tokens_hash: file.sample_hash ^ mask.as_ref().map_or(0, |mask| mix(mask.sample_hash)),
            index_hash: 0,
            is_listed: false,
            field: None,
            skipped: 0,
            file,
            mask,
            scanned: None,
            unit: Unit::Sequence,
            cuts: by_tokens.map(|token| Cut { token, item: 0 }),
        };
        let Some((file, index)) = header.index else { return Ok(shard) };

        let known = PinnedFile::new(&file, 0)?;
        (shard.index_hash, shard.index) = (known.sample_hash, Some((known, index.clone())));
        shard.unit = match cutting.packing {
            Packing::Windows => Unit::Sequence,
            // Sequences take a third of the reads to find.
            Packing::ShuffledDocuments if index.seems_one_to_one(&file)? => Unit::Sequence,
            Packing::ShuffledDocuments | Packing::Documents => Unit::Document,
        };
        shard.cuts = match shard.unit {
            Unit::Sequence => shard.cut(cutting, |item| index.checked_sequence_start(&file, item)),
            Unit::Document => shard.cut(cutting, |item| index.document_start(&file, item)),
        }?;
        Ok(shard)
    }

    /// Gives it the documents that a scan found. Windows are still cut between tokens.
    pub fn set_scanned(&mut self, starts: Section<u64>, cutting: Cutting) -> Result<()> {
        self.scanned = Some(starts.clone());
        if cutting.packing != Packing::Windows {
            self.cuts = self.cut(cutting, |item| Ok(starts[item as usize]))?;
        }
        Ok(())
    }

    /// `None` if nothing says where they are.
    pub fn count(&self, unit: Unit) -> Option<u64> {
        match (&self.index, unit) {
            (Some((_, index)), Unit::Sequence) => Some(index.sequences()),
            (Some((_, index)), Unit::Document) => Some(index.documents()),
            (None, _) => self.scanned.as_ref().map(|starts| starts.len() as u64 - 1),
        }
    }

    /// Its end, as a cut.
    pub fn end(&self) -> Cut {
        Cut { token: self.tokens, item: self.count(self.unit).unwrap_or(0) }
    }

    /// Its tokens, its index and its mask.
    pub fn files(&self) -> [Option<&PinnedFile>; 3] {
        [Some(&self.file), self.index.as_ref().map(|(file, _)| file), self.mask.as_ref()]
    }

    /// Whether something else lies between its documents.
    pub fn is_scattered(&self) -> bool {
        self.index.as_ref().is_some_and(|(_, index)| index.places().is_some())
    }

    /// Where `tokens` lie in the file, unless it is scattered.
    pub fn bytes_of(&self, tokens: &Range<u64>) -> Range<u64> {
        let byte = |token| self.file.offset + token * self.dtype.width();
        byte(tokens.start)..byte(tokens.end)
    }

    /// The error for the token at `position`, which lies at `byte` and was widened to `value`.
    pub fn outside_vocabulary(
        &self,
        (position, byte): (u64, u64),
        value: i64,
        ceiling: Option<TokenLimit>,
    ) -> Error {
        let fault = match ceiling.filter(|_| value >= 0) {
            Some(ceiling) => format!("{ceiling}, or"),
            None => "in no vocabulary;".to_owned(),
        };
        let value: i128 =
            if self.dtype == Dtype::Uint64 { (value as u64).into() } else { value.into() };
        let problem = format!(
            "token {value} at position {position} (byte {byte}) is {fault} check that the file \
             holds {} tokens",
            self.dtype
        );
        Error::file(&self.name, problem)
    }

    /// The error for index entries, somewhere in `entries`, that contradict each other.
    pub fn out_of_order(&self, entries: Range<u64>) -> Error {
        let problem = format!(
            "the entries from {} to {} contradict each other; expected starts in order, with \
             lengths to match. Find the fault with `verify`, and copy or prepare the data again",
            entries.start, entries.end
        );
        Error::file(&self.index.as_ref().map_or(&self.file, |(file, _)| file).path, problem)
    }

    /// Cuts between items as Megatron does, and never within a group.
    fn cut(&self, cutting: Cutting, start: impl Fn(u64) -> Result<u64>) -> Result<[Cut; 2]> {
        let (items, group) = (self.end().item, cutting.group_size);
        if !items.is_multiple_of(group) {
            return Err(Error::settings(format!(
                "{} has {items} documents, which is not a multiple of --group-size {group}; \
                 prepare each shard with whole groups",
                self.name.display()
            )));
        }
        let Some(split) = cutting.split else { return Ok([self.end(); 2]) };
        let [first, second] = split.edges(items / group).map(|groups| groups * group);
        let cuts = [
            Cut { token: start(first)?, item: first },
            Cut { token: start(second)?, item: second },
        ];
        if cuts[0].token > cuts[1].token { Err(self.out_of_order(first..second)) } else { Ok(cuts) }
    }
}
