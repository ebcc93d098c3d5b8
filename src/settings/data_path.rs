//! A name for data, as the user wrote it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use serde_untagged::UntaggedEnumVisitor;

use crate::base::url::{Secrets, is_url};

/// A name for token files: a file, a Megatron prefix, a folder, a glob or a brace range. In a
/// list of them, a number is the weight of the names that follow it.
///
/// It may be a URL that begins `s3://`, `gs://`, `az://`, `https://` or `http://`. A password or a
/// query in one is sent to the server, and is never shown.
///
/// A name that begins `pipe:` is a shell command whose output is the file, and **it will be run**.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataPath {
    /// Kept apart from the pattern, so that a `[` or `{` in a plan file's own path stays text.
    pub(crate) folder: PathBuf,
    pub(crate) pattern: String,
    /// Kept apart too, so that no name that is made from the pattern has them.
    pub(crate) secrets: Secrets,
}

impl DataPath {
    /// Makes a relative name start from `folder`, which is not itself read as a pattern.
    /// An absolute name or a URL stays as it is.
    ///
    /// ```
    /// let mut shards = pretrain_loader::DataPath::from("part_*");
    /// shards.start_from("run [2]".as_ref());
    /// assert_eq!(shards.to_string(), "run [2]/part_*");
    /// ```
    pub fn start_from(&mut self, folder: &Path) {
        if !is_url(self.pattern.as_ref()) {
            self.folder = folder.join(&self.folder);
        }
    }

    pub(crate) fn command(&self) -> Option<&str> {
        self.pattern.strip_prefix("pipe:")
    }
}

impl From<String> for DataPath {
    fn from(pattern: String) -> Self {
        let (pattern, secrets) = Secrets::split_from(&pattern);
        Self { folder: PathBuf::new(), pattern, secrets }
    }
}

impl From<&str> for DataPath {
    fn from(pattern: &str) -> Self {
        pattern.to_owned().into()
    }
}

impl From<&Path> for DataPath {
    fn from(path: &Path) -> Self {
        path.display().to_string().into()
    }
}

impl From<PathBuf> for DataPath {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.command() {
            Some(_) => self.pattern.fmt(f),
            None => self.folder.join(&self.pattern).display().fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for DataPath {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a path or a weight")]
        enum Item {
            Path(String),
            Weight(f64),
        }

        Ok(match Item::deserialize(input)? {
            Item::Path(path) => path.into(),
            Item::Weight(weight) => weight.to_string().into(),
        })
    }
}

/// Lets a plan file say `path = "a"` as well as `path = ["a", "b"]`.
pub(super) fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<DataPath>, D::Error> {
    let paths = UntaggedEnumVisitor::new()
        .expecting("a path or a list of paths")
        .string(|path| Ok(vec![path.into()]))
        .seq(|paths| paths.deserialize())
        .deserialize(input)?;
    if paths.is_empty() {
        return Err(de::Error::custom("the list is empty; name a path, or drop the key"));
    }
    Ok(paths)
}
