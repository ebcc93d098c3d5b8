//! The output's files: whether they are there, and under which names.

use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::job::Job;
use super::workshop::Workshop;
use crate::base::{Error, Result};
use crate::prepare::provenance::{self, Provenance};
use crate::storage::with_suffix;

#[derive(Clone, Copy)]
pub enum OutputFormat {
    Megatron,
    Datatrove,
}

impl OutputFormat {
    /// The tokens come last: they are given their name last, as they alone could pass for a whole.
    pub fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Megatron => &[".idx", ".bin"],
            Self::Datatrove => &[".ds.index", ".ds.loss", ".ds.metadata", ".ds"],
        }
    }
}

pub struct Output {
    pub stem: PathBuf,
    pub format: OutputFormat,
    pub key: String,
}

impl Output {
    pub fn new(stem: PathBuf, job: &Job) -> Self {
        let format =
            if job.shape.is_masked() { OutputFormat::Datatrove } else { OutputFormat::Megatron };
        Self { stem, format, key: job.key() }
    }

    pub fn folder(&self) -> &Path {
        self.stem.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub fn token_file(&self) -> PathBuf {
        self.file(self.format.suffixes().last().expect("never empty"))
    }

    /// Its provenance, if it is finished. Anything else under its names is an error.
    pub fn find(&self) -> Result<Option<Provenance>> {
        // Opening a folder makes an NFS client forget that a name in it was missing.
        let _ = File::open(self.folder());
        // The provenance is the first to appear, so it is the last to be looked for.
        let mut taken =
            [OutputFormat::Megatron, OutputFormat::Datatrove].map(OutputFormat::suffixes).concat();
        taken.retain(|suffix| self.file(suffix).symlink_metadata().is_ok());
        let provenance = Provenance::read(&self.file(provenance::SUFFIX))?;
        match (provenance.filter(|provenance| provenance.made_from == self.key), taken.last()) {
            (None, None) => Ok(None),
            (None, Some(suffix)) => Err(self.in_the_way(suffix)),
            (Some(_), _) if !self.format.suffixes().iter().all(|it| taken.contains(it)) => Ok(None),
            (Some(provenance), _) if provenance.describes(&self.token_file())? => {
                Ok(Some(provenance))
            }
            (Some(_), _) => Err(Error::file(
                &self.token_file(),
                "its size has changed since it was prepared; remove it, and run again",
            )),
        }
    }

    /// One whose files have been removed, as `find` has seen, is of no use.
    pub fn remove_stray_provenance(&self) -> Result<()> {
        let path = self.file(provenance::SUFFIX);
        if Provenance::read(&path)?.is_none_or(|provenance| provenance.made_from == self.key) {
            return Ok(());
        }
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != NotFound => Err(Error::io("remove", &path, &cause)),
            _ => Ok(()),
        }
    }

    /// Gives the drafts their names. The provenance claims the stem: once it is this job's, any
    /// file that is already there holds these same bytes, and is left to whoever may be reading it.
    pub fn publish(&self, workshop: &Workshop) -> Result<()> {
        let rename = |suffix: &&str| {
            let draft = TempPath::try_from_path(workshop.draft(suffix));
            let renamed = draft.and_then(|draft| Ok(draft.persist_noclobber(self.file(suffix))?));
            // So that a crash cannot keep a later name and lose this one. Not all systems can.
            let _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
            let failure = renamed.err().filter(|cause| cause.kind() != AlreadyExists);
            failure.map_or(Ok(()), |cause| Err(Error::io("create", &self.file(suffix), &cause)))
        };
        self.find()?;
        rename(&provenance::SUFFIX)?;
        if Provenance::read(&self.file(provenance::SUFFIX))?
            .is_none_or(|it| it.made_from != self.key)
        {
            return Err(self.in_the_way(provenance::SUFFIX));
        }
        self.format.suffixes().iter().try_for_each(rename)
    }

    pub fn vanished(&self) -> Error {
        let problem = "it was written, but not every rank sees it; check the file system";
        Error::file(&self.token_file(), problem)
    }

    fn in_the_way(&self, suffix: &str) -> Error {
        Error::settings(format!(
            "{} exists, and was not made from the inputs as they are now, with this tokenizer and \
             these settings; remove {}.*, or give another --output-prefix",
            self.file(suffix).display(),
            self.stem.display()
        ))
    }

    fn file(&self, suffix: &str) -> PathBuf {
        with_suffix(&self.stem, suffix)
    }
}
