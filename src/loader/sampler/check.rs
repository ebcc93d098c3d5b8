//! Refusing what a dataset of items cannot do, in words that fit a dataset.

use crate::base::{Error, Result};
use crate::settings::{Order, Phase, Settings, StepSet};

/// The plan would refuse some of these too, but would speak of tokens and files.
pub fn check(len: u64, phase: Phase, settings: &Settings) -> Result<()> {
    let Settings { group_size, global_batch_size, .. } = *settings;
    if settings.order == Order::Megatron {
        return Err(Error::settings("--order megatron cuts tokens; use --order shuffle or torch"));
    }
    settings.check()?;
    if len == 0 || !len.is_multiple_of(group_size) {
        return Err(Error::settings(format!(
            "the dataset has {len} items; it needs a multiple of --group-size {group_size}, above 0"
        )));
    }
    let drops_last = phase == Phase::Training && !settings.is_stream() && !settings.no_drop_last;
    if drops_last && len < global_batch_size {
        return Err(Error::settings(format!(
            "the dataset has {len} items, and a step takes {global_batch_size}; lower \
             --global-batch-size, or pad the step with --no-drop-last"
        )));
    }
    if phase == Phase::Validation && chooses_steps(settings) {
        return Err(Error::settings(
            "a validation is one whole pass; drop --epochs, --train-iters, --start-step, \
             --stop-step and --skip-steps",
        ));
    }
    Ok(())
}

fn chooses_steps(settings: &Settings) -> bool {
    settings.is_stream()
        || settings.epochs.is_some()
        || settings.skip_steps != StepSet::default()
        || settings.start_step != 0
        || settings.stop_step.is_some()
}
