//! What the ranks must have in common. Threads, prefetch, `--io` and paths may differ.

use std::sync::Arc;

use crate::Settings;
use crate::comm::Term;
use crate::dataset::{Catalogue, Source};
use crate::message::name_of;

/// The settings must have been checked.
pub fn of_settings(settings: &Settings) -> Vec<Term> {
    let epochs = (!settings.is_stream()).then(|| settings.epochs.unwrap_or(1));
    let sources = settings.training_sources().unwrap_or_default();
    let weights = sources.iter().map(|(name, source)| match source.weight {
        Some(weight) => format!("{name} = {weight}"),
        None => name.clone(),
    });
    let mut stages: Vec<_> = settings.stage.iter().collect();
    stages.sort_by_key(|stage| stage.from_step);
    vec![
        Term::new("--seq-length", settings.seq_length),
        Term::new("--global-batch-size", settings.global_batch_size),
        Term::new("--micro-batch-size", settings.micro_batch_size),
        Term::new("--order", name_of(&settings.order)),
        Term::new("--packing", name_of(&settings.packing)),
        Term::optional("--train-iters", settings.train_iters),
        Term::optional("--train-samples", settings.train_samples),
        Term::optional("--epochs", epochs),
        Term::new("--no-drop-last", settings.no_drop_last),
        Term::new("--start-step", settings.start_step),
        Term::optional("--consumed-samples", settings.consumed_samples),
        Term::optional("--stop-step", settings.stop_step),
        Term::new("--skip-steps", &settings.skip_steps),
        Term::optional("--eval-samples", settings.eval_samples),
        Term::optional("--vocab-size", settings.vocab_size),
        Term::new("--reset-position-ids", settings.reset_position_ids),
        Term::new("--eod-mask-loss", settings.eod_mask_loss),
        Term::optional("--eod-token", settings.eod_token),
        Term::optional("--bos-token", settings.bos_token),
        Term::new("--group-size", settings.group_size),
        Term::optional("--balance", settings.balance.as_ref().map(name_of)),
        Term::new("--tensor-model-parallel-size", settings.tensor_model_parallel_size),
        Term::new("--context-parallel-size", settings.context_parallel_size),
        Term::new("--pipeline-model-parallel-size", settings.pipeline_model_parallel_size),
        Term::new("whether there is a --manifest", settings.has_records()),
        Term::new("whether there is a --tokenizer", settings.tokenizer.is_some()),
        Term::optional("--split", settings.split),
        Term::list("the sources and their weights (--data-path)", weights),
        Term::list("the stages", stages.into_iter().map(|stage| format!("{stage:?}"))),
    ]
}

pub fn of_data(catalogue: &Catalogue) -> [Term; 3] {
    let identities = |sources: &[Arc<Source>]| {
        sources
            .iter()
            .map(|it| format!("source {} of {}", it.name, it.identity))
            .collect::<Vec<_>>()
    };
    let indexes = catalogue.shards.iter().map(|shard| format!("{:016x}", shard.index_hash));
    [
        Term::list("the data (--data-path, --dtype)", identities(&catalogue.training)),
        Term::list("the validation data (--valid-data-path)", identities(&catalogue.validation)),
        Term::list("the hashes of the shards' indexes", indexes),
    ]
}
