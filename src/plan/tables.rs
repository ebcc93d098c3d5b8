//! The tables of the peers' orders: what they hold, and how they lie in one block of memory.

use std::ops::Range;

use bytemuck::Pod;

use super::packer::Packer;
use super::pass_order::PassOrder;
use super::{Blend, Plan};
use crate::base::{Error, Result};
use crate::catalogue::Part;
use crate::comm::Sections;
use crate::order::peers::torch_randperm;
use crate::settings::Order;

/// Short passes of torch's order are listed many at a time, so that the ranks seldom meet for it.
const ENTRIES_AT_A_TIME: u64 = 1 << 18;

/// The tables that a plan needs from some step on.
pub struct Tables<'a> {
    plan: &'a Plan,
    passes: Range<u128>,
    steps: Range<u64>,
}

impl Plan {
    /// Under a peer's order, checks that its tables can be built. Until then no step is ready.
    pub(super) fn await_tables(&mut self, order: Order) -> Result<()> {
        if !matches!(order, Order::Torch | Order::Megatron) {
            return Ok(());
        }
        self.ready = 0..0;
        let places = |packer: &Packer| {
            if let Packer::Megatron { gpt, .. } = packer { gpt.places() } else { 0 }
        };
        let too_long = |len: u64| len >= u32::MAX.into();
        match self.samplers.iter().find(|it| too_long(it.groups) || too_long(places(&it.packer))) {
            None => Ok(()),
            Some(sampler) => Err(Error::settings(format!(
                "source {} is too large for a peer's order, whose tables hold fewer than 2^32 \
                 samples, and sequences times epochs; shorten the run, or use --order shuffle",
                sampler.source.name
            ))),
        }
    }

    /// `step` must be in the plan.
    pub fn tables_from(&self, step: u64) -> Tables<'_> {
        if self.megatron.is_some() {
            return Tables { plan: self, passes: 0..1, steps: 0..u64::MAX };
        }
        let (draws, pass_len) = (self.timeline.draws(step), u128::from(self.samplers[0].pass_len));
        let in_plan = self.timeline.draws(self.steps - 1).end;
        let end = draws.end.max(draws.start + u128::from(ENTRIES_AT_A_TIME)).min(in_plan);
        let passes = draws.start / pass_len..end.div_ceil(pass_len);
        let end = self.timeline.step_of(passes.end * pass_len).map_or(u64::MAX, |(step, _)| step);
        Tables { plan: self, passes, steps: step..end }
    }
}

impl Tables<'_> {
    pub fn bytes(&self) -> u64 {
        let mut bytes = 0u64;
        for sampler in &self.plan.samplers {
            bytes += 4 * self.passes() * sampler.groups;
            if let Packer::Megatron { gpt, .. } = sampler.packer {
                bytes += 4 * gpt.places() + 8 * gpt.cuts();
            }
        }
        match self.plan.blend {
            Blend::Megatron { len, .. } => bytes.saturating_add(len.saturating_mul(6)),
            _ => bytes,
        }
    }

    /// `lengths` gives those of a part's sequences.
    pub fn fill(
        &self,
        mut bytes: &mut [u8],
        lengths: impl Fn(&Part) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let Plan { samplers, blend, seed, .. } = self.plan;
        for sampler in samplers {
            let listed = take(&mut bytes, self.passes() * sampler.groups);
            if let Packer::Megatron { gpt, .. } = sampler.packer {
                let (order, cuts) = (take(&mut bytes, gpt.places()), take(&mut bytes, gpt.cuts()));
                gpt.build(*seed as u32, lengths(&sampler.source.parts[0])?, order, cuts, listed);
            } else {
                for (pass, listed) in
                    self.passes.clone().zip(listed.chunks_mut(sampler.groups as usize))
                {
                    torch_randperm(listed, seed.wrapping_add(pass as u64));
                }
            }
        }
        let Blend::Megatron { recipe, len, .. } = blend else { return Ok(()) };
        let (nths, sources) = (take(&mut bytes, *len), take(&mut bytes, *len));
        recipe.build(sources, nths).map_err(|source| {
            Error::settings(format!(
                "Megatron's blend asks source {} for more than its {} samples, which Megatron \
                 refuses too; change the weights or the length of the run",
                samplers[source].source.name, recipe.sizes[source]
            ))
        })
    }

    /// The plan with the tables that [`fill`](Self::fill) wrote.
    pub fn attach(&self, mut all: Sections) -> Plan {
        let mut plan = Plan { ready: self.steps.clone(), ..self.plan.clone() };
        for sampler in &mut plan.samplers {
            let table = all.take(self.passes() * sampler.groups);
            sampler.order = PassOrder::Listed { first_pass: self.passes.start as u64, table };
            if let Packer::Megatron { gpt, order, cuts } = &mut sampler.packer {
                (*order, *cuts) = (all.take(gpt.places()), all.take(gpt.cuts()));
            }
        }
        if let Blend::Megatron { len, sources, nths, .. } = &mut plan.blend {
            (*nths, *sources) = (all.take(*len), all.take(*len));
        }
        plan
    }

    fn passes(&self) -> u64 {
        (self.passes.end - self.passes.start) as u64
    }
}

fn take<'a, T: Pod>(bytes: &mut &'a mut [u8], len: u64) -> &'a mut [T] {
    bytemuck::cast_slice_mut(
        bytes.split_off_mut(..len as usize * size_of::<T>()).expect("sized to fit"),
    )
}
