//! Refusing what a dataset of items cannot do, in words that fit a dataset.

use super::dataset::Dataset;
use crate::base::{Error, Result};
use crate::settings::{Budget, Order, Phase, Settings, StepSet};

/// The plan would refuse some of these too, but would speak of tokens and files.
pub fn check(dataset: &Dataset, phase: Phase, settings: &Settings) -> Result<()> {
    let len = dataset.len;
    let Settings { group_size, global_batch_size, .. } = *settings;
    if settings.order == Order::Megatron {
        return Err(Error::settings("--order megatron cuts tokens; use --order shuffle or torch"));
    }
    if let Some(setting) = settings.setting_for_tokens() {
        return Err(Error::settings(format!("{setting} is for tokens, not a dataset; drop it")));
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
    check_lengths(dataset, settings)
}

fn check_lengths(dataset: &Dataset, settings: &Settings) -> Result<()> {
    let budget = settings.budget();
    let Some(flag) = budget.map(Budget::flag).or(settings.balance.map(|_| "--balance")) else {
        return Ok(());
    };
    let Some(lengths) = &dataset.lengths else {
        return Err(Error::settings(format!("{flag} needs each item's length; give lengths")));
    };
    let Some(Budget::Tokens { most, .. }) = budget else { return Ok(()) };
    let group_size = settings.group_size as usize;
    for (group, lengths) in lengths.chunks(group_size).enumerate() {
        let tokens = lengths.iter().copied().fold(0, u64::saturating_add);
        if tokens > most {
            let what = if group_size == 1 { "item" } else { "the group that begins at item" };
            return Err(Error::settings(format!(
                "{what} {} has {tokens} tokens, and {flag} leaves room for {most}; raise that, or \
                 cut the items and their lengths",
                group * group_size
            )));
        }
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
