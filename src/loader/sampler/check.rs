//! Refusing what a dataset of items cannot do, in its own terms.

use crate::base::{Error, Result};
use crate::settings::{Order, Settings, StepSet};

/// The plan would refuse some of these too, but in terms of tokens and files.
pub fn check(len: u64, is_validation: bool, settings: &Settings) -> Result<()> {
    let Settings { group_size, global_batch_size, start_step, stop_step, .. } = *settings;
    if settings.order == Order::Megatron {
        return Err(Error::settings("--order megatron cuts tokens; use --order shuffle or torch"));
    }
    settings.check()?;
    let drops = !(is_validation || settings.is_stream() || settings.no_drop_last);
    let has_course = settings.is_stream()
        || settings.epochs.is_some()
        || settings.skip_steps != StepSet::default()
        || (start_step, stop_step) != (0, None);
    Err(Error::settings(if len == 0 || !len.is_multiple_of(group_size) {
        format!(
            "the dataset has {len} items; it needs a multiple of --group-size {group_size}, above 0"
        )
    } else if drops && len < global_batch_size {
        format!(
            "the dataset has {len} items, and a step takes {global_batch_size}; lower \
             --global-batch-size, or pad the step with --no-drop-last"
        )
    } else if is_validation && has_course {
        "a validation is one whole pass; drop --epochs, --train-iters, --start-step, --stop-step \
         and --skip-steps"
            .to_owned()
    } else {
        return Ok(());
    }))
}
