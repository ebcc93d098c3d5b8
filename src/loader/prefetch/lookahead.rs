//! Asking a store for the rows to come, far enough ahead that the consumer need not wait.
//!
//! A **window** of rows moves with the consumer. Rows are requested as they enter it, and their
//! bytes are freed as they leave. So the requests under way are about the consumer's rate times the
//! store's latency, whatever those are. If the consumer has to wait, the window was too short for
//! that, and doubles, up to a limit on its memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::slice;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::batch_reader::{BatchReader, Load};
use super::copier::CopiedBy;
use super::memory;
use super::waiting_threads::WaitingThreads;
use crate::base::Result;
use crate::base::threads::{catch_panic, lock};
use crate::catalogue::Shard;
use crate::loader::run_plan::RunPlan;
use crate::read::ANNOUNCING_THREADS;
use crate::settings::{Order, Phase};
use crate::storage::Lease;

const MOST_BYTES: u64 = 64 << 20;
/// Less than this is the time that it takes to wake a thread.
const REAL_WAIT: Duration = Duration::from_millis(2);

/// How rows are requested, which depends on whether finding them takes round trips too.
#[derive(Clone, Copy)]
pub struct Pace {
    /// They are found by one thread, and are joined where they are neighbours.
    pub rows_per_group: u64,
    pub reads_remote_index: bool,
    threads: usize,
    /// Of the window, at first and at most.
    rows: [u64; 2],
    /// Where sizes vary, the mean of the shard in which it is largest.
    largest_row_bytes: u64,
}

impl Pace {
    /// `None` if all the data is local.
    pub fn of(run: &RunPlan) -> Option<Self> {
        if run.reader.is_all_local {
            return None;
        }
        let needs_index = [Phase::Training, Phase::Validation]
            .into_iter()
            .any(|phase| run.settings.needs_index(phase).is_some());
        let is_scattered = run.reader.shards().iter().any(Shard::is_scattered);
        let reads_remote_index =
            (needs_index || is_scattered) && run.reader.remote_index_bytes() > 0;
        let RunPlan { settings, reader, .. } = run;
        let row_bytes = |shard| memory::bytes_of(1, settings, slice::from_ref(shard));
        let largest_row_bytes = reader.shards().iter().map(row_bytes).max().unwrap_or(1);
        let mut pace = Self {
            rows_per_group: 16,
            reads_remote_index,
            threads: ANNOUNCING_THREADS,
            rows: [256, 8192],
            largest_row_bytes,
        };
        // Rows in stored order share their pages. A shuffled one is up to 20 pages, one after
        // another, and the cache must hold the window's.
        if reads_remote_index && settings.order != Order::Sequential {
            pace.rows_per_group = 1;
            pace.threads = settings.max_requests.min(256);
            pace.rows = [256, 512];
        }
        Some(pace)
    }
}

pub struct Lookahead {
    batch_reader: Arc<BatchReader>,
    pace: Pace,
    threads: WaitingThreads,
    window: Mutex<Window>,
}

/// Sizes and places are in loads.
struct Window {
    groups: VecDeque<Arc<Group>>,
    /// The first row that is in no group yet.
    next_row: u128,
    len: u64,
    most_len: u64,
    /// Before this load, a wait is for rows that were requested in a rush, and says nothing.
    settled_at: u64,
}

/// Some rows that are requested together, by the first thread to get to them.
struct Group {
    rows: Range<u128>,
    leases: OnceLock<Result<Vec<Lease>>>,
}

impl Lookahead {
    pub fn new(batch_reader: &Arc<BatchReader>, pace: Pace) -> Self {
        let BatchReader { rows_per_load, schedule, .. } = &**batch_reader;
        let [first, most] = pace.rows.map(|rows| rows.div_ceil(*rows_per_load));
        let most_len = most.min(MOST_BYTES / pace.largest_row_bytes / rows_per_load).max(2);
        // To count targets, a rank takes two steps at once.
        let two_steps = if schedule.len() > 0 { 2 * schedule.locate(0).micro_batches } else { 0 };
        let len = first.max(two_steps).min(most_len);
        let window =
            Window { groups: VecDeque::new(), next_row: 0, len, most_len, settled_at: len };
        Self {
            batch_reader: Arc::clone(batch_reader),
            pace,
            threads: WaitingThreads::new(pace.threads),
            window: window.into(),
        }
    }

    /// That of the window, in loads. It never shrinks.
    pub fn len(&self) -> u64 {
        lock(&self.window).len
    }

    /// Makes the window begin at load `number`, and gives the first load beyond it.
    pub fn move_to(&self, number: u64) -> u64 {
        let mut window = lock(&self.window);
        let end = number.saturating_add(window.len);
        let rows = self.batch_reader.rows_of(number..end);
        while window.groups.front().is_some_and(|group| group.rows.end <= rows.start) {
            window.groups.pop_front();
        }
        let all_rows = self.batch_reader.rows_of(0..u64::MAX).end;
        while window.next_row < rows.end {
            let rows = window.next_row
                ..all_rows.min(window.next_row + u128::from(self.pace.rows_per_group));
            window.next_row = rows.end;
            let group = Arc::new(Group { rows, leases: OnceLock::new() });
            self.look_up_costs_for(&group);
            self.spawn_for(&group, |group, batch_reader| {
                group.request(batch_reader);
            });
            window.groups.push_back(group);
        }
        end
    }

    /// Where a step is dealt by cost, one thread goes through all ranks' samples before it can find
    /// a row. So all the threads first bring in the pages that it will need.
    fn look_up_costs_for(&self, group: &Arc<Group>) {
        if !(self.pace.reads_remote_index && self.batch_reader.layout.goes_by_cost()) {
            return;
        }
        for step in group.rows.clone().filter_map(|row| self.batch_reader.step_begun_by(row)) {
            let (number, share) = (step.number, step.len.div_ceil(self.pace.threads as u64).max(1));
            for first in (0..step.len).step_by(share as usize) {
                let slots = first..step.len.min(first + share);
                // Any error comes again when the step is dealt.
                self.spawn_for(group, move |_, batch_reader| {
                    let _ = catch_panic(|| batch_reader.look_up_costs(number, slots));
                });
            }
        }
    }

    /// The `task` is dropped if the `group` leaves the window before it has begun.
    fn spawn_for(
        &self,
        group: &Arc<Group>,
        task: impl FnOnce(&Group, &BatchReader) + Send + 'static,
    ) {
        let (group, batch_reader) = (Arc::downgrade(group), Arc::clone(&self.batch_reader));
        self.threads.spawn(move || {
            if let Some(group) = group.upgrade() {
                task(&group, &batch_reader);
            }
        });
    }

    /// Notes how long the consumer has `waited` for load `number`.
    pub fn note_wait(&self, number: u64, waited: Duration) {
        if waited > REAL_WAIT {
            let mut window = lock(&self.window);
            if number >= window.settled_at {
                window.settled_at = number + window.len;
                window.len = window.most_len.min(2 * window.len);
            }
        }
    }

    /// Reads load `number`, which must be in the window.
    pub fn read(&self, number: u64, by: CopiedBy) -> Result<Load> {
        let rows = self.batch_reader.rows_of(number..number + 1);
        let groups: Vec<_> = {
            let all = &lock(&self.window).groups;
            let first = all.partition_point(|group| group.rows.end <= rows.start);
            all.range(first..).take_while(|group| group.rows.start < rows.end).cloned().collect()
        };
        for group in &groups {
            // A store that has been given up is not tried again. But the error of a larger group
            // may be that of another load, and comes again in its proper place.
            if let Err(error) = group.request(&self.batch_reader)
                && self.pace.rows_per_group == 1
            {
                return Err(error.clone());
            }
        }
        self.batch_reader.read(number, by)
    }
}

impl Group {
    fn request(&self, batch_reader: &BatchReader) -> &Result<Vec<Lease>> {
        self.leases.get_or_init(|| catch_panic(|| batch_reader.request(self.rows.clone())))
    }
}
