//! What releases have saved and delivered, as `stored/` keeps it. Every later release must take
//! those states and give those batches, so a failure here is never mended by changing a file.
//!
//! To add a run, put a file with its `settings`, `ranks` and `saved_at` in `stored/runs-v2/`. The
//! test then fails, and says where it has written the completed file.

use std::fs;
use std::path::Path;

use pretrain_loader::comm::{Comm, InProcess};
use pretrain_loader::{Batch, DataSummary, Dtype, Loader, Row, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored");
const RUNS: usize = 43;
/// Of each rank's rows in a step. The digest covers all of them.
const ROWS_NAMED: usize = 6;

#[derive(Serialize, Deserialize)]
struct Run {
    /// The keys of a plan file, over [`data`].
    settings: Value,
    ranks: usize,
    /// The step that the state resumes at.
    saved_at: u64,
    state: Option<Value>,
    /// As [`describe`] gives them, rank by rank.
    #[serde(default)]
    training: Vec<String>,
    #[serde(default)]
    validation: Vec<String>,
}

/// Each ends in token 0, unless it is empty.
fn documents(count: usize, seed: i64) -> Vec<Vec<i64>> {
    let len = |nth: usize| if nth % 97 == 50 { 300 } else { (nth * 37 + seed as usize) % 41 };
    let document = |nth| {
        let tokens = skewed_tokens(len(nth), 10_000 * seed + nth as i64);
        let last = tokens.len().saturating_sub(1);
        tokens
            .iter()
            .enumerate()
            .map(|(at, token)| if at == last { 0 } else { token + 1 })
            .collect()
    };
    (0..count).map(document).collect()
}

/// For all but the last member of the five tars that [`Folder::nemo`] makes.
fn manifest_with_durations() -> String {
    let line = |nth: usize| {
        let shard_id = nth / 4;
        let member = format!("s{shard_id}_{}.wav", nth % 4);
        let duration = 1 + nth * 7 % 10;
        format!(
            r#"{{"audio_filepath": "{member}", "shard_id": {shard_id}, "duration": {duration}}}"#
        )
    };
    (0..19).map(|nth| line(nth) + "\n").collect()
}

/// The stored states hold fingerprints of these files, so they must never change either.
fn data() -> Folder {
    let folder = Folder::new();
    let megatron = |prefix: &str, dtype, all: Vec<Vec<i64>>| {
        folder.megatron(prefix, dtype, &all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    };
    for nth in 0..7 {
        megatron(&format!("web/{nth}"), Dtype::Uint16, documents(40 + 400 * nth, nth as i64 + 1));
    }
    megatron("code", Dtype::Int32, documents(300, 8));
    megatron("tiny", Dtype::Uint16, documents(22, 9));
    folder.raw("raw.bin", Dtype::Uint16, documents(400, 10).concat());

    let sentences = documents(300, 11);
    let sentences: Vec<_> = sentences.iter().map(Vec::as_slice).collect();
    folder.sentences("sentences", Dtype::Uint16, &sentences, &Vec::from_iter((0..=300).step_by(3)));

    let few = documents(6, 12);
    folder.datatrove("masked", &few);
    folder.raw("masked.ds.loss", Dtype::Uint8, few.concat().iter().map(|token| token % 2));
    folder.datatrove("datatrove", &few);
    folder.fairseq("fairseq", &few);
    folder.litdata("litdata", &few);
    folder.llmc("llmc.bin", &few.concat());
    folder.mds("mds.mds", "ndarray:int32", true, &few);
    folder.write("npy.npy", npy_of(&few.concat()));
    folder.olmo("olmo", &few);
    folder.webdataset("npy.tar", "tokens.npy", &few, npy_of);
    folder.webdataset("json.tar", "json", &few, |tokens| format!("{tokens:?}").into_bytes());
    folder.nemo(5);
    folder.write("timed.json", manifest_with_durations());
    folder
        .write("excluded", (0..300).step_by(3).map(|nth| format!("0 {nth}\n")).collect::<String>());
    folder
}

/// A line for each step: its targets, its first rows as `source/pass/number`, and a digest of all
/// that its micro-batches hold.
fn describe(rank: usize, batches: &[Batch]) -> Vec<String> {
    let name = |row: Row<'_>| match row.sample {
        Some(sample) => format!("{}/{}/{}", sample.source, sample.pass, sample.number),
        None => "-".to_owned(),
    };
    let line = |step: &[Batch]| {
        let rows = step.iter().flat_map(Batch::rows).take(ROWS_NAMED);
        let names = rows.map(name).collect::<Vec<_>>().join(" ");
        let digest = &sha256_u32(step.iter().flat_map(contents))[..12];
        let number = step[0].step();
        let targets = step[0].global_targets();
        format!("rank {rank}, step {number}, {targets} targets: {names}, {digest}")
    };
    batches.chunk_by(|a, b| a.step() == b.step()).map(line).collect()
}

fn contents(batch: &Batch) -> Vec<i64> {
    let mut all =
        Vec::from_iter(batch.cu_seqlens().into_iter().flatten().map(|&end| i64::from(end)));
    for row in batch.rows() {
        all.extend([row.sample.map_or(-1, |sample| sample.slot as i64), row.truncated as i64]);
        match row.record {
            Some(record) => {
                let bytes =
                    [record.member.as_bytes(), record.bytes, record.entry.as_bytes()].concat();
                all.extend(bytes.into_iter().map(i64::from));
            }
            None => all.extend([row.tokens, row.labels, row.position_ids.unwrap_or(&[])].concat()),
        }
    }
    all
}

impl Run {
    fn settings(&self, folder: &Folder) -> Settings {
        let mut settings = Settings::deserialize(&self.settings).unwrap();
        settings.start_paths_from(folder.root());
        settings.cache_dir = Some(folder.path(".cache"));
        settings
    }

    /// The lines of training and of validation, from `state` or else from the start.
    fn deliver(&self, folder: &Folder, state: Option<&Value>) -> [Vec<String>; 2] {
        let settings = self.settings(folder);
        let by_rank = InProcess::run(self.ranks, |comm| {
            let mut loader = Loader::new(&settings, comm).unwrap();
            if let Some(state) = state {
                loader.resume(&Deserialize::deserialize(state).unwrap()).unwrap();
            }
            let training = drain(&mut loader, comm);
            let validation = settings.has_validation().then(|| validation_batches(&loader, comm));
            [training, validation.transpose().unwrap().unwrap_or_default()]
                .map(|batches| describe(comm.rank(), &batches))
        });
        [0, 1].map(|phase| by_rank.iter().flat_map(|lines| lines[phase].clone()).collect())
    }

    fn completed(self, folder: &Folder) -> Self {
        let mut settings = self.settings(folder);
        settings.stop_step = Some(self.saved_at);
        let mut states = InProcess::run(self.ranks, |comm| {
            let mut loader = Loader::new(&settings, comm).unwrap();
            drain(&mut loader, comm);
            serde_json::to_value(loader.state()).unwrap()
        });
        let [training, validation] = self.deliver(folder, None);
        Self { state: states.pop(), training, validation, ..self }
    }

    fn check(&self, folder: &Folder, name: &str) {
        let [training, validation] = self.deliver(folder, None);
        assert_eq!(training, self.training, "{name}");
        assert_eq!(validation, self.validation, "{name}");

        let step_of = |line: &str| line.split([' ', ',']).nth(4).unwrap().parse::<u64>().unwrap();
        let mut rest = training;
        rest.retain(|line| step_of(line) >= self.saved_at);
        assert!(!rest.is_empty() && rest.len() < self.training.len(), "{name}: save in mid-run");
        assert_eq!(
            self.deliver(folder, self.state.as_ref()),
            [rest, validation],
            "{name}, resumed"
        );
    }
}

#[test]
fn stored_runs_give_their_batches_from_the_start_and_from_their_states() {
    let folder = data();
    let mut checked = 0;
    let mut completed = Vec::new();
    let entries = ["runs-v1", "runs-v2"].map(|name| Path::new(STORED).join(name).read_dir());
    for entry in entries.into_iter().flat_map(Result::unwrap).map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        // So that a panic within a rank is printed after its run's name.
        println!("{name}");
        let run: Run = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
        if run.state.is_some() {
            run.check(&folder, &name);
            checked += 1;
        } else {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
            let text = serde_json::to_string_pretty(&run.completed(&folder)).unwrap();
            fs::write(&path, text + "\n").unwrap();
            completed.push(path);
        }
    }
    assert!(completed.is_empty(), "new runs; copy these over their files: {completed:#?}");
    assert!(checked >= RUNS, "only {checked} of {RUNS} stored runs are there");
}

#[test]
fn the_stored_checkpoint_of_run_resumes_to_its_loss() {
    let folder = data();
    folder.write("saved/checkpoint.json", include_str!("stored/run-checkpoint-v1.json"));
    let flags = "--data-path code --split 9,1 --seq-length 16 --global-batch-size 8 \
                 --train-iters 9 --vocab-size 512 --seed random --checkpoint saved";
    let report = folder.alone(flags).json();
    assert_eq!([&report["steps"], &report["seed"]], [4, 77]);
    // The platform's logarithm may differ in its last bit.
    let loss = report["validation"]["loss"].as_f64().unwrap();
    assert!((loss - 5.819_135_967_030_387).abs() < 1e-12, "{loss}");
}

/// Caches outlive releases. If these bytes must change, raise the listings' version, which renames
/// them, and store the new ones.
#[test]
fn listings_of_one_version_keep_their_bytes() {
    let folder = data();
    let files = ["olmo.npy", "mds.mds", "npy.tar", "json.tar", "audio_0.tar"];
    for file in files {
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[file]);
        if file.starts_with("audio") {
            settings.manifest = folder.names(&["manifest_0.json"]);
        }
        let cache = format!("cache of {file}");
        settings.cache_dir = Some(folder.path(&cache));
        DataSummary::read(&settings).unwrap();
        let made = folder.read(&format!("{cache}/{}", folder.list(&cache)[0]));
        assert!(made == fs::read(format!("{STORED}/listings-v1/{file}.index")).unwrap(), "{file}");
    }
}
