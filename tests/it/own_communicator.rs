//! A program that starts MPI itself, and lends the loader a part of its world.

use std::path::Path;

use crate::support::*;

fn example(job: Job) -> Finished {
    let program = Path::new(BINARY).with_file_name("examples").join("own_communicator");
    assert!(program.exists(), "run all of `cargo test`, or `cargo build --examples` first");
    job.program(program).finish()
}

#[test]
fn its_ranks_share_the_data_and_mpi_is_left_running() {
    // Three steps of 12 samples of 256 targets.
    let folder = Folder::with_corpus(10_000);
    let finished = example(folder.mpirun(4, "corpus"));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    assert_eq!(finished.stdout, "3 trainers had 9216 targets\n");
}

#[test]
fn an_error_is_reported_once_and_ends_the_ranks_outside_it_too() {
    let folder = Folder::with_corpus(100);
    example(folder.mpirun(4, "corpus")).fails(2, &["smaller than one step"]);
}
