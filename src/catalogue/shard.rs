//! What the job knows of one token file: its header, its documents, and where a split cuts it.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::table::SharedSlice;
use crate::base::tokens::{Dtype, TokenLimit};
use crate::base::{Error, Result};
use crate::format::cached_index::{self, Placement};
use crate::format::{Format, Header, Index, Mask, MaskEntry, Remarks};
use crate::order::packing::Items;
use crate::order::{Cut, Unit, mix};
use crate::settings::{Phase, Settings, Split};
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
    pub mask_entry: MaskEntry,
    /// What its tokens and its index are known by. Saved states depend on them.
    pub tokens_hash: u64,
    pub index_hash: u64,
    /// Whether its index is one of our own, in the cache.
    pub has_cached_index: bool,
    /// The member or column that holds its tokens.
    pub field: Option<String>,
    /// Records that are left out, for any reason.
    pub skipped: u64,
    /// Why it delivers something else than it did in 0.1.0, if it does. It is one clause, such as
    /// "its mask labels is now applied".
    pub correction: Option<String>,
    pub remarks: Remarks,
    /// In place of an index: each document's first token and then the end, from a scan.
    #[serde(skip)]
    pub scanned: Option<SharedSlice<u64>>,
    /// What the plan cuts it into.
    pub unit: Unit,
    /// Where the split's training and validation parts end.
    pub cuts: [Cut; 2],
}

/// The settings that decide how a shard is cut.
#[derive(Clone, Copy, Debug)]
pub struct CutRules {
    split: Option<Split>,
    items: Option<Items>,
    group_size: u64,
}

impl CutRules {
    pub const WHOLE: Self = Self { split: None, items: None, group_size: 1 };

    /// For the shards that were named for `phase`.
    pub fn of(settings: &Settings, phase: Phase) -> Self {
        Self {
            split: settings.split_by_position().filter(|_| phase == Phase::Training),
            items: settings.packing_rules(phase).items,
            group_size: settings.group_size,
        }
    }
}

impl Shard {
    /// Costs a few small reads, whatever the size of the file.
    pub fn new(name: &str, file: &Blob, mut header: Header, rules: CutRules) -> Result<Self> {
        let file = PinnedFile::new(file, header.offset)?;
        let edges = rules.split.map_or([header.tokens; 2], |split| split.edges(header.tokens));
        let mut shard = Self {
            name: name.into(),
            format: header.format,
            dtype: header.dtype,
            tokens: header.tokens,
            index: None,
            tokens_hash: file.sample_hash,
            index_hash: 0,
            has_cached_index: false,
            field: None,
            skipped: 0,
            correction: header.remarks.correction.take(),
            remarks: header.remarks,
            file,
            mask: None,
            mask_entry: MaskEntry::Byte,
            scanned: None,
            unit: Unit::Sequence,
            cuts: edges.map(|token| Cut { token, item: 0 }),
        };
        if let Some((file, index)) = header.index {
            shard.set_index(&file, index, rules)?;
        }
        if let Some(mask) = header.mask {
            shard.set_mask(mask)?;
        }
        Ok(shard)
    }

    /// One that is a file of its own.
    pub fn set_mask(&mut self, mask: Mask) -> Result<()> {
        if mask.tokens() != self.tokens {
            return Err(mask
                .file
                .wrong_size(self.name.display(), (mask.offset + self.tokens).into()));
        }
        let pinned = PinnedFile::new(&mask.file, mask.offset)?;
        self.tokens_hash ^= mix(pinned.sample_hash);
        self.mask = Some(pinned);
        self.mask_entry = mask.entry;
        self.correction = self.correction.take().or(mask.correction);
        Ok(())
    }

    /// One whose index is the file `cached`, in the cache.
    pub fn with_cached_index(
        name: &str,
        file: &Blob,
        cached: Blob,
        rules: CutRules,
    ) -> Result<Self> {
        let (header, footer) = cached_index::read(cached.clone())?;
        let placement = footer.contents.placement;
        let holds_tokens = placement == Placement::Parsed || footer.unpacked_hash.is_some();
        let mut shard = Self::new(name, if holds_tokens { &cached } else { file }, header, rules)?;
        // So a shard is the same data, whether it is read packed or someone has unpacked it.
        let sample_hash = footer.unpacked_hash.unwrap_or(shard.tokens_hash);
        shard.tokens_hash = match placement {
            Placement::BackToBack => sample_hash,
            Placement::Apart | Placement::Records => mix(sample_hash) ^ footer.digest,
            Placement::Parsed => footer.digest,
        };
        shard.index_hash = footer.digest;
        shard.has_cached_index = true;
        shard.field = footer.contents.field;
        shard.skipped = footer.contents.skipped;
        // The digest has already taken it in.
        shard.mask =
            footer.mask_offset.map(|offset| PinnedFile::new(&cached, offset)).transpose()?;
        Ok(shard)
    }

    fn set_index(&mut self, file: &Blob, index: Index, rules: CutRules) -> Result<()> {
        let pinned = PinnedFile::new(file, 0)?;
        self.index_hash = pinned.sample_hash;
        self.index = Some((pinned, index.clone()));
        self.unit = match rules.items {
            None | Some(Items::StoredSequences) => Unit::Sequence,
            Some(Items::DocumentsAsSequences) if index.seems_one_to_one(file)? => Unit::Sequence,
            Some(Items::DocumentsAsSequences | Items::Documents) => Unit::Document,
        };
        self.cuts = self.cut(rules, |item| match self.unit {
            Unit::Sequence => index.checked_sequence_start(file, item),
            Unit::Document => index.document_start(file, item),
        })?;
        Ok(())
    }

    /// Gives it the documents that a scan found. Windows are still cut between tokens.
    pub fn set_scanned(&mut self, starts: SharedSlice<u64>, rules: CutRules) -> Result<()> {
        self.scanned = Some(starts.clone());
        if rules.items.is_some() {
            self.cuts = self.cut(rules, |item| Ok(starts[item as usize]))?;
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

    /// Its tokens, and any index and mask.
    pub fn files(&self) -> impl Iterator<Item = &PinnedFile> {
        let index = self.index.as_ref().map(|(file, _)| file);
        [&self.file].into_iter().chain(index).chain(&self.mask)
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PinnedFile> {
        let index = self.index.as_mut().map(|(file, _)| file);
        [&mut self.file].into_iter().chain(index).chain(&mut self.mask)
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

    /// Where the mask of `tokens` lies in its file, if it has one.
    pub fn mask_bytes_of(&self, tokens: &Range<u64>) -> Option<Range<u64>> {
        let offset = self.mask.as_ref()?.offset;
        let byte = |token| offset + token * self.mask_entry.width();
        Some(byte(tokens.start)..byte(tokens.end))
    }

    /// The error for the token at `position`, which lies at `byte` and was widened to `value`.
    pub fn outside_vocabulary(
        &self,
        position: u64,
        byte: u64,
        value: i64,
        limit: Option<TokenLimit>,
    ) -> Error {
        let fault = match limit.filter(|_| value >= 0) {
            Some(limit) => format!("{limit}, or"),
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
        let file = self.index.as_ref().map_or(&self.file, |(file, _)| file);
        Error::file(&file.path, problem)
    }

    /// Cuts between items as Megatron does, and never within a group.
    fn cut(&self, rules: CutRules, start_of: impl Fn(u64) -> Result<u64>) -> Result<[Cut; 2]> {
        let items = self.end().item;
        let group = rules.group_size;
        if !items.is_multiple_of(group) {
            return Err(Error::settings(format!(
                "{} has {items} documents, which is not a multiple of --group-size {group}; \
                 prepare each shard with whole groups",
                self.name.display()
            )));
        }
        let Some(split) = rules.split else { return Ok([self.end(); 2]) };
        let cut_at =
            |groups| Ok::<_, Error>(Cut { token: start_of(groups * group)?, item: groups * group });
        let [first, second] = split.edges(items / group);
        let first = cut_at(first)?;
        let second = cut_at(second)?;
        if first.token > second.token {
            return Err(self.out_of_order(first.item..second.item));
        }
        Ok([first, second])
    }
}
