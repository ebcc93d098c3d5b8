//! Reading `--trace` folders.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Folder;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Line {
    pub phase: String,
    pub step: u64,
    pub global_targets: u64,
    #[serde(default)]
    pub tokens: Vec<Vec<i64>>,
    #[serde(default)]
    pub labels: Vec<Vec<i64>>,
    #[serde(default)]
    pub records: Vec<Option<serde_json::Value>>,
    pub sources: Vec<Option<String>>,
    pub samples: Vec<Option<u64>>,
    pub position_ids: Option<Vec<Vec<i64>>>,
    pub cu_seqlens: Option<Vec<i32>>,
}

/// A row's tokens and labels.
pub type TracedRow = (Vec<i64>, Vec<i64>);

/// Each rank's lines.
pub struct Trace(pub Vec<Vec<Line>>);

impl Folder {
    pub fn trace(&self, name: &str) -> Trace {
        let lines = |rank| {
            let text = self.read(&format!("{name}/rank-{rank}.jsonl"));
            serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
        };
        Trace((0..self.list(name).len()).map(lines).collect())
    }
}

impl Line {
    /// The rows that are not padding.
    pub fn rows(&self) -> impl Iterator<Item = TracedRow> {
        let rows = self.tokens.iter().cloned().zip(self.labels.iter().cloned());
        rows.filter(|(_, labels)| labels.iter().any(|&label| label != -100))
    }
}

impl Trace {
    /// The records of each step over all ranks, which must all have had as many rows.
    #[track_caller]
    pub fn records(&self, phase: &str) -> BTreeMap<u64, Vec<serde_json::Value>> {
        let shape = |lines: &[Line]| -> Vec<_> {
            lines.iter().map(|line| (line.step, line.records.len())).collect()
        };
        assert!(self.0.iter().all(|lines| shape(lines) == shape(&self.0[0])));
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for line in self.0.iter().flatten().filter(|line| line.phase == phase) {
            steps.entry(line.step).or_default().extend(line.records.iter().flatten().cloned());
        }
        steps
    }

    /// Each step's rows over all ranks. On the way it checks promise 2, and the targets that each
    /// step announced.
    #[track_caller]
    pub fn steps(&self, phase: &str) -> BTreeMap<u64, Vec<TracedRow>> {
        let shape = |lines: &[Line]| -> Vec<_> {
            lines.iter().map(|line| (line.phase.clone(), line.step, line.tokens.len())).collect()
        };
        assert!(self.0.iter().all(|lines| shape(lines) == shape(&self.0[0])));

        let lines = || self.0.iter().flatten().filter(|line| line.phase == phase);
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        lines().for_each(|line| steps.entry(line.step).or_default().extend(line.rows()));
        for line in lines() {
            assert_eq!(targets(&steps[&line.step]).count() as u64, line.global_targets);
        }
        steps
    }
}

pub fn targets(rows: &[TracedRow]) -> impl Iterator<Item = i64> {
    rows.iter().flat_map(|(_, labels)| labels).copied().filter(|&label| label != -100)
}
