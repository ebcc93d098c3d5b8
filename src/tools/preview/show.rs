//! From a step to its rows, and to where their tokens lie.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::Preview;
use crate::base::{Error, Result};
use crate::comm::Solo;
use crate::layout::Assigner;
use crate::loader::run_plan::RunPlan;
use crate::loader::{self, Batch};
use crate::order::{ShardIndex, Unit};
use crate::read::ReadGuard;

/// As for a micro-batch: `cu_seqlens` must fit in 32 bits, and the rows in memory.
const MOST_TOKENS: u64 = 1 << 28;

/// One step.
#[derive(Debug)]
#[non_exhaustive]
pub struct ShownStep {
    /// All its rows, in the order of their slots.
    pub batch: Batch,
    /// What each row's L + 1 tokens are made of.
    pub spans: Vec<Vec<Span>>,
    /// Whether a run leaves it out.
    pub is_skipped: bool,
}

/// Tokens of one document, or of one file if its documents are not known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Span {
    /// The name of the source.
    pub source: String,
    /// The file that holds the tokens.
    pub file: PathBuf,
    /// Counted from 0 through all the source's files, whatever a split does with them.
    pub document: Option<u64>,
    /// Counted from 0 in the file.
    pub document_in_file: Option<u64>,
    /// The tokens' positions in the file.
    #[serde(flatten)]
    pub tokens: Range<u64>,
}

impl Preview {
    /// What `step` holds.
    pub fn show(&mut self, step: u64) -> Result<ShownStep> {
        self.prepare(step)?;
        let RunPlan { training: plan, reader, skip_steps, .. } = &self.schedule;
        let rows = plan.stages.at(step).global_batch_size;
        if rows * (plan.seq_length as u64).max(256) > MOST_TOKENS {
            return Err(Error::settings(format!(
                "step {step} has {rows} rows of {} tokens; at most 2^20 rows and 2^28 tokens \
                 can be shown",
                plan.seq_length
            )));
        }
        let batch = loader::whole_step(&self.schedule, step)?;
        let spans = reader.read(|reading| self.spans(step, rows, reading))?;
        Ok(ShownStep { batch, spans, is_skipped: skip_steps.contains(step) })
    }

    /// The rank that gets each row of `step` on `world_size` ranks: the first, if a replica has
    /// several. `None` is padding.
    pub fn ranks(&mut self, step: u64, world_size: usize) -> Result<Vec<Option<usize>>> {
        self.prepare(step)?;
        let (layout, RunPlan { training: plan, reader, settings, .. }) =
            (self.layout(world_size)?, &self.schedule);
        let rows = plan.stages.at(step).global_batch_size;
        layout.check_fits(rows, settings)?;
        let hands = reader.read(|reading| {
            Assigner::new(layout, settings.balance).assign_all(plan, &plan.step(step), reading)
        })?;
        let mut ranks = vec![None; rows as usize];
        for (replica, hand) in hands.iter().enumerate() {
            for slot in (0..).map_while(|row| layout.slot(hand, row)) {
                ranks[slot as usize] = Some(replica * settings.ranks_per_stage());
            }
        }
        Ok(ranks)
    }

    fn prepare(&mut self, step: u64) -> Result<()> {
        match self.schedule.training.steps {
            steps if step < steps => self.schedule.prepare(step, &Solo),
            steps => Err(Error::settings(format!(
                "--step {step} is past the end of the plan, which has {steps} steps, counted from 0; \
                 give the run's own --epochs or --train-iters"
            ))),
        }
    }

    fn spans(&self, step: u64, rows: u64, reading: &ReadGuard<'_>) -> Result<Vec<Vec<Span>>> {
        let plan = &self.schedule.training;
        let (step, mut all, mut firsts) =
            (plan.step(step), vec![Vec::new(); rows as usize], HashMap::new());
        for (slot, spans) in (0..step.len).zip(&mut all) {
            let (sample, mut pieces) = (step.sample(slot), Vec::new());
            let source = &plan.samplers[sample.source].source;
            let firsts =
                firsts.entry(sample.source).or_insert_with(|| self.first_documents(source));
            plan.spans(sample, reading, &mut pieces)?;
            for piece in pieces {
                let (shard, first) =
                    (reading.shard(piece.shard), firsts.get(piece.shard - source.shards.start));
                let mut note = |document_in_file: Option<u64>, tokens| {
                    let document = first.zip(document_in_file).map(|(first, nth)| first + nth);
                    let (source, file) = (source.name.clone(), shard.name.clone());
                    spans.push(Span { source, file, document, document_in_file, tokens });
                    Ok(())
                };
                match shard.count(Unit::Document) {
                    Some(_) => reading.for_each_in(&piece, Unit::Document, |nth, tokens| {
                        note(Some(nth), tokens)
                    })?,
                    None => note(None, piece.tokens)?,
                }
            }
        }
        Ok(all)
    }
}
