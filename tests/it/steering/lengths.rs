//! `seq_length` in a stage.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Loader, Preview, Settings};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Its tokens count up from 1, and make 120 windows of 64.
fn corpus() -> Folder {
    let folder = Folder::new();
    let mut lengths = log_normal_lengths(150, 30.0, 0.8);
    lengths.push(120 * 64 + 1 - lengths.iter().sum::<usize>());
    folder.documents("corpus", 1, &lengths);
    folder
}

fn staged(folder: &Folder, steps: u64, lengths: &[(u64, usize)], more: Value) -> Settings {
    let stage = |&(step, length): &(u64, usize)| json!({"from_step": step, "seq_length": length});
    let mut keys = json!({
        "data_path": "corpus", "seq_length": 64, "global_batch_size": 12, "train_iters": steps,
        "stage": lengths.iter().map(stage).collect::<Vec<_>>(),
    });
    keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    plan(folder, keys)
}

/// One pass: 12 windows in rows of 16, 24 in rows of 32, and 84 whole.
const WARM_UP: [(u64, usize); 3] = [(0, 16), (4, 32), (8, 64)];
const WARM_UP_STEPS: u64 = 15;

#[test]
fn a_warm_up_gives_the_targets_of_a_run_without_one_in_the_same_order() {
    let folder = corpus();
    for packing in ["windows", "shuffled-documents"] {
        let more = json!({"packing": packing});
        let warm = whole(&staged(&folder, WARM_UP_STEPS, &WARM_UP, more.clone()));
        let plain = whole(&staged(&folder, 10, &[], more));
        let lengths: Vec<_> = warm.steps.iter().map(|rows| rows[11].tokens.len()).collect();
        assert_eq!(lengths, [&[16; 4][..], &[32; 4], &[64; 7]].concat());
        assert!(warm.rows().flat_map(Seen::targets).eq(plain.rows().flat_map(Seen::targets)));
        assert_eq!(warm.sorted_targets().len(), 120 * 64);
        assert!(warm.sorted_targets().is_sorted_by(|a, b| a < b));
    }
}

#[test]
fn the_steps_are_the_same_on_any_ranks_and_across_a_resume_in_each_stage() {
    let folder = corpus();
    for packing in ["windows", "shuffled-documents", "documents", "best-fit"] {
        let settings = staged(&folder, WARM_UP_STEPS, &WARM_UP, json!({"packing": packing}));
        let expected = whole(&settings).steps;
        for (ranks, step) in [(3, 2), (4, 4), (3, 6), (4, 11)] {
            assert_eq!(launch(&settings, ranks, None).unwrap().steps, expected);
            let resumed = launch(&settings, ranks, Some(&state_at(step, &settings))).unwrap();
            assert_eq!(resumed.steps, expected[step as usize..], "{packing}, from {step}");
        }
    }
}

#[cfg(feature = "mpi")]
#[test]
fn real_ranks_take_a_warm_up_from_a_plan_file() {
    let folder = corpus();
    let stages =
        WARM_UP.map(|(step, len)| format!("[[stage]]\nfrom_step = {step}\nseq_length = {len}\n"));
    let keys = "data_path = 'corpus'\nseq_length = 64\nglobal_batch_size = 12\ntrain_iters = 15\n";
    folder.write("plan.toml", keys.to_owned() + &stages.concat());
    folder.mpirun(3, "--config plan.toml --checkpoint saved --stop-step 6 --trace a").json();
    folder.mpirun(4, "--config plan.toml --checkpoint saved --trace b").json();
    let steps = ["a", "b"].into_iter().flat_map(|name| folder.trace(name).steps("train"));
    let mut seen: Vec<_> = steps.flat_map(|(_, rows)| Vec::from_iter(targets(&rows))).collect();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(2..=120 * 64 + 1));
}

#[test]
fn a_longer_length_may_be_added_to_a_run_and_starts_a_new_pass() {
    let folder = corpus();
    let state = state_at(3, &staged(&folder, 8, &[], json!({})));
    let longer = staged(&folder, 8, &[(3, 128)], json!({}));
    let resumed = launch(&longer, 3, Some(&state)).unwrap();
    assert_eq!(resumed.steps, whole(&longer).steps[3..]);
    assert!(resumed.rows().all(|row| row.id.pass == 1 && row.tokens.len() == 128));
    assert_eq!(resumed.sorted_targets(), Vec::from_iter(2..=120 * 64 + 1));
    assert!(outline(&longer).stages[1].starts_new_pass);

    let too_early = staged(&folder, 8, &[(2, 128)], json!({}));
    assert_refused(&too_early, Some(&state), &["step 2", "128", "64"]);
    let dropped = staged(&folder, 9, &[], json!({}));
    assert_refused(&dropped, Some(&resumed.state), &["step 3", "128", "64"]);
}

#[test]
fn validation_keeps_the_plans_own_length() {
    let folder = corpus();
    let rows = |lengths| {
        let settings = staged(&folder, 4, lengths, json!({"split": "9,1"}));
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        drain(&mut loader, &Solo);
        let batches = validation_batches(&loader, &Solo).unwrap();
        batches.iter().flat_map(|batch| batch.rows()).filter_map(Seen::of).collect::<Vec<_>>()
    };
    assert_eq!(rows(&[(0, 16), (2, 128)]), rows(&[]));
}

#[test]
fn under_documents_the_length_only_moves_the_cut() {
    let folder = corpus();
    let more = json!({"packing": "documents"});
    let cut = whole(&staged(&folder, 20, &[(0, 10), (5, 100)], more.clone()));
    let uncut = whole(&staged(&folder, 20, &[(0, 100)], more));
    for (cut, uncut) in cut.rows().zip(uncut.rows()) {
        assert_eq!(cut.id, uncut.id);
        assert_eq!(cut.labels, uncut.labels[..cut.labels.len()]);
    }
}

#[test]
fn find_follows_a_document_through_the_changes() {
    let folder = corpus();
    let lengths = [(0, 16), (5, 64), (9, 40), (14, 20)];
    for packing in ["windows", "shuffled-documents", "documents", "best-fit"] {
        let mut preview =
            Preview::new(&staged(&folder, 30, &lengths, json!({"packing": packing}))).unwrap();
        let mut places = vec![Vec::new(); 151];
        for step in 0..30 {
            for (row, spans) in (0..).zip(preview.show(step).unwrap().spans) {
                for span in spans {
                    places[span.document.unwrap() as usize].push((step, row));
                }
            }
        }
        for (document, mut expected) in (0..).zip(places) {
            expected.dedup();
            let found = preview.find(None, document, 100).unwrap().rows;
            let found: Vec<_> = found.iter().map(|place| (place.step, place.row)).collect();
            assert_eq!(found, expected, "{packing}, document {document}");
        }
    }
}

#[test]
fn lengths_that_cannot_be_are_refused() {
    let folder = corpus();
    assert_refused(&staged(&folder, 4, &[(1, 0)], json!({})), None, &["step 1", "seq_length = 0"]);
    assert_refused(
        &staged(&folder, 4, &[(1, 1 << 20)], json!({})),
        None,
        &["7681 tokens", "step 1"],
    );
    let peer = staged(&folder, 4, &[(1, 32)], json!({"order": "torch"}));
    assert_refused(&peer, None, &["--order torch", "seq_length in a stage"]);
}

/// The first target and the length of each row of a sequential run, and the targets left over.
fn plainly(lengths: &[usize], rows_in_stage: usize) -> (Vec<(i64, usize)>, u64) {
    let (mut window, mut place, mut leftover) = (64, 0usize, 0);
    let mut rows = Vec::new();
    for &length in lengths {
        let is_cut = window % length == 0;
        while place % if is_cut { length } else { window } != 0 {
            place += 1;
            leftover += 1;
        }
        if !is_cut {
            (window, place) = (length, 0);
        }
        for _ in 0..rows_in_stage {
            rows.push(((place % (120 * 64 / window * window)) as i64 + 2, length));
            place += length;
        }
    }
    (rows, leftover)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_lengths_give_the_rows_of_a_plain_walk(
        lengths in prop::collection::vec(prop::sample::select(&[8, 16, 24, 32, 48, 64, 128][..]), 1..7),
        size in 1..40usize,
    ) {
        let folder = corpus();
        let stages: Vec<_> = (0..).step_by(3).zip(lengths.iter().copied()).collect();
        let more = json!({"order": "sequential", "global_batch_size": size});
        let settings = staged(&folder, 3 * lengths.len() as u64, &stages, more);
        let rows: Vec<_> = whole(&settings).rows().map(|row| (row.labels[0], row.labels.len())).collect();
        let leftover = outline(&settings).sources["0"].leftover_at_changes;
        prop_assert_eq!((rows, leftover), plainly(&lengths, 3 * size));
    }
}
