//! Damaged input to every parser gives an error or a right answer: never a panic, and never an
//! allocation on a header's word, which at these values would abort the process.

use pretrain_loader::comm::Solo;
use pretrain_loader::{
    Checkpoints, DataSummary, ErrorKind, Loader, Settings, Split, State, verify,
};
use proptest::prelude::*;
use proptest::sample::Index;
use serde::Deserialize;

use crate::support::*;

#[derive(Clone, Debug)]
enum Mutation {
    Overwrite(Index, Vec<u8>),
    Insert(Index, Vec<u8>),
    Truncate(Index),
}

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let extreme =
        prop::sample::select(vec![0, 1, -1, i32::MAX.into(), 1 << 40, i64::MAX, i64::MIN]);
    let bytes = prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        "[0-9]{1,20}".prop_map(String::into_bytes),
        extreme.prop_map(|number: i64| number.to_le_bytes().to_vec()),
    ];
    let mutation = prop_oneof![
        6 => (any::<Index>(), bytes.clone()).prop_map(|(at, new)| Mutation::Overwrite(at, new)),
        2 => (any::<Index>(), bytes).prop_map(|(at, new)| Mutation::Insert(at, new)),
        1 => any::<Index>().prop_map(Mutation::Truncate),
    ];
    prop::collection::vec(mutation, 1..3)
}

fn mutate(mut bytes: Vec<u8>, mutations: Vec<Mutation>) -> Vec<u8> {
    for mutation in mutations {
        let places = bytes.len() + 1;
        match mutation {
            Mutation::Overwrite(at, new) => {
                for (old, new) in bytes[at.index(places)..].iter_mut().zip(new) {
                    *old = new;
                }
            }
            Mutation::Insert(at, new) => {
                let at = at.index(places);
                bytes.splice(at..at, new);
            }
            Mutation::Truncate(at) => bytes.truncate(at.index(places)),
        }
    }
    bytes
}

/// What a plan file says, read without the library.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    seq_length: u64,
    global_batch_size: u64,
    micro_batch_size: u64,
    start_step: u64,
}

const PLAN_CORPUS_TOKENS: u64 = 100;

impl Plan {
    /// The tokens of each row of its first micro-batch, in stored order, if it can run and has one.
    fn first_rows(&self) -> Option<Vec<Vec<i64>>> {
        let samples = (PLAN_CORPUS_TOKENS - 1).checked_div(self.seq_length)?;
        let steps = samples.checked_div(self.global_batch_size)?;
        if self.start_step >= steps
            || self.global_batch_size.checked_rem(self.micro_batch_size)? > 0
        {
            return None;
        }
        let first = self.start_step * self.global_batch_size;
        let len = self.seq_length as i64;
        let row = |sample: u64| Vec::from_iter((sample as i64 * len..).take(len as usize));
        Some((first..first + self.micro_batch_size).map(row).collect())
    }
}

/// Most values are sound, so that many plans get as far as a batch.
fn plan_text() -> impl Strategy<Value = String> {
    let value = || {
        let sound = prop::sample::select(&["1", "2", "4"]);
        let odd = ["0", "3", "-1", "1.5", "'4'", "true", "[4]", "99", "9223372036854775807"];
        prop_oneof![5 => sound, 1 => prop::sample::select(odd.to_vec())]
    };
    [value(), value(), value(), value()].prop_map(|[seq_length, global, micro, start]| {
        format!(
            "seq_length = {seq_length}\nglobal_batch_size = {global}\n\
             micro_batch_size = {micro}\nstart_step = {start}\n"
        )
    })
}

fn first_rows(settings: &Settings) -> pretrain_loader::Result<Option<Vec<Vec<i64>>>> {
    let batches = training_batches(&mut Loader::new(settings, &Solo)?, &Solo)?;
    Ok(batches.first().map(|batch| batch.rows().map(|row| row.tokens.to_vec()).collect()))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn indexes(mutations in mutations()) {
        let folder = Folder::with_corpus(40);
        let original = folder.read("corpus.idx");
        let mutated = mutate(original.clone(), mutations);
        folder.write("corpus.idx", &mutated);
        let mut settings = folder.settings();
        settings.split = "1,2,1".parse().ok();
        settings.train_iters = Some(0);

        if let Ok(tokens) = validation_tokens(&settings) {
            prop_assert_eq!(tokens, (10..30).collect::<Vec<_>>());
        }
        // Only these can change and leave a sound index: the sign, and the inner document edges.
        let fixed = |index: &[u8]| [&index[..17], &index[18..90], &index[114..122]].concat();
        let report = verify::verify(&settings, &Default::default(), &Solo, |_, _| ()).unwrap();
        prop_assert!(report.problem_count > 0 || fixed(&mutated) == fixed(&original));
    }

    #[test]
    fn states(mutations in mutations()) {
        let folder = Folder::with_corpus(100);
        let mut settings = folder.settings();
        settings.start_step = 2;
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        let json = mutate(serde_json::to_vec(&loader.state()).unwrap(), mutations);
        let Ok(state) = serde_json::from_slice::<State>(&json) else { return Ok(()) };
        let expected = if loader.resume(&state).is_ok() { state.step() } else { 2 };
        prop_assert_eq!(drain(&mut loader, &Solo).len() as u64, (3 - expected) * 8);
    }

    #[test]
    fn checkpoints(mutations in mutations()) {
        let folder = Folder::with_corpus(215);
        let stored = include_bytes!("stored/checkpoint-v1.json");
        folder.write("checkpoint.json", mutate(stored.into(), mutations));
        let mut loader = Loader::new(&folder.settings(), &Solo).unwrap();
        let checkpoints = Checkpoints::open(folder.root(), &folder.settings(), &Solo).unwrap();
        if let Ok(extra) = checkpoints.resume::<String>(&mut loader, &Solo) {
            prop_assert_eq!(loader.position(), 3);
            prop_assert_eq!(extra.as_deref(), Some("the trainer's own"));
        }
    }

    #[test]
    fn checksum_files(mutations in mutations()) {
        let folder = Folder::with_corpus(40);
        let mut options = verify::Options::default();
        options.write_checksums = Some(folder.path("sums.json"));
        verify::verify(&folder.settings(), &options, &Solo, |_, _| ()).unwrap();
        folder.write("sums.json", mutate(folder.read("sums.json"), mutations));
        folder.patch("corpus.bin", 9, &[1]);
        options.checksums = options.write_checksums.take();
        let report = verify::verify(&folder.settings(), &options, &Solo, |_, _| ());
        prop_assert!(report.is_err() || report.unwrap().problem_count > 0);
    }

    #[test]
    fn plan_files(text in plan_text(), mutations in prop::option::weighted(0.4, mutations())) {
        let folder = Folder::with_corpus(PLAN_CORPUS_TOKENS as i64);
        let text = mutate(text.into(), mutations.unwrap_or_default());
        folder.write("plan.toml", [b"data_path = 'corpus'\norder = 'sequential'\n", &text[..]].concat());
        let read = Settings::from_file(folder.path("plan.toml"));

        let plan = match toml::from_slice::<Plan>(&text) {
            Ok(plan) => plan,
            Err(fault) if fault.message().starts_with("missing field") => return Ok(()),
            Err(_) => {
                let error = read.unwrap_err();
                prop_assert_eq!(error.kind(), ErrorKind::Settings);
                assert_mentions(error, &["plan.toml"]);
                return Ok(());
            }
        };
        match first_rows(&read.unwrap()) {
            Ok(rows) => prop_assert_eq!(rows, plan.first_rows()),
            Err(error) => {
                prop_assert_eq!(error.kind(), ErrorKind::Settings);
                prop_assert_eq!(plan.first_rows(), None, "{}", error);
            }
        }
    }

    #[test]
    fn paths_and_splits(name in r"(corpus|[{},*?\[\]é0-2]|[0-2]\.\.[0-2]){1,9}", split in "[-0-9.,e/ ]{0,12}") {
        let folder = Folder::with_corpus(100);
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[&name]);
        settings.split = split.parse::<Split>().ok();
        if let Ok(found) = DataSummary::read(&settings) {
            prop_assert_eq!(found.training_tokens + found.validation_tokens + found.held_out_tokens(), 100);
        }
    }
}
