//! From a document to the steps that hold it, by running the order backwards once for each pass.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::plan::Preview;
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::comm::Solo;
use crate::order::{ShardIndex, Unit};
use crate::plan::{LeftOut, Source};
use crate::settings::TooLong;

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
    /// Whether `exclude` keeps the document from the model there.
    pub excluded: bool,
    /// Whether the row is padding, under `too_long = "drop"`.
    pub dropped: bool,
}

/// The source that is searched.
struct Within {
    number: usize,
    source: Arc<Source>,
    first_documents: Vec<u64>,
    /// Those that are looked through.
    passes: u64,
    has_all_passes: bool,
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
        Ok(self.find_all(source, &[document], most_passes)?.remove(0))
    }

    /// The same, for many `documents` of one source.
    pub fn find_all(
        &mut self,
        source: Option<&str>,
        documents: &[u64],
        most_passes: u64,
    ) -> Result<Vec<FoundDocument>> {
        let number = self.source_named(source)?;
        self.run.prepare_blend(&Solo)?;
        let source = Arc::clone(&self.run.training.samplers[number].source);
        let begun = self.run.training.passes_begun()[number];
        let within = Within {
            number,
            first_documents: self.run.reader.catalogue.first_documents(&source),
            source,
            passes: begun.min(most_passes.into()) as u64,
            has_all_passes: begun <= most_passes.into(),
        };
        documents.iter().map(|&document| self.find_within(&within, document)).collect()
    }

    fn find_within(&mut self, within: &Within, document: u64) -> Result<FoundDocument> {
        let Within { number, source, first_documents: firsts, .. } = within;
        let nth_shard = firsts.partition_point(|&first| first <= document) - 1;
        if nth_shard + 1 == firsts.len() {
            return Err(Error::settings(format!(
                "--document is {document}, but source {} has {} known documents, counted from 0",
                source.name, firsts[nth_shard]
            )));
        }
        let shard = source.shards.start + nth_shard;
        let document_in_file = document - firsts[nth_shard];
        let tokens = self
            .run
            .reader
            .read(|guard| guard.tokens_of(shard, Unit::Document, document_in_file))?;

        let mut parts = source.stream.parts().iter();
        let mut part = parts.position(|part| part.shard == shard && has_any(&part.tokens, &tokens));
        if self.run.settings.random_split().is_some() {
            part = part.filter(|&part| source.stream.place_of(part, document_in_file).is_some());
        }
        let mut rows = Vec::new();
        if let Some(part) = part {
            for pass in 0..within.passes {
                rows.extend(self.appearances_in(pass, *number, (part, document_in_file))?);
            }
            rows.sort_unstable();
        }
        if self.run.exclusions.as_ref().is_some_and(|list| list.has(&source.name, document)) {
            rows.iter_mut().for_each(|row| row.excluded = self.run.masking.excludes_at(row.step));
        }
        Ok(FoundDocument {
            file: self.run.reader.shards()[shard].name.clone(),
            document_in_file,
            tokens,
            is_training_data: part.is_some(),
            rows,
            is_complete: part.is_none() || within.has_all_passes,
        })
    }

    /// `document` is a part of the source, and a number within that part's shard.
    fn appearances_in(
        &mut self,
        pass: u64,
        source: usize,
        document: (usize, u64),
    ) -> Result<Vec<Appearance>> {
        let plan = &self.run.training;
        let pass_start = u128::from(pass) * u128::from(plan.samplers[source].pass_len);
        let first_step = plan.step_of(source, pass_start).map_or(0, |(step, _)| step);
        self.run.prepare(first_step, &Solo)?;

        let run = &self.run;
        let plan = &run.training;
        run.reader.read(|guard| {
            let appearance = |(step, row)| {
                let dropped = run.settings.too_long == TooLong::Drop && {
                    let left_out = plan.spans(plan.step(step).sample(row), guard, &mut Vec::new());
                    matches!(left_out?, LeftOut::All)
                };
                let skipped = run.skip_steps.contains(step);
                Ok(Appearance { step, row, pass, skipped, excluded: false, dropped })
            };
            plan.places_of(source, pass, document, guard)?.into_iter().map(appearance).collect()
        })
    }

    pub(super) fn source_named(&self, name: Option<&str>) -> Result<usize> {
        let names = || self.sources();
        let only = (names().len() == 1).then_some(0);
        name.map_or(only, |name| names().position(|known| known == name)).ok_or_else(|| {
            let given = name.map_or("not set".to_owned(), |name| format!("{name:?}"));
            Error::settings(format!(
                "--source is {given}; give one of the training sources: {}",
                first_few(names())
            ))
        })
    }
}

/// Whether a `part` of a shard has any of a `document`, which may be empty.
fn has_any(part: &Range<u64>, document: &Range<u64>) -> bool {
    let has_all = part.start <= document.start && document.end <= part.end;
    has_all || part.start < document.end && document.start < part.end
}
