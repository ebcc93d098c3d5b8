//! Runs that a release has delivered, with the states that it saved.
//!
//! To add one, put a file with its `settings`, `ranks` and `saved_at` beside the others. The test
//! then fails, and says where it has written the completed file.

use std::fs;
use std::path::Path;

use pretrain_loader::comm::{Comm, InProcess};
use pretrain_loader::{Batch, Loader, Row, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Folder, drain, sha256_u32, validation_batches};

pub const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored");
/// Of each rank's rows in a step. The digest covers all of them.
const ROWS_NAMED: usize = 6;

#[derive(Serialize, Deserialize)]
struct Run {
    /// The keys of a plan file, over the test's data.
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

/// Checks that each of the `count` runs `kept_in` those folders of [`STORED`] gives its batches over
/// the data in `folder`, from the start and from its state.
pub fn check_stored_runs(folder: &Folder, kept_in: &[&str], count: usize) {
    let mut checked = 0;
    let mut completed = Vec::new();
    let entries = kept_in.iter().map(|name| Path::new(STORED).join(name).read_dir());
    for entry in entries.flat_map(Result::unwrap).map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        // So that a panic within a rank is printed after its run's name.
        println!("{name}");
        let run: Run = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
        if run.state.is_some() {
            run.check(folder, &name);
            checked += 1;
        } else {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
            let text = serde_json::to_string_pretty(&run.completed(folder)).unwrap();
            fs::write(&path, text + "\n").unwrap();
            completed.push(path);
        }
    }
    assert!(completed.is_empty(), "new runs; copy these over their files: {completed:#?}");
    assert!(checked >= count, "only {checked} of {count} stored runs are there");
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
