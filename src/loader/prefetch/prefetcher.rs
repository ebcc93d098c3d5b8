//! One rank's loads in order, whichever thread reads them.

use std::sync::Arc;

use super::batch_reader::{BatchReader, Load};
use super::worker_pool::WorkerPool;
use super::workers::{Task, Workers};
use crate::base::{Error, Result};
use crate::layout::BatchPosition;
use crate::read::{ReadAhead, ReadingThread};

/// After an error it gives only that error.
pub struct Prefetcher {
    batch_reader: Arc<BatchReader>,
    delivered: u64,
    failure: Option<Error>,
    threads: Threads,
}

/// Who reads.
enum Threads {
    Caller(ReadAhead),
    Workers(Workers),
}

impl Prefetcher {
    /// Nothing is read until the first micro-batch is asked for.
    pub fn new(
        batch_reader: BatchReader,
        pool: Option<&Arc<WorkerPool<Task>>>,
        depth: usize,
    ) -> Self {
        let batch_reader = Arc::new(batch_reader);
        let read_ahead =
            batch_reader.reader.read_ahead(batch_reader.rows_per_load, batch_reader.bytes_per_load);
        let threads = match pool {
            Some(pool) => Threads::Workers(Workers::new(&batch_reader, read_ahead, pool, depth)),
            None => Threads::Caller(read_ahead),
        };
        Self { batch_reader, delivered: 0, failure: None, threads }
    }

    pub fn batch_reader(&self) -> &BatchReader {
        &self.batch_reader
    }

    /// Where the next load lies, if there is one.
    pub fn next_position(&self) -> Option<BatchPosition> {
        let schedule = &self.batch_reader.schedule;
        (self.delivered < schedule.len()).then(|| schedule.locate(self.delivered))
    }

    /// There must be a next load.
    pub fn next(&mut self) -> Result<Load> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let number = self.delivered;
        let batch = match &mut self.threads {
            Threads::Workers(workers) => workers.take(number),
            Threads::Caller(read_ahead) => {
                let batches = number..number + 1;
                let rows = self.batch_reader.rows_of(read_ahead.before(&batches));
                self.batch_reader.announce(rows, ReadingThread::Own);
                self.batch_reader.read(number).inspect(|_| read_ahead.after(&batches))
            }
        };
        match &batch {
            Ok(_) => self.delivered += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        batch
    }
}
