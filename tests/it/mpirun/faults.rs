//! Ranks that freeze, die, panic or never join.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use pretrain_loader::comm::{Comm, Launcher, Mpi, Reduce, host};

use crate::support::*;

const SLOW_RUN: &str =
    "--data-path corpus --seq-length 4 --train-iters 100000 --step-time-ms 5 --trace t";

#[test]
fn frozen_ranks_are_named_with_their_host_and_the_step() {
    for frozen in [&[5][..], &[0], &[0, 1]] {
        let folder = Folder::with_corpus(1000);
        let job = folder.mpirun(8, &format!("{SLOW_RUN} --timeout 3")).start();
        job.wait_for_file(&folder.path("t/rank-7.jsonl"));
        for &rank in frozen {
            job.signal(rank, Signal::SIGSTOP);
        }
        let start = Instant::now();

        let names: Vec<_> =
            frozen.iter().map(|rank| format!("rank {rank} on {}", host())).collect();
        job.finish()
            .has_one_error(&["at step ", &format!(": {} did not arrive", names.join(", "))]);
        assert!(start.elapsed() < Duration::from_secs(15));
    }
}

#[test]
fn a_rank_that_never_starts_mpi_does_not_hang_the_rest() {
    let folder = Folder::new();
    let job = folder
        .mpirun(3, "--timeout 2")
        .after("[ ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} != 2 ] || exec sleep 100");
    let finished = job.finish();
    assert_ne!(finished.status, Some(0));
    assert_mentions(finished.stderr, &["rank 0 on", "during MPI's start"]);
}

#[test]
fn a_killed_job_leaves_nothing_behind_and_its_neighbour_alone() {
    let folder = Folder::new();
    folder.skewed("data/corpus", pretrain_loader::Dtype::Uint16, 5000, 50);
    let modified = || folder.path("data").metadata().unwrap().modified().unwrap();
    let before = modified();
    let flags =
        "--data-path data --split 9,1 --seq-length 4 --global-batch-size 6 --train-iters 400";
    let expected = folder.alone(flags).json();

    let doomed = folder.mpirun(3, &format!("{flags} --step-time-ms 200 --trace doomed")).start();
    doomed.wait_for_file(&folder.path("doomed/rank-2.jsonl"));
    let survivor = folder.mpirun(3, &format!("{flags} --step-time-ms 5 --trace t --json")).start();
    survivor.wait_for_file(&folder.path("t/rank-2.jsonl"));
    doomed.signal(1, Signal::SIGKILL);

    assert_ne!(doomed.finish().status, Some(0));
    assert_eq!(survivor.finish().json(0)["validation"], expected["validation"]);
    assert_eq!(folder.list("data"), ["corpus.bin", "corpus.idx"]);
    assert_eq!(modified(), before);
}

#[test]
fn a_shard_that_shrinks_under_many_ranks_is_one_message() {
    let folder = Folder::with_corpus(50_000);
    let job = folder.mpirun(4, SLOW_RUN).on_mpis_defaults().start();
    job.wait_for_file(&folder.path("t/rank-3.jsonl"));
    folder.resize("corpus.bin", 5000);
    job.finish().fails(1, &["corpus.bin", "shrank from 100000 to 5000 bytes"]);
}

#[test]
fn separate_worlds_are_refused_and_nested_launchers_are_not() {
    let folder = Folder::with_corpus(1000);
    let flags = "--data-path corpus --seq-length 4";
    for variables in [
        "SLURM_STEP_NUM_TASKS=4",
        "WORLD_SIZE=4 RANK=3 SLURM_STEP_NUM_TASKS=1",
        "WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4",
    ] {
        let job = folder.alone(flags).after(&format!("export {variables}"));
        job.finish().fails(2, &["wrong launcher", "4 processes", "srun --mpi="]);
    }
    assert_eq!(folder.alone(flags).after("export SLURM_NTASKS=8").json()["world_size"], 1);
    let nested = folder.mpirun(2, flags).after("export SLURM_STEP_NUM_TASKS=8");
    assert_eq!(nested.json()["world_size"], 2);
}

#[test]
#[ignore = "needs OTHER_MPIRUN, the launcher of an MPI that the binary was not built with"]
fn another_mpis_launcher_is_refused() {
    let launcher = std::env::var("OTHER_MPIRUN").expect("OTHER_MPIRUN is not set");
    let folder = Folder::new();
    let job = folder.alone(&format!("-n 3 {}", binary())).program(launcher).on_mpis_defaults();
    job.finish().fails(2, &["wrong launcher", "3 processes", "mpirun of"]);
}

/// This test is also the program that its ranks run.
#[test]
fn a_panic_on_one_rank_ends_the_job() {
    if Launcher::detect().is_some() && std::env::var_os("IS_TEST_RANK").is_some() {
        let mpi = Mpi::init(Duration::from_secs(600)).unwrap();
        assert_ne!(mpi.rank(), 1, "on purpose");
        mpi.all_reduce(vec![1], Reduce::Sum).unwrap();
        return mpi.finish();
    }
    let folder = Folder::new();
    let job = folder.mpirun(3, "a_panic_on_one_rank_ends_the_job --nocapture");
    let finished =
        job.program(std::env::current_exe().unwrap()).after("export IS_TEST_RANK=1").finish();
    assert_eq!(finished.status, Some(1));
    assert_mentions(finished.stderr, &["on purpose"]);
}

#[test]
fn a_job_that_is_suspended_whole_for_longer_than_the_timeout_carries_on() {
    let folder = Folder::with_corpus(50_000);
    let flags = "--data-path corpus --seq-length 4 --global-batch-size 2 --train-iters 6 --timeout 4 --trace t";
    // Rank 0 spends nearly all its time waiting for the slower one.
    let job = folder.mpirun(1, flags).and(1, &format!("{flags} --step-time-ms 300")).start();
    job.wait_for_file(&folder.path("t/rank-1.jsonl"));
    for (pause_ms, signal) in [(100, Signal::SIGSTOP), (5000, Signal::SIGCONT)] {
        std::thread::sleep(Duration::from_millis(pause_ms));
        job.signal(0, signal);
        job.signal(1, signal);
    }
    assert_eq!(job.finish().status, Some(0));
}
