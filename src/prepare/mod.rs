//! Text to tokens, once: JSON lines, Parquet and plain text, through a Hugging Face tokenizer.
//!
//! Text becomes a Megatron pair. Prompts with responses, and chosen with rejected responses, become
//! datatrove's files, which have a loss mask. The bytes depend on neither ranks nor threads.
//!
//! This needs the `prepare` feature, which is on by default. Without it, these functions give an
//! error that says so.

#![cfg_attr(not(feature = "prepare"), allow(dead_code))]

#[cfg_attr(not(feature = "prepare"), path = "absent.rs")]
mod pipeline;
mod provenance;
mod syntax;
#[cfg(all(test, feature = "prepare"))]
mod tests;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

pub use self::pipeline::Tokenizer;
pub(crate) use self::provenance::Provenance;
use self::syntax::Syntax;
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::comm::Comm;
use crate::settings::{DataPath, Settings};
use crate::storage::with_suffix;

/// What [`prepare`] is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// Its progress is in bytes of the inputs, as they are stored.
    Tokenizing,
    /// Joining the pieces into the output. Its progress is in bytes of tokens.
    Writing,
}

/// What [`prepare`] made, or found made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The file of tokens: a `.bin`, or a `.ds` if there is a loss mask.
    pub path: PathBuf,
    /// The type of its tokens.
    pub dtype: Dtype,
    /// Their number.
    pub tokens: u64,
    /// The number of documents. A chosen and a rejected response are two.
    pub documents: u64,
    /// Those among them that have no tokens.
    pub empty_documents: u64,
    /// One more than the tokenizer's greatest id.
    pub vocab_size: u64,
    /// The token that was put at the end of each document.
    pub eod_token: Option<u32>,
    /// The size of the inputs, as they are stored.
    pub input_bytes: u64,
    /// How much of that an earlier launch had already done.
    pub reused_bytes: u64,
    /// How long this launch took on this rank.
    pub seconds: f64,
}

/// Every rank must call this. Tokenizes rank 0's `inputs` into `{output_prefix}_text_document`, as
/// `tokenizer`, `field`, `append_eod`, `eod_token`, `bos_token` and `threads` in `settings` say.
/// `progress` is told the bytes that an activity has done, and has in all.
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
    let (settings, inputs) = (settings.clone(), Inputs::Named(inputs.to_vec()));
    let place = Place::Stem(with_suffix(output_prefix, "_text_document"));
    pipeline::make(Request { settings, inputs, place }, comm, &mut progress)
}

/// Every rank must call this. Sees to it that `files` are prepared in each rank's cache folder, and
/// gives the path of the token file. `field` holds the source's text, if it is not the usual key.
pub(crate) fn in_cache(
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
    let request = Request { settings, inputs: Inputs::Listed(files.to_vec()), place: Place::Cache };
    Ok(pipeline::make(request, comm, &mut progress)?.path)
}

/// Whether `path` is named like a file that can be prepared.
pub(crate) fn is_input(path: &Path) -> bool {
    Syntax::by_name(path).is_some()
}

struct Request {
    settings: Settings,
    inputs: Inputs,
    place: Place,
}

enum Inputs {
    Named(Vec<DataPath>),
    Listed(Vec<PathBuf>),
}

/// Where the output goes.
enum Place {
    /// Its files' names, without their suffixes.
    Stem(PathBuf),
    Cache,
}
