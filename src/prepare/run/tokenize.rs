//! One rank's threads reading its chunks, tokenizing them and storing them.

use std::sync::OnceLock;

use rayon::{Scope, ThreadPool};

use super::assignment::Assignment;
use super::bad_records::BadRecordLimit;
use super::encoder::Encoder;
use super::job::Job;
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::comm::FolderGroup;
use crate::prepare::input::{Chunk, ChunkReader, LongRecordLock, Split, open_split};
use crate::prepare::output::{
    ChunkIndex, ChunkInfo, Entry, Frontier, Placer, StoredChunk, WorkDir,
};

/// A thread tokenizes about this many in the time that a store takes to send one.
const SPLITS_AHEAD_PER_THREAD: usize = 8;

pub struct Tokenizing<'a> {
    pub job: &'a Job,
    pub encoder: &'a Encoder,
    pub work_dir: &'a WorkDir,
    pub group: FolderGroup,
    /// The chunks that earlier launches did.
    pub done: &'a ChunkIndex,
    pub heartbeat: &'a Heartbeat,
}

impl Tokenizing<'_> {
    /// Tokenizes this rank's share of the chunks that are not done.
    pub fn run(self, pool: &ThreadPool) -> Result<Vec<StoredChunk>> {
        let Self { job, encoder, work_dir, done, heartbeat, .. } = self;
        let own_place = self.group.place;
        let all = job.splits();
        let splits: Vec<_> = all.iter().filter(|split| !done.has_all_of(split)).collect();
        let weights: Vec<_> = splits.iter().map(|split| split.weight()).collect();
        let assignments = Assignment::all(&weights, self.group.size);
        let assigned = splits.iter().copied().zip(assignments);

        // Where anything after another rank's chunk belongs is known only when all are done.
        let first_of_others = (assigned.clone())
            .find(|(_, assignment)| assignment.ranks() != (own_place..own_place + 1))
            .map(|(split, _)| split.key);
        let in_reach =
            all.iter().map(|split| split.key).take_while(|&key| Some(key) != first_of_others);
        let frontier = Frontier::new(in_reach, done, pool.current_num_threads());
        let placer = heartbeat.on(work_dir.name(), || -> Result<_> {
            let token_files = work_dir.open_token_files(encoder.dtype)?;
            Ok(Placer::new(frontier, token_files, work_dir.start_journal()?))
        })?;
        let workers = Workers {
            limit: BadRecordLimit::new(job, done),
            long_records: LongRecordLock::default(),
            task: self,
            placer,
            failure: OnceLock::new(),
        };

        let is_own = |(_, assignment): &(_, Assignment)| assignment.ranks().contains(&own_place);
        let own = assigned.filter(is_own);
        let ahead = SPLITS_AHEAD_PER_THREAD * pool.current_num_threads();
        own.clone().take(ahead).for_each(|(split, _)| split.announce());

        // From outside the pool, so that its threads go on with open splits before they open others.
        pool.in_place_scope(|scope| {
            let mut later = own.clone().skip(ahead).map(|(split, _)| split);
            for (split, assignment) in own {
                let later = later.next();
                let cursor =
                    Cursor { split, assignment, later, reader: None, nth: 0, read_so_far: 0 };
                workers.spawn(scope, cursor);
            }
        });
        // Even after a failure, so that the next launch finds all that was done.
        let stored = heartbeat.on(work_dir.name(), || workers.placer.finish());
        match workers.failure.into_inner() {
            Some(error) => Err(error),
            None => stored.map_err(|cause| work_dir.cannot_write(&cause)),
        }
    }
}

/// How far a split has been read.
struct Cursor<'a> {
    split: &'a Split<'a>,
    assignment: Assignment,
    /// The split that is announced when this one is opened.
    later: Option<&'a Split<'a>>,
    /// It is opened by the first thread that reads.
    reader: Option<Box<dyn ChunkReader<'a> + 'a>>,
    nth: u64,
    read_so_far: u64,
}

/// What the threads share.
struct Workers<'a> {
    task: Tokenizing<'a>,
    limit: BadRecordLimit,
    long_records: LongRecordLock,
    placer: Placer,
    failure: OnceLock<Error>,
}

impl Workers<'_> {
    fn spawn<'a>(&'a self, scope: &Scope<'a>, cursor: Cursor<'a>) {
        scope.spawn(move |scope| {
            if let Err(error) = self.advance(scope, cursor) {
                let _ = self.failure.set(error);
            }
        });
    }

    /// A thread reads one chunk, and hands the split on before it tokenizes that. So there is
    /// never more text in memory than a chunk a thread.
    fn advance<'a>(&'a self, scope: &Scope<'a>, mut cursor: Cursor<'a>) -> Result<()> {
        let Tokenizing { encoder, work_dir, heartbeat, .. } = self.task;
        let input = cursor.split.input;
        let read = heartbeat.on(input.name(), || self.next_own(&mut cursor))?;
        let Some((info, chunk)) = read else { return Ok(()) };
        if !chunk.is_last {
            self.spawn(scope, cursor);
        }

        let documents = encoder.encode(chunk, &input.path, &self.limit, heartbeat)?;
        let entry = Entry::new(info, documents);
        let stored = heartbeat.on(work_dir.name(), || self.placer.add(entry));
        stored.map_err(|cause| work_dir.cannot_write(&cause))?;
        heartbeat.advance(info.input_bytes)
    }

    /// Reads on to the next chunk that is this rank's to tokenize.
    fn next_own<'a>(&'a self, cursor: &mut Cursor<'a>) -> Result<Option<(ChunkInfo, Chunk<'a>)>> {
        let Tokenizing { job, group, done, heartbeat, .. } = self.task;
        while self.failure.get().is_none() {
            heartbeat.beat()?;
            let chunk = match &mut cursor.reader {
                Some(reader) => reader.next()?,
                None => {
                    cursor.later.inspect(|later| later.announce());
                    let reader = open_split(cursor.split, &job.schema, &self.long_records)?;
                    cursor.reader.insert(reader).next()?
                }
            };
            let info = ChunkInfo {
                split: cursor.split.key,
                nth: cursor.nth,
                is_last: chunk.is_last,
                input_bytes: chunk.read_so_far - cursor.read_so_far,
            };
            cursor.nth += 1;
            cursor.read_so_far = chunk.read_so_far;
            let is_own = cursor.assignment.rank_of(info.nth) == group.place;
            if is_own && done.get(cursor.split, info.nth).is_none() {
                return Ok(Some((info, chunk)));
            }
            if chunk.is_last {
                break;
            }
        }
        Ok(None)
    }
}
