//! What is found out once for each folder, since all of its shards ask for the same.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::threads::lock;

/// A clone shares what has been found.
#[derive(Clone)]
pub struct ByFolder<T>(Arc<Mutex<HashMap<PathBuf, Arc<OnceLock<T>>>>>);

impl<T> Default for ByFolder<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> ByFolder<T> {
    /// That of the folder which holds `file`. The first thread to ask has to `find` it.
    pub fn beside(&self, file: &Path, find: impl FnOnce(&Path) -> T) -> T {
        let folder = file.parent().unwrap_or(Path::new(""));
        let found = Arc::clone(lock(&self.0).entry(folder.to_owned()).or_default());
        found.get_or_init(|| find(folder)).clone()
    }
}
