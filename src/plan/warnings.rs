//! What a valid plan does that its user may not expect.

use super::blend::Blend;
use super::steps::Plan;
use super::weighted_blend::WeightedBlend;
use crate::base::message::warn_of;
use crate::settings::Settings;

pub fn warn_of_surprises(settings: &Settings, training: &Plan, validation: Option<&Plan>) {
    let steps = training.steps;
    let starts = settings.stage.iter().map(|stage| stage.from_step);
    warn_of("stages that begin after the plan's last step", starts.filter(|&start| start >= steps));
    if settings.skip_steps.count_in(steps..u64::MAX) > 0 {
        log::warn!("--skip-steps goes past the end of the plan, which has {steps} steps");
    }

    let samplers = validation.iter().flat_map(|plan| &plan.samplers);
    let empty = samplers.filter(|sampler| sampler.pass_len == 0);
    warn_of("sources with no validation data", empty.map(|sampler| &sampler.source.name));

    if let Blend::Weighted(blend) = &training.blend
        && settings.stage.iter().any(|stage| !stage.weights.is_empty())
    {
        let what = "stages are too short for these sources' shares; use fewer";
        warn_of(what, sources_off_their_share(training, blend));
    }
    let starts = training.stages.over(0..steps).map(|(steps, _)| steps.start);
    warn_of(
        "a seq_length that does not divide the window starts a new pass of every source, so tokens \
         may come again from these steps",
        starts.filter(|&step| training.starts_new_pass_at(step)),
    );
    training.warn_of_peer_order(settings);
    if settings.no_drop_last && settings.train_iters.is_some_and(|iters| iters != u64::MAX) {
        log::info!("--no-drop-last has no effect with --train-iters, which drops nothing");
    }
}

/// Shares are rounded afresh at each change of weights, and over many changes that adds up.
fn sources_off_their_share(plan: &Plan, blend: &WeightedBlend) -> Vec<String> {
    let mut found = Vec::new();
    let draws = plan.drawn_before(plan.steps).into_iter().zip(due_draws(plan, blend));
    for (name, (drawn, due)) in plan.source_names().zip(draws) {
        if (drawn as f64 - due).abs() > 2.0 + 0.01 * due {
            let samples = drawn * u128::from(plan.group_size);
            let due_samples = due * plan.group_size as f64;
            found.push(format!("{name} gets {samples} samples of its {due_samples:.0}"));
        }
    }
    found
}

/// Each source's exact share of all the draws, by the weights.
fn due_draws(plan: &Plan, blend: &WeightedBlend) -> Vec<f64> {
    let mut due = vec![0.0; plan.samplers.len()];
    let end = plan.drawn_before(plan.steps).iter().sum();
    for (draws, weights) in blend.weights_before(end) {
        let per_weight = (draws.end - draws.start) as f64 / weights.iter().sum::<u64>() as f64;
        for (due, &weight) in due.iter_mut().zip(weights) {
            *due += per_weight * weight as f64;
        }
    }
    due
}
