//! Damaged input to every parser gives an error or a right answer: never a panic, and never an
//! allocation on a header's word, which at these values would abort the process.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Checkpoints, DataSummary, Loader, Settings, Split, State, verify};
use proptest::prelude::*;
use proptest::sample::Index;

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
                bytes[at.index(places)..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
            }
            Mutation::Insert(at, new) => {
                drop(bytes.splice(at.index(places)..at.index(places), new))
            }
            Mutation::Truncate(at) => bytes.truncate(at.index(places)),
        }
    }
    bytes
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
        (settings.split, settings.train_iters) = ("1,2,1".parse().ok(), Some(0));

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
        folder.write("checkpoint.json", mutate(include_bytes!("stored/checkpoint-v1.json").into(), mutations));
        let mut loader = Loader::new(&folder.settings(), &Solo).unwrap();
        let checkpoints = Checkpoints::open(folder.root(), &folder.settings(), &Solo).unwrap();
        if let Ok(extra) = checkpoints.resume::<String>(&mut loader, &Solo) {
            prop_assert_eq!((loader.position(), extra.as_deref()), (3, Some("the trainer's own")));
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
    fn plan_files(mutations in mutations()) {
        let folder = Folder::with_corpus(100);
        let plan = "seq_length=4\nglobal_batch_size=8\nmicro_batch_size=1\nepochs=1\nseed=1\nstart_step=0";
        let text = String::from_utf8_lossy(&mutate(plan.into(), mutations)).into_owned();
        let Ok(mut settings) = toml::from_str::<Settings>(&text) else { return Ok(()) };
        settings.data_path = folder.names(&["corpus"]);
        let Ok(mut loader) = Loader::new(&settings, &Solo) else { return Ok(()) };
        if let Ok(Some(mut step)) = loader.next_step(&Solo) {
            prop_assert_eq!(step.next().unwrap().unwrap().rows().len(), settings.micro_batch_size);
        }
    }

    #[test]
    fn paths_and_splits(name in r"(corpus|[{},*?\[\]é0-2]|[0-2]\.\.[0-2]){1,9}", split in "[-0-9.,e/ ]{0,12}") {
        let folder = Folder::with_corpus(100);
        let mut settings = folder.settings();
        (settings.data_path, settings.split) = (folder.names(&[&name]), split.parse::<Split>().ok());
        if let Ok(found) = DataSummary::read(&settings) {
            prop_assert_eq!(found.training_tokens + found.validation_tokens + found.held_out_tokens(), 100);
        }
    }
}
