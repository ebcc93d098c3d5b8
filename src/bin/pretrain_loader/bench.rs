//! `bench`: tokens per second, with a consumer that only sums each batch.

use std::hint::black_box;
use std::num::Wrapping;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use multiversion::multiversion;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use pretrain_loader::comm::{self, Comm, SharedSetting, Solo};
use pretrain_loader::session::{Session, Stats};
use pretrain_loader::{Batch, Dtype, Result, Settings, Token, Traffic};
use serde::{Deserialize, Serialize};

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::launch::open_session;
use crate::outcome::Outcome;
use crate::output::{self, si};

/// A shared machine is noisy, and its best moment is what can be compared between programs.
const WINDOWS: usize = 20;

#[derive(Serialize, Deserialize)]
struct RankFigures {
    rank: usize,
    host: String,
    threads: usize,
    steps: u64,
    tokens: u64,
    tokens_per_s: f64,
    window_tokens_per_s: Vec<f64>,
    wait_s: f64,
    /// The part of that which was for the first step.
    first_step_wait_s: f64,
    cpu_s: f64,
    first_batch_s: f64,
    private_bytes: u64,
    disk_read_bytes: u64,
    #[serde(flatten)]
    traffic: Traffic,
}

#[derive(Serialize)]
struct Figures {
    world_size: usize,
    tokens: u64,
    tokens_per_s: f64,
    best_tokens_per_s: f64,
    tokens_per_cpu_s: f64,
    first_batch_s: f64,
    private_bytes: u64,
    disk_read_bytes: u64,
    #[serde(flatten)]
    traffic: Traffic,
    ranks: Vec<RankFigures>,
}

/// Every rank must call this. The time to the first batch counts from `started`.
pub fn bench(mut call: Invocation, started: Instant, comm: &dyn Comm) -> Result<Outcome> {
    let seconds = call.options.seconds.unwrap_or(5.0);
    comm::agree(comm, &[SharedSetting::new("--seconds", seconds)])?;
    let window = comm::settle(comm, window_of(seconds))?;
    let step_time = comm::settle(comm, call.options.step_time())?;

    lengthen(&mut call.settings);
    let at_start = Usage::now();
    let mut session = open_session(&mut call.settings, comm)?;
    session.start(comm)?;

    let timer = Instant::now();
    let before = Usage::now();
    let mut windows = Windows::new(window);
    let (stats, first_step_wait) = consume(&mut session, step_time, timer, &mut windows)?;
    let after = Usage::now();
    let mine = RankFigures {
        rank: comm.rank(),
        host: comm::host(),
        threads: session.loader().threads(),
        steps: stats.steps,
        tokens: stats.targets,
        tokens_per_s: stats.targets as f64 / timer.elapsed().as_secs_f64(),
        window_tokens_per_s: windows.rates,
        wait_s: stats.wait.as_secs_f64(),
        first_step_wait_s: first_step_wait.as_secs_f64(),
        cpu_s: after.cpu_s - before.cpu_s,
        first_batch_s: stats.first_batch_at.map_or(0.0, |time| (time - started).as_secs_f64()),
        private_bytes: private_bytes(),
        disk_read_bytes: after.disk_read_bytes - at_start.disk_read_bytes,
        traffic: Traffic::so_far(),
    };
    drop(session);

    let unit = output::plural(call.settings.row_kind());
    let figures = Figures::over(comm::gather(comm, &mine)?);
    comm::from_rank_0(comm, || output::result(&figures.text(&unit), &figures, call.options.json))?;
    Ok(Outcome::Done)
}

fn window_of(seconds: f64) -> Result<Duration> {
    if !(1e-6..=1e9).contains(&seconds) {
        let problem = format!("--seconds is {seconds}; give more than 0, and at most 10^9");
        return Err(bad_settings(problem));
    }
    Ok(Duration::from_secs_f64(seconds / WINDOWS as f64))
}

/// The clock ends a benchmark, not the data. An order that depends on the run's length keeps it,
/// and begins again at its end.
fn lengthen(settings: &mut Settings) {
    settings.stop_step = None;
    if !settings.order.mixes_passes() {
        settings.epochs = None;
        settings.train_iters = Some(u64::MAX);
        // In a run with no end, every source that has a cap would retire.
        settings.max_epochs = None;
        settings.source.values_mut().for_each(|source| source.max_epochs = None);
    }
}

/// Takes steps until all the `windows`, which count from `timer`, have ended. It also gives the
/// wait for the first.
fn consume(
    session: &mut Session,
    step_time: Duration,
    timer: Instant,
    windows: &mut Windows,
) -> Result<(Stats, Duration)> {
    let mut stats = Stats::default();
    let mut first_step_wait = None;
    let beginning = session.loader().state();
    while windows.rates.len() < WINDOWS {
        let asked = Instant::now();
        // Each rank goes on alone from here, so that none waits for another.
        let batch = session.next_batch(&Solo)?;
        stats.count_wait(asked);
        let Some(batch) = batch else {
            if stats.steps == 0 {
                return Err(bad_settings(
                    "there are no steps to measure; check --train-iters and --start-step",
                ));
            }
            session.resume(&beginning)?;
            continue;
        };
        sum_batch(&batch);
        stats.count_batch(batch.info());
        if batch.ends_step() {
            first_step_wait.get_or_insert(stats.wait);
            std::thread::sleep(step_time);
            windows.reach(timer.elapsed(), stats.targets);
        }
    }
    Ok((stats, first_step_wait.unwrap_or_default()))
}

/// The rates in equal spans of time. A step's tokens are spread evenly over the time that it took,
/// so that ranks that share a core cannot each have had all of one window.
struct Windows {
    len: Duration,
    rates: Vec<f64>,
    /// The time at the end of the last step.
    time: Duration,
    /// The tokens by then.
    tokens: u64,
    /// The tokens in the windows that have ended.
    tokens_in_ended: f64,
}

impl Windows {
    fn new(len: Duration) -> Self {
        Self { len, rates: Vec::new(), time: Duration::ZERO, tokens: 0, tokens_in_ended: 0.0 }
    }

    fn reach(&mut self, now: Duration, tokens: u64) {
        for nth in self.rates.len() + 1..=WINDOWS {
            let end = self.len * nth as u32;
            if end > now {
                break;
            }
            let share = (end - self.time).div_duration_f64(now - self.time);
            let at_end = self.tokens as f64 + share * (tokens - self.tokens) as f64;
            self.rates.push((at_end - self.tokens_in_ended) / self.len.as_secs_f64());
            self.tokens_in_ended = at_end;
        }
        self.time = now;
        self.tokens = tokens;
    }
}

/// In the tokens' own type, as `benches/gather_limit.c` does it.
fn sum_batch(batch: &Batch) {
    match batch.dtype() {
        Dtype::Uint16 => sum_rows::<u16>(batch),
        Dtype::Int32 => sum_rows::<i32>(batch),
        Dtype::Uint32 => sum_rows::<u32>(batch),
        _ => sum_rows::<i64>(batch),
    }
}

fn sum_rows<T: Token + Default>(batch: &Batch)
where
    Wrapping<T>: AddAssign<T>,
{
    for row in batch.rows_as::<T>().expect("that is its type") {
        black_box(sum(row.tokens));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn sum<T: Copy + Default>(tokens: &[T]) -> T
where
    Wrapping<T>: AddAssign<T>,
{
    let mut total = Wrapping::default();
    for &token in tokens {
        total += token;
    }
    total.0
}

impl Figures {
    fn over(ranks: Vec<RankFigures>) -> Self {
        let total = |of: fn(&RankFigures) -> f64| ranks.iter().map(of).sum::<f64>();
        let in_window = |window: usize| -> f64 {
            ranks.iter().filter_map(|rank| rank.window_tokens_per_s.get(window)).sum()
        };
        let tokens = ranks.iter().map(|rank| rank.tokens).sum();
        Self {
            world_size: ranks.len(),
            tokens,
            tokens_per_s: total(|rank| rank.tokens_per_s),
            best_tokens_per_s: (0..WINDOWS).map(in_window).fold(0.0, f64::max),
            tokens_per_cpu_s: tokens as f64 / total(|rank| rank.cpu_s),
            first_batch_s: ranks.iter().map(|rank| rank.first_batch_s).fold(0.0, f64::max),
            private_bytes: ranks.iter().map(|rank| rank.private_bytes).max().unwrap_or(0),
            disk_read_bytes: ranks.iter().map(|rank| rank.disk_read_bytes).sum(),
            traffic: ranks.iter().map(|rank| rank.traffic).sum(),
            ranks,
        }
    }

    fn text(&self, unit: &str) -> String {
        let rows = self.ranks.iter().map(|rank| {
            [
                rank.rank.to_string(),
                rank.host.clone(),
                rank.threads.to_string(),
                si(rank.tokens_per_s),
                format!("{:.3} s", rank.wait_s),
            ]
        });
        let traffic = output::describe_traffic(self.traffic);
        let traffic = traffic.map_or(String::new(), |line| format!("\n{line}"));
        format!(
            "{}\nall ranks: {}{unit}/s, {}in the best of {WINDOWS} windows, {}per CPU-second, {} \
             read from disk\nworst rank: first batch in {:.1} ms, {} of private memory{traffic}",
            output::table([">rank", "host", ">threads", &format!(">{unit}/s"), ">waited"], rows),
            si(self.tokens_per_s),
            si(self.best_tokens_per_s),
            si(self.tokens_per_cpu_s),
            HumanBytes(self.disk_read_bytes),
            self.first_batch_s * 1e3,
            HumanBytes(self.private_bytes),
        )
    }
}

/// What the whole process has used so far.
#[derive(Clone, Copy, Default)]
struct Usage {
    cpu_s: f64,
    disk_read_bytes: u64,
}

impl Usage {
    fn now() -> Self {
        let Ok(used) = getrusage(UsageWho::RUSAGE_SELF) else { return Self::default() };
        Self {
            cpu_s: (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6,
            disk_read_bytes: used.block_reads() as u64 * 512,
        }
    }
}

/// Resident memory that no file backs, and that so cannot be shared or given back.
fn private_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    field.and_then(|kib| kib.trim().strip_suffix(" kB")?.parse().ok()).unwrap_or(0) * 1024
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_counts_in_each_window_by_its_time_there() {
        let mut windows = Windows::new(Duration::from_secs(2));
        for (seconds, tokens) in [(1, 10), (5, 50), (6, 80), (7, 90)] {
            windows.reach(Duration::from_secs(seconds), tokens);
        }
        assert_eq!(windows.rates, [10.0, 10.0, 20.0]);
    }
}
