//! Document-aware rows, and the packings that are made of documents.

use std::collections::HashSet;

use pretrain_loader::comm::{InProcess, Solo};
use pretrain_loader::{Batch, Dtype, Loader, Order, Packing};

use crate::support::*;

const ROWS: &str = "--seq-length 8 --global-batch-size 1 --order sequential --trace t";

#[test]
fn a_row_of_three_documents_by_index_and_by_either_separator() {
    let folder = Folder::new();
    let documents: [&[i64]; 4] = [&[1, 11, 2], &[1, 2], &[1, 12, 2], &[1, 2]];
    folder.megatron("indexed", Dtype::Uint16, &documents);
    folder.sentences(
        "sentences",
        Dtype::Uint16,
        &[&[1], &[11, 2], &[1, 2], &[], &[1, 12], &[2], &[1, 2]],
        &[0, 2, 2, 3, 6, 7],
    );
    folder.raw("raw.bin", Dtype::Uint16, documents.concat());
    for data in ["indexed", "sentences", "raw.bin --eod-token 2", "raw.bin --bos-token 1"] {
        folder
            .alone(&format!(
                "{ROWS} --dtype uint16 --reset-position-ids --eod-mask-loss --data-path {data}"
            ))
            .json();
        let line = folder.trace("t").0.remove(0).remove(0);
        assert_eq!(line.cu_seqlens.unwrap(), [0, 3, 5, 8], "{data}");
        assert_eq!(line.position_ids.unwrap(), [[0, 1, 2, 0, 1, 0, 1, 2]]);
        assert_eq!(
            (line.labels, line.global_targets),
            (vec![vec![11, 2, -100, 2, -100, 12, 2, -100]], 5)
        );
    }
    let flags = format!("{ROWS} --dtype uint16 --reset-position-ids --data-path raw.bin");
    folder
        .alone(&flags)
        .finish()
        .fails(2, &["--reset-position-ids", "raw.bin has no index", "--eod-token"]);
}

#[test]
fn a_shards_end_is_a_boundary_unless_a_separator_is_given() {
    let folder = Folder::new();
    folder.documents("a", 10, &[5]);
    folder.documents("b", 20, &[5]);
    for (separator, expected) in [("", &[0, 5, 8][..]), ("--eod-token 11", &[0, 2, 8])] {
        folder.alone(&format!("{ROWS} --reset-position-ids --data-path a b {separator}")).json();
        assert_eq!(folder.trace("t").0[0][0].cu_seqlens.as_ref().unwrap(), expected);
    }
}

#[test]
fn padding_is_a_segment_of_its_own_only_with_resets() {
    let folder = Folder::new();
    folder.documents("valid", 1, &[2, 4]);
    let mut settings = folder.validating(&["valid"]);
    (settings.micro_batch_size, settings.eod_mask_loss) = (4, true);
    for (resets, segments) in [(true, &[0, 2, 4, 6, 8, 12, 16][..]), (false, &[0, 4, 8, 12, 16])] {
        settings.reset_position_ids = resets;
        let batch = &validation_batches(&Loader::new(&settings, &Solo).unwrap(), &Solo).unwrap()[0];
        assert_eq!((batch.cu_seqlens(), batch.max_seqlen()), (Some(segments), Some(4)));
        let labels: Vec<_> = batch.rows().map(|row| row.labels).collect();
        assert_eq!(labels[..2], [[2, -100, 4, 5], [6, -100, -100, -100]]);
    }
}

#[test]
fn each_step_knows_its_masked_targets_over_all_replicas() {
    let folder = Folder::new();
    folder.raw("raw.bin", Dtype::Uint16, skewed_tokens(3000, 1).into_iter().map(|token| token % 5));
    let flags = "--data-path raw.bin --dtype uint16 --eod-token 0 --eod-mask-loss --split 9,1 --seq-length 8 \
                 --global-batch-size 12 --micro-batch-size 2 --no-drop-last --epochs 2 --eval-interval 7 --trace t";
    let alone = folder.alone(flags).json();
    // Reading a trace's steps checks the targets that they announce.
    let steps = folder.trace("t").steps("train");
    assert!(steps.values().map(|rows| targets(rows).count()).collect::<HashSet<_>>().len() > 5);
    assert_eq!(folder.on_ranks(3, flags).json()["validation"], alone["validation"]);
    assert_eq!(folder.trace("t").steps("train"), steps);

    let mut settings = folder.settings();
    (settings.data_path, settings.dtype) = (folder.names(&["raw.bin"]), Some(Dtype::Uint16));
    (settings.eod_token, settings.eod_mask_loss) = (Some(0), true);
    let announced = |ranks: Vec<Vec<Batch>>| -> Vec<_> {
        ranks[0].iter().filter(|batch| batch.ends_step()).map(Batch::global_targets).collect()
    };
    let expected = announced(drain_ranks(1, &settings));
    settings.tensor_model_parallel_size = 2;
    assert_eq!(announced(drain_ranks(4, &settings)), expected);
}

#[test]
fn a_fault_found_a_step_ahead_ends_every_rank_at_its_own_step() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    (settings.order, settings.eod_mask_loss, settings.vocab_size) =
        (Order::Sequential, true, Some(90));
    InProcess::run(2, |comm| {
        let mut loader = Loader::new(&settings, comm).unwrap();
        (0..2).for_each(|_| {
            assert!(loader.next_step(comm).unwrap().unwrap().all(|batch| batch.is_ok()))
        });
        let error = loader.next_step(comm).err().unwrap();
        assert!(error.is_on_every_rank() && loader.state().step() == 2);
        assert_mentions(error, &["rank 1 on", "token 90"]);
    });
}

#[test]
fn a_pass_of_shuffled_documents_has_each_once_and_new_neighbours() {
    let folder = Folder::new();
    let lengths: Vec<_> =
        skewed_tokens(900, 3).into_iter().map(|token| token as usize % 12).collect();
    let mut firsts = HashSet::new();
    for (shard, lengths) in (0..).zip(lengths.chunks(300)) {
        folder.documents(&format!("data/{shard}"), shard * 10_000, lengths);
        firsts.extend(
            lengths
                .iter()
                .scan(shard * 10_000, |at, &len| Some(std::mem::replace(at, *at + len as i64))),
        );
    }
    let mut settings = folder.settings();
    (settings.data_path, settings.packing) = (folder.names(&["data"]), Packing::ShuffledDocuments);
    (settings.seq_length, settings.global_batch_size, settings.epochs) = (16, 1, Some(2));
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    let tail = pretrain_loader::Preview::new(&settings).unwrap().outline().unwrap().leftover_tokens
        as usize;
    let batches = drain(&mut loader, &Solo);

    let neighbours = |pass: &[Batch]| {
        let mut rows: Vec<_> = pass.iter().flat_map(Batch::rows).collect();
        rows.sort_by_key(|row| row.sample.unwrap().number);
        let stream: Vec<_> = rows[0].tokens[..1]
            .iter()
            .chain(rows.iter().flat_map(|row| row.labels))
            .copied()
            .collect();
        assert_eq!(
            stream.iter().collect::<HashSet<_>>().len() + tail,
            lengths.iter().sum::<usize>()
        );
        assert!(stream.windows(2).all(|two| two[1] == two[0] + 1 || firsts.contains(&two[1])));
        stream
            .windows(2)
            .filter(|two| firsts.contains(&two[1]))
            .map(|two| (two[0], two[1]))
            .collect::<HashSet<_>>()
    };
    let (first, second) = batches.split_at(batches.len() / 2);
    assert!(neighbours(first).intersection(&neighbours(second)).count() < 20);
}

#[test]
fn one_document_a_row_is_padded_or_truncated_and_counted() {
    let folder = Folder::new();
    let documents: [&[i64]; 4] = [&[1, 2, 9], &[3, 4, 5, 6, 7, 8, 9], &[9], &[1, 2, 3, 4, 9]];
    folder.megatron("indexed", Dtype::Uint16, &documents);
    folder.raw("raw.bin", Dtype::Uint16, documents.concat());
    for data in ["indexed", "raw.bin"] {
        let flags = format!(
            "--data-path {data} --valid-data-path {data} --dtype uint16 --eod-token 9 --packing documents \
             --seq-length 4 --global-batch-size 4 --order sequential --trace t"
        );
        let report = folder.on_ranks(2, &flags).json();
        assert_eq!([&report["truncated_documents"], &report["truncated_tokens"]], [1, 2]);
        let validation = &report["validation"];
        assert_eq!(
            ["targets", "samples", "truncated_documents"].map(|key| &validation[key]),
            [10, 4, 1]
        );

        let lines: Vec<_> =
            folder.trace("t").0.concat().into_iter().filter(|line| line.phase == "train").collect();
        let rows: Vec<_> =
            lines.iter().map(|line| (&line.tokens[0][..], &line.labels[0][..])).collect();
        assert_eq!(rows[0], (&[1, 2, 9, 0][..], &[2, 9, -100, -100][..]));
        assert_eq!(rows[1], (&[3, 4, 5, 6][..], &[4, 5, 6, 7][..]));
        assert_eq!(rows[2], (&[9, 0, 0, 0][..], &[-100; 4][..]));
        assert_eq!(lines[0].global_targets, 10);
    }
}

#[test]
fn a_bad_index_entry_is_named_when_it_is_used() {
    let folder = Folder::with_corpus(400);
    // Sequence 20 of 40 now begins before sequence 19.
    folder.patch("corpus.idx", 34 + 4 * 40 + 8 * 20, &2i64.to_le_bytes());
    for flags in [
        "--packing documents",
        "--packing shuffled-documents",
        "--order megatron",
        "--reset-position-ids",
    ] {
        let finished = folder
            .alone(&format!("--data-path corpus --seq-length 4 --global-batch-size 1 {flags}"))
            .finish();
        finished.fails(1, &["corpus.idx", "expected"]);
    }
}

#[test]
fn a_separator_that_cannot_occur_or_does_not_is_reported() {
    let folder = Folder::new();
    folder.raw("raw.bin", Dtype::Uint16, 0..500);
    let run = |flags: &str| {
        let data = "--data-path raw.bin --dtype uint16 --seq-length 4 --global-batch-size 2";
        folder.alone(&format!("{data} {flags}")).finish()
    };
    run("--eod-token 65536 --eod-mask-loss").fails(2, &["--eod-token", "raw.bin", "uint16"]);
    run("--bos-token 500 --vocab-size 500").fails(2, &["--bos-token", "vocabulary of 500"]);
    let absent = run("--eod-token 65535 --packing shuffled-documents");
    assert_eq!(absent.status, Some(0));
    assert_mentions(absent.stderr, &["single document"]);
}

#[test]
fn validation_documents_with_no_tokens_are_refused_before_training() {
    let folder = Folder::new();
    folder.documents("train", 0, &[5; 64]);
    folder.documents("empty", 0, &[0, 0, 0]);
    let flags = "plan --data-path train --valid-data-path empty --packing documents";
    folder.alone(flags).finish().fails(2, &["the validation data is empty"]);
}
