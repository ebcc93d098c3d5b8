//! Documents that are longer than a row: nothing vanishes unremarked.

use pretrain_loader::comm::{InProcess, Solo};
use pretrain_loader::{Loader, Order, Packing, Settings, TooLong};
use serde_json::json;

use crate::support::*;

/// At L = 4 a row holds 5 tokens, so only the second pair has one that is too long.
const LENGTHS: [usize; 8] = [3, 5, 2, 9, 4, 4, 2, 2];
const PLAN: &str = "--data-path corpus --valid-data-path corpus --packing documents --seq-length 4 \
                    --group-size 2 --micro-batch-size 2 --global-batch-size 8 --order sequential";

fn with_pairs() -> Folder {
    let folder = Folder::new();
    folder.documents("corpus", 1, &LENGTHS);
    folder
}

fn settings(folder: &Folder, too_long: TooLong) -> Settings {
    let mut settings = folder.settings();
    settings.valid_data_path = settings.data_path.clone();
    settings.packing = Packing::Documents;
    settings.order = Order::Sequential;
    settings.group_size = 2;
    settings.micro_batch_size = 2;
    settings.too_long = too_long;
    settings
}

#[test]
fn a_dropped_group_keeps_its_slots_as_padding_and_is_counted() {
    let folder = with_pairs();
    let finished = folder.on_ranks(2, &format!("{PLAN} --too-long drop --trace t --json")).finish();
    let report = finished.json(0);
    assert_eq!([&report["dropped_documents"], &report["truncated_documents"]], [2, 0]);
    let planned = folder.alone(&format!("plan {PLAN} --too-long drop")).json();
    assert_eq!(planned["lengths"]["dropped_documents"], 2);
    let validation = &report["validation"];
    assert_eq!([&validation["samples"], &validation["dropped_documents"]], [6, 2]);
    assert_eq!(finished.stderr.matches("drops a document").count(), 1);

    let lines = &folder.trace("t").0[0];
    assert_eq!(lines[1].samples, [None, None]);
    assert_eq!(
        (&lines[1].tokens, &lines[1].labels),
        (&vec![vec![0; 4]; 2], &vec![vec![-100; 4]; 2])
    );
    assert_eq!(lines[1].global_targets, 2 + 4 + 3 + 3 + 1 + 1);
}

#[test]
fn as_an_error_it_names_the_document_on_every_rank() {
    let folder = with_pairs();
    let finished = folder.on_ranks(2, &format!("{PLAN} --too-long error")).finish();
    finished.fails(1, &["corpus.bin", "document 3 has 9 tokens", "a row holds 5", "--seq-length"]);
}

/// The pairs, whose second has no target within its first 5 tokens.
fn with_long_prompts() -> Folder {
    let folder = Folder::new();
    let documents: Vec<Vec<i64>> = [3, 5, 7, 9, 4, 4, 2, 2].map(|len| (1..=len).collect()).into();
    folder.datatrove("corpus", &documents);
    let mask_of = |document: &Vec<i64>| {
        let prompt = if document.len() > 5 { 6 } else { 1 };
        (0..document.len()).map(move |place| u8::from(place >= prompt))
    };
    folder.write("corpus.ds.loss", Vec::from_iter(documents.iter().flat_map(mask_of)));
    folder
}

#[test]
fn a_group_that_is_dropped_or_cut_down_to_no_targets_weighs_nothing() {
    for too_long in [TooLong::Truncate, TooLong::Drop] {
        let folder = with_long_prompts();
        let settings = settings(&folder, too_long);
        InProcess::run(4, |comm| {
            let mut loader = Loader::new(&settings, comm).unwrap();
            assert_eq!(loader.next_step(comm).unwrap().unwrap().global_groups(), 3);
            let mut sum = loader.loss_sum();
            for batch in validation_batches(&loader, comm).unwrap() {
                let loss = if batch.targets() > 0 { 2.0 } else { f64::NAN };
                sum.add_group(&batch.rows().collect::<Vec<_>>(), loss);
            }
            assert_eq!(sum.reduce(comm).unwrap().total.loss, 2.0);
        });
    }
}

#[test]
fn plan_foretells_what_a_run_cuts_off() {
    let folder = with_long_prompts();
    let lengths = &folder.alone(&format!("plan {PLAN}")).json()["lengths"];
    let expected = json!({
        "documents": 8, "examined": 8, "tokens": 36, "too_long_documents": 2, "truncated_tokens": 6,
        "truncated_before_targets": 2, "dropped_documents": 0, "padding_tokens": 5, "seq_length": 4,
    });
    assert_eq!(*lengths, expected);
    let text = folder.alone(&format!("plan {PLAN}")).finish().stdout;
    assert_mentions(
        text,
        &["2 of 8 documents (25.0%)", "6 tokens", "2 with no target", "padding: 15.6%"],
    );

    let finished = folder.alone(&format!("{PLAN} --json")).finish();
    for key in ["truncated_tokens", "truncated_before_targets"] {
        assert_eq!(finished.json(0)[key], expected[key]);
    }
    assert_eq!(finished.stderr.matches("cut before its first target").count(), 1);
}

#[test]
fn a_state_is_refused_where_the_way_changes_its_past() {
    use TooLong::{Drop, Error, Truncate};

    let folder = with_pairs();
    let loader = |too_long| {
        let mut settings = settings(&folder, too_long);
        settings.global_batch_size = 2;
        settings.stop_step = Some(1);
        Loader::new(&settings, &Solo).unwrap()
    };
    for (saved, now, is_accepted) in [
        (Truncate, Drop, false),
        (Drop, Truncate, false),
        (Drop, Drop, true),
        (Error, Drop, true),
        (Truncate, Error, false),
    ] {
        let mut first = loader(saved);
        drain(&mut first, &Solo);
        let state = serde_json::to_value(first.state()).unwrap();
        assert_eq!(state["version"], if saved == Truncate { 1 } else { 2 });
        match loader(now).resume(&serde_json::from_value(state).unwrap()) {
            Ok(()) => assert!(is_accepted),
            Err(error) => assert!(!is_accepted && error.to_string().contains("--too-long")),
        }
    }
}
