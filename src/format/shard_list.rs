//! The `index.json` in which MDS and litdata list a folder's shards, in their order.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use serde::Deserialize;

use crate::base::text::without_bom;
use crate::base::threads::lock;
use crate::base::{Error, Result};
use crate::storage::{Access, Lookup, ReadAt};

const MOST_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
pub struct ShardList {
    #[serde(default)]
    shards: Vec<MdsShard>,
    #[serde(default)]
    chunks: Vec<Chunk>,
    pub config: Option<serde_json::Value>,
    /// Each chunk's tokens, by its name.
    #[serde(skip)]
    pub chunk_tokens: HashMap<PathBuf, Option<u64>>,
}

#[derive(Deserialize)]
struct MdsShard {
    raw_data: RawData,
    compression: Option<String>,
}

#[derive(Deserialize)]
struct RawData {
    basename: PathBuf,
}

#[derive(Deserialize)]
struct Chunk {
    filename: PathBuf,
    dim: Option<u64>,
}

type ReadOnce = Arc<OnceLock<Result<Option<Arc<ShardList>>>>>;

/// The lists that have been read, by folder, since each of a folder's shards asks for the same one.
#[derive(Clone, Default)]
pub struct ShardLists(Arc<Mutex<HashMap<PathBuf, ReadOnce>>>);

impl ShardLists {
    pub(super) fn of(&self, folder: &Path, lookup: &Lookup) -> Result<Option<Arc<ShardList>>> {
        let list = Arc::clone(lock(&self.0).entry(folder.to_owned()).or_default());
        list.get_or_init(|| Ok(ShardList::of(folder, lookup)?.map(Arc::new))).clone()
    }
}

impl ShardList {
    /// That of `folder`, if it has one.
    fn of(folder: &Path, lookup: &Lookup) -> Result<Option<Self>> {
        let Some(file) = lookup.open_if_there(&folder.join("index.json"), Access::Scan)? else {
            return Ok(None);
        };
        let bytes = file.head(MOST_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        match serde_json::from_str::<Self>(without_bom(&text)) {
            Ok(list) if list.shards.is_empty() && list.chunks.is_empty() => Ok(None),
            Ok(mut list) => {
                list.chunk_tokens =
                    list.chunks.iter().map(|it| (it.filename.clone(), it.dim)).collect();
                Ok(Some(list))
            }
            // Another program's file of the same name.
            Err(cause)
                if cause.is_data()
                    && !["\"raw_data\"", "\"chunks\""].iter().any(|key| text.contains(key)) =>
            {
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
    let Some(list) = ShardList::of(folder, lookup)? else { return Ok(None) };
    let shards = list.shards.iter().map(|it| (&it.raw_data.basename, it.compression.as_ref()));
    let all = shards.chain(list.chunks.iter().map(|chunk| (&chunk.filename, None)));
    let path_of = |(name, compression): (&PathBuf, Option<&String>)| {
        let problem = match compression {
            _ if !name
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) =>
            {
                "lies outside its folder; name the shards directly".to_owned()
            }
            Some(kind) if !lookup.exists(&folder.join(name)) => format!(
                "is compressed with {kind}, so it cannot be read in place; decompress the shards"
            ),
            _ => return Ok(folder.join(name)),
        };
        Err(Error::file(&folder.join("index.json"), format!("{} {problem}", name.display())))
    };
    all.map(path_of).collect::<Result<_>>().map(Some)
}
