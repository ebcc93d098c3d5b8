//! One rank's loads in order, whichever thread reads them.

use std::sync::Arc;
use std::time::Instant;

use super::batch_reader::{BatchReader, Load};
use super::copier::CopiedBy;
use super::lookahead::{Lookahead, Pace};
use super::task::{Announcing, Task};
use super::worker_pool::WorkerPool;
use super::workers::Workers;
use crate::base::{Error, Result};
use crate::layout::BatchPosition;
use crate::read::{ReadAhead, ReadingThread};

/// After an error it gives only that error.
pub struct Prefetcher {
    batch_reader: Arc<BatchReader>,
    delivered: u64,
    failure: Option<Error>,
    way: Way,
}

/// Where the data is, and who reads it.
enum Way {
    LocalByCaller(ReadAhead),
    LocalByWorkers(Workers),
    Remote(Arc<Lookahead>, Option<Workers>),
}

impl Prefetcher {
    /// Nothing is read until the first micro-batch is asked for. There is a `pace` unless all the
    /// data is local.
    pub fn new(
        batch_reader: BatchReader,
        pace: Option<Pace>,
        pool: Option<&Arc<WorkerPool<Task>>>,
        depth: usize,
    ) -> Self {
        let batch_reader = Arc::new(batch_reader);
        let workers = |announcing, pool| Workers::new(&batch_reader, announcing, pool, depth);
        let way = match (pace, pool) {
            (None, None) => Way::LocalByCaller(ReadAhead::new(
                batch_reader.rows_per_load,
                batch_reader.bytes_per_load,
            )),
            (None, Some(pool)) => {
                Way::LocalByWorkers(workers(Announcing::to_kernel(&batch_reader), pool))
            }
            (Some(pace), _) => {
                let lookahead = Arc::new(Lookahead::new(&batch_reader, pace));
                let workers =
                    pool.map(|pool| workers(Announcing::ToStore(Arc::clone(&lookahead)), pool));
                Way::Remote(lookahead, workers)
            }
        };
        Self { batch_reader, delivered: 0, failure: None, way }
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
        let batch = match &mut self.way {
            Way::LocalByWorkers(workers) => workers.take(number, u64::MAX),
            Way::LocalByCaller(read_ahead) => {
                let batches = number..number + 1;
                let rows = self.batch_reader.rows_of(read_ahead.before(&batches));
                self.batch_reader.announce(rows, ReadingThread::Own);
                self.batch_reader
                    .read(number, CopiedBy::Caller)
                    .inspect(|_| read_ahead.after(&batches))
            }
            Way::Remote(lookahead, workers) => {
                let end_of_window = lookahead.move_to(number);
                let asked = Instant::now();
                let batch = match workers {
                    Some(workers) => workers.take(number, end_of_window),
                    None => lookahead.read(number, CopiedBy::Caller),
                };
                lookahead.note_wait(number, asked.elapsed());
                batch
            }
        };
        match &batch {
            Ok(_) => self.delivered += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        batch
    }
}
