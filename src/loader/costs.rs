//! What a sample costs, for a layout that deals a step by cost. It reads only indexes.

use serde::Deserialize;

use crate::base::Result;
use crate::base::text::replace_non_numbers;
use crate::layout::{Cost, Layout};
use crate::order::{ShardIndex, TokenSpan};
use crate::plan::{Plan, Sample};
use crate::read::{ReadGuard, StoredRecord};
use crate::settings::{Balance, Budget, nanoseconds_in};

pub struct Costs<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    guard: &'a ReadGuard<'a>,
    spans: Vec<TokenSpan>,
    edges: Vec<usize>,
    record: StoredRecord,
}

impl<'a> Costs<'a> {
    pub fn new(plan: &'a Plan, layout: &'a Layout, guard: &'a ReadGuard<'a>) -> Self {
        let record = StoredRecord::default();
        Self { plan, layout, guard, spans: Vec::new(), edges: Vec::new(), record }
    }

    pub fn of(&mut self, sample: Sample) -> Result<Cost> {
        match self.layout.budget() {
            Some(Budget::Duration { nanoseconds }) => self.of_record(sample, nanoseconds),
            _ => self.of_tokens(sample),
        }
    }

    fn of_tokens(&mut self, sample: Sample) -> Result<Cost> {
        let Self { plan, guard, spans, edges, .. } = self;
        spans.clear();
        plan.spans(sample, *guard, spans)?;
        let seq_length = plan.sampler_of(sample).shape.seq_length;
        let inputs = spans.iter().map(TokenSpan::len).sum::<usize>().min(seq_length);
        let mut work = inputs;
        if self.layout.balance == Some(Balance::Attention) {
            edges.clear();
            edges.push(0);
            plan.document_starts(sample.source, spans, *guard, edges)?;
            edges.push(inputs);
            work = edges.windows(2).map(|document| (document[1] - document[0]).pow(2)).sum();
        }
        Ok(Cost { size: inputs as u64, work: work as u64 })
    }

    fn of_record(&mut self, sample: Sample, budget: u64) -> Result<Cost> {
        let (part, nth) = self.plan.samplers[sample.source].source.stream.item(sample.number);
        self.guard.copy_note(part.shard, nth, &mut self.record)?;
        let (_, entry) = self.record.member_and_entry();
        let fault = |problem: String| {
            self.guard.error_in(part.shard, format!("record {nth} ({entry:.80}) {problem}"))
        };

        let Some(seconds) = duration_in(entry) else {
            let advice = "give it one, or use --micro-batch-size in place of --batch-duration";
            return Err(fault(format!("has no \"duration\" in seconds; {advice}")));
        };
        let size = nanoseconds_in(seconds);
        if size > budget / self.plan.group_size {
            return Err(fault(format!(
                "lasts {seconds} s, and so needs a --batch-duration of {}; raise that, or take such \
                 records out of the data",
                seconds * self.plan.group_size as f64
            )));
        }
        Ok(Cost { size, work: size })
    }
}

fn duration_in(entry: &str) -> Option<f64> {
    #[derive(Deserialize)]
    struct Entry {
        duration: serde_json::Value,
    }

    let parsed = serde_json::from_str(entry)
        .or_else(|_| serde_json::from_str(&replace_non_numbers(entry, |_| "null".into())));
    let Entry { duration } = parsed.ok()?;
    let seconds = duration.as_f64().or_else(|| duration.as_str()?.parse().ok())?;
    (seconds >= 0.0).then_some(seconds)
}
