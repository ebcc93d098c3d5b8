//! `--config plan.toml`: the flags' settings in snake_case, with paths relative to the file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use pretrain_loader::{Result, Settings};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::Options;
use super::keys::{keys_of, unknown_key};
use crate::bad_settings;

const MOST_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<(Settings, Options)> {
    let failed =
        |problem: String| bad_settings(problem).context(format!("--config {}", path.display()));
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
    match read {
        // As a failed export leaves it. Taken for a plan, it would train on the generated corpus.
        Ok(_) if text.trim_start_matches('\u{feff}').trim().is_empty() => {
            return Err(failed("it is empty; expected settings such as data_path".to_owned()));
        }
        Ok(len) if (len as u64) < MOST_BYTES => {}
        Ok(_) => return Err(failed("it is over 64 MiB; expected a TOML plan file".to_owned())),
        Err(cause) => return Err(failed(format!("{cause}; expected a TOML file in UTF-8"))),
    }
    let (mut settings, mut options) = parse(&text).map_err(failed)?;

    let folder = path.parent().unwrap_or(Path::new(""));
    settings.start_paths_from(folder);
    options.start_paths_from(folder);
    Ok((settings, options))
}

/// The keys are sorted into the two structs by hand, since serde's `flatten` would lose both the
/// line numbers and the refusal of unknown keys.
fn parse(text: &str) -> Result<(Settings, Options), String> {
    let located = |mut error: toml::de::Error| {
        error.set_input(Some(text));
        error.to_string().trim_end().to_owned()
    };
    let table = DeTable::parse(text).map_err(located)?;
    let option_keys = keys_of::<Options>();
    let known = [keys_of::<Settings>(), option_keys].concat();
    if let Some(key) = table.get_ref().keys().find(|key| !known.contains(&&**key.get_ref())) {
        let line = text[..key.span().start].matches('\n').count() + 1;
        return Err(format!("line {line}: {}", unknown_key(key.get_ref(), &known)));
    }
    let span = table.span();
    let (options, settings): (Vec<_>, Vec<_>) = table
        .into_inner()
        .into_iter()
        .partition(|(key, _)| option_keys.contains(&&**key.get_ref()));
    let input = |keys| Deserializer::from(Spanned::new(span.clone(), DeTable::from_iter(keys)));
    let settings = Settings::deserialize(input(settings)).map_err(located)?;
    Ok((settings, Options::deserialize(input(options)).map_err(located)?))
}
