//! Ranks that are threads.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use super::collectives::{Comm, Pending, Reduce};
use crate::base::message::first_few;
use crate::base::threads::lock;
use crate::base::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Ranks as threads of one process, for testing a training loop without MPI.
///
/// ```
/// # use pretrain_loader::comm::{Comm, InProcess, Reduce};
/// let sums = InProcess::run(3, |comm| comm.all_reduce(vec![comm.rank() as i64], Reduce::Sum));
/// assert_eq!(sums, vec![Ok(vec![3]); 3]);
/// ```
pub struct InProcess {
    rank: usize,
    size: usize,
    collectives_started: Cell<u64>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The collectives that some rank has yet to read, by number.
    rounds: Mutex<HashMap<u64, Round>>,
    changed: Condvar,
}

/// What each rank has brought to one collective.
struct Round {
    parts: Vec<Option<Vec<u8>>>,
    readers_left: usize,
}

impl InProcess {
    /// Runs `job` on `size` ranks, and gives the results in rank order. A rank that waits for the
    /// others for a minute gets an error.
    pub fn run<T: Send>(size: usize, job: impl Fn(&Self) -> T + Sync) -> Vec<T> {
        let shared = Arc::default();
        let job = &job;
        thread::scope(|scope| {
            let mut threads = Vec::with_capacity(size);
            for rank in 0..size {
                let shared = Arc::clone(&shared);
                let comm = Self { rank, size, collectives_started: Cell::new(0), shared };
                threads.push(scope.spawn(move || job(&comm)));
            }
            let outcomes = threads.into_iter().map(thread::ScopedJoinHandle::join);
            outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
        })
    }

    /// Posts this rank's part of the next collective, and gives that collective's number.
    fn post(&self, part: Vec<u8>) -> u64 {
        let number = self.collectives_started.get();
        self.collectives_started.set(number + 1);
        let Shared { rounds, changed } = &*self.shared;
        let empty = || Round { parts: vec![None; self.size], readers_left: self.size };
        lock(rounds).entry(number).or_insert_with(empty).parts[self.rank] = Some(part);
        changed.notify_all();
        number
    }

    /// Waits for every rank's part of a collective.
    fn collect(&self, number: u64) -> Result<Vec<Vec<u8>>> {
        let Shared { rounds, changed } = &*self.shared;
        let lacks_a_part = |rounds: &mut HashMap<_, Round>| rounds[&number].parts.contains(&None);
        let waited = changed.wait_timeout_while(lock(rounds), TIMEOUT, lacks_a_part);
        let (mut rounds, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let round = rounds.get_mut(&number).expect("kept until this rank has read it");
        let Some(parts) = round.parts.iter().cloned().collect() else {
            let absent = (0..self.size).filter(|&rank| round.parts[rank].is_none());
            return Err(Error::job(format!("rank {} did not arrive", first_few(absent))));
        };
        round.readers_left -= 1;
        if round.readers_left == 0 {
            rounds.remove(&number);
        }
        Ok(parts)
    }
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InProcess")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}

impl Comm for InProcess {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn start_all_reduce(&self, values: Vec<i64>, op: Reduce) -> Pending {
        let number = self.post(bytemuck::cast_slice(&values).to_vec());
        Pending(vec![number as i64, op as i64])
    }

    fn finish_all_reduce(&self, Pending(started): Pending) -> Result<Vec<i64>> {
        let parts = self.collect(started[0] as u64)?;
        let combine = if started[1] == Reduce::Sum as i64 { i64::wrapping_add } else { i64::max };
        let at = |place: usize| {
            let values = parts.iter().map(|part| &part[place * 8..][..8]);
            values.map(bytemuck::pod_read_unaligned).reduce(combine).unwrap_or_default()
        };
        Ok((0..parts[0].len() / 8).map(at).collect())
    }

    fn broadcast(&self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.collect(self.post(bytes))?.swap_remove(root))
    }

    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.collect(self.post(bytes))?.concat())
    }
}
