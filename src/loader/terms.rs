//! What the ranks must have in common. Threads, prefetch, `--io` and paths may differ.

use crate::Settings;
use crate::comm::Term;
use crate::dataset::Source;
use crate::settings::name_of;

pub fn of_settings(settings: &Settings) -> [Term; 16] {
    let epochs = settings.train_iters.is_none().then(|| settings.epochs.unwrap_or(1));
    [
        Term::new("--seq-length", settings.seq_length),
        Term::new("--global-batch-size", settings.global_batch_size),
        Term::new("--micro-batch-size", settings.micro_batch_size),
        Term::new("--order", name_of(&settings.order)),
        Term::new("--packing", name_of(&settings.packing)),
        Term::optional("--train-iters", settings.train_iters),
        Term::optional("--epochs", epochs),
        Term::new("--no-drop-last", settings.no_drop_last),
        Term::new("--start-step", settings.start_step),
        Term::optional("--stop-step", settings.stop_step),
        Term::optional("--eval-samples", settings.eval_samples),
        Term::optional("--vocab-size", settings.vocab_size),
        Term::new("--tensor-model-parallel-size", settings.tensor_model_parallel_size),
        Term::new("--context-parallel-size", settings.context_parallel_size),
        Term::new("--pipeline-model-parallel-size", settings.pipeline_model_parallel_size),
        Term::optional("--split", settings.split),
    ]
}

pub fn of_data(training: &Source, validation: &Source) -> [Term; 2] {
    [
        Term::new("the data (--data-path, --dtype)", &training.identity),
        Term::new("the validation data (--valid-data-path)", &validation.identity),
    ]
}
