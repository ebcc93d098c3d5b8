//! Shards that are each sound, but do not fit the settings or each other.

use std::collections::{BTreeMap, HashMap};

use super::shard::Shard;
use super::sources::Catalogue;
use crate::base::{Error, Result, message};
use crate::format::Format;
use crate::order::Unit;
use crate::settings::{Packing, Settings};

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

/// Each file is indexed by itself, but the limit is for all.
pub fn check_bad_records(shards: &[Shard], settings: &Settings) -> Result<()> {
    let with_bad =
        || shards.iter().filter(|shard| shard.format == Format::Records && shard.skipped > 0);
    let count: u64 = with_bad().map(|shard| shard.skipped).sum();
    let most = settings.max_bad_records;
    if let Some(first) = with_bad().next().filter(|_| count > most) {
        let problem = format!(
            "bad records in it and the other files: {count}, which is more than --max-bad-records \
             {most} allows; correct or remove them, or raise it"
        );
        return Err(Error::file(&first.name, problem));
    }
    warn_of(&format!("{count} bad record(s) are left out of"), with_bad());
    Ok(())
}

impl Catalogue {
    /// Windows suit pre-training, and they are what a user gets who has not chosen.
    pub fn warn_of_masked_windows(&self, settings: &Settings) {
        let has_masked_documents =
            |shard: &&Shard| shard.mask.is_some() && shard.count(Unit::Document).is_some();
        if settings.packing == Packing::Windows {
            let what = "--packing windows joins masked documents and cuts them anywhere, so \
                        answers lose their prompts; to keep each whole, give --packing documents, \
                        with --max-tokens-per-micro-batch to avoid padding";
            warn_of(what, self.shards.iter().filter(has_masked_documents));
        }
    }
}

pub fn warn_of_likely_slips(catalogue: &Catalogue) {
    warn_of("shards with no tokens", catalogue.shards.iter().filter(|shard| shard.tokens == 0));
    report_records_left_out(&catalogue.shards);
    warn_of_likely_dtypes(&catalogue.shards);
    warn_of_masks(catalogue);

    let sources = catalogue.all_named_sources().map(|source| catalogue.shards_of(source));
    let with_indexes = sources.filter(|shards| shards.iter().any(|shard| shard.index.is_some()));
    let bare = with_indexes.flatten().filter(|shard| shard.format == Format::Raw);
    warn_of("read as raw tokens, unlike others of their source (is an .idx missing?)", bare);
    warn_of_files_read_twice(catalogue);
}

fn report_records_left_out(shards: &[Shard]) {
    let tars = || shards.iter().filter(|shard| shard.format == Format::Nemo);
    let sum = |count: fn(&Shard) -> u64| tars().map(count).sum::<u64>();
    let outside_durations = sum(|shard| shard.remarks.outside_durations);
    let unlisted_members = sum(|shard| shard.remarks.unlisted_members);
    let marked = sum(|shard| shard.skipped).saturating_sub(outside_durations + unlisted_members);
    for (count, what) in [
        (marked, "manifest line(s) that say _skipme"),
        (outside_durations, "manifest line(s) outside --min-duration and --max-duration"),
        (unlisted_members, "tar member(s) that no manifest line names"),
    ] {
        if count > 0 {
            log::info!("leaving out {count} {what}");
        }
    }
}

fn warn_of_likely_dtypes(shards: &[Shard]) {
    let mut by_warning = BTreeMap::<_, Vec<_>>::new();
    for shard in shards {
        if let Some(likely) = shard.remarks.likely_dtype {
            let given = shard.dtype;
            let what = format!("read as {given}, but the tokens look like {likely}; check --dtype");
            by_warning.entry(what).or_default().push(shard);
        }
    }
    for (what, shards) in by_warning {
        warn_of(&what, shards);
    }
}

fn warn_of_masks(catalogue: &Catalogue) {
    let unapplied = catalogue.shards.iter().flat_map(|shard| {
        let masks = shard.remarks.unapplied_masks.iter();
        masks.map(|mask| format!("{mask} (for {})", shard.name.display()))
    });
    message::warn_of("named like a mask, but not applied", unapplied);

    let lost: u64 = catalogue.shards.iter().map(|shard| shard.remarks.lost_labels).sum();
    let what =
        format!("the last label of {lost} sample(s) is not among their tokens, and is not read");
    warn_of(&what, catalogue.shards.iter().filter(|shard| shard.remarks.lost_labels > 0));

    // A mask in a file of its own can be lost in copying.
    let has_mask_file = |shard: &Shard| shard.mask.is_some() && may_have_mask_file(shard);
    let sources = catalogue.all_named_sources().map(|source| catalogue.shards_of(source));
    let with_masks = sources.filter(|shards| shards.iter().any(has_mask_file)).flatten();
    let lacking = with_masks.filter(|shard| shard.mask.is_none() && may_have_mask_file(shard));
    warn_of("read with no mask, unlike others of their source (is one missing?)", lacking);
}

fn may_have_mask_file(shard: &Shard) -> bool {
    matches!(shard.format, Format::Olmo | Format::Npy | Format::Datatrove | Format::Raw)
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
