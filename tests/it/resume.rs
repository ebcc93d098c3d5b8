//! States and checkpoints, through the library.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Checkpoints, Dtype, Loader, Order, Result, Seed, Settings, State};

use crate::support::*;

/// What version 1 saves after 3 steps of `Folder::with_corpus(215)`. It must open for ever.
const STORED_CHECKPOINT: &str = include_str!("stored/checkpoint-v1.json");

fn state_after(steps: usize, settings: &Settings) -> State {
    let mut loader = Loader::new(settings, &Solo).unwrap();
    for _ in 0..steps {
        loader.next_step(&Solo).unwrap().unwrap().for_each(drop);
    }
    loader.state()
}

fn samples(loader: &mut Loader) -> Vec<u64> {
    drain(loader, &Solo)
        .iter()
        .flat_map(|batch| batch.rows().filter_map(|row| Some(row.sample?.number)))
        .collect()
}

fn resume_from_file(folder: &Folder, text: impl AsRef<[u8]>) -> Result<(Loader, String)> {
    folder.write("saved/checkpoint.json", text);
    let mut loader = Loader::new(&folder.settings(), &Solo)?;
    let checkpoints = Checkpoints::open(&folder.path("saved"), &folder.settings(), &Solo)?;
    let extra = checkpoints.resume(&mut loader, &Solo)?;
    Ok((loader, extra.expect("a checkpoint is never passed over")))
}

#[test]
fn the_state_counts_what_was_consumed() {
    let folder = Folder::with_corpus(215);
    let mut settings = folder.settings();
    settings.threads = Some(2);
    settings.prefetch = Some(40);
    settings.seed = Seed::Random;
    let mut first = Loader::new(&settings, &Solo).unwrap();
    first.next_step(&Solo).unwrap().unwrap().for_each(drop);
    first.next_step(&Solo).unwrap().unwrap().take(7).for_each(drop);
    let json = serde_json::to_string(&first.state()).unwrap();
    assert!(json.len() < 500, "{json}");

    settings.micro_batch_size = 2;
    let mut second = Loader::new(&settings, &Solo).unwrap();
    second.resume(&serde_json::from_str(&json).unwrap()).unwrap();
    assert_eq!((second.position(), second.seed()), (1, first.seed()));
    assert_eq!(samples(&mut second)[8..], samples(&mut first));
}

#[test]
fn a_plan_with_the_same_past_is_accepted_and_no_other() {
    let folder = Folder::with_corpus(215);
    std::fs::create_dir(folder.path("moved")).unwrap();
    for suffix in ["bin", "idx"] {
        folder.write(&format!("moved/renamed.{suffix}"), folder.read(&format!("corpus.{suffix}")));
    }
    folder.raw("swapped.bin", Dtype::Uint16, 1..216);
    let mut original = folder.settings();
    original.epochs = Some(2);
    original.dtype = Some(Dtype::Uint16);

    // An epoch has 6 steps, and leaves 5 samples over.
    type Change<'a> = &'a dyn Fn(&mut Settings);
    let stream: Change = &|plan| {
        plan.epochs = None;
        plan.train_iters = Some(50);
    };
    let cases: [(usize, Change, &[&str]); 13] = [
        (7, &|plan| plan.epochs = Some(9), &[]),
        (7, &|plan| plan.data_path = folder.names(&["moved"]), &[]),
        (7, &|plan| plan.valid_data_path = folder.names(&["swapped.bin"]), &[]),
        (6, stream, &[]),
        (7, stream, &["--epochs", "--train-iters"]),
        (7, &|plan| plan.no_drop_last = true, &["--no-drop-last"]),
        (7, &|plan| plan.epochs = Some(1), &["saved step is 7", "6 steps"]),
        (1, &|plan| plan.seed = Seed::Fixed(5), &["--seed was 1234 and is now 5"]),
        (1, &|plan| plan.seq_length = 5, &["--seq-length was 4 and is now 5"]),
        (1, &|plan| plan.global_batch_size = 4, &["--global-batch-size was 8 and is now 4"]),
        (1, &|plan| plan.order = Order::Sequential, &["--order was shuffle"]),
        (1, &|plan| plan.data_path = folder.names(&["swapped.bin"]), &["--data-path"]),
        (1, &|plan| plan.split = "9,1".parse().ok(), &["--split"]),
    ];
    for (steps, change, refusal) in cases {
        let mut changed = original.clone();
        change(&mut changed);
        let mut loader = Loader::new(&changed, &Solo).unwrap();
        match loader.resume(&state_after(steps, &original)) {
            Ok(()) => {
                assert!(refusal.is_empty() && loader.position() == steps as u64, "{refusal:?}")
            }
            Err(error) if refusal.is_empty() => panic!("{error}"),
            Err(error) => assert_mentions(error, refusal),
        }
    }
}

#[test]
fn the_stored_checkpoint_is_still_written_and_read() {
    let folder = Folder::with_corpus(215);
    let (mut resumed, extra) = resume_from_file(&folder, STORED_CHECKPOINT).unwrap();
    assert_eq!(extra, "the trainer's own");

    let checkpoints = Checkpoints::open(&folder.path("again"), &folder.settings(), &Solo).unwrap();
    checkpoints.save(&resumed, &extra, &Solo).unwrap();
    assert_eq!(folder.read("again/checkpoint.json"), STORED_CHECKPOINT.as_bytes());
    let mut unbroken = Loader::new(&folder.settings(), &Solo).unwrap();
    assert_eq!(samples(&mut resumed), samples(&mut unbroken)[24..]);
}

#[test]
fn a_reformatted_checkpoint_is_good_and_a_damaged_one_is_refused() {
    let folder = Folder::with_corpus(215);
    let reformatted = format!("\u{feff}{}", STORED_CHECKPOINT.replace(",\"", ",\r\n  \""));
    assert_eq!(resume_from_file(&folder, reformatted).unwrap().0.position(), 3);

    let edited = |from, to| STORED_CHECKPOINT.replace(from, to);
    for (text, reason) in [
        (String::new(), "damaged"),
        ("{}".to_owned(), "damaged"),
        (STORED_CHECKPOINT[..100].to_owned(), "damaged"),
        (edited("\"step\":3", "\"step\":2"), "checksum"),
        (edited("trainer's", "trainer'z"), "checksum"),
        (edited("\"version\":1", "\"version\":2"), "format version 2"),
        (edited("\"order_version\":1", "\"order_version\":9"), "format version 9"),
    ] {
        assert_mentions(
            resume_from_file(&folder, text).err().unwrap(),
            &["checkpoint.json", reason],
        );
    }
}

#[test]
fn an_unwritable_folder_is_found_at_once() {
    let folder = Folder::with_corpus(215);
    // Not even root can write to these.
    for path in [folder.path("corpus.bin/saved"), "/proc/self".into()] {
        let error = Checkpoints::open(&path, &folder.settings(), &Solo).unwrap_err();
        assert_mentions(error, &[path.to_str().unwrap(), "--checkpoint"]);
    }
}
