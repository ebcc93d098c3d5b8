//! The `index.json` in which MDS and litdata list a folder's shards, in their order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use serde::Deserialize;

use super::{DataFile, ReadAt};
use crate::Result;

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

impl ShardList {
    /// That of `folder`, if it has one.
    pub fn of(folder: &Path) -> Result<Option<Rc<Self>>> {
        type Known = (PathBuf, Option<SystemTime>, Rc<ShardList>);
        thread_local! {
            /// Each of its chunks asks for it, on threads that end with the survey.
            static LAST: RefCell<Option<Known>> = const { RefCell::new(None) };
        }
        let Some(file) = DataFile::open_if_there(&folder.join("index.json"))? else {
            return Ok(None);
        };
        let modified = file.metadata.modified().ok();
        let is_it = |(path, date, _): &Known| (path, *date) == (&file.path, modified);
        if let Some((.., list)) = LAST.with_borrow(Clone::clone).filter(is_it) {
            return Ok(Some(list));
        }
        let list = Self::read(&file)?.map(Rc::new);
        LAST.set(list.clone().map(|list| (file.path.clone(), modified, list)));
        Ok(list)
    }

    fn read(file: &DataFile) -> Result<Option<Self>> {
        let bytes = file.head(MOST_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        match serde_json::from_str::<Self>(text.trim_start_matches('\u{feff}')) {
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
pub fn shards_listed_in(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let Some(list) = ShardList::of(folder)? else { return Ok(None) };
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
            Some(kind) if !folder.join(name).exists() => format!(
                "is compressed with {kind}, so it cannot be read in place; decompress the shards"
            ),
            _ => return Ok(folder.join(name)),
        };
        Err(crate::Error::file(&folder.join("index.json"), format!("{} {problem}", name.display())))
    };
    all.map(path_of).collect::<Result<_>>().map(Some)
}
