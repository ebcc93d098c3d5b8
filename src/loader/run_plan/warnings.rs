//! What a valid schedule does that its user may not expect.

use super::RunPlan;
use crate::base::message::{first_few, warn_of};
use crate::plan::Plan;

pub fn log(schedule: &RunPlan) {
    let RunPlan { settings, training: plan, validation, .. } = schedule;
    let steps = plan.steps;
    let late = settings.stage.iter().map(|stage| stage.from_step).filter(|&from| from >= steps);
    warn_of("stages that begin after the plan's last step", late);
    if settings.skip_steps.count_in(steps..u64::MAX) > 0 {
        log::warn!("--skip-steps goes past the end of the plan, which has {steps} steps");
    }
    let samplers = validation.iter().flat_map(|plan| &plan.samplers);
    let empty = samplers.filter(|it| it.pass_len == 0).map(|it| &it.source.name);
    warn_of("sources with no validation data", empty);
    if plan.periods.reweighted().count() > 1 {
        warn_of("stages are too short for these sources' shares; use fewer", off_share(plan));
    }

    if plan.megatron.and_then(|run| plan.step_after_consuming(run.samples?)) > Some(steps) {
        log::warn!(
            "with no weights --order megatron goes through the data only once, so the run ends \
             early, after {steps} steps; give weights to go on"
        );
    }
    if plan.megatron.is_some() && settings.source.len() > 1 {
        let names = first_few(plan.source_names());
        log::info!("Megatron's blend lists the sources by name, not as the file does: {names}");
    }
    if settings.no_drop_last && settings.train_iters.is_some_and(|iters| iters != u64::MAX) {
        log::info!("--no-drop-last has no effect with --train-iters, which drops nothing");
    }
}

/// Shares are rounded afresh at each change of weights, and over many changes that adds up.
fn off_share(plan: &Plan) -> impl Iterator<Item = String> {
    let all = plan.samplers.iter().zip(plan.drawn_before(plan.steps)).zip(plan.due_draws());
    let off = all.filter(|&((_, drawn), due)| (drawn as f64 - due).abs() > 2.0 + 0.01 * due);
    off.map(|((sampler, drawn), due)| {
        let size = plan.group_size;
        let (drawn, due) = (drawn * u128::from(size), due * size as f64);
        format!("{} gets {drawn} samples of its {due:.0}", sampler.source.name)
    })
}
