//! File systems that refuse, stall or fill up, and files that change during a run.

use std::fs;

use nix::sys::signal::Signal;
use pretrain_loader::comm::Solo;
use pretrain_loader::{Dtype, Io, Loader, Order};

use crate::support::*;

const SLOW_RUN: &str =
    "--data-path corpus --seq-length 4 --global-batch-size 8 --train-iters 100000 --step-time-ms 2";

#[test]
fn five_thousand_shards_give_the_same_batches_however_they_are_read() {
    let folder = Folder::new();
    for shard in 0..5000 {
        let tokens: Vec<_> = (shard * 10..shard * 10 + 10).collect();
        folder.megatron(&format!("many/part_{shard}"), Dtype::Uint16, &[&tokens]);
    }
    folder.raw("one.bin", Dtype::Uint16, 0..50_000);
    let run = |flags: &str| {
        let flags =
            format!("--seq-length 7 --micro-batch-size 64 --dtype uint16 --trace t {flags}");
        folder.alone(&flags).after("ulimit -n 256")
    };
    run("--data-path one.bin").json();
    let expected = folder.trace("t").steps("train");
    assert_eq!(expected.len(), 111);

    for (job, notices) in [
        (run("--data-path many"), 0),
        (run("--data-path many --io read"), 0),
        (run("--data-path many").with_fault("REFUSE_MAP=.bin"), 1),
        (run("--data-path many --threads 3").with_fault("REFUSE_MAP=.bin MAPS_ALLOWED=590"), 1),
    ] {
        let finished = job.finish();
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
        assert_eq!(finished.stderr.matches("cannot map").count(), notices, "{}", finished.stderr);
        assert!(folder.trace("t").steps("train") == expected);
    }
}

#[test]
fn mapped_memory_stays_within_the_budget() {
    let folder = Folder::new();
    // Too many for all to get plain reads.
    for shard in 0..256 {
        folder.resize(&format!("sparse_{shard}.bin"), 1 << 30);
    }
    let peak_mib = |budget: u32| {
        let flags = format!(
            "--data-path sparse_{{0..255}}.bin --dtype uint16 --micro-batch-size 8 \
             --train-iters 100000 --threads 2 --map-budget-mib {budget}"
        );
        let job = folder.alone(&flags).after("ulimit -n 128").start();
        job.wait_for_log("layout:");
        let pid = job.pid(0);
        let number = |file: &str, name: &str| -> u64 {
            let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
            text.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
        };
        let held = || ["RssFile:", "RssShmem:", "VmPTE:"].map(|name| number("status", name));
        let faults = || -> u64 {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
            stat.split_whitespace().skip(9).take(3).map(|field| field.parse::<u64>().unwrap()).sum()
        };
        let before: u64 = held().iter().sum();
        let mut peak = 0;
        // Each fault maps a page or more, so these come to 150 MiB at the least.
        let is_enough = || {
            peak = peak.max(held().iter().sum::<u64>().saturating_sub(before));
            faults() > 45_000
        };
        wait_until(is_enough, String::new);
        job.signal(0, Signal::SIGTERM);
        assert_eq!(job.finish().status, Some(75));
        peak >> 10
    };
    assert!(peak_mib(48) <= 48);
    assert!(peak_mib(4096) > 96);
}

#[test]
fn the_largest_files_get_plain_reads_until_the_rest_fit_the_budget() {
    let folder = Folder::new();
    for (name, mib) in [("a", 5), ("b", 12), ("c", 6), ("d", 7)] {
        let tokens = (0..mib << 19).map(|nth: i64| (nth * mib) % 65_521);
        folder.raw(&format!("{name}.bin"), Dtype::Uint16, tokens);
    }
    let flags = |budget: u32| {
        format!(
            "--data-path {{a,b,c,d}}.bin --dtype uint16 --seq-length 8 --map-budget-mib {budget}"
        )
    };
    let steps = |budget| {
        folder.alone(&format!("{} --train-iters 9 --trace t", flags(budget))).json();
        folder.trace("t").steps("train")
    };
    // Only those keep their descriptors.
    let read_plainly = |budget| {
        let saved = format!("saved-{budget}");
        let more = format!("--step-time-ms 100 --checkpoint {saved} --save-interval 1");
        let job = folder.alone(&format!("{} {more}", flags(budget))).start();
        job.wait_for_file(&folder.path(&format!("{saved}/checkpoint.json")));
        let descriptors = fs::read_dir(format!("/proc/{}/fd", job.pid(0))).unwrap().flatten();
        let open = Vec::from_iter(descriptors.flat_map(|entry| fs::read_link(entry.path())));
        job.signal(0, Signal::SIGTERM);
        assert_eq!(job.finish().status, Some(75));
        let is_open = |name: &char| open.iter().any(|path| path.ends_with(format!("{name}.bin")));
        String::from_iter(('a'..='d').filter(is_open))
    };
    assert_eq!([64, 32, 16].map(read_plainly), ["", "b", "bd"]);
    assert!(steps(16) == steps(64));
}

#[test]
fn a_file_that_is_too_large_for_the_budget_is_still_seen_to_change_at_the_next_read() {
    pretrain_loader::trap_bus_errors();
    const LEN: u64 = 16 << 20;
    let changes: [fn(&Folder); 2] = [
        |folder| folder.resize("a.bin", LEN - 8192),
        |folder| folder.patch("a.bin", LEN - 8, &[2; 8]),
    ];
    for change in changes {
        let folder = Folder::new();
        folder.write("a.bin", vec![1; LEN as usize]);
        let mut settings = folder.settings();
        settings.data_path = folder.names(&["a.bin"]);
        (settings.dtype, settings.map_budget_mib) = (Some(Dtype::Uint16), 16);
        settings.threads = Some(0);
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        change(&folder);
        let error = loader.next_step(&Solo).unwrap().unwrap().next().unwrap().unwrap_err();
        assert_mentions(error, &["a.bin"]);
    }
}

#[test]
fn a_shrunken_shard_is_never_read_as_zeros() {
    pretrain_loader::trap_bus_errors();
    // Within the last page, within an earlier one, and to nothing.
    for (len, io) in
        [19_990, 10_000, 0].into_iter().flat_map(|len| [(len, Io::Mmap), (len, Io::Read)])
    {
        let folder = Folder::with_corpus(10_000);
        let mut settings = folder.settings();
        (settings.io, settings.threads, settings.order) = (io, Some(0), Order::Sequential);
        (settings.global_batch_size, settings.epochs) = (1, Some(2));
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        loader.next_step(&Solo).unwrap().unwrap().for_each(drop);
        folder.resize("corpus.bin", len);

        let error = loop {
            match loader.next_step(&Solo).and_then(|step| step.unwrap().next().unwrap()) {
                Ok(batch) => {
                    assert_eq!(batch.rows().next().unwrap().labels[3], batch.step() as i64 * 4 + 4)
                }
                Err(error) => break error,
            }
        };
        assert_mentions(error, &["corpus.bin", &format!("shrank from 20000 to {len} bytes")]);
    }
}

#[test]
fn a_changed_shard_ends_the_run_before_another_checkpoint() {
    type Change = fn(&Folder);
    let replace: Change = |folder| {
        folder.write("new", folder.read("corpus.bin"));
        fs::rename(folder.path("new"), folder.path("corpus.bin")).unwrap();
    };
    let changes: [(Change, &str); 4] = [
        (replace, "replaced"),
        (|folder| folder.patch("corpus.bin", 0, &[9]), "other tokens"),
        (|folder| folder.resize("corpus.bin", 100), "corpus.bin"),
        (|folder| fs::remove_file(folder.path("corpus.bin")).unwrap(), "No such file"),
    ];
    for (change, reason) in changes {
        let folder = Folder::with_corpus(10_000);
        let job = folder.alone(&format!("{SLOW_RUN} --checkpoint saved --trace t")).start();
        job.wait_for_file(&folder.path("t/rank-0.jsonl"));
        change(&folder);
        job.signal_launcher(Signal::SIGUSR1);
        job.finish().fails(1, &["corpus.bin", reason]);
        assert!(folder.list("saved").is_empty());
    }
}

#[test]
fn a_touched_shard_is_the_same_shard() {
    let folder = Folder::with_corpus(100);
    let loader = Loader::new(&folder.settings(), &Solo).unwrap();
    folder.make_old("corpus.bin");
    assert_eq!(loader.check_data(&Solo), Ok(()));
}

#[test]
fn a_stalled_read_is_reported_with_its_file() {
    for threads in [0, 2] {
        let folder = Folder::with_corpus(10_000);
        let flags = format!("{SLOW_RUN} --io read --timeout 3 --threads {threads} --trace t");
        let job = folder.alone(&flags).with_fault("STALL_READ=corpus.bin").start();
        job.wait_for_file(&folder.path("t/rank-0.jsonl"));
        folder.write("stall", "");
        job.finish().fails(1, &["corpus.bin: stalled", "--timeout"]);

        let at_start = folder.alone(&flags).with_fault("STALL_READ=corpus.bin");
        at_start.finish().fails(1, &["corpus.bin: stalled"]);
    }
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    let folder = Folder::with_corpus(10_000);
    let flags = format!("{SLOW_RUN} --checkpoint saved --save-interval 5");
    let job = folder.alone(&flags).with_fault("DISK_FULL=checkpoint.json").start();
    job.wait_for_file(&folder.path("saved/checkpoint.json"));
    folder.write("full", "");
    job.finish().fails(1, &["checkpoint.json", "No space left"]);

    assert_eq!(folder.list("saved"), ["checkpoint.json"]);
    let resumed = folder.alone(&format!("{flags} --stop-step 0")).json();
    assert!(resumed["next_step"].as_u64().is_some_and(|step| step > 0 && step % 5 == 0));
}
