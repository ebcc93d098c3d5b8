use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer};

use super::Settings;

/// A name for token files: a file, a Megatron prefix, a folder, a glob or a brace range. In a
/// list of them, a number is the weight of the names that follow it.
///
/// A name that begins `pipe:` is a shell command whose output is the file, and **it will be run**.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataPath {
    /// Kept apart from the pattern, so that a `[` or `{` in a plan file's own path stays text.
    pub(crate) folder: PathBuf,
    pub(crate) pattern: String,
}

impl DataPath {
    /// Makes a relative name start from `folder`, which is not itself read as a pattern.
    #[doc(hidden)]
    pub fn start_from(&mut self, folder: &Path) {
        self.folder = folder.join(&self.folder);
    }

    pub(crate) fn command(&self) -> Option<&str> {
        self.pattern.strip_prefix("pipe:")
    }
}

impl Settings {
    /// Makes every relative path in these settings start from `folder`, as in a plan file.
    #[doc(hidden)]
    pub fn start_paths_from(&mut self, folder: &Path) {
        let Self { data_path, valid_data_path, manifest, valid_manifest, source, .. } = self;
        let of_sources = source.values_mut().flat_map(|it| [&mut it.path, &mut it.manifest]);
        let lists = of_sources.chain([data_path, valid_data_path, manifest, valid_manifest]);
        lists.flatten().for_each(|name| name.start_from(folder));
        if let Some(cache) = self.cache_dir.as_mut().filter(|it| !it.as_os_str().is_empty()) {
            *cache = folder.join(&*cache);
        }
        // Otherwise it is a name on the hub.
        if let Some(name) = self.tokenizer.as_mut().filter(|name| folder.join(name).exists()) {
            *name = folder.join(&*name).display().to_string();
        }
    }
}

impl From<String> for DataPath {
    fn from(pattern: String) -> Self {
        Self { folder: PathBuf::new(), pattern }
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
    struct OneOrMany;

    impl<'de> Visitor<'de> for OneOrMany {
        type Value = Vec<DataPath>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a path or a list of paths")
        }

        fn visit_str<E: de::Error>(self, path: &str) -> Result<Self::Value, E> {
            Ok(vec![path.into()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, paths: A) -> Result<Self::Value, A::Error> {
            let paths = Vec::deserialize(SeqAccessDeserializer::new(paths))?;
            if paths.is_empty() {
                return Err(de::Error::custom("the list is empty; name a path, or drop the key"));
            }
            Ok(paths)
        }
    }

    input.deserialize_any(OneOrMany)
}
