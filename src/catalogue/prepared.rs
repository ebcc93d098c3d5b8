//! Text among the data, which is replaced by its prepared copy; and how prepared files were made.

use std::path::PathBuf;
use std::sync::Arc;

use super::Shard;
use super::inputs::{Input, SourceInputs};
use crate::base::deadline::Deadline;
use crate::base::message::warn_of;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, SharedSetting};
use crate::prepare::{self, Provenance};
use crate::settings::Settings;

/// Every rank must call this. With a tokenizer, each run of text files in a source becomes one
/// shard in the cache.
pub fn tokenize_text(
    sources: &mut [SourceInputs],
    settings: &Settings,
    comm: &dyn Comm,
) -> Result<()> {
    let is_text = |input: &Input| {
        settings.tokenizer.is_some() && input.pipe.is_none() && prepare::is_input(&input.path)
    };
    // Ranks cannot bring their own copies, as they share the reading of rank 0's.
    let texts = sources.iter().flat_map(|source| {
        let texts = source.shards.iter().enumerate().filter(|(_, input)| is_text(input));
        texts.map(|(nth, input)| format!("{} as file {nth} of source {}", input.name, source.name))
    });
    comm::agree(comm, &[SharedSetting::list("the text to tokenize", texts)])?;

    for source in sources.iter_mut().filter(|source| source.manifests.is_none()) {
        let named = std::mem::take(&mut source.shards);
        for run in named.chunk_by(|a, b| is_text(a) == is_text(b)) {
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

/// Holds the shards and the settings to what `prepare` recorded.
pub fn check_provenance(shards: &[Shard], settings: &Settings) -> Result<()> {
    let paths: Arc<[PathBuf]> = shards.iter().map(|shard| shard.file.path.clone()).collect();
    let read =
        move |nth: usize| Ok(Provenance::beside(&paths[nth])?.map(|it| (paths[nth].clone(), it)));
    let name = |nth: usize| shards[nth].name.display().to_string();
    let provenances = Deadline::of(settings)?.map(shards.len(), name, read)?;
    let known =
        || shards.iter().zip(&provenances).filter_map(|(shard, it)| Some((shard, &it.as_ref()?.1)));
    if let Some((shard, _)) = known().find(|(shard, it)| it.has_mask() && shard.mask.is_none()) {
        let problem = "it was prepared with a loss mask, but has no .ds.loss beside it, so its \
                       prompts would be trained on; restore the mask, or remove the .prepared file";
        return Err(Error::file(&shard.name, problem));
    }
    let apart = known().filter(|(_, it)| it.has_pairs() && !settings.group_size.is_multiple_of(2));
    let what = "chosen and rejected stay together only with --packing documents --group-size 2";
    warn_of(what, apart.map(|(shard, _)| shard.name.display()));
    match settings.allow_mixed_tokenizers {
        true => Ok(()),
        false => Provenance::refuse_mix(&provenances.into_iter().flatten().collect::<Vec<_>>()),
    }
}
