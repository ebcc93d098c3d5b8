//! From a document to the steps that hold it, by running the order backwards once for each pass.

use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::Preview;
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::comm::Solo;
use crate::order::{ShardIndex, Unit};

/// Where a document is, and where a run uses it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FoundDocument {
    /// The file that holds it.
    pub file: PathBuf,
    /// Its number in that file.
    pub document_in_file: u64,
    /// Its tokens' positions in the file.
    #[serde(flatten)]
    pub tokens: Range<u64>,
    /// Whether a split leaves any of it for training.
    pub is_training_data: bool,
    /// The rows that hold any of it, in the order of the run.
    pub rows: Vec<Appearance>,
    /// False if the search stopped at its limit before the plan's end.
    pub is_complete: bool,
}

/// One row of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Appearance {
    /// The step.
    pub step: u64,
    /// The row's slot in it.
    pub row: u64,
    /// The pass over the source, from 0.
    pub pass: u64,
    /// Whether a run leaves the step out.
    pub skipped: bool,
}

impl Preview {
    /// The rows that hold any of a `document`, numbered as in [`Span`](super::Span), in the first
    /// `most_passes` over its source. The source may be `None` if there is only one.
    pub fn find(
        &mut self,
        source: Option<&str>,
        document: u64,
        most_passes: u64,
    ) -> Result<FoundDocument> {
        let number = self.source_named(source)?;
        let source = std::sync::Arc::clone(&self.schedule.training.samplers[number].source);
        let firsts = self.first_documents(&source);
        let nth_shard = firsts.partition_point(|&first| first <= document) - 1;
        if nth_shard + 1 == firsts.len() {
            return Err(Error::settings(format!(
                "--document is {document}, but source {} has {} known documents, counted from 0",
                source.name, firsts[nth_shard]
            )));
        }
        let (shard, document) = (source.shards.start + nth_shard, document - firsts[nth_shard]);
        let reader = std::sync::Arc::clone(&self.schedule.reader);
        let tokens = reader.read(|reading| reading.tokens_of(shard, Unit::Document, document))?;
        let part = source.stream.parts().iter().position(|part| part.shard == shard);
        let overlaps = |part: &Range<u64>| {
            part.start <= tokens.start && tokens.end <= part.end
                || part.start < tokens.end && tokens.start < part.end
        };
        let part = part.filter(|&part| overlaps(&source.stream.parts()[part].tokens));

        let (mut rows, passes) =
            (Vec::new(), if part.is_some() { self.passes_over(number)? } else { 0 });
        for (pass, part) in
            (0..most_passes).take_while(|&pass| u128::from(pass) < passes).zip(part.iter().cycle())
        {
            let plan = &self.schedule.training;
            let pass_start = u128::from(pass) * u128::from(plan.samplers[number].pass_len);
            self.schedule
                .prepare(plan.step_of(number, pass_start).map_or(0, |(step, _)| step), &Solo)?;
            let places = reader.read(|reading| {
                self.schedule.training.places_of(number, pass, (*part, document), reading)
            })?;
            let skipped = |step| self.schedule.skip_steps.contains(step);
            rows.extend(places.into_iter().map(|(step, row)| Appearance {
                step,
                row,
                pass,
                skipped: skipped(step),
            }));
        }
        rows.sort_unstable();
        Ok(FoundDocument {
            file: reader.shards()[shard].name.clone(),
            document_in_file: document,
            tokens,
            is_training_data: part.is_some(),
            rows,
            is_complete: passes <= most_passes.into(),
        })
    }

    /// The passes that the plan begins.
    fn passes_over(&mut self, source: usize) -> Result<u128> {
        self.schedule.prepare_blend(&Solo)?;
        let plan = &self.schedule.training;
        Ok(plan.drawn_before(plan.steps)[source]
            .div_ceil(plan.samplers[source].pass_len.max(1).into()))
    }

    fn source_named(&self, name: Option<&str>) -> Result<usize> {
        let names = || self.sources();
        let only = (names().len() == 1).then_some(0);
        name.map_or(only, |name| names().position(|it| it == name)).ok_or_else(|| {
            let given = name.map_or("not set".to_owned(), |name| format!("{name:?}"));
            Error::settings(format!(
                "--source is {given}; give one of the training sources: {}",
                first_few(names())
            ))
        })
    }
}
