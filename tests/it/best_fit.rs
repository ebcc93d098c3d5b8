//! `--packing best-fit`: rows of whole documents, with no index built.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Batch, Dtype, IGNORE_LABEL, Loader, Order, Packing, Settings};
use proptest::prelude::*;

use crate::support::*;

/// One whole pass over a corpus whose tokens count up from 1, through these shards.
fn one_pass(folder: &Folder, shards: &[Vec<usize>], seq_length: usize) -> Settings {
    let mut first = 1;
    for (number, lengths) in shards.iter().enumerate() {
        folder.documents(&format!("corpus/{number}"), first, lengths);
        first += lengths.iter().sum::<usize>() as i64;
    }
    let mut settings = folder.settings();
    settings.packing = Packing::BestFit;
    settings.seq_length = seq_length;
    settings.micro_batch_size = 4;
    settings.no_drop_last = true;
    settings
}

struct Found {
    /// Of the rows that hold a sample.
    padding_share: f64,
    /// Of the documents that fit a row.
    uncut_share: f64,
}

/// Checks that each token but a document's first is a target once, and that each segment is a run of
/// one document, numbered from 0.
fn check_pass(batches: &[Batch], lengths: &[usize], seq_length: usize) -> Found {
    let mut document_of = vec![usize::MAX];
    for (document, &len) in lengths.iter().enumerate() {
        document_of.resize(document_of.len() + len, document);
    }
    let mut times_a_target = vec![0; document_of.len()];
    let mut segments_of = vec![0; lengths.len()];
    let mut inputs = 0;
    let mut padding = 0;
    for row in batches.iter().flat_map(Batch::rows).filter(|row| row.sample.is_some()) {
        inputs += seq_length;
        let positions = row.position_ids.unwrap();
        for (at, (&token, &label)) in row.tokens.iter().zip(row.labels).enumerate() {
            if token == 0 {
                assert_eq!(label, IGNORE_LABEL);
                padding += 1;
                continue;
            }
            let document = document_of[token as usize];
            if positions[at] == 0 {
                segments_of[document] += 1;
            } else {
                assert_eq!((row.tokens[at - 1], positions[at - 1]), (token - 1, positions[at] - 1));
                assert_eq!(document_of[token as usize - 1], document);
            }
            if label != IGNORE_LABEL {
                assert_eq!((label, document_of[label as usize]), (token + 1, document));
                times_a_target[label as usize] += 1;
            }
        }
    }
    for token in 1..document_of.len() {
        let is_first = document_of[token - 1] != document_of[token];
        assert_eq!(times_a_target[token], u32::from(!is_first), "token {token}");
    }

    let fitting = || lengths.iter().zip(&segments_of).filter(|(len, _)| **len <= seq_length);
    let uncut = fitting().filter(|(_, segments)| **segments <= 1).count();
    Found {
        padding_share: padding as f64 / inputs as f64,
        uncut_share: uncut as f64 / fitting().count() as f64,
    }
}

#[test]
fn web_like_lengths_leave_little_padding_and_few_cuts() {
    // Only the lengths relative to a row matter, so all are a quarter of the real ones.
    for (seq_length, sigma) in [(128, 1.1), (256, 1.1), (512, 0.8), (512, 1.4), (2048, 1.1)] {
        let lengths = log_normal_lengths(10_000, 100.0, sigma);
        let shards: Vec<_> = lengths.chunks(4000).map(Vec::from).collect();
        let folder = Folder::new();
        let settings = one_pass(&folder, &shards, seq_length);
        let found = check_pass(&drain_ranks(1, &settings)[0], &lengths, seq_length);
        let Found { padding_share, uncut_share } = found;
        println!(
            "L = {seq_length}, σ = {sigma}: {padding_share:.4} padding, {uncut_share:.4} uncut"
        );
        assert!(padding_share <= 0.02 && uncut_share >= 0.99);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_lengths_give_each_target_once(
        shards in prop::collection::vec(prop::collection::vec(prop_oneof![0..4usize, 0..30usize, 0..700usize], 1..150), 1..4),
        seq_length in 1..20usize,
    ) {
        let lengths = shards.concat();
        prop_assume!(lengths.iter().any(|&len| len > 1));
        let folder = Folder::new();
        let mut settings = one_pass(&folder, &shards, seq_length);
        settings.valid_data_path = settings.data_path.clone();
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        check_pass(&drain(&mut loader, &Solo), &lengths, seq_length);
        check_pass(&validation_batches(&loader, &Solo).unwrap(), &lengths, seq_length);
    }
}

#[test]
fn documents_that_no_two_of_share_a_row_are_cut_into_the_gaps() {
    let lengths = vec![60; 1000];
    let folder = Folder::new();
    let settings = one_pass(&folder, std::slice::from_ref(&lengths), 100);
    let found = check_pass(&drain_ranks(1, &settings)[0], &lengths, 100);
    assert!(found.padding_share < 0.02 && found.uncut_share > 0.55);
}

#[test]
fn the_rows_are_pinned() {
    let folder = Folder::new();
    let mut settings = one_pass(&folder, &[log_normal_lengths(400, 6.0, 1.0)], 16);
    settings.order = Order::Sequential;
    let batches = drain_ranks(1, &settings).remove(0);
    let rows: Vec<_> = batches.iter().flat_map(Batch::rows).collect();
    let mut hash = 0i64;
    for token in rows.iter().flat_map(|row| row.tokens.iter().chain(row.labels)) {
        hash = hash.wrapping_mul(1_000_003).wrapping_add(*token);
    }
    assert_eq!((rows.len(), hash), (256, 170_498_424_979_124_950));
}

#[test]
fn a_file_with_no_index_resumes_on_other_ranks_under_a_new_version() {
    let folder = Folder::new();
    let documents = log_normal_lengths(600, 10.0, 1.0).into_iter();
    folder.raw("raw.bin", Dtype::Uint16, documents.flat_map(|len| (0..=len as i64).rev()));
    let plan = "--data-path raw.bin --dtype uint16 --eod-token 0 --packing best-fit --split 9,1 \
                --seq-length 16 --global-batch-size 6 --train-iters 200";
    let whole = folder.alone(&format!("{plan} --trace whole")).json();
    folder.on_ranks(2, &format!("{plan} --checkpoint saved --stop-step 70 --trace first")).json();
    assert_mentions(
        String::from_utf8(folder.read("saved/checkpoint.json")).unwrap(),
        &["\"version\":2"],
    );
    let last = folder.on_ranks(3, &format!("{plan} --checkpoint saved --trace last")).json();

    let mut joined = folder.trace("first").steps("train");
    joined.extend(folder.trace("last").steps("train"));
    assert!(joined == folder.trace("whole").steps("train"));
    assert_eq!(last["validation"], whole["validation"]);
}

#[test]
fn a_damaged_index_is_named() {
    let folder = Folder::new();
    let settings = one_pass(&folder, &[vec![5; 300]], 16);
    // The length of document 100.
    folder.patch("corpus/0.idx", 34 + 4 * 100, &9000i32.to_le_bytes());
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    assert_mentions(training_batches(&mut loader, &Solo).unwrap_err(), &["0.idx", "verify"]);
}
