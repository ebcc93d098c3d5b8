//! Checkpoint folders that differ from rank to rank, and folders that two jobs share.

use std::fs::File;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use pretrain_loader::comm::{Comm, InProcess, Solo, host};
use pretrain_loader::{Checkpoints, Loader, Result, Seed, Settings};

use crate::support::*;

/// A job of one rank, which has opened `saved`.
struct Saver {
    loader: Loader,
    checkpoints: Checkpoints,
}

impl Saver {
    fn open(folder: &Folder, seed: u64) -> Self {
        let settings = seeded_settings(folder, Seed::Fixed(seed));
        let loader = Loader::new(&settings, &Solo).unwrap();
        let checkpoints = Checkpoints::open(&folder.path("saved"), &settings, &Solo).unwrap();
        Self { loader, checkpoints }
    }

    fn resume(folder: &Folder, seed: u64) -> Self {
        let mut saver = Self::open(folder, seed);
        saver.checkpoints.resume::<()>(&mut saver.loader, &Solo).unwrap();
        saver
    }

    fn save_after(&mut self, steps: usize) -> Result<()> {
        take_steps(&mut self.loader, steps, &Solo);
        self.checkpoints.save(&self.loader, &(), &Solo)
    }
}

fn seeded_settings(folder: &Folder, seed: Seed) -> Settings {
    let mut settings = folder.settings();
    settings.seed = seed;
    settings
}

fn take_steps(loader: &mut Loader, steps: usize, comm: &dyn Comm) {
    for _ in 0..steps {
        loader.next_step(comm).unwrap().unwrap().for_each(drop);
    }
}

fn saved_step(folder: &Folder, name: &str) -> u64 {
    Checkpoints::peek(&folder.path(name)).unwrap().unwrap().step()
}

/// Resumes with rank N on the folder `disks[N]`, takes `steps` and saves. Gives the step at which it
/// began, which must be the same on every rank.
fn launch(folder: &Folder, disks: &[&str], seed: Seed, steps: usize) -> Result<u64> {
    let settings = seeded_settings(folder, seed);
    let mut outcomes = InProcess::run(disks.len(), |comm| {
        let mut loader = Loader::new(&settings, comm)?;
        let checkpoints = Checkpoints::open(&folder.path(disks[comm.rank()]), &settings, comm)?;
        let extra: Option<usize> = checkpoints.resume(&mut loader, comm)?;
        let began = loader.position();
        assert_eq!(extra, (began > 0).then_some(0), "the extra value is rank 0's");
        take_steps(&mut loader, steps, comm);
        checkpoints.save(&loader, &comm.rank(), comm)?;
        Ok(began)
    });
    outcomes.dedup();
    assert_eq!(outcomes.len(), 1, "{outcomes:?}");
    outcomes.remove(0)
}

#[test]
fn a_job_resumes_from_the_newest_checkpoint_that_any_rank_sees() {
    let folder = Folder::with_corpus(1000);
    assert_eq!(launch(&folder, &["a"], Seed::Random, 2), Ok(0));
    assert_eq!(launch(&folder, &["b", "b", "a", "a"], Seed::Random, 3), Ok(2));
    // Rank 0's old disk is gone.
    assert_eq!(launch(&folder, &["c", "a"], Seed::Random, 4), Ok(5));
    assert_eq!(launch(&folder, &["b", "c"], Seed::Random, 1), Ok(9));
    assert_eq!(["a", "b", "c"].map(|disk| saved_step(&folder, disk)), [9, 10, 10]);
}

#[test]
fn another_runs_or_a_damaged_checkpoint_on_any_disk_is_refused() {
    let folder = Folder::with_corpus(1000);
    launch(&folder, &["ours"], Seed::Fixed(1), 5).unwrap();
    launch(&folder, &["theirs"], Seed::Fixed(2), 3).unwrap();
    folder.write("damaged/checkpoint.json", "{\"vers");

    let refusal = |disk, seed| launch(&folder, &["ours", disk], seed, 1).unwrap_err();
    assert_mentions(refusal("theirs", Seed::Fixed(1)), &["rank 1 on", "--seed was 2"]);
    assert_mentions(refusal("theirs", Seed::Random), &["rank 1 on", "different runs"]);
    assert_mentions(refusal("damaged", Seed::Fixed(1)), &["rank 1 on", "is damaged"]);
    assert_eq!(["ours", "theirs"].map(|disk| saved_step(&folder, disk)), [5, 3]);
}

#[test]
fn only_rank_0_needs_a_folder_that_works() {
    let folder = Folder::with_corpus(1000);
    let disks = ["saved", "corpus.bin/saved"];
    assert_eq!(launch(&folder, &disks, Seed::Fixed(1), 2), Ok(0));
    assert_eq!(launch(&folder, &disks, Seed::Fixed(1), 2), Ok(2));
}

#[test]
fn a_job_never_replaces_another_jobs_checkpoint() {
    let folder = Folder::with_corpus(1000);
    let mut first = Saver::resume(&folder, 1);
    let others = [Saver::resume(&folder, 2), Saver::resume(&folder, 1), Saver::open(&folder, 2)];
    first.save_after(2).unwrap();
    for mut other in others {
        let parts = ["checkpoint.json", "another job", "(step 2, seed 1)", "not saved step 3"];
        assert_mentions(other.save_after(3).unwrap_err(), &parts);
    }
    first.save_after(2).unwrap();

    // Of two that resume the same checkpoint, the first to save has the folder.
    Saver::resume(&folder, 1).save_after(5).unwrap();
    assert_mentions(first.save_after(1).unwrap_err(), &["another job", "step 9"]);
    assert_eq!(saved_step(&folder, "saved"), 9);
    assert_eq!(folder.list("saved"), ["checkpoint.json"]);
}

#[test]
fn a_job_replaces_what_is_its_own_or_no_jobs() {
    let folder = Folder::with_corpus(1000);
    let mut saver = Saver::resume(&folder, 1);
    saver.save_after(1).unwrap();
    std::fs::remove_file(folder.path("saved/checkpoint.json")).unwrap();
    saver.save_after(1).unwrap();
    folder.resize("saved/checkpoint.json", 20);
    saver.save_after(1).unwrap();

    saver.checkpoints = Saver::open(&folder, 1).checkpoints;
    saver.save_after(1).unwrap();
    assert_eq!(saved_step(&folder, "saved"), 4);
}

#[test]
fn of_two_runs_with_different_seeds_the_later_to_save_fails() {
    let folder = Folder::with_corpus(1000);
    let flags = "--data-path corpus --seq-length 4 --global-batch-size 8 --checkpoint saved";
    let slow = folder.alone(&format!("{flags} --train-iters 100000 --step-time-ms 20")).start();
    slow.wait_for_log("beginning at step 0");
    folder.alone(&format!("{flags} --seed 5 --stop-step 3")).json();

    slow.signal(0, Signal::SIGUSR1);
    slow.finish().fails(1, &["another job saved this checkpoint (step 3, seed 5)"]);
    assert_eq!(saved_step(&folder, "saved"), 3);
}

#[test]
fn a_launch_in_the_middle_of_a_save_does_no_harm() {
    let folder = Folder::with_corpus(1000);
    let flags = "--data-path corpus --seq-length 4 --global-batch-size 8 --checkpoint saved";
    let slow = folder.alone(&format!("{flags} --save-interval 1 --stop-step 12 --json"));
    let first = slow.with_fault("SLOW_WRITE=.checkpoint.json").start();
    first.wait_for_file(&folder.path("saved/checkpoint.json"));
    let is_frozen_in_a_save = || {
        first.signal(0, Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(20));
        first.signal(0, Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(20));
        folder.list("saved").len() == 2
    };
    wait_until(is_frozen_in_a_save, String::new);

    folder.alone(&format!("{flags} --seed 5")).finish().fails(2, &["--seed was 1234"]);
    first.signal(0, Signal::SIGCONT);
    assert_eq!(first.finish().json(0)["next_step"], 12);
}

#[test]
fn only_abandoned_partial_files_are_removed() {
    let folder = Folder::with_corpus(1000);
    // No process has so great a number.
    let ended = i32::MAX;
    let kept = [
        format!(".checkpoint.json.{}@{}@abcdef", std::process::id(), host()),
        format!(".checkpoint.json.{ended}@elsewhere@abcdef"),
    ];
    let killed = format!(".checkpoint.json.{ended}@{}@abcdef", host());
    let old = ".checkpoint.json.abcdef";
    for name in [&kept[0], &kept[1], &killed, old] {
        folder.write(&format!("saved/{name}"), "");
    }
    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 60 * 60);
    File::open(folder.path("saved").join(old)).unwrap().set_modified(two_days_ago).unwrap();

    Saver::open(&folder, 1);
    let left = folder.list("saved");
    assert!(left.len() == 2 && kept.iter().all(|name| left.contains(name)), "{left:?}");
}
