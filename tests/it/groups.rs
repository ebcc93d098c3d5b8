//! Keeping documents together, and dealing steps by cost.

use pretrain_loader::comm::InProcess;
use pretrain_loader::{Balance, Batch, Loader, Order, Packing, Settings};

use crate::support::*;

fn pairs(folder: &Folder, lengths: &[usize]) -> Settings {
    folder.documents("corpus", 1, lengths);
    let mut settings = folder.settings();
    (settings.packing, settings.group_size, settings.micro_batch_size) = (Packing::Documents, 2, 2);
    settings
}

fn numbers(batch: &Batch) -> Vec<u64> {
    batch.rows().filter_map(|row| Some(row.sample?.number)).collect()
}

#[test]
fn three_pairs_on_four_ranks_stay_whole_and_count_once() {
    let folder = Folder::new();
    folder.documents("pairs", 1, &[3, 2, 4, 5, 2, 2]);
    let flags = "--valid-data-path pairs --train-iters 0 --packing documents --group-size 2 \
                 --micro-batch-size 2 --global-batch-size 8 --seq-length 4 --trace t";
    let validation = &folder.on_ranks(4, flags).json()["validation"];
    assert_eq!([&validation["samples"], &validation["targets"]], [6, 12]);
    let held: Vec<_> = folder.trace("t").0.concat().into_iter().map(|line| line.samples).collect();
    assert_eq!(held, [[Some(0), Some(1)], [Some(2), Some(3)], [Some(4), Some(5)], [None, None]]);
}

#[test]
fn a_loss_per_group_gives_padding_no_weight() {
    let folder = Folder::new();
    let mut settings = pairs(&folder, &[3, 2, 4, 5, 2, 2]);
    (settings.valid_data_path, settings.no_drop_last) = (settings.data_path.clone(), true);
    InProcess::run(4, |comm| {
        let mut loader = Loader::new(&settings, comm).unwrap();
        assert_eq!(loader.next_step(comm).unwrap().unwrap().global_groups(), 3);
        let mut sum = loader.loss_sum();
        for batch in validation_batches(&loader, comm).unwrap() {
            let loss = numbers(&batch).first().map_or(f64::NAN, |&chosen| chosen as f64);
            sum.add_group(&batch.rows().collect::<Vec<_>>(), loss);
        }
        assert_eq!(sum.reduce(comm).unwrap().total.loss, 2.0);
    });
}

#[test]
fn pairs_are_shuffled_and_split_whole() {
    let folder = Folder::new();
    let mut settings = pairs(&folder, &[2; 46]);
    (settings.split, settings.no_drop_last) = ("3,1".parse().ok(), true);
    for order in [Order::Shuffle, Order::Torch] {
        settings.order = order;
        let mut held: Vec<_> = drain_ranks(2, &settings)
            .iter()
            .flatten()
            .map(numbers)
            .filter(|part| !part.is_empty())
            .collect();
        assert!(!held.is_sorted());
        held.sort();
        assert_eq!(held, (0..17).map(|pair| vec![2 * pair, 2 * pair + 1]).collect::<Vec<_>>());
    }
}

#[test]
fn attention_costs_come_out_even() {
    let folder = Folder::new();
    folder.documents("corpus", 1, &[8, 8, 2, 2, 2, 2, 2, 2, 2, 2, 1]);
    let mut settings = folder.settings();
    (settings.seq_length, settings.global_batch_size, settings.micro_batch_size) = (8, 4, 2);
    (settings.order, settings.reset_position_ids) = (Order::Sequential, true);
    let costs = |settings: &Settings| -> Vec<i32> {
        let cost = |batch: &Batch| {
            batch.cu_seqlens().unwrap().windows(2).map(|ends| (ends[1] - ends[0]).pow(2)).sum()
        };
        drain_ranks(2, settings).iter().flatten().map(cost).collect()
    };
    assert_eq!(costs(&settings), [128, 32]);
    settings.balance = Some(Balance::Attention);
    assert_eq!(costs(&settings), [80, 80]);
}

#[test]
fn the_heaviest_pair_goes_first_and_slots_undo_the_deal() {
    let folder = Folder::new();
    let mut settings = pairs(&folder, &[4, 1, 2, 2, 6, 3]);
    (settings.seq_length, settings.order, settings.no_drop_last) = (8, Order::Sequential, true);
    (settings.micro_batch_size, settings.balance) = (4, Some(Balance::Tokens));
    let ranks = drain_ranks(2, &settings);
    assert_eq!(
        ranks.iter().flatten().map(numbers).collect::<Vec<_>>(),
        [&[4, 5][..], &[0, 1, 2, 3]]
    );
    let mut samples = ranks.iter().flatten().flat_map(Batch::rows).filter_map(|row| row.sample);
    assert!(samples.all(|sample| sample.slot == sample.number));
}

#[test]
fn sizes_that_would_part_a_group_are_refused() {
    let folder = Folder::new();
    folder.documents("odd", 1, &[2; 5]);
    let refusals: [(&str, &[&str]); 4] = [
        ("--micro-batch-size 2", &["--packing documents"]),
        ("--packing documents", &["--micro-batch-size 1", "--group-size 2"]),
        (
            "--packing documents --micro-batch-size 2 --global-batch-size 3",
            &["--global-batch-size 3"],
        ),
        ("--packing documents --micro-batch-size 2", &["odd.bin has 5 documents"]),
    ];
    for (flags, parts) in refusals {
        folder.alone(&format!("--data-path odd --group-size 2 {flags}")).finish().fails(2, parts);
    }
}
