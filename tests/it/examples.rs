//! The programs in `examples/`, which `cargo test` builds.

use std::path::Path;

use crate::support::*;

fn loss(job: Job, example: &str) -> f64 {
    let program = Path::new(BINARY).with_file_name("examples").join(example);
    assert!(program.exists(), "run all of `cargo test`, or `cargo build --examples` first");
    let finished = job.program(program).finish();
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    finished.stdout.trim().strip_prefix("validation loss ").unwrap().parse().unwrap()
}

#[test]
fn the_examples_learn_and_agree() {
    let folder = Folder::new();
    folder.skewed("corpus", pretrain_loader::Dtype::Uint16, 50_000, 99);
    for data in ["", "corpus"] {
        let alone = loss(folder.alone(data), "train");
        assert!(alone < 8.0, "an untrained model's loss is 11.8, and this is {alone}");
        #[cfg(feature = "mpi")]
        assert_eq!(loss(folder.mpirun(3, data), "train_mpi"), alone);
    }
}
