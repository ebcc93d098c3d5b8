//! Shards that are each sound, but do not fit the settings or each other.

use std::collections::HashMap;

use super::shard::Shard;
use super::sources::Catalogue;
use crate::base::{Error, Result, message};
use crate::format::Format;
use crate::settings::Settings;

/// A separator that cannot occur would switch masks and resets off without a word.
pub fn check_separators_fit(shards: &[Shard], settings: &Settings) -> Result<()> {
    for (flag, token) in settings.separator_flags() {
        let narrow: Vec<_> = shards.iter().filter(|shard| !shard.dtype.holds(token)).collect();
        if let Some(first) = narrow.first().filter(|_| narrow.len() == shards.len()) {
            return Err(Error::settings(format!(
                "{flag} is {token}, which cannot occur in {}, a file of {}; give the id from the \
                 tokenizer that wrote the data",
                first.name.display(),
                first.dtype
            )));
        }
        warn_of(&format!("shards too narrow to hold {flag} {token}"), narrow);
    }
    Ok(())
}

/// With no `--field`, each file's is chosen by itself.
pub fn check_fields_alike(catalogue: &Catalogue) -> Result<()> {
    let stem = |field: &str| field.split('.').next().map(str::to_owned);
    for source in catalogue.all_named_sources() {
        let shards = catalogue.shards_of(source).iter();
        let mut fields =
            shards.filter_map(|shard| Some((shard.name.display(), shard.field.as_ref()?)));
        let Some((first, field)) = fields.next() else { continue };
        if let Some((other, other_field)) = fields.find(|(_, other)| stem(other) != stem(field)) {
            return Err(Error::settings(format!(
                "{first} has its tokens in the field {field}, but {other} in {other_field}; give \
                 --field, or make them two sources"
            )));
        }
    }
    Ok(())
}

pub fn warn_of_likely_slips(catalogue: &Catalogue) {
    warn_of("shards with no tokens", catalogue.shards.iter().filter(|shard| shard.tokens == 0));
    let skipped: u64 = catalogue.shards.iter().map(|shard| shard.skipped).sum();
    if skipped > 0 {
        log::info!("leaving out {skipped} manifest line(s) that say _skipme");
    }

    let sources = catalogue.all_named_sources().map(|source| catalogue.shards_of(source));
    let with_indexes = sources.filter(|shards| shards.iter().any(|shard| shard.index.is_some()));
    let bare = with_indexes.flatten().filter(|shard| shard.format == Format::Raw);
    warn_of("read as raw tokens, unlike others of their source (is an .idx missing?)", bare);
    warn_of_files_read_twice(catalogue);
}

fn warn_of_files_read_twice(catalogue: &Catalogue) {
    let mut source_of_file = HashMap::new();
    let mut repeated = Vec::new();
    for source in &catalogue.named_sources {
        for shard in catalogue.shards_of(source) {
            if source_of_file.insert(shard.file.id(), &source.name) == Some(&source.name) {
                repeated.push(shard);
            }
        }
    }
    warn_of("read again under another name in the same source", repeated);

    let valid = catalogue.named_valid_sources.iter().flat_map(|source| catalogue.shards_of(source));
    let leaked = valid.filter(|shard| source_of_file.contains_key(&shard.file.id()));
    warn_of("validation data that is also training data", leaked);
}

fn warn_of<'a>(what: &str, shards: impl IntoIterator<Item = &'a Shard>) {
    message::warn_of(what, shards.into_iter().map(|shard| shard.name.display()));
}
