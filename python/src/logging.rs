//! The core's log, passed on to Python's by the calling thread. The loader's own threads never take
//! the GIL, so they cannot block on it, nor outlive the interpreter holding it.

use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

struct Queue(Mutex<Vec<(Level, String)>>);

static QUEUE: Queue = Queue(Mutex::new(Vec::new()));

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("pretrain_loader")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata())
            && let Ok(mut lines) = self.0.lock()
        {
            lines.push((
                record.level(),
                pretrain_loader::printable(&record.args().to_string()).into_owned(),
            ));
        }
    }

    fn flush(&self) {}
}

/// The `log` crate is linked into this library alone, so no other extension is affected.
pub fn install() {
    if log::set_logger(&QUEUE).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn flush(py: Python<'_>) -> PyResult<()> {
    let lines = QUEUE.0.try_lock().map(|mut lines| std::mem::take(&mut *lines));
    for (level, line) in lines.unwrap_or_default() {
        let logger = py.import("logging")?.call_method1("getLogger", ("pretrain_loader",))?;
        logger.call_method1(if level <= Level::Warn { "warning" } else { "info" }, (line,))?;
    }
    Ok(())
}
