//! The excluded documents as ranges of tokens, in a table that the ranks of a host share.
//!
//! Tokens are counted through all the shards. A directory says which ranges each equal stretch of
//! them may have, so that looking a row up takes about two reads of memory however long the list.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::list::{self, Entry};
use crate::base::message::first_few;
use crate::base::progress::Heartbeat;
use crate::base::table::{SharedSlice, Table, take_mut};
use crate::base::{Error, Result};
use crate::comm::{self, Comm, SharedSetting, Solo};
use crate::order::{Key, Purpose, ShardIndex, TokenSpan, Unit};
use crate::plan::{ExclusionList, Source};
use crate::read::{ReadGuard, Reader};
use crate::sys::SealedFile;

/// A state keeps so many of a list's documents, to tell whether a later list has lost any.
const SAMPLE: usize = 32;
const DOCUMENTS_PER_READ: usize = 4096;
/// Each may be several round trips.
const DOCUMENTS_PER_REMOTE_READ: usize = 16;
const READS_AT_A_TIME: usize = 256;

pub struct Exclusions {
    sources: Vec<Arc<Source>>,
    /// By shard.
    tokens_before: Vec<u64>,
    hash: u64,
    entries: SharedSlice<Entry>,
    /// In order, and none empty.
    ranges: SharedSlice<[u64; 2]>,
    /// For each stretch of `1 << shift` tokens, the first range that ends after its start.
    directory: SharedSlice<u32>,
    shift: u64,
}

impl Exclusions {
    /// Every rank must call this. Confirms that all have the same list.
    pub fn load(path: &Path, reader: &Arc<Reader>, comm: &dyn Comm) -> Result<Self> {
        let (own_path, own_reader) = (path.to_owned(), Arc::clone(reader));
        let build = move |heartbeat: &Heartbeat| build_table(&own_path, &own_reader, heartbeat);
        let name = path.display().to_string();
        let is_other_file = comm::from_rank_0(comm, || Ok(name.clone()))? != name;
        let table = if comm::lowest_rank_that(comm, is_other_file)?.is_none() {
            comm::share_table(comm, reader.deadline, build)?
        } else {
            comm::settle(comm, comm::share_table(&Solo, reader.deadline, build))?
        };
        let exclusions = Self::in_table(table, reader);
        let list = format!("{} documents with hash {:016x}", exclusions.len(), exclusions.hash);
        comm::agree(comm, &[SharedSetting::new("the list of --exclude", list)])?;
        Ok(exclusions)
    }

    fn in_table(mut table: Table, reader: &Reader) -> Self {
        let [hash, shift, entries, ranges, stretches] = table.take::<[u64; 5]>(1)[0];
        Self {
            sources: reader.catalogue.training.clone(),
            tokens_before: tokens_before_shards(reader),
            hash,
            shift,
            entries: table.take(entries),
            ranges: table.take(ranges),
            directory: table.take(stretches),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Appends the places of the excluded tokens in a row of these `spans`.
    #[inline]
    pub fn find_in(&self, spans: &[TokenSpan], places: &mut Vec<Range<usize>>) {
        let (ranges, directory) = (&*self.ranges, &*self.directory);
        let mut place = 0;
        for span in spans {
            let start = self.tokens_before[span.shard] + span.tokens.start;
            let end = start + span.len() as u64;
            let stretch = (start >> self.shift) as usize;
            let near = directory[stretch] as usize..directory[stretch + 1] as usize;
            let first = near.start + ranges[near].partition_point(|range| range[1] <= start);
            for range in ranges[first..].iter().take_while(|range| range[0] < end) {
                let [from, to] = range.map(|token| (token.clamp(start, end) - start) as usize);
                places.push(place + from..place + to);
            }
            place += span.len();
        }
    }

    pub fn has(&self, source: &str, document: u64) -> bool {
        let number = self.sources.iter().position(|own| own.name == source);
        number.is_some_and(|number| self.entries.binary_search(&[number as u64, document]).is_ok())
    }

    /// What a state keeps of it.
    pub fn summary(&self) -> ExclusionList {
        let spaced = self.entries.iter().step_by(self.len().div_ceil(SAMPLE).max(1));
        let named =
            |&[source, document]: &Entry| (self.sources[source as usize].name.clone(), document);
        ExclusionList {
            from_step: 0,
            documents: self.len() as u64,
            hash: format!("{:016x}", self.hash),
            sample: spaced.map(named).collect(),
        }
    }

    /// Refuses a launch whose list, if it has one, is seen to lack documents of the `saved` one.
    pub fn check_holds(list: Option<&Self>, saved: &ExclusionList, step: u64) -> Result<()> {
        let is_missing = |(source, document): &&(String, u64)| {
            list.is_none_or(|list| !list.has(source, *document))
        };
        let missing = saved.sample.iter().filter(is_missing);
        let missing: Vec<_> =
            missing.map(|(source, number)| format!("{source} {number}")).collect();
        let problem = match list.map(Self::summary) {
            _ if saved.documents == 0 => return Ok(()),
            None => "is not given".to_owned(),
            Some(_) if !missing.is_empty() => format!("lacks {}", first_few(missing)),
            Some(own) if own.documents > saved.documents || own.hash == saved.hash => return Ok(()),
            Some(own) => format!("has {}, and not all of those", own.documents),
        };
        Err(Error::settings(format!(
            "cannot resume at step {step}, since {} document(s) have been excluded from step {}, \
             but --exclude {problem}; give a list that has them all. To train on them again, drop \
             the loader's state and give --start-step {step}",
            saved.documents, saved.from_step
        )))
    }
}

/// And then their total.
fn tokens_before_shards(reader: &Reader) -> Vec<u64> {
    let ends = reader.shards().iter().scan(0u64, |sum, shard| {
        *sum = sum.saturating_add(shard.tokens);
        Some(*sum)
    });
    [0].into_iter().chain(ends).collect()
}

fn build_table(path: &Path, reader: &Reader, heartbeat: &Heartbeat) -> Result<SealedFile> {
    let name = path.display().to_string();
    let entries = heartbeat.on(name, || list::read(path, &reader.catalogue, heartbeat))?;
    let tokens_before = tokens_before_shards(reader);
    let mut hash = 0u64;
    let mut ranges = Vec::with_capacity(entries.len());
    for own in entries.chunk_by(|a, b| a[0] == b[0]) {
        let source = &reader.catalogue.training[own[0][0] as usize];
        let key = Key::new(0, Purpose::ListHash, &source.name);
        hash = own
            .iter()
            .map(|entry| key.with(entry[1]).below(u64::MAX))
            .fold(hash, u64::wrapping_add);
        let firsts = reader.catalogue.first_documents(source);
        let range_of = |document, guard: &ReadGuard<'_>| {
            let nth = firsts.partition_point(|&first| first <= document) - 1;
            let shard = source.shards.start + nth;
            let tokens = guard.tokens_of(shard, Unit::Document, document - firsts[nth])?;
            Ok([tokens.start, tokens.end].map(|own| tokens_before[shard] + own))
        };
        let per_read =
            if reader.has_objects { DOCUMENTS_PER_REMOTE_READ } else { DOCUMENTS_PER_READ };
        for many in own.chunks(READS_AT_A_TIME * per_read) {
            let reads: Vec<_> = many.chunks(per_read).collect();
            let found = reader.read_each(&reads, |some, guard| {
                heartbeat.beat()?;
                some.iter()
                    .map(|&[_, document]| range_of(document, guard))
                    .collect::<Result<Vec<_>>>()
            })?;
            ranges.extend(found.into_iter().flatten().filter(|[start, end]| start < end));
        }
    }
    // They are in order already, unless an index is damaged.
    ranges.sort_unstable();

    let tokens = tokens_before[tokens_before.len() - 1];
    let shift = (tokens / (ranges.len() as u64 + 1) + 1).ilog2();
    let stretches = (tokens >> shift) + 2;
    let header = [hash, shift.into(), entries.len() as u64, ranges.len() as u64, stretches];
    let bytes = size_of_val(&header) + size_of_val(&*entries) + size_of_val(&*ranges);
    comm::build_table(bytes as u64 + 4 * stretches, |mut bytes| {
        take_mut(&mut bytes, 5).copy_from_slice(&header);
        take_mut(&mut bytes, entries.len() as u64).copy_from_slice(&entries);
        take_mut(&mut bytes, ranges.len() as u64).copy_from_slice(&ranges);
        let mut first = 0;
        for (stretch, entry) in (0u128..).zip(take_mut::<u32>(&mut bytes, stretches)) {
            let has_ended = |range: &&[u64; 2]| u128::from(range[1]) <= stretch << shift;
            first += ranges[first..].iter().take_while(has_ended).count();
            *entry = first as u32;
        }
        Ok(())
    })
}
