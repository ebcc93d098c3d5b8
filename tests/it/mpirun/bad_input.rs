//! Bad input gives one message for the whole job, and no hang.

use pretrain_loader::Dtype;

use crate::support::*;

const SMALL: &str = "--data-path corpus --seq-length 4 --global-batch-size 16";

#[test]
fn each_fault_is_reported_once() {
    let folder = Folder::with_corpus(1000);
    folder.megatron("cut", Dtype::Uint16, &[&[1; 500]]);
    folder.resize("cut.bin", 600);
    folder.write("mixed.bin", folder.read("cut.bin"));
    folder.write("mixed.idx", folder.read("corpus.idx"));
    folder.megatron("one", Dtype::Uint16, &[&[1]]);
    folder.write("damaged/checkpoint.json", "{\"version\":1,\"sta");

    let cases: [(&str, i32, &[&str]); 11] = [
        ("--data-path absent", 1, &["absent", "no such file"]),
        ("--data-path cut", 1, &["cut.bin", "600 bytes", "1000", "truncated"]),
        ("--data-path mixed", 1, &["mixed.bin", "mixed.idx", "do not belong together"]),
        ("--vocab-size 999 --no-drop-last --seq-length 3", 1, &["corpus.bin", "token 999"]),
        ("--vocab-size 1", 1, &["corpus.bin", "outside the vocabulary", "at step 0"]),
        ("--global-batch-size 256", 2, &["smaller than one step", "249 samples", "256"]),
        ("--global-batch-size 20", 2, &["sizes that fit: 16, 24", "counts that fit: 1, 2, 4, 5"]),
        ("--valid-data-path one", 2, &["validation", "no targets"]),
        ("--checkpoint damaged", 1, &["damaged/checkpoint.json", "is damaged"]),
        ("--checkpoint corpus.bin/x", 1, &["corpus.bin/x", "cannot write"]),
        ("--no-such-flag", 2, &["--no-such-flag"]),
    ];
    for (flags, status, parts) in cases {
        folder.mpirun(8, &format!("{SMALL} {flags}")).finish().fails(status, parts);
    }
}

#[test]
fn a_rank_with_other_settings_or_data_is_named_before_step_0() {
    let folder = Folder::with_corpus(1000);
    folder.megatron("other", Dtype::Uint16, &[&[1; 1000]]);
    let flags = |data: &str| format!("--data-path {data} --seq-length 4 --trace t");

    for (odd, status, parts) in [
        (
            flags("corpus --global-batch-size 32"),
            2,
            &["--global-batch-size: rank 2 on", "has 32"][..],
        ),
        (flags("other"), 2, &["--data-path", ": rank 2 on"]),
        (flags("corpus --checkpoint saved"), 2, &["--checkpoint: rank 2 on"]),
        (flags("absent"), 1, &["rank 2 on", "absent"]),
        (flags("corpus --typo"), 2, &["rank 2 on", "--typo"]),
    ] {
        let job = folder.mpirun(2, &flags("corpus")).and(1, &odd).and(1, &flags("corpus"));
        job.finish().fails(status, parts);
        assert!(!folder.path("t").exists());
    }
    let job = folder.mpirun(1, &flags("corpus --seq-length 2 --epochs 2")).and(3, &flags("corpus"));
    job.finish().fails(2, &["--epochs: rank 0 on"]);
}

#[test]
fn a_ranks_own_copy_is_accepted_only_if_it_is_the_same() {
    let folder = Folder::with_corpus(1000);
    for name in ["corpus.bin", "corpus.idx"] {
        folder.write(&format!("local/{name}"), folder.read(name));
    }
    let elsewhere = SMALL.replace("corpus", "local/corpus");
    assert_eq!(folder.mpirun(3, SMALL).and(1, &elsewhere).json()["steps"], 15);

    let in_local =
        || folder.mpirun(4, SMALL).after("[ ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} != 3 ] || cd local");
    assert_eq!(in_local().json()["steps"], 15);
    folder.patch("local/corpus.bin", 10, &[0xff]);
    in_local().finish().fails(1, &["rank 3 on", "local/corpus.bin", "differs"]);
}

#[test]
fn a_refusal_to_map_is_one_notice_for_the_job() {
    let finished =
        Folder::with_corpus(1000).mpirun(4, SMALL).with_fault("REFUSE_MAP=corpus.bin").finish();
    assert_eq!(finished.status, Some(0));
    assert_eq!(finished.stderr.matches("cannot map").count(), 1);
}
