//! When a job must end, one rank should say why, and name the ranks that have gone silent.
//!
//! A rank in trouble calls the roll on a channel of its own. Every rank that is waiting for others
//! or in trouble itself answers, and keeps quiet from then on. If several call at once, the lowest
//! speaks. Higher ranks hold back for longer, so the usual cost is two messages a rank, and none
//! while all is well.
//!
//! A silent rank cannot say which host it is on. So at the start each rank tells the few before it,
//! and they pass that on with their answers.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use mpi::request::{self, StaticScope, WaitGuard};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, MatchedReceiveVec, Source};
use mpi::{Rank, Tag};

use crate::base::message::FEW;
use crate::comm::host::host;

const CALL: Tag = 1;
const HERE: Tag = 2;
const HOST: Tag = 3;

/// Ranks hold back for this long per binary digit of their number.
const HOLD_BACK: Duration = Duration::from_millis(50);
const TIME_TO_ANSWER: Duration = Duration::from_millis(1500);
/// How long a rank that has answered waits to be ended by the caller.
const TIME_TO_END: Duration = Duration::from_secs(20);

type Hosts = BTreeMap<Rank, String>;

/// A rank that did not answer.
pub struct Silent {
    pub rank: Rank,
    /// It is known for at least the first [`FEW`] in a list.
    pub host: Option<String>,
}

pub struct RollCall {
    channel: SimpleCommunicator,
    /// Those of the ranks just after this one, in a ring.
    neighbours: Hosts,
}

impl RollCall {
    /// Every rank must call this. It blocks until the neighbours have.
    pub fn new(channel: SimpleCommunicator) -> Self {
        let size = channel.size();
        let distances = 1..size.min(FEW as Rank + 1);
        let at =
            |distance: Rank| channel.process_at_rank((channel.rank() + distance).rem_euclid(size));
        let here = host();
        let neighbours = request::scope(|scope| {
            let tell = |distance: Rank| {
                at(-distance).immediate_send_with_tag(scope, here.as_bytes(), HOST)
            };
            let _sends: Vec<_> = distances.clone().map(tell).map(WaitGuard::from).collect();
            let hear = |distance| {
                let (host, status) = at(distance).receive_vec_with_tag(HOST);
                (status.source_rank(), String::from_utf8_lossy(&host).into_owned())
            };
            distances.map(hear).collect()
        });
        Self { channel, neighbours }
    }

    /// Whether another rank is calling the roll, which [`hold`](Self::hold) will answer.
    pub fn is_called(&self) -> bool {
        self.channel.any_process().immediate_probe_with_tag(CALL).is_some()
    }

    /// Gives the silent ranks on the one rank that is to speak. The others stay in here until that
    /// rank ends the job, and get `None` if it never does.
    pub fn hold(&self) -> Option<Vec<Silent>> {
        let digits = Rank::BITS - self.channel.rank().leading_zeros();
        let was_called = self.listen(HOLD_BACK * digits, |_, tag, _| tag == CALL);
        if !was_called && let Some(silent) = self.call() {
            return Some(silent);
        }
        self.listen(TIME_TO_END, |_, _, _| false);
        None
    }

    /// Gives the ranks that do not answer, or `None` if a lower rank is calling too.
    fn call(&self) -> Option<Vec<Silent>> {
        let me = self.channel.rank();
        let mut silent: BTreeSet<_> = (0..self.channel.size()).filter(|&rank| rank != me).collect();
        for &rank in &silent {
            self.send(rank, CALL);
        }
        let mut is_outranked = false;
        let mut hosts = self.neighbours.clone();
        if !silent.is_empty() {
            self.listen(TIME_TO_ANSWER, |rank, tag, neighbours| {
                hosts.extend(neighbours);
                silent.remove(&rank);
                is_outranked |= tag == CALL && rank < me;
                is_outranked || silent.is_empty()
            });
        }
        if is_outranked {
            return None;
        }
        let with_host = |rank| Silent { rank, host: hosts.remove(&rank) };
        let mut silent: Vec<_> = silent.into_iter().map(with_host).collect();
        silent.sort_by_key(|silent| silent.host.is_none());
        Some(silent)
    }

    /// Answers calls for up to `time`. Returns early, with true, once `enough` says so.
    fn listen(&self, time: Duration, mut enough: impl FnMut(Rank, Tag, Hosts) -> bool) -> bool {
        let start = Instant::now();
        loop {
            // The first probe may only bring in what has arrived, for the second to see.
            let probe = || self.channel.any_process().immediate_matched_probe();
            while let Some(message) = probe().or_else(probe) {
                let (json, status) = message.matched_receive_vec::<u8>();
                if status.tag() == CALL {
                    self.send(status.source_rank(), HERE);
                }
                let neighbours = serde_json::from_slice(&json).unwrap_or_default();
                if enough(status.source_rank(), status.tag(), neighbours) {
                    return true;
                }
            }
            if start.elapsed() >= time {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn send(&self, rank: Rank, tag: Tag) {
        let process = self.channel.process_at_rank(rank);
        // The receiver may be dead, and the job is ending, so the request is never waited for.
        let json: &[u8] = serde_json::to_vec(&self.neighbours).expect("plain data").leak();
        std::mem::forget(process.immediate_send_with_tag(StaticScope, json, tag));
    }
}
