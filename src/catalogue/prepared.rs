//! Text among the data, which is replaced by its prepared copy; and how prepared files were made.

use std::path::{Path, PathBuf};

use super::inputs::{Input, Reading, SourceInputs};
use super::shard::Shard;
use super::sources::Catalogue;
use crate::base::message::warn_of;
use crate::base::progress::Heartbeat;
use crate::base::url::is_url;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, SharedSetting};
use crate::prepare::{self, Provenance};
use crate::settings::Settings;
use crate::storage::Lookup;

/// Every rank must call this. Each run of text files in a source that is to be prepared becomes one
/// shard in the cache.
pub fn tokenize_text(
    sources: &mut [SourceInputs],
    settings: &Settings,
    comm: &dyn Comm,
) -> Result<()> {
    let is_text = |input: &Input| input.pipe.is_none() && prepare::is_input(&input.path);
    let mut sources: Vec<_> = (sources.iter_mut())
        .filter(|source| source.reading == Reading::Prepared && source.manifests.is_none())
        .collect();
    // Ranks cannot bring their own copies, as they share the reading of rank 0's.
    let texts = sources.iter().flat_map(|source| {
        let texts = source.shards.iter().enumerate().filter(|(_, input)| is_text(input));
        texts.map(|(nth, input)| format!("{} as file {nth} of source {}", input.name, source.name))
    });
    comm::agree(comm, &[SharedSetting::list("the text to tokenize", texts)])?;

    for source in &mut sources {
        let named = std::mem::take(&mut source.shards);
        for run in named.chunk_by(|one, next| is_text(one) == is_text(next)) {
            if is_text(&run[0]) {
                let files: Vec<_> = run.iter().map(|input| input.path.clone()).collect();
                let field = source.hints.field.as_deref();
                source.shards.push(prepare::in_cache(settings, field, &files, comm)?.into());
            } else {
                source.shards.extend_from_slice(run);
            }
        }
    }
    Ok(())
}

/// Every rank must call this. Holds the shards and the settings to what `prepare` recorded.
pub fn check_provenance(catalogue: &Catalogue, settings: &Settings, comm: &dyn Comm) -> Result<()> {
    let paths: Vec<_> = catalogue.shards.iter().map(|shard| shard.file.path.clone()).collect();
    let found =
        comm::long_work_if(catalogue.read_here, comm, settings.deadline()?, move |heartbeat| {
            look_beside(&paths, Provenance::beside, heartbeat)
        })?;
    let shards = catalogue.shards.iter().zip(found.unwrap_or_default());
    let prepared: Vec<_> =
        shards.filter_map(|(shard, provenance)| Some((shard, provenance?))).collect();
    comm::settle(comm, check(prepared, settings))
}

/// What `look` finds beside each of the `paths`.
pub fn look_beside<T: Send>(
    paths: &[PathBuf],
    look: impl Fn(&Path, &Lookup) -> Result<T> + Sync,
    heartbeat: &Heartbeat,
) -> Result<Vec<T>> {
    if paths.iter().any(|path| is_url(path)) {
        heartbeat.expect_round_trips();
    }
    let lookup = Lookup::default();
    heartbeat.map(paths, |path| path.display().to_string(), |path| look(path, &lookup))
}

fn check(prepared: Vec<(&Shard, Provenance)>, settings: &Settings) -> Result<()> {
    for (shard, provenance) in &prepared {
        if provenance.has_mask() && shard.mask.is_none() {
            let problem = "it was prepared with a loss mask, but has no .ds.loss beside it, so its \
                           prompts would be trained on; restore the mask, or remove the .prepared file";
            return Err(Error::file(&shard.name, problem));
        }
    }
    if !settings.group_size.is_multiple_of(2) {
        let of_pairs = prepared.iter().filter(|(_, provenance)| provenance.has_pairs());
        let what = "chosen and rejected stay together only with --packing documents --group-size 2";
        warn_of(what, of_pairs.map(|(shard, _)| shard.name.display()));
    }
    if settings.allow_mixed_tokenizers {
        return Ok(());
    }
    let by_path: Vec<(PathBuf, _)> = prepared
        .into_iter()
        .map(|(shard, provenance)| (shard.file.path.clone(), provenance))
        .collect();
    Provenance::refuse_mix(&by_path)
}
