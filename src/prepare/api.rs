//! The two ways in: to a prefix that the user names, and to the cache.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[cfg(not(feature = "prepare"))]
use super::absent::make;
use super::request::{Activity, Destination, Inputs, Report, Request};
#[cfg(feature = "prepare")]
use super::run::make;
use crate::base::Result;
use crate::comm::{self, Comm};
use crate::discovery;
use crate::settings::{DataPath, Settings};
use crate::storage::{refuse_url, with_suffix};

/// Every rank must call this. Tokenizes rank 0's `inputs` into `{output_prefix}_text_document`, as
/// `tokenizer`, `field`, `keys`, `text_unit`, `chat_template`, `train_on`, `max_bad_records`,
/// `append_eod`, `eod_token`, `bos_token` and `threads` in `settings` say. `progress` is told the
/// bytes that an activity has done, and has in all.
///
/// A call that fails or is killed leaves no output, and the next goes on from where it stopped. An
/// output that exists is never replaced: it is accepted if it was made from the same inputs in the
/// same way, and is otherwise an error.
pub fn prepare(
    settings: &Settings,
    inputs: &[DataPath],
    output_prefix: &Path,
    comm: &dyn Comm,
    mut progress: impl FnMut(Activity, u64, u64),
) -> Result<Report> {
    let connected = (settings.check_ranges())
        .and_then(|()| refuse_url("--output-prefix", output_prefix))
        .and_then(|()| discovery::connect(inputs.iter(), settings));
    comm::settle(comm, connected)?;
    let request = Request {
        settings: settings.clone(),
        inputs: Inputs::Named(inputs.to_vec()),
        destination: Destination::Stem(with_suffix(output_prefix, "_text_document")),
    };
    make(request, comm, &mut progress)
}

/// Every rank must call this. Sees to it that `files` are prepared in each rank's cache folder, and
/// gives the path of the token file. `field` holds the source's text, if it is not the usual key.
pub fn in_cache(
    settings: &Settings,
    field: Option<&str>,
    files: &[PathBuf],
    comm: &dyn Comm,
) -> Result<PathBuf> {
    const BETWEEN_LINES: Duration = Duration::from_secs(10);
    let mut settings = settings.clone();
    settings.field = field.map(String::from);
    // That is the number that fill batches. Training has not begun, so every core is free.
    settings.threads = None;
    let mut last_line = Instant::now();
    let mut progress = |activity, done, total: u64| {
        if comm.rank() == 0 && last_line.elapsed() >= BETWEEN_LINES {
            last_line = Instant::now();
            let activity =
                if activity == Activity::Tokenizing { "tokenizing" } else { "writing tokens" };
            log::info!("{activity}: {}% of {} MiB", 100 * done / total.max(1), total >> 20);
        }
    };
    let inputs = Inputs::Listed(files.to_vec());
    let request = Request { settings, inputs, destination: Destination::Cache };
    Ok(make(request, comm, &mut progress)?.path)
}
