//! Resuming: a state is accepted by any plan with the same past, and by no other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use super::course::Retirement;
use super::stages::Shape;
use super::state::{PastStage, State};
use super::steps::Plan;
use super::timeline::Remainder;
use crate::base::message::{first_few, name_of};
use crate::base::{Error, Result};
use crate::settings::{Seed, Settings, TooLong};

type Weights = BTreeMap<String, u64>;

impl Plan {
    /// This plan with what only `state` knows, such as a random seed, if it then has the same past.
    pub fn resumed(self: &Arc<Self>, state: &State, settings: &Settings) -> Result<Arc<Self>> {
        let seed = if settings.seed == Seed::Random { state.seed } else { self.seed };
        let saved_shift = state.megatron.filter(|_| state.step > 0).map(|run| run.shift);
        let own_shift = self.order.megatron_run().map(|run| run.shift);
        let plan = if seed == self.seed && saved_shift.or(own_shift) == own_shift {
            // It may have tables by now.
            Arc::clone(self)
        } else {
            let sources = self.samplers.iter().map(|sampler| Arc::clone(&sampler.source));
            Arc::new(Self::training(settings, seed, &sources.collect::<Vec<_>>(), saved_shift)?)
        };
        state.check_same_past(settings, &plan)?;
        Ok(plan)
    }

    /// Until a pass fails to fill a step, epochs and an unbroken stream are the same.
    fn has_met_a_remainder(&self, steps: u64) -> bool {
        let first = self.stages.at(0);
        let size = first.global_batch_size / self.group_size;
        self.samplers.iter().zip(&*first.weights).any(|(sampler, &weight)| {
            weight > 0 && !sampler.pass_len.is_multiple_of(size) && steps > sampler.pass_len / size
        })
    }
}

impl State {
    /// Checks that `plan` holds the same samples in every step before this state's. What it does
    /// from there on is free.
    pub(crate) fn check_same_past(&self, settings: &Settings, plan: &Plan) -> Result<()> {
        let ours = Self::new(self.step, settings, plan, &settings.skip_steps);
        let mut found = Differences::default();
        self.compare_settings(&ours, plan, &mut found);
        self.compare_stages(&ours, &mut found);
        self.compare_limits(&ours, &mut found);
        for (name, saved) in &self.sources {
            let data = format!(
                "the training data of source {name} (--data-path, --split, --dtype, --field, or \
                 how text is prepared)"
            );
            found.compare(&data, saved, ours.sources.get(name).unwrap_or(saved));
        }
        for (name, saved) in &self.scanned_documents {
            let documents =
                format!("the hash of the documents of source {name} (--eod-token, --bos-token)");
            found.compare(&documents, saved, ours.scanned_documents.get(name).unwrap_or(saved));
        }
        let mut taken = self.skip_steps.gaps_in(0..self.step);
        if let Some(steps) = taken.find(|taken| ours.skip_steps.count_in(taken.clone()) > 0) {
            let step = ours.skip_steps.first_from(steps.start);
            found.compare(&format!("step {step}"), "taken", "in --skip-steps");
        }

        if found.0.is_empty() || self.step == 0 {
            return Ok(());
        }
        Err(Error::settings(format!(
            "cannot resume at step {0}, since the steps before it would have held other samples: \
             {1}; use the saved settings and data, with any change in a stage from step {0} on, or \
             start afresh{2}",
            self.step,
            first_few(found.0),
            self.advice_on_corrections(plan)
        )))
    }

    /// For a state from a release that misread some of the data.
    fn advice_on_corrections(&self, plan: &Plan) -> String {
        let sources = plan.samplers.iter().map(|sampler| &sampler.source);
        let changed = sources.filter(|source| {
            self.sources.get(&source.name).is_some_and(|saved| *saved != source.identity)
        });
        let corrections: BTreeSet<_> = changed.flat_map(|source| &source.corrections).collect();
        if corrections.is_empty() {
            return String::new();
        }
        format!(
            ". If an earlier release saved it, that misread the data: {}. To go on with the data \
             as it should be, keep your model, drop the loader's state and give --start-step {}; \
             samples may then come again",
            first_few(corrections),
            self.step
        )
    }

    fn compare_settings(&self, ours: &Self, plan: &Plan, found: &mut Differences) {
        found.compare("--order", name_of(&self.order), name_of(&ours.order));
        found.compare("--packing", name_of(&self.packing), name_of(&ours.packing));
        found.compare("--group-size", self.group_size, ours.group_size);
        // Under `error` no step has held a document that was too long, so every way has its past.
        let ways = [self.too_long, ours.too_long].map(|way| way.unwrap_or(TooLong::Truncate));
        if ways[0] != TooLong::Error {
            found.compare("--too-long", name_of(&ways[0]), name_of(&ways[1]));
        }
        if ours.order.rules().is_seeded
            || ours.packing.rules().is_seeded
            || !ours.fractions.is_empty()
        {
            found.compare("--seed", self.seed, ours.seed);
        }
        if let Some((saved, ours)) = self.megatron.zip(ours.megatron) {
            for ((name, saved), (_, ours)) in saved.past().into_iter().zip(ours.past()) {
                found.compare(name, saved, ours);
            }
        } else if plan.has_met_a_remainder(self.step) {
            found.compare("the end of a pass", describe(self.remainder), describe(ours.remainder));
        }
    }

    /// Notes the first step at which the length differs, and likewise the size and the weights.
    fn compare_stages(&self, ours: &Self, found: &mut Differences) {
        let all_stages = self.stages.iter().chain(&ours.stages);
        let mut starts: BTreeSet<_> = all_stages.map(|stage| stage.from_step).collect();
        // A state whose step has been turned back lists stages that are not in its past.
        starts.retain(|&step| step < self.step);
        let from = |step| if step == 0 { String::new() } else { format!("from step {step}, ") };

        if let Some(&step) = starts.iter().find(|&&step| self.shape_at(step) != ours.shape_at(step))
        {
            let name = format!("{}--seq-length", from(step));
            found.compare(
                &name,
                describe_shape(self.shape_at(step)),
                describe_shape(ours.shape_at(step)),
            );
        }
        if let Some(&step) = starts.iter().find(|&&step| self.size_at(step) != ours.size_at(step)) {
            let name = format!("{}--global-batch-size", from(step));
            found.compare(&name, self.size_at(step), ours.size_at(step));
        }
        let is_reweighted = |step: &&u64| self.weights_at(**step) != ours.weights_at(**step);
        if let Some(&step) = starts.iter().find(is_reweighted) {
            let change = describe_shares(self.weights_at(step), ours.weights_at(step));
            found.0.push(format!("{}{change}", from(step)));
        }
    }

    /// The sources' fractions, and where they retired.
    fn compare_limits(&self, ours: &Self, found: &mut Differences) {
        for name in ours.sources.keys().filter(|name| self.sources.contains_key(*name)) {
            let fraction = |state: &Self| state.fractions.get(name).cloned().unwrap_or("1".into());
            found.compare(
                &format!("the fraction of source {name}"),
                fraction(self),
                fraction(ours),
            );
            let retirement = |state: &Self| match state.retired.get(name) {
                Some(Retirement { step, slot }) if *step < self.step => {
                    format!("retired at step {step}, row {slot}")
                }
                _ => "not retired".to_owned(),
            };
            let what = format!("by --max-epochs, source {name}");
            found.compare(&what, retirement(self), retirement(ours));
        }
    }

    pub(super) fn shape_at(&self, step: u64) -> Shape {
        self.shape_of(self.stages_up_to(step).last())
    }

    pub(super) fn size_at(&self, step: u64) -> u64 {
        self.stages_up_to(step).last().map_or(0, |stage| stage.global_batch_size)
    }

    pub(super) fn weights_at(&self, step: u64) -> Option<&Weights> {
        self.stages_up_to(step).iter().rev().find_map(|stage| stage.weights.as_ref())
    }

    fn stages_up_to(&self, step: u64) -> &[PastStage] {
        &self.stages[..self.stages.partition_point(|stage| stage.from_step <= step)]
    }
}

#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn compare<T: Display + PartialEq>(&mut self, name: &str, saved: T, ours: T) {
        if saved != ours {
            self.0.push(format!("{name} was {saved} and is now {ours}"));
        }
    }
}

/// Of the sources whose shares differ.
pub(super) fn describe_shares(saved: Option<&Weights>, ours: Option<&Weights>) -> String {
    let mut names: BTreeSet<_> = saved.into_iter().chain(ours).flat_map(Weights::keys).collect();
    names.retain(|name| share(saved, name) != share(ours, name));
    let shares =
        |weights| first_few(names.iter().map(|name| format!("{name} = {}", share(weights, name))));
    format!("the weights gave the shares {} and now give {}", shares(saved), shares(ours))
}

fn share(weights: Option<&Weights>, source: &str) -> f32 {
    let Some(weights) = weights else { return 0.0 };
    let Some(&own) = weights.get(source) else { return 0.0 };
    let total: f64 = weights.values().map(|&weight| weight as f64).sum();
    (own as f64 / total) as f32
}

fn describe_shape(Shape { seq_length, window }: Shape) -> String {
    if seq_length == window {
        window.to_string()
    } else {
        format!("{seq_length}, cut from {window}")
    }
}

fn describe(remainder: Remainder) -> &'static str {
    match remainder {
        Remainder::Drop => "dropped (--epochs)",
        Remainder::Pad => "padded (--no-drop-last)",
        Remainder::Carry => "carried on (--train-iters)",
    }
}
