//! Assigning a step's groups to the replicas, by cost if `--balance` or a budget says so. Every rank
//! works the whole assignment out for itself, from the index alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use super::cost::Cost;
use super::rank::{BatchSize, Layout, RankAssignment};
use super::{duration_budget, token_budget};
use crate::base::Result;
use crate::base::threads::lock;
use crate::order::dispatch;
use crate::plan::{Sample, StepPlan};
use crate::settings::Budget;

/// More steps than hints and prefetch usually run ahead by.
const STEPS_KEPT: usize = 512;

/// Worked out once, by the first thread that wants it.
type SharedAssignment = Arc<OnceLock<Result<RankAssignment>>>;

pub struct Assigner {
    layout: Layout,
    /// This replica's, with their steps, latest first.
    recent: Mutex<VecDeque<(u64, SharedAssignment)>>,
}

impl Assigner {
    pub fn new(layout: Layout) -> Self {
        Self { layout, recent: Mutex::default() }
    }

    /// This replica's share of `step`. `cost_of` is asked only if the layout goes by cost, and must
    /// refuse a sample whose group could be larger than any budget.
    #[inline]
    pub fn assign(
        &self,
        step: &StepPlan<'_>,
        cost_of: impl FnMut(Sample) -> Result<Cost>,
    ) -> Result<RankAssignment> {
        if !self.layout.goes_by_cost() {
            return Ok(self.layout.assignment(step.len));
        }
        let replica = self.layout.replica as usize;
        let work_out = || Ok(self.assign_all(step, cost_of)?.swap_remove(replica));
        self.shared_for(step.number).get_or_init(work_out).clone()
    }

    /// Every replica's share of `step`.
    pub fn assign_all(
        &self,
        step: &StepPlan<'_>,
        cost_of: impl FnMut(Sample) -> Result<Cost>,
    ) -> Result<Vec<RankAssignment>> {
        if !self.layout.goes_by_cost() {
            let of_replica = |replica| Layout { replica, ..self.layout }.assignment(step.len);
            return Ok((0..self.layout.replicas).map(of_replica).collect());
        }
        let costs = self.group_costs(step, cost_of)?;
        let replicas = self.layout.replicas as usize;
        let shares = match self.layout.size {
            BatchSize::Rows(_) => return in_equal_numbers(&costs, replicas),
            BatchSize::Budget(Budget::Tokens { most, .. }) => {
                token_budget::deal(&costs, replicas, most)
            }
            BatchSize::Budget(Budget::Duration { nanoseconds }) => {
                duration_budget::deal(&costs, replicas, nanoseconds)
            }
        };
        Ok(shares.into_iter().map(RankAssignment::of_micro_batches).collect())
    }

    fn group_costs(
        &self,
        step: &StepPlan<'_>,
        mut cost_of: impl FnMut(Sample) -> Result<Cost>,
    ) -> Result<Vec<Cost>> {
        let group_size = self.layout.group_size;
        let pads_to_longest =
            matches!(self.layout.size, BatchSize::Budget(Budget::Duration { .. }));
        let mut groups = vec![Cost::default(); (step.len / group_size) as usize];
        for slot in 0..step.len {
            let Cost { size, work } = cost_of(step.sample(slot))?;
            let group = &mut groups[(slot / group_size) as usize];
            group.work = group.work.saturating_add(work);
            group.size = if pads_to_longest {
                group.size.max(size * group_size)
            } else {
                group.size.saturating_add(size)
            };
        }
        Ok(groups)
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

fn in_equal_numbers(costs: &[Cost], replicas: usize) -> Result<Vec<RankAssignment>> {
    let work: Vec<_> = costs.iter().map(|cost| cost.work).collect();
    let without_padding = |mut groups: Vec<usize>| {
        groups.retain(|&group| group < costs.len());
        RankAssignment::Listed(groups.into())
    };
    Ok(dispatch(&work, replicas, 1)?.into_iter().map(without_padding).collect())
}
