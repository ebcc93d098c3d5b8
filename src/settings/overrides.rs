//! How flags and keywords override a plan file.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::fields::Settings;
use super::keys::copy_setting;
use crate::base::{Error, Result};

impl Settings {
    /// Replaces the settings that the JSON object `keywords` names, as flags do those of a plan
    /// file. Their [alternatives](Self::clear_alternatives_to) are cleared, and the rest stay.
    ///
    /// Relative paths in `keywords` start from the current folder. An error names the keyword at
    /// fault, and leaves the settings as they were.
    ///
    /// ```
    /// let mut settings = pretrain_loader::Settings::default();
    /// settings.seq_length = 512;
    /// settings.epochs = Some(2);
    ///
    /// settings.override_with(r#"{"train_iters": 100}"#)?;
    /// assert_eq!(settings.seq_length, 512);
    /// assert_eq!(settings.epochs, None);
    /// # Ok::<(), pretrain_loader::Error>(())
    /// ```
    pub fn override_with(&mut self, keywords: &str) -> Result<()> {
        let values: Settings = parse_keywords(keywords)?;
        let given: BTreeMap<String, IgnoredAny> = parse_keywords(keywords)?;
        // Clearing comes first, so that two keywords that conflict are both kept, to be refused.
        for key in given.keys() {
            self.clear_alternatives_to(key);
        }
        for key in given.keys() {
            copy_setting(key, &values, self);
        }
        Ok(())
    }

    /// Resets the settings that say the same thing as the setting `key` in another way, so that a
    /// new value for `key` does not conflict with them. Most settings have none.
    ///
    /// | what | the ways to say it |
    /// |---|---|
    /// | the run's length | `epochs`, `train_iters` or `train_samples` |
    /// | its start | `start_step` or `consumed_samples` |
    /// | a micro-batch's size | `micro_batch_size`, or `max_tokens_per_micro_batch` or `batch_duration` |
    /// | its data | `data_path`, Megatron's three other names, or `source`, which also resets `manifest` |
    pub fn clear_alternatives_to(&mut self, key: &str) {
        for alternative in Self::alternatives_to(key) {
            copy_setting(alternative, &Settings::default(), self);
        }
    }

    /// The other keys that say the same thing as `key`, in another way.
    pub fn alternatives_to(key: &str) -> &'static [&'static str] {
        match key {
            "epochs" => &["train_iters", "train_samples"],
            "train_iters" => &["epochs", "train_samples"],
            "train_samples" => &["epochs", "train_iters"],
            "start_step" => &["consumed_samples"],
            "consumed_samples" => &["start_step"],
            "micro_batch_size" => {
                &["max_tokens_per_micro_batch", "pad_to_multiple_of", "batch_duration"]
            }
            "max_tokens_per_micro_batch" | "batch_duration" => &["micro_batch_size"],
            "data_path" => {
                &["source", "train_data_path", "data_args_path", "per_split_data_args_path"]
            }
            "train_data_path" => {
                &["source", "data_path", "data_args_path", "per_split_data_args_path"]
            }
            "data_args_path" => {
                &["source", "data_path", "train_data_path", "per_split_data_args_path"]
            }
            "per_split_data_args_path" => {
                &["source", "data_path", "train_data_path", "data_args_path", "valid_data_path"]
            }
            // A source table names its own manifests.
            "source" => &[
                "data_path",
                "train_data_path",
                "data_args_path",
                "per_split_data_args_path",
                "manifest",
            ],
            _ => &[],
        }
    }
}

fn parse_keywords<T: DeserializeOwned>(json: &str) -> Result<T> {
    let mut input = serde_json::Deserializer::from_str(json);
    let parsed = serde_path_to_error::deserialize(&mut input).map_err(|error| {
        // The keyword says where the fault is. A Python user never sees the JSON.
        let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let message = error.to_string();
        Error::settings(message.strip_suffix(&place).unwrap_or(&message))
    })?;
    input.end().map_err(Error::settings)?;
    Ok(parsed)
}
