//! What the ranks must have in common. Threads, prefetch, `--io`, `--fetch` and paths may differ.

use std::sync::Arc;

use crate::base::message::name_of;
use crate::catalogue::Catalogue;
use crate::comm::SharedSetting;
use crate::plan::Source;
use crate::settings::Settings;

/// The settings must have been checked.
pub fn of_settings(settings: &Settings) -> Vec<SharedSetting> {
    let epochs = (!settings.is_stream()).then(|| settings.epochs.unwrap_or(1));
    let sources = settings.training_sources().unwrap_or_default();
    let weights = sources.iter().map(|(name, source)| match source.weight {
        Some(weight) => format!("{name} = {weight}"),
        None => name.clone(),
    });
    let limits = sources.iter().filter_map(|(name, source)| {
        let is_limited = source.max_epochs.or(source.fraction).is_some();
        is_limited.then(|| format!("{name}: {:?}, {:?}", source.max_epochs, source.fraction))
    });
    let mut stages: Vec<_> = settings.stage.iter().collect();
    stages.sort_by_key(|stage| stage.from_step);
    vec![
        SharedSetting::new("--seq-length", settings.seq_length),
        SharedSetting::new("--global-batch-size", settings.global_batch_size),
        SharedSetting::new("--micro-batch-size", settings.micro_batch_size),
        SharedSetting::new("--order", name_of(&settings.order)),
        SharedSetting::new("--packing", name_of(&settings.packing)),
        SharedSetting::optional("--train-iters", settings.train_iters),
        SharedSetting::optional("--train-samples", settings.train_samples),
        SharedSetting::optional("--epochs", epochs),
        SharedSetting::new("--no-drop-last", settings.no_drop_last),
        SharedSetting::new("--start-step", settings.start_step),
        SharedSetting::optional("--consumed-samples", settings.consumed_samples),
        SharedSetting::optional("--mid-level-dataset-surplus", settings.megatron_surplus()),
        SharedSetting::optional("--stop-step", settings.stop_step),
        SharedSetting::new("--skip-steps", &settings.skip_steps),
        SharedSetting::optional("--eval-samples", settings.eval_samples),
        SharedSetting::optional("--vocab-size", settings.vocab_size),
        SharedSetting::new("--reset-position-ids", settings.reset_position_ids),
        SharedSetting::new("--eod-mask-loss", settings.eod_mask_loss),
        SharedSetting::optional("--eod-token", settings.eod_token),
        SharedSetting::optional("--bos-token", settings.bos_token),
        SharedSetting::new("--group-size", settings.group_size),
        SharedSetting::optional("--balance", settings.balance.as_ref().map(name_of)),
        SharedSetting::new("--tensor-model-parallel-size", settings.tensor_model_parallel_size),
        SharedSetting::new("--context-parallel-size", settings.context_parallel_size),
        SharedSetting::new("--pipeline-model-parallel-size", settings.pipeline_model_parallel_size),
        SharedSetting::new("whether there is a --manifest", settings.has_manifest()),
        SharedSetting::new("--as-records", settings.as_records),
        SharedSetting::new(
            "--skip-missing-manifest-entries",
            settings.skip_missing_manifest_entries,
        ),
        SharedSetting::optional("--min-duration", settings.min_duration),
        SharedSetting::optional("--max-duration", settings.max_duration),
        SharedSetting::new("whether there is a --tokenizer", settings.tokenizer.is_some()),
        SharedSetting::optional("--text-unit", settings.text_unit.as_ref().map(name_of)),
        SharedSetting::new("--max-bad-records", settings.max_bad_records),
        SharedSetting::new("whether there is a --chat-template", settings.chat_template.is_some()),
        SharedSetting::optional("--train-on", settings.train_on.as_ref().map(name_of)),
        SharedSetting::optional("--keys", settings.keys.as_ref()),
        SharedSetting::optional("--split", settings.split),
        SharedSetting::new("--split-by", name_of(&settings.split_by)),
        SharedSetting::new("--too-long", name_of(&settings.too_long)),
        SharedSetting::optional(
            "--max-tokens-per-micro-batch",
            settings.max_tokens_per_micro_batch,
        ),
        SharedSetting::optional("--pad-to-multiple-of", settings.pad_to_multiple_of),
        SharedSetting::optional("--batch-duration", settings.batch_duration),
        SharedSetting::list("the sources and their weights (--data-path)", weights),
        SharedSetting::new("--size-exponent", settings.size_exponent),
        SharedSetting::optional("--max-epochs", settings.max_epochs),
        SharedSetting::list("the sources' max_epochs and fraction", limits),
        SharedSetting::new("whether there is an --exclude", settings.exclude.is_some()),
        SharedSetting::new("--mask-repeats", settings.mask_repeats),
        SharedSetting::list("the stages", stages.into_iter().map(|stage| format!("{stage:?}"))),
    ]
}

pub fn of_data(catalogue: &Catalogue) -> [SharedSetting; 3] {
    let identities = |sources: &[Arc<Source>]| {
        sources
            .iter()
            .map(|source| format!("source {} of {}", source.name, source.identity))
            .collect::<Vec<_>>()
    };
    let indexes = catalogue.shards.iter().map(|shard| format!("{:016x}", shard.index_hash));
    [
        SharedSetting::list("the data (--data-path, --dtype)", identities(&catalogue.training)),
        SharedSetting::list(
            "the validation data (--valid-data-path)",
            identities(&catalogue.validation),
        ),
        SharedSetting::list("the hashes of the shards' indexes", indexes),
    ]
}
