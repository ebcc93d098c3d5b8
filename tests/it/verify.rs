//! The `verify` command and function.

use pretrain_loader::comm::InProcess;
use pretrain_loader::{Dtype, verify};

use crate::support::*;

/// A shard of three chunks, and a small one.
fn corpus() -> Folder {
    let folder = Folder::new();
    folder.skewed("data/big", Dtype::Int32, 2_500_000, 100);
    folder.megatron("data/small", Dtype::Uint16, &[&[1, 2], &[3], &[4, 499]]);
    folder
}

#[test]
fn every_problem_is_reported_by_file_and_offset_on_any_number_of_ranks() {
    let folder = corpus();
    folder.patch("data/big.bin", 4 * 1_048_576, &500i32.to_le_bytes());
    folder.patch("data/big.bin", 4 * 2_499_999, &(-1i32).to_le_bytes());
    folder.patch("data/big.idx", 34 + 4 * 70, &99i32.to_le_bytes());
    folder.patch("data/big.idx", 34 + 12 * 25_000 + 8 * 900, &5i64.to_le_bytes());
    folder.resize("data/small.bin", 8);
    let mut settings = folder.settings();
    settings.data_path = folder.names(&["data"]);
    settings.vocab_size = Some(500);

    for ranks in [1, 3] {
        let check =
            |comm: &InProcess| verify::verify(&settings, &Default::default(), comm, |_, _| ());
        for report in InProcess::run(ranks, check).into_iter().map(Result::unwrap) {
            assert_eq!((report.problem_count, report.problems.len()), (5, 5), "{report:?}");
            assert_mentions(&report.problems[0], &["small.bin", "8 bytes"]);
            assert_mentions(&report.problems[1], &["big.bin", "token 500 at position 1048576"]);
            assert_mentions(&report.problems[2], &["big.bin", "token -1", "byte 9999996"]);
            assert_mentions(&report.problems[3], &["big.idx", "at byte 100602", "sequence 71"]);
            assert_mentions(&report.problems[4], &["big.idx", "at byte 307234", "document 900"]);
        }
    }
}

#[test]
fn a_flood_of_problems_is_counted_in_full() {
    let folder = Folder::with_corpus(5000);
    let finished =
        folder.alone("verify --data-path corpus --vocab-size 10 --max-problems 3 --json").finish();
    let report = finished.json(1);
    assert_eq!((&report["problem_count"], &report["max_token"]), (&4990.into(), &4999.into()));
    assert_mentions(finished.stderr, &["token 12 at", "and 4987 more"]);
}

#[test]
fn checksums_follow_moved_data_and_catch_one_flipped_bit() {
    let folder = corpus();
    assert_eq!(
        folder.alone("verify --data-path data --write-checksums sums").json()["tokens"],
        2_500_005
    );
    assert_eq!(folder.read("sums"), include_bytes!("stored/checksums-v1.json"));
    std::fs::rename(folder.path("data"), folder.path("moved")).unwrap();
    let check = "verify --data-path moved --checksums sums";
    assert_eq!(folder.alone(check).json()["problem_count"], 0);
    #[cfg(feature = "mpi")]
    assert_eq!(folder.mpirun(3, check).json()["problem_count"], 0);

    folder.patch("moved/big.bin", 5_000_000, &[folder.read("moved/big.bin")[5_000_000] ^ 1]);
    let finished = folder.alone("verify --data-path moved/big --checksums sums").finish();
    assert_eq!(finished.status, Some(1));
    assert_mentions(
        finished.stdout,
        &["big.bin: has checksum", "small.bin: is listed", "3 problems"],
    );
}

#[test]
fn checksums_never_overwrite_something_else() {
    let folder = Folder::with_corpus(100);
    let before = folder.read("corpus.bin");
    let job = folder.alone("verify --data-path corpus --write-checksums corpus.bin");
    job.finish().fails(2, &["corpus.bin", "does not hold checksums"]);
    assert_eq!(folder.read("corpus.bin"), before);
}
