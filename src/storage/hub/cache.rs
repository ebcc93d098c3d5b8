//! Finding a model's file in our cache or in Hugging Face's, and filling ours.
//!
//! What a cache has needs no network, and does not change when the hub's copy does. That holds too
//! for the knowledge that a model has no such file.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::client::download;
use super::environment;
use super::model::Model;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};
use crate::storage::disk;
use crate::storage::names::with_suffix;

/// An empty file with this suffix says that the hub has none under the rest of its name.
const ABSENT: &str = ".absent";

pub struct Hub<'a> {
    pub cache_folder: PathBuf,
    /// For each read.
    pub timeout: Duration,
    pub heartbeat: &'a Heartbeat,
}

enum Cached {
    At(PathBuf),
    Absent,
    Unknown,
}

impl Hub<'_> {
    /// The path of a JSON or Jinja `file` of `model`, or `None` if the hub has no such file.
    pub fn fetch(&self, model: Model<'_>, file: &str) -> Result<Option<PathBuf>> {
        match self.look_up(model, file) {
            Cached::At(path) => Ok(Some(path)),
            // The model may have gained it, and nothing can be done without.
            Cached::Absent | Cached::Unknown => self.download(model, file),
        }
    }

    /// As [`fetch`](Self::fetch), for a file that a model need not have.
    pub fn fetch_optional(&self, model: Model<'_>, file: &str) -> Result<Option<PathBuf>> {
        match self.look_up(model, file) {
            Cached::At(path) => return Ok(Some(path)),
            Cached::Absent => return Ok(None),
            Cached::Unknown => {}
        }
        let path = self.download(model, file)?;
        if path.is_none() {
            keep(&with_suffix(&self.own_path(model, file), ABSENT), &[])?;
        }
        Ok(path)
    }

    /// As [`fetch_optional`](Self::fetch_optional), for a file that most models lack. transformers
    /// does not note that of every such file, so offline it is taken to be absent.
    pub fn fetch_rare(&self, model: Model<'_>, file: &str) -> Result<Option<PathBuf>> {
        match self.look_up(model, file) {
            Cached::Unknown if environment::offline_switch().is_some() => Ok(None),
            _ => self.fetch_optional(model, file),
        }
    }

    fn look_up(&self, model: Model<'_>, file: &str) -> Cached {
        let own = self.own_path(model, file);
        self.heartbeat.on(own.display().to_string(), || {
            if own.is_file() {
                Cached::At(own.clone())
            } else if with_suffix(&own, ABSENT).is_file() {
                Cached::Absent
            } else {
                in_hugging_faces_cache(model, file)
            }
        })
    }

    fn download(&self, model: Model<'_>, file: &str) -> Result<Option<PathBuf>> {
        let what = format!("{file} of {model} on the hub");
        let url = model.url_of(file, &environment::endpoint());
        let json = match environment::offline_switch() {
            Some(variable) => Err(format!("it is in no cache; unset {variable}")),
            None => {
                self.heartbeat.on(what.clone(), || download(&url, self.timeout, self.heartbeat))
            }
        };
        let json = json.map_err(|problem| {
            let fix = "or download it elsewhere and give --tokenizer its path";
            Error::new(ErrorKind::File, format!("cannot fetch {what}: {problem}, {fix}"))
        })?;
        let Some(json) = json else { return Ok(None) };
        let path = self.own_path(model, file);
        keep(&path, &json)?;
        Ok(Some(path))
    }

    fn own_path(&self, model: Model<'_>, file: &str) -> PathBuf {
        self.cache_folder.join("hub").join(model.folder()).join(file)
    }
}

fn in_hugging_faces_cache(model: Model<'_>, file: &str) -> Cached {
    let Some(cache) = environment::cache() else { return Cached::Unknown };
    let folder = cache.join(format!("models--{}", model.name.replace('/', "--")));
    // A revision that has no reference may itself be a commit.
    let reference = fs::read_to_string(folder.join("refs").join(model.revision));
    let commit = reference.as_deref().map_or(model.revision, str::trim);
    let path = folder.join("snapshots").join(commit).join(file);
    if path.is_file() {
        Cached::At(path)
    } else if folder.join(".no_exist").join(commit).join(file).is_file() {
        Cached::Absent
    } else {
        Cached::Unknown
    }
}

fn keep(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().expect("it is in the cache folder");
    let kept = fs::create_dir_all(folder).and_then(|()| disk::replace(path, bytes));
    kept.map_err(|cause| Error::io("write", path, &cause))
}
