//! The `index.json` in which MDS and litdata list a folder's shards, in their order.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;
use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::base::{Error, Result};
use crate::storage::{Access, Lookup, ReadAt};

pub const LIST_NAME: &str = "index.json";
const MOST_BYTES: u64 = 512 << 20;
/// In any one list. An entry takes many times more room in memory than it need in the file.
const MOST_ENTRIES: usize = 1 << 20;

#[derive(Deserialize)]
struct ListFile {
    #[serde(default, deserialize_with = "limited")]
    shards: Vec<MdsShard>,
    #[serde(default, deserialize_with = "limited")]
    chunks: Vec<Chunk>,
    config: Option<ChunkConfig>,
}

#[derive(Deserialize)]
struct MdsShard {
    raw_data: MdsFile,
    zip_data: Option<MdsFile>,
}

#[derive(Deserialize)]
struct MdsFile {
    basename: PathBuf,
}

#[derive(Deserialize)]
struct Chunk {
    filename: PathBuf,
    dim: Option<u64>,
}

/// How all of a folder's litdata chunks were written.
#[derive(Deserialize)]
pub struct ChunkConfig {
    pub compression: Option<String>,
    pub compression_level: Option<String>,
    pub encryption: Option<IgnoredAny>,
    pub item_loader: Option<String>,
    /// How each leaf of an item is serialised.
    #[serde(default, deserialize_with = "limited")]
    pub data_format: Vec<String>,
    /// How the leaves make an item, as JSON.
    pub data_spec: Option<String>,
}

/// What litdata's chunks need to know of the list.
pub struct ShardList {
    pub config: Option<Arc<ChunkConfig>>,
    /// Each chunk's tokens, by its name.
    pub chunk_tokens: HashMap<PathBuf, Option<u64>>,
}

impl ShardList {
    /// That of `folder`, if it has one.
    pub fn of(folder: &Path, lookup: &Lookup) -> Result<Option<Arc<Self>>> {
        let Some(file) = ListFile::of(folder, lookup)? else { return Ok(None) };
        let chunks = file.chunks.into_iter();
        let chunk_tokens = chunks.map(|chunk| (chunk.filename, chunk.dim)).collect();
        Ok(Some(Arc::new(Self { config: file.config.map(Arc::new), chunk_tokens })))
    }
}

impl ListFile {
    /// That of `folder`, if it has one.
    fn of(folder: &Path, lookup: &Lookup) -> Result<Option<Self>> {
        let Some(file) = lookup.open_if_there(&folder.join(LIST_NAME), Access::Scan)? else {
            return Ok(None);
        };
        if file.len() > MOST_BYTES {
            return Err(file.error(format!(
                "has {} bytes, which is over the limit of {} MiB for a list of shards; divide the \
                 shards among several folders",
                file.len(),
                MOST_BYTES >> 20
            )));
        }
        let bytes = file.head(MOST_BYTES)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let has_key = |key: &str| memmem::find(json, key.as_bytes()).is_some();
        match serde_json::from_slice::<Self>(json) {
            Ok(list) if list.shards.is_empty() && list.chunks.is_empty() => Ok(None),
            Ok(list) => Ok(Some(list)),
            // Another program's file of the same name.
            Err(cause) if cause.is_data() && !has_key("\"raw_data\"") && !has_key("\"chunks\"") => {
                Ok(None)
            }
            Err(cause) => Err(file.error(format!(
                "{cause}; expected the list that MDS or litdata wrote; copy the file again"
            ))),
        }
    }
}

/// The shards of `folder`, if it lists them.
pub fn shards_listed_in(folder: &Path, lookup: &Lookup) -> Result<Option<Vec<PathBuf>>> {
    let Some(list) = ListFile::of(folder, lookup)? else { return Ok(None) };
    let path_of = |name: &Path| {
        let is_inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if name.components().all(is_inward) {
            return Ok(folder.join(name));
        }
        let problem = "lies outside its folder; name the shards directly";
        Err(Error::file(&folder.join(LIST_NAME), format!("{} {problem}", name.display())))
    };
    let mut paths = Vec::new();
    for shard in &list.shards {
        let plain = path_of(&shard.raw_data.basename)?;
        match &shard.zip_data {
            Some(packed) if !lookup.exists(&plain) => paths.push(path_of(&packed.basename)?),
            _ => paths.push(plain),
        }
    }
    for chunk in &list.chunks {
        paths.push(path_of(&chunk.filename)?);
    }
    Ok(Some(paths))
}

/// A list of at most [`MOST_ENTRIES`], or `null`.
fn limited<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    struct Limited<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Limited<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut entries = Vec::new();
            while let Some(entry) = list.next_element()? {
                if entries.len() == MOST_ENTRIES {
                    let problem = format!("a list is over the limit of {MOST_ENTRIES} entries");
                    return Err(de::Error::custom(problem));
                }
                entries.push(entry);
            }
            Ok(entries)
        }
    }

    list.deserialize_any(Limited(PhantomData))
}
