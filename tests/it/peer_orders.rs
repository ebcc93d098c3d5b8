//! `--order torch` and `--order megatron`. The `goldens` compare them with the peers at length.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Batch, Loader, Order, Seed};

use crate::support::*;

fn numbers(batches: &[Batch]) -> Vec<Option<u64>> {
    batches.iter().flat_map(Batch::rows).map(|row| Some(row.sample?.number)).collect()
}

#[test]
fn torchs_order_has_padding_where_torch_repeats() {
    let folder = Folder::with_corpus(41);
    let mut settings = folder.settings();
    (settings.order, settings.seed, settings.no_drop_last) = (Order::Torch, Seed::Fixed(0), true);
    (settings.global_batch_size, settings.micro_batch_size) = (6, 2);
    let ranks: Vec<_> = drain_ranks(3, &settings).iter().map(|batches| numbers(batches)).collect();
    assert_eq!(ranks[0], [4, 5, 0, 2].map(Some));
    assert_eq!(ranks[1..], [[Some(1), Some(3), Some(8), None], [Some(7), Some(9), Some(6), None]]);
}

/// Passes are listed 2^18 entries at a time.
#[test]
fn torchs_order_carries_on_from_one_table_to_the_next() {
    let folder = Folder::with_corpus(1001);
    let mut settings = folder.settings();
    (settings.order, settings.seq_length, settings.train_iters) = (Order::Torch, 1, Some(70));
    (settings.global_batch_size, settings.micro_batch_size) = (4096, 2048);
    let unbroken = numbers(&drain_ranks(2, &settings)[1]);
    assert_eq!(unbroken.len(), 70 * 2048);
    settings.start_step = 60;
    assert_eq!(numbers(&drain_ranks(2, &settings)[1]), unbroken[60 * 2048..]);
}

#[test]
fn a_megatron_job_that_ramped_moves_here_in_mid_step() {
    let folder = Folder::with_corpus(400);
    let mut settings = folder.settings();
    (settings.order, settings.train_samples, settings.global_batch_size) =
        (Order::Megatron, Some(250), 1);
    let order = numbers(&drain_ranks(1, &settings)[0]);

    (settings.global_batch_size, settings.consumed_samples) = (8, Some(21));
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    let first: Vec<_> = loader.next_step(&Solo).unwrap().unwrap().map(Result::unwrap).collect();
    assert_eq!((first[0].step(), numbers(&first)), (2, order[21..29].to_vec()));
    settings.consumed_samples = None;
    let mut resumed = Loader::new(&settings, &Solo).unwrap();
    resumed.resume(&loader.state()).unwrap();
    assert_eq!(numbers(&drain(&mut resumed, &Solo)), order[29..245]);

    settings.train_samples = Some(300);
    let error = Loader::new(&settings, &Solo).unwrap().resume(&loader.state()).unwrap_err();
    assert_mentions(error, &["the length of the run", "was 250 samples", "now 300"]);
}

#[test]
#[cfg(feature = "mpi")]
fn the_ranks_of_a_host_share_one_table() {
    let folder = Folder::with_corpus(4000);
    let flags = "--data-path corpus --order megatron --seq-length 4 --global-batch-size 3 --train-iters 9000 --step-time-ms 10";
    let job = folder.mpirun(3, flags).start();
    job.wait_for_log("layout:");
    let table_of = |rank| {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid(rank))).unwrap();
        let tables = maps.lines().filter(|line| line.contains("pretrain_loader-table"));
        tables.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert!(table_of(0).len() == 1 && table_of(1) == table_of(0) && table_of(2) == table_of(0));
    job.signal(1, nix::sys::signal::Signal::SIGUSR1);
    assert_eq!(job.finish().status, Some(75));
}

#[test]
fn the_peers_orders_keep_the_peers_limits() {
    let folder = Folder::with_corpus(400);
    folder.documents("other", 0, &[50]);
    folder.write("staged.toml", "[[stage]]\nfrom_step = 2\nweights = { 0 = 2 }");
    let refusals: [(&str, &[&str]); 7] = [
        ("torch --data-path corpus --balance tokens", &["--balance"]),
        ("torch --data-path 1 corpus 1 other", &["not a mixture"]),
        ("megatron --data-path corpus --config staged.toml", &["cannot change weights"]),
        ("megatron --data-path corpus --packing documents", &["--packing"]),
        ("megatron --data-path 1 corpus other", &["one prefix"]),
        (
            "megatron --data-path corpus --global-batch-size 1000000000",
            &["too large", "--order shuffle"],
        ),
        ("shuffle --data-path corpus --consumed-samples 4", &["--order megatron"]),
    ];
    for (flags, parts) in refusals {
        folder
            .alone(&format!("--seq-length 4 --train-iters 9 --order {flags}"))
            .finish()
            .fails(2, parts);
    }
    let by_size = "--seq-length 4 --global-batch-size 10 --train-iters 50 --order megatron --data-path corpus other --json";
    let finished = folder.alone(by_size).finish();
    assert_eq!(finished.json(0)["steps"], 11);
    assert_mentions(finished.stderr, &["only once", "after 11 steps"]);
}
