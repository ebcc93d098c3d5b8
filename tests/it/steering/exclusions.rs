//! `--exclude`.

use std::collections::BTreeSet;

use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::{Dtype, Loader, Settings};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Of each source.
const DOCUMENTS: i64 = 60;
const EOD: i64 = 7;

/// A token tells its document: its hundreds are the document's number + 1, and + 100 in `b`. But
/// those of `b`, which has no index, end in [`EOD`].
fn data() -> Folder {
    let folder = Folder::new();
    let lengths = log_normal_lengths(DOCUMENTS as usize, 12.0, 0.8);
    let documents = |first: i64| -> Vec<Vec<i64>> {
        let tokens = |(number, &len): (i64, &usize)| (100 * number..).take(len.min(99)).collect();
        (first..).zip(&lengths).map(tokens).collect()
    };
    for (shard, own) in documents(1).chunks(25).enumerate() {
        let own: Vec<_> = own.iter().map(Vec::as_slice).collect();
        folder.megatron(&format!("a/{shard}"), Dtype::Uint16, &own);
    }
    let all = documents(1);
    folder.megatron("all-of-a", Dtype::Uint16, &all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for (shard, own) in documents(101).chunks(40).enumerate() {
        let ended = own.iter().flat_map(|tokens| tokens.iter().copied().chain([EOD]));
        folder.raw(&format!("b/{shard}.bin"), Dtype::Uint16, ended);
    }
    folder
}

fn two_sources(folder: &Folder, more: Value) -> Settings {
    let mut keys = json!({
        "source": {"a": {"path": "a"}, "b": {"path": "b", "dtype": "uint16"}}, "eod_token": EOD,
        "seq_length": 16, "global_batch_size": 6, "train_iters": 40,
    });
    keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    plan(folder, keys)
}

/// The documents are named by their tokens' hundreds.
fn excluding(folder: &Folder, settings: &Settings, documents: &BTreeSet<i64>) -> Settings {
    let line = |&it: &i64| format!("{} {}\n", if it > 100 { "b" } else { "a" }, it % 100 - 1);
    let name = format!("list-of-{}", documents.len());
    folder.write(&name, documents.iter().rev().map(line).collect::<String>());
    let mut settings = settings.clone();
    settings.exclude = Some(folder.path(&name));
    settings
}

/// Checks that `row` is `plain` without those documents, and says whether that changed it.
#[track_caller]
fn check_row(row: &Seen, plain: &Seen, documents: &BTreeSet<i64>) -> bool {
    let mut expected = plain.clone();
    let is_excluded = |token: i64| documents.contains(&(token / 100));
    for place in 0..plain.tokens.len() {
        let (input, label) = (plain.tokens[place], plain.labels[place]);
        let before = place.checked_sub(1).map(|before| plain.tokens[before]);
        // An end token that begins a row does not tell its document.
        let is_unknown = input == EOD && before.is_none_or(|before| before == EOD);
        let ends_excluded = input == EOD && before.is_some_and(is_excluded);
        if is_excluded(input) || ends_excluded || is_unknown && row.tokens[place] == 0 {
            expected.tokens[place] = 0;
        }
        if is_excluded(if label == EOD { input } else { label }) {
            expected.labels[place] = -100;
        }
    }
    assert_eq!(*row, expected);
    row != plain
}

fn check_resume(more: Value, first: &BTreeSet<i64>, later: &BTreeSet<i64>) -> usize {
    let folder = data();
    let plain = two_sources(&folder, more);
    let unbroken = whole(&plain);

    let mut second = excluding(&folder, &plain, first);
    second.stop_step = Some(20);
    let second = launch(&second, 3, Some(&state_at(5, &plain))).unwrap();
    let all = first | later;
    let third = launch(&excluding(&folder, &plain, &all), 2, Some(&second.state)).unwrap();

    let rows = second.rows().map(|row| (row, first)).chain(third.rows().map(|row| (row, &all)));
    let plain_rows = unbroken.steps[5..].iter().flatten();
    assert_eq!(second.rows().count() + third.rows().count(), plain_rows.clone().count());
    rows.zip(plain_rows).filter(|((row, list), plain)| check_row(row, plain, list)).count()
}

fn ways_to_pack() -> Vec<Value> {
    vec![
        json!({"packing": "windows"}),
        json!({"packing": "windows", "reset_position_ids": true, "eod_mask_loss": true}),
        json!({"packing": "shuffled-documents"}),
        json!({"packing": "documents"}),
        json!({"packing": "documents", "max_tokens_per_micro_batch": 32}),
        json!({"packing": "best-fit"}),
        json!({"packing": "best-fit", "stage": [{"from_step": 10, "seq_length": 8}]}),
    ]
}

#[test]
fn a_list_that_grows_at_resumes_changes_only_its_documents_tokens() {
    let first = BTreeSet::from([1, 25, 26, 60, 101, 140, 141, 160]);
    for more in ways_to_pack() {
        println!("{more}");
        assert!(check_resume(more, &first, &(10..20).chain(110..120).collect()) > 20);
    }
}

#[test]
fn a_peers_order_takes_exclusions_too() {
    for order in ["megatron", "torch"] {
        let more = json!({"order": order, "source": {"a": {"path": "all-of-a"}}});
        assert!(check_resume(more, &BTreeSet::from([1, 25, 60]), &(10..20).collect()) > 20);
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn so_does_any_list(
        more in prop::sample::select(ways_to_pack()),
        first in prop::collection::btree_set(prop_oneof![1..=DOCUMENTS, 101..=100 + DOCUMENTS], 0..100),
    ) {
        check_resume(more, &first, &BTreeSet::from([30]));
    }
}

#[test]
fn the_state_has_the_step_of_each_list_and_refuses_one_that_has_lost_documents() {
    let folder = data();
    let plain = two_sources(&folder, json!({}));
    let with = |documents: &[i64], stop_step| {
        let mut settings = excluding(&folder, &plain, &documents.iter().copied().collect());
        settings.stop_step = Some(stop_step);
        settings
    };
    let first = launch(&with(&[3, 4], 4), 1, Some(&state_at(2, &plain))).unwrap().state;
    let same = launch(&with(&[3, 4], 6), 1, Some(&first)).unwrap().state;
    let grown = launch(&with(&[3, 4, 105], 8), 1, Some(&same)).unwrap().state;
    let lists = serde_json::to_value(&grown).unwrap()["masking"]["exclusions"].clone();
    let told =
        |list: &Value| [&list["from_step"], &list["documents"]].map(|it| it.as_u64().unwrap());
    assert_eq!(lists.as_array().unwrap().iter().map(told).collect::<Vec<_>>(), [[2, 2], [6, 3]]);

    assert_refused(&plain, Some(&grown), &["3 document(s)", "step 6", "is not given"]);
    assert_refused(&with(&[3, 5, 6, 105], 9), Some(&grown), &["lacks a 3"]);
}

#[test]
fn a_resume_that_would_number_the_documents_otherwise_is_refused() {
    let folder = data();
    let mut settings = excluding(&folder, &two_sources(&folder, json!({})), &BTreeSet::from([101]));
    let state = state_at(3, &settings);
    settings.eod_token = Some(10_500);
    assert_refused(&settings, Some(&state), &["source b", "--eod-token"]);
}

#[test]
fn show_and_find_apply_a_list_from_the_step_at_which_it_last_grew() {
    let folder = data();
    let plain = two_sources(&folder, json!({}));
    let state = state_at(20, &excluding(&folder, &plain, &BTreeSet::from([1])));
    let mut preview = Preview::new(&excluding(&folder, &plain, &(1..=60).collect())).unwrap();
    preview.resume(&state).unwrap();
    let rows = preview.find(Some("a"), 30, 10).unwrap().rows;
    assert!(rows[0].step < 20 && rows[rows.len() - 1].step >= 20);
    for place in rows {
        let shown = preview.show(place.step).unwrap();
        let excluded = shown.batch.rows().nth(place.row as usize).unwrap().excluded;
        assert_eq!([place.excluded, excluded > 0], [place.step >= 20; 2]);
    }
}

#[test]
fn validation_from_a_split_loses_them_too() {
    let folder = data();
    let plain = two_sources(&folder, json!({"split": "1,1"}));
    let rows = |settings: &Settings| -> Vec<_> {
        let batches = validation_batches(&Loader::new(settings, &Solo).unwrap(), &Solo).unwrap();
        for step in batches.chunk_by(|a, b| a.step() == b.step()) {
            assert_eq!(
                step[0].global_targets(),
                step.iter().map(|batch| batch.targets()).sum::<u64>()
            );
        }
        batches.iter().flat_map(|batch| batch.rows()).filter_map(Seen::of).collect()
    };
    let documents = BTreeSet::from([55, 60, 158]);
    let without = rows(&excluding(&folder, &plain, &documents));
    let changed = without.iter().zip(rows(&plain)).filter(|(a, b)| check_row(a, b, &documents));
    assert!(changed.count() >= 3);
}

#[test]
fn a_line_that_names_no_document_is_an_error_with_its_number() {
    let folder = data();
    let settings = two_sources(&folder, json!({"exclude": "list"}));
    assert_refused(&settings, None, &["list"]);
    for (line, part) in [
        ("a 60", "source a has 60"),
        ("c 1", "no source \"c\""),
        ("a", "expected a source and a document's number"),
        ("a -1", "found \"a -1\""),
        ("a 99999999999999999999", "found"),
        ("a 2 # why\ra 3", "lone carriage return"),
    ] {
        folder.write("list", format!("a 1\n\n{line}\n"));
        assert_refused(&settings, None, &["list", "line 3", part]);
    }
}

#[test]
fn a_list_as_people_save_it_is_the_same_list() {
    let folder = data();
    let settings = two_sources(&folder, json!({"exclude": "list"}));
    let [clean, untidy] =
        ["a 1\nb 2\n", "\u{feff}# why\r\n b\t2 # step 5\r\n\r\na 1\r\na 1"].map(|text| {
            folder.write("list", text);
            whole(&settings)
        });
    assert_eq!((clean.steps, clean.state), (untidy.steps, untidy.state));
}

#[test]
fn ranks_with_other_lists_all_stop() {
    let folder = data();
    folder.write("0", "a 1\n");
    folder.write("1", "a 2\n");
    let errors = InProcess::run(3, |comm| {
        let settings = two_sources(&folder, json!({"exclude": (comm.rank() % 2).to_string()}));
        Loader::new(&settings, comm).err().unwrap()
    });
    errors.iter().for_each(|error| assert_mentions(error, &["--exclude"]));
}
