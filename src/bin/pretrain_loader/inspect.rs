//! `inspect`: what the data holds, from headers and a bounded sample.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indicatif::{HumanBytes, HumanCount};
use pretrain_loader::prepare::{Lengths, Preparation, Statistics};
use pretrain_loader::{DataSummary, Result, RowKind, ShardSummary};
use serde::Serialize;

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::output::{self, count};

#[derive(Serialize)]
pub struct Contents<'a> {
    format: String,
    dtype: String,
    shards: usize,
    tokens: u64,
    /// `None` unless every shard has an index.
    documents: Option<u64>,
    #[serde(flatten)]
    statistics: Option<Statistics>,
    files: &'a [ShardSummary],
}

#[derive(Serialize)]
struct Inspection<'a> {
    #[serde(flatten)]
    data: Contents<'a>,
    valid_data: Option<Contents<'a>>,
    training_tokens: u64,
    validation_tokens: u64,
    held_out_tokens: u64,
}

pub fn inspect(call: &Invocation) -> Result<()> {
    if !call.settings.has_data() {
        return Err(bad_settings("there is nothing to inspect; give --data-path"));
    }
    let summary = DataSummary::read(&call.settings)?;
    let found = Inspection {
        data: Contents { statistics: summary.statistics, ..Contents::of(&summary.shards) },
        valid_data: (!summary.valid_shards.is_empty()).then(|| Contents {
            statistics: summary.valid_statistics,
            ..Contents::of(&summary.valid_shards)
        }),
        training_tokens: summary.training_tokens,
        validation_tokens: summary.validation_tokens,
        held_out_tokens: summary.held_out_tokens(),
    };

    let mut text = vec![found.data.table(), format!("data: {}", found.data)];
    text.extend(found.data.statistics.map(describe_statistics));
    text.extend(found.data.preparations());
    if let Some(valid) = &found.valid_data {
        text.extend([String::new(), valid.table(), format!("validation data: {valid}")]);
        text.extend(valid.statistics.map(describe_statistics));
        text.extend(valid.preparations());
    }
    if call.settings.split.is_some() {
        text.push(describe_split(&summary, call.settings.row_kind()));
    }
    output::result(&text.join("\n"), &found, call.options.json)
}

pub fn describe_split(data: &DataSummary, row_kind: RowKind) -> String {
    let unit = if row_kind == RowKind::Records { "byte" } else { "token" };
    format!(
        "{} for training, {} for validation, {} held out",
        count(data.training_tokens, unit),
        HumanCount(data.validation_tokens),
        HumanCount(data.held_out_tokens())
    )
}

pub fn describe_statistics(statistics: Statistics) -> String {
    let lengths = statistics.lengths.map(|Lengths { median, p99, longest, .. }| {
        let [median, p99, longest] = [median, p99, longest].map(HumanCount);
        format!("; tokens in a document: median {median}, 99th percentile {p99}, longest {longest}")
    });
    format!(
        "{:.1}% of the tokens are targets{}{}",
        100.0 * statistics.target_share,
        lengths.unwrap_or_default(),
        if statistics.is_sampled { " (from a sample)" } else { "" }
    )
}

fn describe_preparation(preparation: &Preparation) -> String {
    if preparation.tokenizer.is_empty() {
        return "prepared from tokens, with no tokenizer".to_owned();
    }
    let token = |role, token: Option<u32>| match token {
        Some(token) => format!("{role} token {token}"),
        None => format!("no {role} token"),
    };
    format!(
        "prepared with the tokenizer {} ({}), {}, {}",
        preparation.tokenizer,
        count(preparation.vocab_size, "token"),
        token("first", preparation.bos_token),
        token("end", preparation.eod_token)
    )
}

impl<'a> Contents<'a> {
    pub fn of(files: &'a [ShardSummary]) -> Self {
        let common = |of: fn(&ShardSummary) -> String| {
            let first = files.first().map(of).unwrap_or_default();
            if files.iter().all(|file| of(file) == first) { first } else { "mixed".to_owned() }
        };
        Self {
            format: common(|file| file.format.to_string()),
            dtype: common(|file| file.dtype.to_string()),
            shards: files.len(),
            tokens: files.iter().map(|file| file.tokens).sum(),
            documents: files.iter().map(|file| file.documents).sum(),
            statistics: None,
            files,
        }
    }

    /// Their number, if the files hold records and nothing else. `inspect` accepts a mixture of
    /// records and tokens, though a run does not.
    fn records(&self) -> Option<u64> {
        let has_only_records = self.files.iter().all(|file| file.row_kind() == RowKind::Records);
        self.documents.filter(|_| has_only_records && !self.files.is_empty())
    }

    /// A line for each way in which some of the files were prepared.
    fn preparations(&self) -> Vec<String> {
        let mut files_by_way = BTreeMap::<_, Vec<_>>::new();
        for file in self.files {
            if let Some(preparation) = &file.prepared {
                files_by_way.entry(describe_preparation(preparation)).or_default().push(&file.path);
            }
        }
        let line = |(way, paths): (String, Vec<&PathBuf>)| match paths.len() - 1 {
            0 => format!("{}: {way}", paths[0].display()),
            more => format!("{} and {more} more: {way}", paths[0].display()),
        };
        files_by_way.into_iter().map(line).collect()
    }

    fn table(&self) -> String {
        let rows = self.files.iter().map(|file| {
            [
                file.source.clone(),
                file.path.display().to_string(),
                file.format.to_string(),
                file.dtype.to_string(),
                HumanCount(file.tokens).to_string(),
                file.documents.map_or("-".to_owned(), |number| HumanCount(number).to_string()),
            ]
        });
        output::short_table(["source", "shard", "format", "dtype", ">tokens", ">documents"], rows)
    }
}

impl std::fmt::Display for Contents<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { format, dtype, .. } = self;
        let shards = count(self.shards, "shard");
        if let Some(records) = self.records() {
            let records = count(records, "record");
            return write!(f, "{shards} ({format}), {records}, of {}", HumanBytes(self.tokens));
        }
        let tokens = count(self.tokens, "token");
        let documents = match self.documents {
            Some(documents) => count(documents, "document"),
            None => "no index".to_owned(),
        };
        let fields: BTreeSet<_> =
            self.files.iter().filter_map(|file| file.field.as_ref()).collect();
        let fields: String = fields
            .into_iter()
            .map(|field| format!(", field {}", pretrain_loader::printable(field)))
            .collect();
        write!(f, "{shards} ({format}, {dtype}{fields}), {tokens}, {documents}")
    }
}
