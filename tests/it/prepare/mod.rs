//! `prepare`, with a tokenizer whose word `w7` is token 7, so that every token tells its origin.

mod as_records;
mod as_written;
mod bad_input;
mod bad_records;
mod conformance;
mod conversations;
#[cfg(feature = "object-store")]
mod from_a_store;
mod hub;
mod in_a_run;
mod inputs;
mod interruptions;
mod layouts;
mod limits;
mod outputs;
mod released;
mod room;
mod search;
mod statistics;
mod tokenizers;

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_ipc::writer::StreamWriter;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::prepare::{Report, prepare};
use pretrain_loader::{Dtype, Result, Settings, TextUnit};
use serde_json::{Map, Value, json};

use crate::support::*;

const VOCAB_SIZE: i64 = 1000;
const EOD: i64 = VOCAB_SIZE - 1;
const FLAGS: &str = "--tokenizer words.json --append-eod --output-prefix out";
const GPT_2: &str = "--tokenizer openai-community/gpt2";
/// A turn is `w1` for the user, `w2` for the assistant or `w3`; then its text; then the end token.
const TEMPLATE: &str = "\
{% for message in messages %}
{{ {'user': 'w1', 'assistant': 'w2'}.get(message.role, 'w3') }} {{ message.content }}<|endoftext|>
{% endfor %}
{% if add_generation_prompt %}w2 {% endif %}
";

/// Its last token is `<|endoftext|>`, and it takes unknown words for `w0`.
fn tokenizer(vocab_size: i64) -> Value {
    let mut vocab: Map<_, _> =
        (0..vocab_size - 1).map(|id| (format!("w{id}"), id.into())).collect();
    vocab.insert("<|endoftext|>".into(), (vocab_size - 1).into());
    json!({
        "version": "1.0",
        "added_tokens": [added_token(vocab_size - 1, "<|endoftext|>")],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"},
    })
}

fn added_token(id: i64, content: &str) -> Value {
    json!({
        "id": id, "content": content, "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

/// Of uneven lengths, with a few that are longer than a chunk.
fn documents(count: usize) -> Vec<Vec<i64>> {
    let len = |nth: usize| if nth % 1000 == 500 { 12_000 } else { 1 + nth * 37 % 60 };
    (0..count).map(|nth| skewed_tokens(len(nth), nth as i64 + 1)).collect()
}

fn words(tokens: &[i64]) -> String {
    tokens.iter().map(|token| format!("w{token}")).collect::<Vec<_>>().join(" ")
}

fn json_lines(documents: &[Vec<i64>]) -> String {
    let line =
        |tokens: &[i64]| json!({"meta": {"text": [1]}, "text": words(tokens).replace("0 ", "0\n")});
    documents.iter().map(|document| format!("{}\n", line(document))).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

/// Each column has a name and its cells.
fn parquet(
    columns: &[(&str, Vec<Option<String>>)],
    group_rows: usize,
    codec: Compression,
) -> Vec<u8> {
    let fields: String =
        columns.iter().map(|(name, _)| format!("optional binary {name} (UTF8);")).collect();
    let schema = Arc::new(parse_message_type(&format!("message rows {{ {fields} }}")).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(codec).build());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    for first in (0..columns[0].1.len()).step_by(group_rows) {
        let mut group = file.next_row_group().unwrap();
        for (_, cells) in columns {
            let cells = || cells[first..].iter().take(group_rows);
            let values: Vec<ByteArray> =
                cells().flatten().map(|cell| cell.as_str().into()).collect();
            let levels: Vec<i16> = cells().map(|cell| cell.is_some().into()).collect();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

/// A stream of one column, in batches of `batch_rows`.
fn arrow(name: &str, cells: &[String], batch_rows: usize) -> Vec<u8> {
    let column: ArrayRef = Arc::new(StringArray::from(cells.to_vec()));
    let all = RecordBatch::try_from_iter([(name, column)]).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &all.schema()).unwrap();
    for first in (0..cells.len()).step_by(batch_rows) {
        stream.write(&all.slice(first, batch_rows.min(cells.len() - first))).unwrap();
    }
    stream.into_inner().unwrap()
}

fn text_column(documents: &[Vec<i64>]) -> (&'static str, Vec<Option<String>>) {
    ("text", documents.iter().map(|document| Some(words(document))).collect())
}

impl Folder {
    fn with_tokenizer() -> Self {
        let folder = Self::new();
        folder.write("words.json", tokenizer(VOCAB_SIZE).to_string());
        folder
    }

    /// What [`FLAGS`] says.
    fn tokenizing(&self) -> Settings {
        let mut settings = Settings::default();
        settings.tokenizer = Some(self.path("words.json").display().to_string());
        settings.append_eod = true;
        settings
    }

    fn prepare_with(
        &self,
        settings: &Settings,
        inputs: &[&str],
        comm: &dyn Comm,
    ) -> Result<Report> {
        prepare(settings, &self.names(inputs), &self.path("out"), comm, |_, _, _| ())
    }

    fn prepare(&self, inputs: &[&str]) -> Result<Report> {
        self.prepare_with(&self.tokenizing(), inputs, &Solo)
    }

    fn prepare_on(&self, ranks: usize, threads: usize, inputs: &[&str]) -> Result<Report> {
        let mut settings = self.tokenizing();
        settings.threads = Some(threads);
        InProcess::run(ranks, |comm| self.prepare_with(&settings, inputs, comm)).remove(ranks - 1)
    }

    /// The suffixes of what bears the output's name.
    fn outputs(&self) -> Vec<String> {
        let suffix = |name: String| Some(name.strip_prefix("out_text_document.")?.to_owned());
        self.list("").into_iter().filter_map(suffix).collect()
    }

    /// Checks that the output is a Megatron pair of `documents` with their ends, and removes it.
    #[track_caller]
    fn take_output(&self, documents: &[Vec<i64>]) {
        let ended: Vec<_> = documents.iter().map(|tokens| [tokens, &[EOD][..]].concat()).collect();
        let ended: Vec<_> = ended.iter().map(Vec::as_slice).collect();
        self.megatron("expected", Dtype::Uint16, &ended);
        self.take_expected();
    }

    /// Checks that the output is the Megatron pair `expected`, and removes it.
    #[track_caller]
    fn take_expected(&self) {
        assert_eq!(self.outputs(), ["bin", "idx", "prepared"]);
        for suffix in ["bin", "idx"] {
            let name = format!("out_text_document.{suffix}");
            assert!(self.read(&name) == self.read(&format!("expected.{suffix}")), "{name} differs");
            std::fs::remove_file(self.path(&name)).unwrap();
        }
    }

    /// `model/` is the tokenizer with [`TEMPLATE`].
    fn with_model() -> Self {
        let folder = Self::with_tokenizer();
        folder.write("model/tokenizer.json", folder.read("words.json"));
        folder.write("model/chat_template.jinja", TEMPLATE);
        folder
    }

    fn write_records(&self, name: &str, records: &[Value]) {
        self.write(name, records.iter().map(|record| format!("{record}\n")).collect::<String>());
    }

    /// Prepares `a.jsonl` with `model/`, unless `flags` say otherwise.
    fn chat(&self, flags: &str) -> Job {
        let usual = "prepare --input a.jsonl --tokenizer model --output-prefix out";
        self.alone(&format!("{usual} {flags}"))
    }

    /// The documents of a masked output, which is removed. Each is its ids, with `.` for the end
    /// token and with brackets around the targets.
    fn take_masked(&self) -> Vec<String> {
        let read = |suffix| self.read(&format!("out_text_document.ds{suffix}"));
        let (tokens, mask, index) = (read(""), read(".loss"), read(".index"));
        let ids = tokens.chunks(tokens.len() / mask.len()).map(|bytes| {
            let id = bytes.iter().rfold(0, |id, &byte| id << 8 | i64::from(byte));
            if id == EOD { ".".to_owned() } else { id.to_string() }
        });
        let all: Vec<_> = ids.zip(mask).collect();
        let mut documents = Vec::new();
        let mut start = 0;
        for end in index.as_chunks().0.iter().map(|&end| u64::from_le_bytes(end) as usize) {
            let runs = all[start..end].chunk_by(|one, next| one.1 == next.1).map(|run| {
                let ids = run.iter().map(|(id, _)| &**id).collect::<Vec<_>>().join(" ");
                if run[0].1 == 1 { format!("[{ids}]") } else { ids }
            });
            documents.push(runs.collect::<Vec<_>>().join(" "));
            start = end;
        }
        for suffix in self.outputs() {
            std::fs::remove_file(self.path(&format!("out_text_document.{suffix}"))).unwrap();
        }
        documents
    }

    fn journals(&self) -> Vec<String> {
        let folder = "out_text_document.partial";
        let names = if self.path(folder).exists() { self.list(folder) } else { Vec::new() };
        let journals = names.into_iter().filter(|name| name.ends_with(".journal"));
        journals.map(|name| format!("{folder}/{name}")).collect()
    }

    /// Starts `prepare` on 3 ranks, and kills them once a journal is over `journal_len`, which must
    /// be well above any one entry. The journals are then cut in the middle of an entry, as by a crash.
    fn kill_prepare(&self, flags: &str, journal_len: u64) {
        let _ = std::fs::remove_file(self.path("out_text_document.prepared"));
        // It cannot finish first, as it stalls when it reads a journal back.
        self.write("stall", "");
        let job = self.on_ranks(3, &format!("prepare {flags}"));
        let running = job.with_fault("STALL_READ=.journal").start();
        let len = |name: &String| self.path(name).metadata().unwrap().len();
        wait_until(
            || self.journals().iter().any(|name| len(name) > journal_len),
            || "no chunks".into(),
        );
        for rank in 0..if cfg!(feature = "mpi") { 3 } else { 1 } {
            // The launcher may have ended it already.
            let _ = nix::sys::signal::kill(running.pid(rank), nix::sys::signal::SIGKILL);
        }
        assert_ne!(running.finish().status, Some(0));
        for name in &self.journals() {
            self.resize(name, len(name) * 9 / 10);
        }
        assert_eq!(self.outputs(), ["partial"]);
    }
}

/// The user says the first of `texts`, and the assistant the next, in turn.
fn turns(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect()
}

#[track_caller]
fn assert_resumed(report: &Value) {
    let reused = report["reused_bytes"].as_u64().unwrap();
    let all = report["input_bytes"].as_u64().unwrap();
    assert!(0 < reused && reused < all, "{report}");
}
