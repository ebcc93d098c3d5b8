//! Dealing a step to the replicas by cost. Every rank works the whole deal out for itself, from the
//! index alone.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Layout, RankAssignment};
use crate::base::Result;
use crate::catalogue::TokenSpan;
use crate::order::dispatch;
use crate::plan::{Plan, StepPlan};
use crate::read::ReadGuard;
use crate::settings::Balance;

/// More steps than hints and prefetch usually run ahead by.
const STEPS_KEPT: usize = 256;

/// Worked out once, by the first thread that wants it.
type SharedHand = Arc<OnceLock<Result<RankAssignment>>>;

/// One replica's hands.
pub struct Assignments {
    layout: Layout,
    balance: Option<Balance>,
    recent: Mutex<VecDeque<(u64, SharedHand)>>,
}

impl Assignments {
    pub fn new(layout: Layout, balance: Option<Balance>) -> Self {
        Self { layout, balance, recent: Mutex::default() }
    }

    pub fn of(
        &self,
        plan: &Plan,
        step: &StepPlan<'_>,
        reading: &ReadGuard<'_>,
    ) -> Result<RankAssignment> {
        let Some(balance) = self.balance else { return Ok(self.layout.hand(step.len)) };
        let mut recent = self.recent.lock();
        let kept =
            recent.iter().find(|(number, _)| *number == step.number).map(|it| Arc::clone(&it.1));
        let hand = kept.unwrap_or_else(|| {
            let hand = Arc::default();
            recent.truncate(STEPS_KEPT);
            recent.push_front((step.number, Arc::clone(&hand)));
            hand
        });
        drop(recent);
        let mine = |mut all: Vec<RankAssignment>| all.swap_remove(self.layout.replica as usize);
        hand.get_or_init(|| self.of_all(balance, plan, step, reading).map(mine)).clone()
    }

    /// Every replica's hand.
    pub fn all(
        &self,
        plan: &Plan,
        step: &StepPlan<'_>,
        reading: &ReadGuard<'_>,
    ) -> Result<Vec<RankAssignment>> {
        let unbalanced = |replica| Layout { replica, ..self.layout }.hand(step.len);
        match self.balance {
            Some(balance) => self.of_all(balance, plan, step, reading),
            None => Ok((0..self.layout.replicas).map(unbalanced).collect()),
        }
    }

    fn of_all(
        &self,
        balance: Balance,
        plan: &Plan,
        step: &StepPlan<'_>,
        reading: &ReadGuard<'_>,
    ) -> Result<Vec<RankAssignment>> {
        let mut costs = vec![0u64; (step.len / plan.group_size) as usize];
        let (mut pieces, mut edges) = (Vec::new(), Vec::new());
        for slot in 0..step.len {
            let sample = step.sample(slot);
            pieces.clear();
            plan.pieces(sample, reading, &mut pieces)?;
            let inputs = pieces.iter().map(TokenSpan::len).sum::<usize>().min(plan.seq_length);
            let cost = match balance {
                Balance::Tokens => inputs,
                Balance::Attention => {
                    edges.splice(.., [0]);
                    plan.document_starts(sample.source, &pieces, reading, &mut edges)?;
                    edges.push(inputs);
                    edges.windows(2).map(|document| (document[1] - document[0]).pow(2)).sum()
                }
            };
            costs[(slot / plan.group_size) as usize] += cost as u64;
        }
        let real = |hand: Vec<usize>| {
            RankAssignment::Listed(hand.into_iter().filter(|&it| it < costs.len()).collect())
        };
        Ok(dispatch(&costs, self.layout.replicas as usize, 1)?.into_iter().map(real).collect())
    }
}
