//! From a step to its rows, and to where their tokens lie.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::plan::Preview;
use crate::base::Result;
use crate::layout::Assigner;
use crate::loader::run_plan::RunPlan;
use crate::loader::{Batch, Costs, prepare_step, whole_step};
use crate::order::{ShardIndex, TokenSpan, Unit};
use crate::plan::{Sample, Source};
use crate::read::ReadGuard;

/// One step.
#[derive(Debug)]
#[non_exhaustive]
pub struct ShownStep {
    /// All its rows, in the order of their slots.
    pub batch: Batch,
    /// What each row's `seq_length + 1` tokens are made of.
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
        let batch = whole_step(&mut self.run, step)?;
        let spans = self.spans_of_rows(step)?;
        Ok(ShownStep { batch, spans, is_skipped: self.run.skip_steps.contains(step) })
    }

    /// The rank that gets each row of `step` on `world_size` ranks: the first, if a replica has
    /// several. `None` is padding.
    pub fn ranks(&mut self, step: u64, world_size: usize) -> Result<Vec<Option<usize>>> {
        prepare_step(&mut self.run, step)?;
        let layout = self.layout(world_size)?;
        let RunPlan { training: plan, reader, settings, .. } = &self.run;
        let rows = plan.stages.at(step).global_batch_size;
        layout.check_fits(rows, settings)?;

        let assignments = reader.read(|guard| {
            let mut costs = Costs::new(plan, &layout, guard);
            Assigner::new(layout).assign_all(&plan.step(step), |sample| costs.of(sample))
        })?;
        let mut ranks = vec![None; rows as usize];
        for (replica, assignment) in assignments.iter().enumerate() {
            for slot in (0..).map_while(|row| layout.slot(assignment, row)) {
                ranks[slot as usize] = Some(replica * settings.ranks_per_stage());
            }
        }
        Ok(ranks)
    }

    fn spans_of_rows(&self, step: u64) -> Result<Vec<Vec<Span>>> {
        let RunPlan { training: plan, reader, .. } = &self.run;
        let rows = plan.stages.at(step).global_batch_size as usize;
        let step = plan.step(step);
        let samples: Vec<_> = (0..step.len).map(|slot| step.sample(slot)).collect();
        let mut first_documents = HashMap::new();
        for &Sample { source, .. } in &samples {
            let firsts = || reader.catalogue.first_documents(&plan.samplers[source].source);
            first_documents.entry(source).or_insert_with(firsts);
        }

        let mut found = reader.read_each(&samples, |&sample, guard| {
            let source = &plan.samplers[sample.source].source;
            let mut spans = Vec::new();
            plan.spans(sample, guard, &mut spans)?;
            let mut row = Vec::new();
            for span in spans {
                let first = first_documents[&sample.source].get(span.shard - source.shards.start);
                add_by_document(&span, source, first.copied(), guard, &mut row)?;
            }
            Ok(row)
        })?;
        found.resize(rows, Vec::new());
        Ok(found)
    }
}

/// Adds `span` to `row`, cut at any documents. `first_document` is its shard's, within `source`.
fn add_by_document(
    span: &TokenSpan,
    source: &Source,
    first_document: Option<u64>,
    guard: &ReadGuard<'_>,
    row: &mut Vec<Span>,
) -> Result<()> {
    let shard = guard.shard(span.shard);
    let mut add = |document_in_file: Option<u64>, tokens| {
        row.push(Span {
            source: source.name.clone(),
            file: shard.name.clone(),
            document: first_document.zip(document_in_file).map(|(first, nth)| first + nth),
            document_in_file,
            tokens,
        });
        Ok(())
    };
    if shard.count(Unit::Document).is_none() {
        return add(None, span.tokens.clone());
    }
    guard.for_each_in(span, Unit::Document, |nth, tokens| add(Some(nth), tokens))
}
