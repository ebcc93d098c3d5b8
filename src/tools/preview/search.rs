//! Reading the training sources through, for the documents that hold a phrase.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem::Finder;

use super::phrase::Phrase;
use super::plan::Preview;
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::catalogue::{Shard, look_beside};
use crate::comm::{self, Comm};
use crate::loader::MOST_EXCLUDED;
use crate::order::{ShardIndex, TokenSpan, Unit};
use crate::prepare::Provenance;
use crate::read::{Preloader, Reader};
use crate::settings::RowKind;
use crate::storage::{Access, Lookup, ReadAt};
use crate::tools::runs::{Run, runs_in};

/// What one thread takes at a time.
const CHUNK: u64 = 4 << 20;
/// Small enough to stay in the processor's cache between being read and being searched.
const BLOCK: u64 = 128 << 10;
/// The ranks meet after this many chunks each, so that progress is known.
const CHUNKS_PER_ROUND: usize = 256;

/// Some bytes of one shard's file.
#[derive(Clone)]
struct Chunk {
    source: usize,
    shard: usize,
    /// The number of the shard's first document in the source.
    first_document: u64,
    bytes: Range<u64>,
}

impl Preview {
    /// Every rank must call this, on a preview from [`on_ranks`](Self::on_ranks). Gives the source
    /// and number of each document that holds `phrase`, in order, even if a split holds it out. It
    /// looks in all the training sources, unless one is named. `progress` is told the bytes read so
    /// far and in all.
    pub fn search(
        &self,
        phrase: Phrase,
        source: Option<&str>,
        comm: &dyn Comm,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Vec<(&str, u64)>> {
        let sources = comm::settle(comm, self.sources_to_search(source))?;
        let catalogue = &self.run.reader.catalogue;
        let shards = sources.clone().flat_map(|source| catalogue.training[source].shards.clone());
        let shards = shards.map(|shard| &catalogue.shards[shard]);
        let total = shards.clone().map(|shard| shard.file.len).sum();
        if let Some(fingerprint) = phrase.fingerprint
            && !self.run.settings.allow_mixed_tokenizers
        {
            let paths: Vec<_> = shards.map(|shard| shard.file.path.clone()).collect();
            let check =
                move |heartbeat: &Heartbeat| check_tokenizer(&paths, fingerprint, heartbeat);
            comm::long_work_if(catalogue.read_here, comm, self.run.reader.deadline, check)?;
        }
        let mut chunks = sources.flat_map(|source| self.chunks_of(source));
        let phrase = Arc::new(phrase);

        let mut found: Vec<(usize, u64)> = Vec::new();
        let mut done = 0;
        loop {
            let round: Vec<_> = chunks.by_ref().take(CHUNKS_PER_ROUND * comm.size()).collect();
            if round.is_empty() {
                let name_of = |source: usize| catalogue.training[source].name.as_str();
                return Ok(found.into_iter().map(|(source, nth)| (name_of(source), nth)).collect());
            }
            let edge = |rank: usize| round.len() * rank / comm.size();
            let own = round[edge(comm.rank())..edge(comm.rank() + 1)].to_vec();
            let (reader, phrase) = (Arc::clone(&self.run.reader), Arc::clone(&phrase));
            let work = move |heartbeat: &Heartbeat| {
                let name = |chunk: &Chunk| reader.shards()[chunk.shard].name.display().to_string();
                heartbeat.map(&own, name, |chunk| chunk.search(&phrase, &reader, heartbeat))
            };
            let own = comm::long_work(comm, self.run.reader.deadline, drop, work)?.concat();
            for document in comm::gather(comm, &own)?.into_iter().flatten() {
                // A long document is in several chunks.
                if found.last() != Some(&document) {
                    found.push(document);
                }
            }
            if found.len() > MOST_EXCLUDED {
                let problem =
                    format!("over {MOST_EXCLUDED} documents hold it; give a longer phrase");
                return Err(Error::settings(problem).on_every_rank());
            }
            done += round.iter().map(|chunk| chunk.bytes.end - chunk.bytes.start).sum::<u64>();
            progress(done, total);
        }
    }

    fn sources_to_search(&self, name: Option<&str>) -> Result<Range<usize>> {
        if self.run.settings.row_kind() == RowKind::Records {
            let problem =
                "--tokens and --text search tokens, but this data gives records; drop them";
            return Err(Error::settings(problem));
        }
        match name {
            Some(_) => self.source_named(name).map(|source| source..source + 1),
            None => Ok(0..self.sources().len()),
        }
    }

    fn chunks_of(&self, source: usize) -> impl Iterator<Item = Chunk> {
        let catalogue = &self.run.reader.catalogue;
        let own = &catalogue.training[source];
        let shards = own.shards.clone().zip(catalogue.first_documents(own));
        shards.flat_map(move |(shard, first_document)| {
            let len = catalogue.shards[shard].file.len;
            let starts = (0..len).step_by(CHUNK as usize);
            starts.map(move |start| Chunk {
                source,
                shard,
                first_document,
                bytes: start..len.min(start + CHUNK),
            })
        })
    }
}

impl Chunk {
    /// The documents with a hit that begins here, in order.
    fn search(
        &self,
        phrase: &Phrase,
        reader: &Reader,
        heartbeat: &Heartbeat,
    ) -> Result<Vec<(usize, u64)>> {
        let shard = &reader.shards()[self.shard];
        let hits = self.hits(phrase, shard)?;
        let mut found = Vec::new();
        let runs = if hits.is_empty() { Vec::new() } else { runs_in(shard, &self.bytes)? };
        let mut settled_until = 0;
        for tokens in hits.iter().filter_map(|hit| tokens_at(hit, &runs, shard.dtype.width())) {
            if tokens.start < settled_until {
                continue;
            }
            heartbeat.beat()?;
            if let Some((document, end)) = self.document_with(tokens, phrase, reader)? {
                found.push((self.source, self.first_document + document));
                settled_until = end;
            }
        }
        Ok(found)
    }

    /// Where the file has the bytes of a spelling, in order. They may not be those of tokens.
    fn hits(&self, phrase: &Phrase, shard: &Shard) -> Result<Vec<Range<u64>>> {
        let width = shard.dtype.width() as usize;
        let stored = |tokens: &Vec<u32>| -> Vec<u8> {
            let bytes = |&token: &u32| u64::from(token).to_le_bytes().into_iter().take(width);
            tokens.iter().flat_map(bytes).collect()
        };
        let can_be_stored = |tokens: &&Vec<u32>| tokens.iter().all(|&id| shard.dtype.holds(id));
        let needles: Vec<_> = phrase.spellings.iter().filter(can_be_stored).map(stored).collect();
        let finders: Vec<_> = needles.iter().map(Finder::new).collect();
        let Some(longest) = needles.iter().map(Vec::len).max() else { return Ok(Vec::new()) };

        let file = shard.file.open(Path::new(""), Access::Scan)?;
        file.will_scan(self.bytes.start..self.bytes.end + longest as u64);
        let mut buffer = vec![0; BLOCK as usize + longest];
        let mut hits = Vec::new();
        for start in self.bytes.clone().step_by(BLOCK as usize) {
            let len = (file.len() - start).min(buffer.len() as u64);
            let read = &mut buffer[..len as usize];
            file.read_into(start, read)?;
            for finder in &finders {
                // Hits may overlap, and only a later one may lie on a token's edge.
                let after = |last: &usize| Some(last + 1 + finder.find(&read[last + 1..])?);
                let places = std::iter::successors(finder.find(read), after);
                let own = places.map(|place| place as u64).take_while(|&place| place < BLOCK);
                let len = finder.needle().len() as u64;
                hits.extend(own.map(|place| start + place..start + place + len));
            }
        }
        hits.sort_unstable_by_key(|hit| hit.start);
        Ok(hits)
    }

    /// The number and the end of the document in which these `tokens` are the phrase, if they are.
    fn document_with(
        &self,
        tokens: Range<u64>,
        phrase: &Phrase,
        reader: &Reader,
    ) -> Result<Option<(u64, u64)>> {
        reader.read(|guard| {
            let mut number = 0;
            let first = TokenSpan { shard: self.shard, tokens: tokens.start..tokens.start + 1 };
            guard.for_each_in(&first, Unit::Document, |own, _| {
                number = own;
                Ok(())
            })?;
            let document = guard.tokens_of(self.shard, Unit::Document, number)?;
            let mut is_phrase = tokens.end <= document.end;
            if let Some(context) = phrase.context.as_ref().filter(|_| is_phrase) {
                let start = tokens.start.saturating_sub(context.margin).max(document.start);
                let end = (tokens.end + context.margin).min(document.end);
                let around = [TokenSpan { shard: self.shard, tokens: start..end }];
                let mut ids = vec![0i64; around[0].len()];
                guard.copy(&around[0], &mut ids, None, &mut Preloader::start(guard, &around))?;
                is_phrase = context.is_in(&ids)?;
            }
            Ok(is_phrase.then_some((number, document.end)))
        })
    }
}

/// With another tokenizer than the data's, a search would find nothing and seem to clear the data.
fn check_tokenizer(paths: &[PathBuf], fingerprint: u64, heartbeat: &Heartbeat) -> Result<()> {
    let check = |path: &Path, lookup: &Lookup| {
        let provenance = Provenance::beside(path, lookup)?;
        match provenance.and_then(|provenance| provenance.tokenizer_unless(fingerprint)) {
            Some(other) => Err(Error::settings(format!(
                "{} was prepared with {other}, but --tokenizer is another; give that one",
                path.display()
            ))),
            None => Ok(()),
        }
    };
    look_beside(paths, check, heartbeat).map(drop)
}

/// The tokens that these `bytes` are, if they are whole tokens of one of the `runs`.
fn tokens_at(bytes: &Range<u64>, runs: &[Run], width: u64) -> Option<Range<u64>> {
    let run = runs.get(runs.partition_point(|run| run.bytes.end <= bytes.start))?;
    let offset = bytes.start.checked_sub(run.bytes.start)?;
    let first = run.first_token + offset / width;
    let is_whole = offset.is_multiple_of(width) && bytes.end <= run.bytes.end;
    is_whole.then(|| first..first + (bytes.end - bytes.start) / width)
}
