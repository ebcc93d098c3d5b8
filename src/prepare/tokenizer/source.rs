//! From what `--tokenizer` says to the tokenizer's files, on disk or on the Hugging Face hub.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::progress::Heartbeat;
use crate::base::text::without_bom;
use crate::base::{Error, Result};
use crate::settings::Settings;
use crate::storage::hub::{Hub, MOST_BYTES, Model};
use crate::storage::{Lookup, disk};

const EXPECTED: &str = "a tokenizer.json, a folder with one, or a name on the Hugging Face hub \
                        such as openai-community/gpt2";
const TOKENIZER: &str = "tokenizer.json";
pub const CONFIGURATION: &str = "tokenizer_config.json";

pub enum TokenizerSource<'a> {
    /// Under a name of its own, so that what lies beside it may be another tokenizer's.
    File(&'a Path),
    Folder(&'a Path),
    Hub(Model<'a>, &'a Settings),
}

impl<'a> TokenizerSource<'a> {
    /// What `--tokenizer` says.
    pub fn name_in(settings: &Settings) -> Result<&str> {
        settings.tokenizer.as_deref().ok_or_else(|| {
            Error::settings(format!("text needs a tokenizer; give --tokenizer {EXPECTED}"))
        })
    }

    /// Something that exists under the name wins over the hub.
    pub fn of(settings: &'a Settings) -> Result<Self> {
        let name = Self::name_in(settings)?;
        let path = Path::new(name);
        let lookup = Lookup::default();
        if lookup.is_folder(path) {
            Ok(Self::Folder(path))
        } else if lookup.exists(path) {
            let folder = path.parent().filter(|_| path.ends_with(TOKENIZER));
            Ok(folder.map_or(Self::File(path), Self::Folder))
        } else if let Some(model) = Model::parse(name) {
            Ok(Self::Hub(model, settings))
        } else {
            Err(Error::settings(format!(
                "--tokenizer is {name:?}, but there is no such file or folder; give {EXPECTED}"
            )))
        }
    }

    pub fn tokenizer_json(&self, heartbeat: &Heartbeat) -> Result<String> {
        let path = match *self {
            Self::File(path) => path.to_owned(),
            Self::Folder(folder) => folder.join(TOKENIZER),
            Self::Hub(model, settings) => {
                hub_of(settings, heartbeat)?.fetch(model, TOKENIZER)?.ok_or_else(|| {
                    Error::settings(format!(
                        "--tokenizer is {model}, but there is no such file, and the hub has no \
                         such model or revision with a {TOKENIZER}; check the name"
                    ))
                })?
            }
        };
        read(&path, heartbeat)
    }

    /// The text of the token that the tokenizer's configuration says ends a document.
    pub fn end_token(&self, heartbeat: &Heartbeat) -> Result<Option<String>> {
        let path = match *self {
            Self::File(_) => None,
            Self::Folder(folder) => {
                Some(folder.join(CONFIGURATION)).filter(|path| Lookup::default().exists(path))
            }
            Self::Hub(model, settings) => hub_of(settings, heartbeat)?
                .fetch_optional(model, CONFIGURATION)
                .map_err(|error| error.context("--append-eod without --eod-token"))?,
        };
        let Some(path) = path else { return Ok(None) };
        let json = read(&path, heartbeat)?;
        let configuration: Value = serde_json::from_str(&json).map_err(|cause| {
            Error::file(&path, format!("{cause}; expected JSON; correct it, or give --eod-token"))
        })?;
        let token = &configuration["eos_token"];
        Ok(token.as_str().or(token["content"].as_str()).map(String::from))
    }

    /// One of the tokenizer's other files, if it has that.
    pub fn text_beside(&self, name: &str, heartbeat: &Heartbeat) -> Result<Option<String>> {
        self.path_beside(name, heartbeat)?.map(|path| read(&path, heartbeat)).transpose()
    }

    /// The same, parsed. It is null if there is none.
    pub fn json_beside(&self, name: &str, heartbeat: &Heartbeat) -> Result<Value> {
        let Some(path) = self.path_beside(name, heartbeat)? else { return Ok(Value::Null) };
        serde_json::from_str(&read(&path, heartbeat)?)
            .map_err(|cause| Error::file(&path, format!("{cause}; expected JSON; correct it")))
    }

    fn path_beside(&self, name: &str, heartbeat: &Heartbeat) -> Result<Option<PathBuf>> {
        match *self {
            Self::File(_) => Ok(None),
            Self::Folder(folder) => {
                Ok(Some(folder.join(name)).filter(|path| Lookup::default().exists(path)))
            }
            // Nearly every model has this one, so to be without it is to be without the model.
            Self::Hub(model, settings) if name == CONFIGURATION => {
                hub_of(settings, heartbeat)?.fetch_optional(model, name)
            }
            Self::Hub(model, settings) => hub_of(settings, heartbeat)?.fetch_rare(model, name),
        }
    }
}

fn hub_of<'a>(settings: &Settings, heartbeat: &'a Heartbeat) -> Result<Hub<'a>> {
    let timeout = settings.checked_timeout()?;
    Ok(Hub { cache_folder: settings.cache_folder()?, timeout, heartbeat })
}

fn read(path: &Path, heartbeat: &Heartbeat) -> Result<String> {
    let text = heartbeat.on(path.display().to_string(), || disk::read_text(path, MOST_BYTES));
    let text = text.map_err(|cause| {
        Error::file(path, format!("{cause}; expected a Hugging Face tokenizer's file, in UTF-8"))
    })?;
    Ok(without_bom(&text).to_owned())
}
