//! Assigning a step's groups to the replicas, by cost if `--balance` says so. Every rank works the
//! whole assignment out for itself, from the index alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use super::rank::{Layout, RankAssignment};
use crate::base::Result;
use crate::base::threads::lock;
use crate::order::{ShardIndex, TokenSpan, dispatch};
use crate::plan::{Plan, StepPlan};
use crate::settings::Balance;

/// More steps than hints and prefetch usually run ahead by.
const STEPS_KEPT: usize = 256;

/// Worked out once, by the first thread that wants it.
type SharedAssignment = Arc<OnceLock<Result<RankAssignment>>>;

pub struct Assigner {
    layout: Layout,
    balance: Option<Balance>,
    /// This replica's, with their steps, latest first.
    recent: Mutex<VecDeque<(u64, SharedAssignment)>>,
}

impl Assigner {
    pub fn new(layout: Layout, balance: Option<Balance>) -> Self {
        Self { layout, balance, recent: Mutex::default() }
    }

    /// This replica's share of `step`.
    pub fn assign(
        &self,
        plan: &Plan,
        step: &StepPlan<'_>,
        index: &impl ShardIndex,
    ) -> Result<RankAssignment> {
        if self.balance.is_none() {
            return Ok(self.layout.assignment(step.len));
        }
        let work_out =
            || Ok(self.assign_all(plan, step, index)?.swap_remove(self.layout.replica as usize));
        self.shared_for(step.number).get_or_init(work_out).clone()
    }

    /// Every replica's share of `step`.
    pub fn assign_all(
        &self,
        plan: &Plan,
        step: &StepPlan<'_>,
        index: &impl ShardIndex,
    ) -> Result<Vec<RankAssignment>> {
        let Some(balance) = self.balance else {
            let of_replica = |replica| Layout { replica, ..self.layout }.assignment(step.len);
            return Ok((0..self.layout.replicas).map(of_replica).collect());
        };
        let costs = group_costs(balance, plan, step, index)?;
        let without_padding = |groups: Vec<usize>| {
            RankAssignment::Listed(
                groups.into_iter().filter(|&group| group < costs.len()).collect(),
            )
        };
        Ok(dispatch(&costs, self.layout.replicas as usize, 1)?
            .into_iter()
            .map(without_padding)
            .collect())
    }

    fn shared_for(&self, step: u64) -> SharedAssignment {
        let mut recent = lock(&self.recent);
        if let Some((_, kept)) = recent.iter().find(|(number, _)| *number == step) {
            return Arc::clone(kept);
        }
        let shared = SharedAssignment::default();
        recent.truncate(STEPS_KEPT);
        recent.push_front((step, Arc::clone(&shared)));
        shared
    }
}

fn group_costs(
    balance: Balance,
    plan: &Plan,
    step: &StepPlan<'_>,
    index: &impl ShardIndex,
) -> Result<Vec<u64>> {
    let mut costs = vec![0; (step.len / plan.group_size) as usize];
    let mut spans = Vec::new();
    let mut edges = Vec::new();
    for slot in 0..step.len {
        let sample = step.sample(slot);
        spans.clear();
        plan.spans(sample, index, &mut spans)?;
        let inputs = spans.iter().map(TokenSpan::len).sum::<usize>().min(plan.seq_length);
        let cost = match balance {
            Balance::Tokens => inputs,
            Balance::Attention => {
                edges.clear();
                edges.push(0);
                plan.document_starts(sample.source, &spans, index, &mut edges)?;
                edges.push(inputs);
                edges.windows(2).map(|document| (document[1] - document[0]).pow(2)).sum()
            }
        };
        costs[(slot / plan.group_size) as usize] += cost as u64;
    }
    Ok(costs)
}
