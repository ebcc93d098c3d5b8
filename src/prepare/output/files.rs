//! The output's files: whether they are there, and under which names.

use std::path::{Path, PathBuf};

use super::format::OutputFormat;
use super::work_dir::WorkDir;
use crate::base::{Error, Result};
use crate::prepare::provenance::{self, Provenance};
use crate::storage::{Lookup, disk, with_suffix};

pub struct Output {
    /// Its files' names, without their suffixes.
    pub stem: PathBuf,
    pub format: OutputFormat,
    /// What its provenance must say that it was made from.
    pub key: String,
    /// What the provenance of a copy with a space before each response would say.
    pub faulty_key: Option<String>,
}

impl Output {
    pub fn folder(&self) -> &Path {
        let parent = self.stem.parent().filter(|parent| !parent.as_os_str().is_empty());
        parent.unwrap_or(Path::new("."))
    }

    pub fn token_file(&self) -> PathBuf {
        self.file(self.format.suffixes().last().expect("never empty"))
    }

    /// Its provenance, if it is finished. Anything else under its names is an error.
    pub fn find(&self) -> Result<Option<Provenance>> {
        disk::refresh(self.folder());
        // The provenance is the first to appear, so it is the last to be looked for.
        let mut taken = OutputFormat::ALL.map(OutputFormat::suffixes).concat();
        taken.retain(|suffix| matches!(Lookup::default().kind(&self.file(suffix)), Ok(Some(_))));
        let found = self.provenance()?;
        let is_faulty =
            found.as_ref().is_some_and(|found| Some(&found.made_from) == self.faulty_key.as_ref());
        let Some(provenance) = found.filter(|found| self.is_own(found)) else {
            return match taken.last() {
                Some(suffix) if is_faulty => Err(self.faulty(suffix)),
                Some(suffix) => Err(self.in_the_way(suffix)),
                None => Ok(None),
            };
        };
        if !self.format.suffixes().iter().all(|suffix| taken.contains(suffix)) {
            return Ok(None);
        }
        if !provenance.describes(&self.token_file())? {
            let problem = "its size has changed since it was prepared; remove it, and run again";
            return Err(Error::file(&self.token_file(), problem));
        }
        Ok(Some(provenance))
    }

    /// One whose files have been removed, as `find` has seen, is of no use.
    pub fn remove_stray_provenance(&self) -> Result<()> {
        if self.provenance()?.is_none_or(|found| self.is_own(&found)) {
            return Ok(());
        }
        let path = self.file(provenance::SUFFIX);
        disk::remove_if_there(&path).map_err(|cause| Error::io("remove", &path, &cause))
    }

    /// Gives the temporary files their names. The provenance claims the stem: once it is this
    /// job's, any file that is already there holds these same bytes, and is left to whoever may be
    /// reading it.
    pub fn publish(&self, work_dir: &WorkDir) -> Result<()> {
        self.find()?;
        self.publish_file(work_dir, provenance::SUFFIX)?;
        if !self.provenance()?.is_some_and(|found| self.is_own(&found)) {
            return Err(self.in_the_way(provenance::SUFFIX));
        }
        for suffix in self.format.suffixes() {
            self.publish_file(work_dir, suffix)?;
        }
        Ok(())
    }

    pub fn vanished(&self) -> Error {
        let problem = "it was written, but not every rank sees it; check the file system";
        Error::file(&self.token_file(), problem)
    }

    fn publish_file(&self, work_dir: &WorkDir, suffix: &str) -> Result<()> {
        let path = self.file(suffix);
        let renamed = disk::rename_unless_taken(&work_dir.temporary_file(suffix), &path);
        // So that a crash cannot keep a later name and lose this one.
        disk::sync_folder(self.folder());
        renamed.map_err(|cause| Error::io("create", &path, &cause))
    }

    fn provenance(&self) -> Result<Option<Provenance>> {
        Provenance::read(&self.file(provenance::SUFFIX))
    }

    fn is_own(&self, provenance: &Provenance) -> bool {
        provenance.made_from == self.key
    }

    fn in_the_way(&self, suffix: &str) -> Error {
        Error::settings(format!(
            "{} exists, and was not made from the inputs as they are now, with this tokenizer and \
             these settings; remove {}.*, or give another --output-prefix",
            self.file(suffix).display(),
            self.stem.display()
        ))
    }

    fn faulty(&self, suffix: &str) -> Error {
        Error::settings(format!(
            "{} exists, and was made by an earlier version, which let this tokenizer put a space \
             before each response; remove {}.* to prepare it again, or give another --output-prefix",
            self.file(suffix).display(),
            self.stem.display()
        ))
    }

    fn file(&self, suffix: &str) -> PathBuf {
        with_suffix(&self.stem, suffix)
    }
}
