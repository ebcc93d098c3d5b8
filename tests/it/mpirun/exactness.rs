//! The same samples and the same loss, on any number of real ranks.

use std::collections::{BTreeMap, HashMap, HashSet};

use pretrain_loader::Dtype;
use serde_json::json;

use crate::support::*;

#[test]
fn with_no_flags_any_rank_count_gives_the_same_loss() {
    let folder = Folder::new();
    let reports = [1, 5, 8].map(|ranks| folder.mpirun(ranks, "").on_mpis_defaults().json());
    assert_eq!(reports.each_ref().map(|report| report["world_size"].clone()), [1, 5, 8]);
    assert!(reports[0]["validation"]["loss"].as_f64().unwrap() < 8.0);
    assert!(reports.iter().all(|report| report["validation"] == reports[0]["validation"]));
    assert!(folder.list("").is_empty());
}

#[test]
fn of_255_samples_63_are_left_over_or_none() {
    let folder = Folder::with_corpus(255 * 4 + 1);
    let flags =
        "--data-path corpus --seq-length 4 --global-batch-size 64 --micro-batch-size 8 --trace t";
    for (more, steps, samples) in [("", 3, 192), ("--no-drop-last", 4, 255)] {
        let report = folder.mpirun(8, &format!("{flags} {more}")).json();
        assert_eq!(report["leftover_samples"], 255 - samples);
        assert!((0..8).all(|rank| report["ranks"][rank]["steps"] == steps));

        let trace = folder.trace("t");
        assert!(trace.0.iter().all(|lines| lines.len() == steps));
        let rows: Vec<_> = trace.steps("train").into_values().flatten().collect();
        assert_eq!(rows.len(), samples);
        assert_eq!(rows.iter().collect::<HashSet<_>>().len(), samples);
    }
}

#[test]
fn every_micro_batch_has_m_rows() {
    let folder = Folder::with_corpus(1000);
    let flags = "--data-path corpus --seq-length 4 --global-batch-size 24 --micro-batch-size 4 \
                 --split 9,1 --no-drop-last --trace t";
    folder.mpirun(3, flags).json();
    let lines = folder.trace("t").0.concat();
    assert_eq!(lines.iter().map(|line| &line.phase).collect::<HashSet<_>>().len(), 2);
    for line in lines {
        assert!(line.tokens.len() == 4 && line.labels.len() == 4, "{line:?}");
        assert!(line.tokens.iter().chain(&line.labels).all(|row| row.len() == 4), "{line:?}");
    }
}

#[test]
fn steps_and_loss_are_the_same_on_1_2_3_6_and_8_ranks() {
    let folder = Folder::new();
    let train = skewed_tokens(3000, 1);
    let valid = skewed_tokens(777, 2);
    folder.megatron("train/0", Dtype::Uint16, &[&train[..1001]]);
    folder.megatron("train/1", Dtype::Int32, &[&train[1001..]]);
    folder.raw("valid.bin", Dtype::Uint16, valid.clone());
    let runs = [(1, 24), (2, 4), (3, 2), (6, 1), (8, 3)].map(|(ranks, micro)| {
        let flags = format!(
            "--data-path train --valid-data-path valid.bin --dtype uint16 --vocab-size 500 --epochs 2 \
             --seq-length 16 --global-batch-size 24 --micro-batch-size {micro} --trace t"
        );
        let loss = folder.mpirun(ranks, &flags).json()["validation"]["loss"].as_f64().unwrap();
        (loss.to_bits(), folder.trace("t").steps("train"))
    });
    assert!(runs.iter().all(|run| *run == runs[0]));

    let (loss, steps) = &runs[0];
    let rows: Vec<_> = steps.values().flatten().cloned().collect();
    let windows: HashSet<_> =
        train.windows(17).step_by(16).map(|window| (&window[..16], &window[1..])).collect();
    assert!(rows.iter().all(|(tokens, labels)| windows.contains(&(&tokens[..], &labels[..]))));
    let mut counts = HashMap::<i64, f64>::new();
    for target in targets(&rows) {
        *counts.entry(target).or_default() += 1.0;
    }
    let total = f64::from(2 * 7 * 24 * 16);
    let cost = |target| -((counts.get(target).unwrap_or(&0.0) + 1.0) / (total + 500.0)).ln();
    let by_hand = valid[1..].iter().map(cost).sum::<f64>() / 776.0;
    assert!((f64::from_bits(*loss) - by_hand).abs() < 1e-12, "{by_hand}");
}

#[test]
fn three_validation_samples_leave_five_ranks_weighing_nothing() {
    let folder = Folder::with_corpus(500);
    folder.megatron("valid", Dtype::Uint16, &[&[5; 13]]);
    let flags =
        "--data-path corpus --valid-data-path valid --seq-length 4 --micro-batch-size 2 --trace t";
    let alone = folder.alone(flags).json();
    let report = folder.mpirun(8, flags).json();
    assert_eq!(report["validation"], alone["validation"]);
    assert_eq!(report["validation"]["samples"], 3);
    assert_eq!(report["validation"]["targets"], 12);
    assert!(report["validation"]["loss"].is_f64());

    let rows_of = |lines: &Vec<Line>| {
        lines.iter().filter(|line| line.phase == "valid").flat_map(Line::rows).count()
    };
    assert_eq!(
        folder.trace("t").0.iter().map(rows_of).collect::<Vec<_>>(),
        [1, 1, 1, 0, 0, 0, 0, 0]
    );
}

#[test]
fn pieces_on_8_3_and_6_ranks_join_into_the_unbroken_run() {
    let folder = Folder::new();
    folder.skewed("corpus", Dtype::Uint16, 2600, 26);
    let flags =
        "--data-path corpus --split 9,1 --seq-length 8 --global-batch-size 24 --epochs 3 --trace t";
    let unbroken = folder.mpirun(2, flags).json();
    let expected = folder.trace("t").steps("train");
    assert_eq!(expected.len(), 3 * 12);

    let mut joined = BTreeMap::new();
    let mut losses = Vec::new();
    for (ranks, more, steps) in [
        (8, "--micro-batch-size 3 --stop-step 7", 7),
        (3, "--micro-batch-size 4 --stop-step 19", 12),
        (6, "--micro-batch-size 1", 17),
    ] {
        let report = folder.mpirun(ranks, &format!("{flags} --checkpoint saved {more}")).json();
        assert_eq!(report["steps"], steps);
        joined.extend(folder.trace("t").steps("train"));
        losses.push(report["validation"].clone());
    }
    assert_eq!(joined, expected);
    assert_eq!(losses, [json!(null), json!(null), unbroken["validation"].clone()]);
}

#[test]
fn a_replicas_ranks_share_batches_and_count_once() {
    let folder = Folder::with_corpus(3000);
    folder.megatron("valid", Dtype::Uint16, &[&skewed_tokens(40 * 16 + 1, 2)]);
    let flags = "--data-path corpus --valid-data-path valid --seq-length 16 --global-batch-size 16 --trace t";
    let alone = folder.alone(flags).json();
    assert_eq!(alone["validation"]["targets"], 640);

    for (sizes, replicas) in [
        ("--tensor-model-parallel-size 2", [0, 0, 1, 1, 2, 2, 3, 3]),
        ("--context-parallel-size 2 --pipeline-model-parallel-size 2", [0, 0, 1, 1, 0, 0, 1, 1]),
    ] {
        let report = folder.mpirun(8, &format!("{flags} {sizes}")).json();
        assert_eq!(report["validation"], alone["validation"]);
        let ranks = folder.trace("t").0;
        for rank in 0..8 {
            for other in 0..rank {
                let are_one_replica = replicas[rank] == replicas[other];
                assert_eq!(ranks[rank] == ranks[other], are_one_replica, "{rank} and {other}");
            }
        }
    }
}
