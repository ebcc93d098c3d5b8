//! Log lines on stderr, each with its rank. Only rank 0 tells the story of the run; the others add
//! warnings. `RUST_LOG` sets the level, and at `debug` every rank speaks.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use env_logger::{Env, Target};
use log::Level;
use pretrain_loader::printable;

use crate::progress;

static RANK: AtomicUsize = AtomicUsize::new(0);

pub fn init() {
    // The tokenizer's engine describes its tables at `info`.
    env_logger::Builder::from_env(Env::default().default_filter_or("info,tk_encode=warn"))
        .target(Target::Pipe(Box::new(AboveTheBar)))
        .format(|line, record| {
            let rank = RANK.load(Relaxed);
            let message = record.args().to_string();
            let message = printable(&message);
            match record.level() {
                Level::Info if rank > 0 && log::max_level() <= Level::Info => Ok(()),
                Level::Error => writeln!(line, "[rank {rank}] error: {message}"),
                Level::Warn => writeln!(line, "[rank {rank}] warning: {message}"),
                _ => writeln!(line, "[rank {rank}] {message}"),
            }
        })
        .init();
}

pub fn set_rank(rank: usize) {
    RANK.store(rank, Relaxed);
}

/// Prints the error that ends the process, whatever `RUST_LOG` says.
pub fn fatal(error: impl Display) {
    let line = format!("[rank {}] error: {error}\n", RANK.load(Relaxed));
    let _ = AboveTheBar.write_all(line.as_bytes());
}

struct AboveTheBar;

impl Write for AboveTheBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        progress::suspend(|| io::stderr().write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
