//! Megatron's other ways to name the data, which all come down to `data_path` and `valid_data_path`.

use std::path::Path;

use serde::Deserialize;

use crate::base::text::without_bom;
use crate::base::{Error, Result};
use crate::settings::{DataPath, Settings};
use crate::storage::disk;

const MOST_BYTES: u64 = 64 << 20;

/// The file of `--per-split-data-args-path`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PerSplit {
    train: Option<Arguments>,
    valid: Option<Arguments>,
    /// No test is run, so it is only allowed to be there.
    #[serde(rename = "test")]
    _test: Option<Arguments>,
}

/// What would follow `--data-path`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected weights and paths, as one text or as a list")]
enum Arguments {
    Text(String),
    List(Vec<DataPath>),
}

impl Settings {
    pub(crate) fn resolved_and_checked(&self) -> Result<Self> {
        let settings = self.resolved()?;
        settings.check()?;
        Ok(settings)
    }

    /// These settings as the catalogue and the plan read them, with all the data in `data_path`,
    /// `source` and `valid_data_path`. It reads any file of arguments.
    pub(crate) fn resolved(&self) -> Result<Self> {
        self.check_data_is_named_once()?;
        let mut settings = self.clone();
        if !settings.train_data_path.is_empty() {
            settings.data_path = std::mem::take(&mut settings.train_data_path);
        }
        if let Some(path) = settings.data_args_path.take() {
            let flag = "--data-args-path";
            settings.data_path = Arguments::Text(read(flag, &path)?).into_paths();
            if settings.data_path.is_empty() {
                return Err(bad_file(flag, &path, "it is empty; expected weights and paths"));
            }
        }
        if let Some(path) = settings.per_split_data_args_path.take() {
            let PerSplit { train, valid, .. } = read_per_split(&path)?;
            settings.data_path = train.map(Arguments::into_paths).unwrap_or_default();
            settings.valid_data_path = valid.map(Arguments::into_paths).unwrap_or_default();
        }
        Ok(settings.with_rows_resolved())
    }
}

impl Arguments {
    fn into_paths(self) -> Vec<DataPath> {
        match self {
            Self::Text(text) => text.split_whitespace().map(DataPath::from).collect(),
            Self::List(paths) => paths,
        }
    }
}

fn read_per_split(path: &Path) -> Result<PerSplit> {
    let flag = "--per-split-data-args-path";
    let expected = r#"expected JSON such as {"train": "0.7 web 0.3 code", "valid": "held_out"}"#;
    let splits: PerSplit = serde_json::from_str(&read(flag, path)?)
        .map_err(|cause| bad_file(flag, path, &format!("{cause}; {expected}")))?;
    if splits.train.is_none() && splits.valid.is_none() {
        return Err(bad_file(flag, path, &format!("it names no data; {expected}")));
    }
    Ok(splits)
}

fn read(flag: &str, path: &Path) -> Result<String> {
    let text = disk::read_text(path, MOST_BYTES).map_err(|cause| {
        bad_file(flag, path, &format!("{cause}; expected a file of text in UTF-8"))
    })?;
    Ok(without_bom(&text).to_owned())
}

fn bad_file(flag: &str, path: &Path, problem: &str) -> Error {
    Error::settings(format!("{flag} {}: {problem}", path.display()))
}
