//! `--mask-repeats`.

use pretrain_loader::Dtype;
use serde_json::json;

use super::*;

/// In `odd`, documents 1 and 3 are degenerate, and document 2 just fails to be.
fn data() -> Folder {
    let folder = Folder::new();
    let plain = Vec::from_iter(1..=100);
    let with = |run: &[i64], times| [&plain[20..25], &run.repeat(times)].concat();
    let odd = [plain.clone(), with(&[9], 32), with(&[8, 9, 7], 31), with(&[8, 9, 7], 32)];
    folder.megatron("odd", Dtype::Uint16, &odd.each_ref().map(Vec::as_slice));
    folder.megatron("fine", Dtype::Uint16, &[&plain[..]; 4]);
    folder
}

#[test]
fn it_may_begin_at_a_resume_and_takes_only_the_targets_of_degenerate_rows() {
    let folder = data();
    let keys = json!({
        "source": {"odd": {"path": "odd"}, "fine": {"path": "fine"}}, "packing": "documents",
        "seq_length": 128, "global_batch_size": 4, "train_iters": 6,
    });
    let mut settings = plan(&folder, keys);
    let (state, mut expected) = (state_at(2, &settings), whole(&settings).steps.split_off(2));
    let is_degenerate = |row: &&mut Seen| row.id.source == 1 && row.id.number % 2 == 1;
    let degenerate = expected.iter_mut().flatten().filter(is_degenerate);
    assert_eq!(degenerate.map(|row| row.labels.fill(-100)).count(), 4);

    settings.mask_repeats = true;
    assert_eq!(launch(&settings, 2, Some(&state)).unwrap().steps, expected);
}

#[test]
fn run_counts_the_rows_of_each_source_and_the_excluded_tokens() {
    let folder = data();
    folder.write("list", "1 2\n");
    let flags = "--data-path 1 odd 1 fine --packing documents --seq-length 128 --mask-repeats \
                 --global-batch-size 4 --train-iters 6 --exclude list --allow-padding";
    let report = folder.on_ranks(3, flags).json();
    assert_eq!(report["repetitive_rows"], json!({"0": 6}));
    assert_eq!(report["excluded_tokens"], 300);
}
