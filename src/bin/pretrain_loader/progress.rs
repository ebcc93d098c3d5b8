//! Progress on rank 0: a bar on a terminal, and a periodic line in a log.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use pretrain_loader::comm::Comm;

use crate::output::si;

const FIRST_LINE_AFTER: Duration = Duration::from_secs(1);
/// Lines come ever less often, down to this, so that a long job's log stays short.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Draws nothing unless stderr is a terminal.
static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes the bar off the screen while `write` runs.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    TERMINAL.suspend(write)
}

pub struct Progress {
    /// What is counted, as in "step 3/10".
    name: &'static str,
    /// What the rate is of, as in "1.2 M tokens/s".
    unit: String,
    total: u64,
    first: u64,
    bar: Option<ProgressBar>,
    started: Instant,
    next_report: Duration,
}

impl Progress {
    pub fn new(name: &'static str, unit: &str, first: u64, total: u64, comm: &dyn Comm) -> Self {
        let bar = (comm.rank() == 0 && !TERMINAL.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{bar:30} {wide_msg}").expect("well formed");
            let bar = ProgressBar::new(total).with_position(first).with_style(style);
            TERMINAL.add(bar.with_finish(ProgressFinish::AndClear))
        });
        let next_report = if bar.is_some() { Duration::ZERO } else { FIRST_LINE_AFTER };
        let unit = unit.to_owned();
        Self { name, unit, total, first, bar, started: Instant::now(), next_report }
    }

    /// `done` counts towards the total, and `units` is the work done since the start.
    pub fn update(&mut self, done: u64, units: u64) {
        let elapsed = self.started.elapsed();
        if elapsed < self.next_report {
            return;
        }
        let Self { name, ref unit, total, first, .. } = *self;
        let seconds = elapsed.as_secs_f64();
        let left = seconds * (total - done) as f64 / (done - first).max(1) as f64;
        let line = format!(
            "{name} {done}/{total} ({:.0}%), {}{unit}/s, {} left",
            100.0 * done as f64 / total.max(1) as f64,
            si(units as f64 / seconds),
            HumanDuration(Duration::from_secs_f64(left.min(1e12))),
        );
        if let Some(bar) = &self.bar {
            bar.set_position(done);
            bar.set_message(line);
            self.next_report = elapsed + Duration::from_millis(100);
        } else {
            log::info!("{line}");
            self.next_report = elapsed + elapsed.min(LONGEST_SILENCE);
        }
    }
}
