//! The folders that `datasets.save_to_disk` writes: Arrow files, and a `state.json` that lists
//! them.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::base::message::first_few;
use crate::base::text::without_bom;
use crate::base::{Error, Result};
use crate::storage::{Access, Lookup, ReadAt};

const MOST_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<ListedFile>,
}

#[derive(Deserialize)]
struct ListedFile {
    filename: PathBuf,
}

#[derive(Deserialize)]
struct Dictionary {
    splits: Vec<String>,
}

/// The files of the dataset in `folder`, in their order, if it is one.
pub fn saved_files_in(folder: &Path, lookup: &Lookup) -> Result<Option<Vec<PathBuf>>> {
    let dictionary = folder.join("dataset_dict.json");
    if let Some(Dictionary { splits }) = read(&dictionary, "\"splits\"", lookup)? {
        let splits = first_few(splits.iter().map(|split| folder.join(split).display().to_string()));
        let problem = format!("this is a DatasetDict; name one of its splits: {splits}");
        return Err(Error::file(folder, problem));
    }
    let state = folder.join("state.json");
    let Some(State { files }) = read(&state, "\"_data_files\"", lookup)? else { return Ok(None) };
    if files.is_empty() {
        return Err(Error::file(
            &state,
            "it lists no files, so the dataset is empty; check the path",
        ));
    }
    let in_folder = |ListedFile { filename }| {
        if filename.components().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(folder.join(filename));
        }
        let problem = format!("it lists {filename:?}; expected files in its folder; save it again");
        Err(Error::file(&state, problem))
    };
    files.into_iter().map(in_folder).collect::<Result<_>>().map(Some)
}

/// Other programs write files of these names too, so only one with this `key` counts.
fn read<T: DeserializeOwned>(path: &Path, key: &str, lookup: &Lookup) -> Result<Option<T>> {
    if !lookup.is_file(path) {
        return Ok(None);
    }
    let Some(file) = lookup.open_if_there(path, Access::Header)? else { return Ok(None) };
    let json = String::from_utf8_lossy(&file.head(MOST_BYTES)?).into_owned();
    if !json.contains(key) {
        return Ok(None);
    }
    serde_json::from_str(without_bom(&json)).map(Some).map_err(|cause| {
        file.error(format!("{cause}; expected the JSON that `save_to_disk` wrote; save it again"))
    })
}
