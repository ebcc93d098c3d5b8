//! However a job is stopped, the next launch carries on as if it had not been.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use pretrain_loader::Dtype;

use crate::support::*;

const PLAN: &str = "--data-path corpus --split 9,1 --seq-length 8 --global-batch-size 12";

fn corpus() -> Folder {
    let folder = Folder::new();
    folder.skewed("corpus", Dtype::Uint16, 9000, 30);
    folder
}

#[test]
fn a_signal_to_any_rank_or_the_launcher_stops_all_at_one_step() {
    let folder = corpus();
    let flags = format!("{PLAN} --train-iters 600 --json");
    let unbroken = folder.alone(&format!("{flags} --trace whole")).finish().json(0);
    let flags = format!("{flags} --checkpoint saved");

    let mut joined = BTreeMap::new();
    let stops = [
        (Some(2), Signal::SIGUSR1),
        (Some(0), Signal::SIGTERM),
        (Some(1), Signal::SIGINT),
        (None, Signal::SIGUSR1),
    ];
    for (launch, (rank, signal)) in stops.into_iter().enumerate() {
        let flags = format!("{flags} --step-time-ms 20 --trace t{launch}");
        let job = folder.mpirun(3, &flags).on_mpis_defaults().start();
        job.wait_for_file(&folder.path(&format!("t{launch}/rank-2.jsonl")));
        match rank {
            Some(rank) => job.signal(rank, signal),
            None => job.signal_launcher(signal),
        }
        let report = job.finish().json(75);
        let steps = folder.trace(&format!("t{launch}")).steps("train");
        assert_eq!(steps.keys().next(), Some(&(joined.len() as u64)));
        assert!(report["validation"].is_null() && report["steps"] == steps.len());
        joined.extend(steps);
    }

    let last = folder.mpirun(4, &format!("{flags} --trace last")).finish().json(0);
    joined.extend(folder.trace("last").steps("train"));
    assert!(joined == folder.trace("whole").steps("train"));
    assert_eq!(last["validation"], unbroken["validation"]);
}

#[test]
fn fifty_kills_at_random_instants_lose_nothing() {
    let folder = corpus();
    let flags = format!("{PLAN} --train-iters 3000");
    let unbroken = folder.alone(&flags).json();
    let flags = format!("{flags} --checkpoint saved");

    let mut reached = 0;
    let saved = || std::fs::read(folder.path("saved/checkpoint.json")).ok();
    for (round, instant) in skewed_tokens(50, 3).into_iter().enumerate() {
        let before = saved();
        let job = folder.mpirun(3, &format!("{flags} --save-interval 1 --step-time-ms 1")).start();
        job.wait_for_log("beginning at step");
        // On a busy machine, every kill might otherwise come before the first save.
        wait_until(|| round % 10 != 0 || saved() != before, || "nothing was saved".to_owned());
        std::thread::sleep(Duration::from_micros(instant as u64 * 120));
        // The launcher may get to the later ranks first.
        for rank in 0..3 {
            let _ = kill(job.pid(rank), Signal::SIGKILL);
        }
        let log = job.finish().stderr;

        let began = log.split("beginning at step ").nth(1).unwrap().lines().next().unwrap();
        let began: u64 = began.parse().unwrap();
        assert!(began >= reached && !log.contains("] error"), "{log}");
        reached = began;
    }
    assert!(reached > 0);
    assert_eq!(folder.mpirun(2, &flags).json()["validation"], unbroken["validation"]);
    assert_eq!(folder.list("saved"), ["checkpoint.json"]);
}
