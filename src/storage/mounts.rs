//! From a name to its back end. A name that is no URL is local.

use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::backend::Backend;
use super::local::Local;
#[cfg(feature = "object-store")]
use super::remote::backend_at;
use crate::base::threads::lock;
use crate::base::url::is_url;
use crate::base::{Error, Result};

/// Each back end, after the URL that its names begin with.
static MOUNTS: Mutex<Vec<(PathBuf, Arc<dyn Backend>)>> = Mutex::new(Vec::new());

/// While it lives, the names under its root belong to its back end.
#[derive(Debug)]
pub struct Mount {
    root: PathBuf,
}

impl Mount {
    pub fn new(root: PathBuf, backend: Arc<dyn Backend>) -> Self {
        lock(&MOUNTS).push((root.clone(), backend));
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        lock(&MOUNTS).retain(|(root, _)| *root != self.root);
    }
}

pub fn backend_of(name: &Path) -> Arc<dyn Backend> {
    mounted_at(name).unwrap_or_else(|| Arc::new(Local))
}

pub fn is_local(name: &Path) -> bool {
    !is_url(name) && mounted_at(name).is_none_or(|backend| backend.is_local())
}

/// For the `path` of a `flag` that is not data. Taken as a path, a URL would become a local folder
/// named `s3:`.
pub fn refuse_url(flag: &str, path: &Path) -> Result<()> {
    if !is_url(path) {
        return Ok(());
    }
    let path = path.display();
    Err(Error::settings(format!("{flag} is {path}, but only data can be a URL; give a local path")))
}

/// `name` as seen from `folder`. A URL, like an absolute path, is the same from anywhere.
pub fn resolve(folder: &Path, name: &Path) -> PathBuf {
    if is_local(name) { folder.join(name) } else { name.to_owned() }
}

/// `name` in a form that does not depend on the current folder. Links are not followed.
pub fn absolute(name: &Path) -> Result<PathBuf> {
    if !is_local(name) {
        return Ok(name.to_owned());
    }
    path::absolute(name).map_err(|cause| Error::io("find", name, &cause))
}

fn mounted_at(name: &Path) -> Option<Arc<dyn Backend>> {
    // So that a local run takes no lock that the whole process shares, and may fork at any time.
    memchr::memmem::find(name.as_os_str().as_encoded_bytes(), b"://")?;
    #[cfg(feature = "object-store")]
    if is_url(name) {
        return Some(backend_at(name));
    }
    let mounts = lock(&MOUNTS);
    let (_, backend) = mounts.iter().find(|(root, _)| name.starts_with(root))?;
    Some(Arc::clone(backend))
}
