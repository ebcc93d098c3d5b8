//! A file of text as the survey saw it, and checking that it is still that one.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::job::hash_of;
use super::shape::Shape;
use super::{json, parquet};
use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::prepare::syntax::Syntax;
use crate::storage::{Access, Blob, Compression, Lines, ReadAt};

#[derive(Serialize, Deserialize)]
pub struct Input {
    pub path: PathBuf,
    pub len: u64,
    pub syntax: Syntax,
    pub entries: Entries,
    /// It includes the date, since an edit may change neither the size nor the samples.
    pub identity: u128,
    sample_hash: u64,
    modified: (i64, i64),
}

/// Where reading can begin.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Entries {
    Anywhere,
    /// It is compressed.
    OnlyTheStart,
    RowGroups(usize),
}

impl Input {
    /// Also gives the shape of the first record, if there is one.
    pub fn survey(path: &Path, field: Option<&str>) -> Result<(Self, Option<Shape>)> {
        if path.to_str().is_none() {
            return Err(Error::file(path, "the name is not valid UTF-8; rename the file"));
        }
        let file = Blob::open(path, Access::Header)?;
        let head = file.head(4)?;
        let syntax = match Syntax::by_name(path) {
            _ if head == parquet::MAGIC => Syntax::Parquet,
            named => named.unwrap_or(Syntax::JsonLines),
        };
        let (entries, shape) = match syntax {
            Syntax::Parquet => parquet::survey(path, field)?,
            _ if Compression::of(&head).is_some() => {
                (Entries::OnlyTheStart, first(path, syntax, field)?)
            }
            _ => (Entries::Anywhere, first(path, syntax, field)?),
        };

        let (len, sample_hash, modified) = (file.len(), hash_samples(&file)?, date_of(&file));
        let real = path.canonicalize().map_err(|cause| Error::io("find", path, &cause))?;
        let identity = hash_of(&(real.to_string_lossy(), syntax, len, sample_hash, modified));
        let path = path.to_owned();
        Ok((Self { path, len, syntax, entries, identity, sample_hash, modified }, shape))
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn open(&self) -> Result<File> {
        let sampled = Blob::open(&self.path, Access::Header)?;
        if sampled.len() != self.len || hash_samples(&sampled)? != self.sample_hash {
            return Err(self.changed());
        }
        // Anew, since a `Blob` turns the kernel's read-ahead off.
        File::open(&self.path).map_err(|cause| Error::io("open", &self.path, &cause))
    }

    pub fn check_date(&self) -> Result<()> {
        let now = Blob::open(&self.path, Access::Header)?;
        (date_of(&now) == self.modified).then_some(()).ok_or_else(|| self.changed())
    }

    pub fn changed(&self) -> Error {
        let problem = "it changed while it was being prepared, or differs between hosts; run again \
                       when it is complete";
        Error::file(&self.path, problem)
    }
}

fn first(path: &Path, syntax: Syntax, field: Option<&str>) -> Result<Option<Shape>> {
    let mut lines = Lines::open(path)?;
    let Some((number, line)) = lines.next()? else { return Ok(None) };
    let shape = match syntax {
        Syntax::PlainText => Ok(Shape::text(field)),
        _ => json::keys(line).and_then(|keys| Shape::among(&keys, field)),
    };
    shape.map(Some).map_err(|problem| bad_line(path, number, problem))
}

fn date_of(file: &Blob) -> (i64, i64) {
    file.metadata().modified
}

fn hash_samples(file: &Blob) -> Result<u64> {
    let mut sample = vec![0; file.len().min(4096) as usize];
    let last = file.len() - sample.len() as u64;
    [0, last / 2, last].into_iter().try_fold(0, |hash, start| {
        file.read_into(start, &mut sample)?;
        Ok(XxHash3_64::oneshot_with_seed(hash, &sample))
    })
}
