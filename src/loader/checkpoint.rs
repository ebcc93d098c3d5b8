//! A folder that holds the latest state of a run.
//!
//! There is one file, which rank 0 replaces by a rename. So whenever the job dies, the folder holds
//! either the old checkpoint or the new one, whole.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use super::training::Loader;
use crate::base::progress::Deadline;
use crate::base::text::without_bom;
use crate::base::version::known_version;
use crate::base::{Error, Result};
use crate::comm::{self, Comm};
use crate::plan::State;
use crate::settings::Settings;
use crate::storage::{Access, Blob, Lookup, ReadAt, disk};

const VERSION: u32 = 1;
const FILE_NAME: &str = "checkpoint.json";
/// How the file is named until it is complete.
const PARTIAL_PREFIX: &str = ".checkpoint.json.";
const MOST_BYTES: u64 = 1 << 29;

/// Saves and restores a [`Loader`]'s state, with a small value of the caller's beside it.
///
/// A trainer with checkpoints of its own can put [`Loader::state`] in those instead.
#[derive(Debug)]
pub struct Checkpoints {
    file: PathBuf,
    deadline: Deadline,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(deserialize_with = "known_version::<VERSION, _>", rename = "version")]
    _version: u32,
}

impl Checkpoints {
    /// Every rank must call this. Rank 0 creates `folder` and tries writing to it, so that a bad
    /// folder is found now rather than at the first save. No other rank needs to see it.
    pub fn open(folder: &Path, settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let deadline = comm::settle(comm, settings.deadline())?;
        let owned = folder.to_owned();
        comm::from_rank_0(comm, || deadline.run(folder.display(), move || prepare(&owned)))?;
        Ok(Self { file: folder.join(FILE_NAME), deadline })
    }

    /// Every rank must call this. Resumes `loader` and gives the value that was saved with it, or
    /// gives `None` if nothing has been saved. A damaged checkpoint is an error, not a fresh start.
    pub fn resume<T: DeserializeOwned>(
        &self,
        loader: &mut Loader,
        comm: &dyn Comm,
    ) -> Result<Option<T>> {
        let file = self.file.clone();
        let read = || self.deadline.run(self.file.display(), move || read(&file));
        let Some(text) = comm::from_rank_0(comm, read)? else { return Ok(None) };
        let mut restore = || {
            let (state, extra) =
                parse(&text).map_err(|problem| Error::file(&self.file, problem))?;
            loader.resume(&state).map_err(|error| error.context(self.file.display()))?;
            Ok(Some(extra))
        };
        comm::settle(comm, restore())
    }

    /// The state that is saved in `folder`, if any, for a process that only looks on. It writes
    /// nothing, so it is safe beside a running job.
    pub fn peek(folder: &Path) -> Result<Option<State>> {
        let file = folder.join(FILE_NAME);
        let Some(text) = read(&file)? else { return Ok(None) };
        let (state, IgnoredAny) = parse(&text).map_err(|problem| Error::file(&file, problem))?;
        Ok(Some(state))
    }

    /// Every rank must call this. Checks that the data is unchanged, then saves the loader's state
    /// with rank 0's `extra`. When it returns, the checkpoint is on disk.
    pub fn save(&self, loader: &Loader, extra: &impl Serialize, comm: &dyn Comm) -> Result<()> {
        loader.check_data(comm)?;
        comm::from_rank_0(comm, || {
            let text =
                render(&loader.state(), extra).map_err(|cause| Error::file(&self.file, cause))?;
            let file = self.file.clone();
            self.deadline.run(self.file.display(), move || {
                disk::replace(&file, text.as_bytes()).map_err(|cause| {
                    let advice = "any earlier checkpoint is intact, so mend this and resume";
                    Error::file(&file, format!("cannot save the checkpoint: {cause}; {advice}"))
                })
            })
        })
    }
}

fn prepare(folder: &Path) -> Result<()> {
    let try_out = || {
        disk::create_folder(folder)?;
        // Left by a job that was killed while saving.
        for partial in disk::files_beginning(folder, PARTIAL_PREFIX)? {
            disk::remove_file(partial)?;
        }
        disk::check_replaceable(&folder.join(FILE_NAME))
    };
    try_out().map_err(|cause| {
        let advice = "give --checkpoint a writable folder with free space";
        Error::file(folder, format!("cannot write checkpoints here: {cause}; {advice}"))
    })
}

fn read(path: &Path) -> Result<Option<String>> {
    if matches!(Lookup::default().kind(path), Ok(None)) {
        return Ok(None);
    }
    let file = Blob::open(path, Access::Scan)?;
    if file.len() > MOST_BYTES {
        return Err(file.error(damaged(format!("it has {} bytes, far too many", file.len()))));
    }
    let text = io::read_to_string(file.stream(0..file.len()));
    text.map(Some).map_err(|cause| file.error(damaged(cause)))
}

fn render(state: &State, extra: &impl Serialize) -> Result<String, String> {
    let extra = serde_json::to_value(extra).map_err(|cause| cause.to_string())?;
    let mut all = json!({ "version": VERSION, "state": state, "extra": extra });
    all["checksum"] = checksum(&all).into();
    let text = format!("{all}\n");
    if text.len() as u64 > MOST_BYTES {
        return Err(format!("the checkpoint would be larger than {MOST_BYTES} bytes; save less"));
    }
    Ok(text)
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<(State, T), String> {
    let all: Value = serde_json::from_str(without_bom(text)).map_err(damaged)?;
    // Versions come before the checksum: a newer format may compute that in another way.
    for versioned in [&all, &all["state"]] {
        if versioned["version"].is_null() {
            return Err(damaged("it has no format version"));
        }
    }
    Versioned::deserialize(&all).map_err(|cause| cause.to_string())?;
    let state = State::deserialize(&all["state"])
        .map_err(|cause| format!("cannot use its state: {cause}"))?;
    if all["checksum"] != checksum(&all) {
        return Err(damaged("its contents do not match its checksum"));
    }
    let extra = T::deserialize(&all["extra"])
        .map_err(|cause| format!("the checkpoint was saved by another program: {cause}"))?;
    Ok((state, extra))
}

/// Of the values rather than the text, so that a reformatted file is still good.
fn checksum(all: &Value) -> String {
    let mut contents = json!([all["state"], all["extra"]]);
    contents.sort_all_objects();
    format!("{:016x}", XxHash3_64::oneshot(contents.to_string().as_bytes()))
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!(
        "the checkpoint is damaged: {cause}; restore it from a copy, or delete it to start afresh"
    )
}
