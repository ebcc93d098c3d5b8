//! The binary in one process: flags, plan files, and what it prints.

use pretrain_loader::Dtype;
use serde_json::json;

use crate::support::*;

const SMALL: &str = "--data-path corpus --seq-length 4 --global-batch-size 8";

#[test]
fn a_plan_file_is_read_as_people_save_it_and_flags_override_it() {
    let folder = Folder::new();
    folder.raw("odd [1]/a.bin", Dtype::Uint16, 0..401);
    folder.raw("odd [1]/b.bin", Dtype::Uint16, 0..400);
    let plan = "data_path = ['a*', 'b.bin']\ndtype = 'uint16'\nseq_length = 4\nglobal_batch_size = 10\n\n\
                epochs = 2 # twice\nsplit = [3, 1]\nseed = 9\ncheckpoint = 'saved'\nno_drop_last = true";
    // The launcher splits flags at spaces, so the shell adds this one.
    let run = |flags: &str| {
        folder.alone(flags).after("set -- \"$@\" --config 'odd [1]/plan.toml'").json()
    };

    for text in [plan.to_owned(), format!("\u{feff}\r\n{}\r\n", plan.replace('\n', "\r\n"))] {
        folder.write("odd [1]/plan.toml", text);
        let report = run("");
        assert_eq!(report["steps"], 30);
        assert_eq!(report["seed"], 9);
        assert_eq!(report["validation"]["targets"], 199);
        std::fs::remove_file(folder.path("odd [1]/saved/checkpoint.json")).unwrap();
    }
    let report = run("run --seed 1234 --train-iters 3 --train-iters 7");
    assert_eq!(report["steps"], 7);
    assert_eq!(report["seed"], 1234);
}

#[test]
fn a_bad_plan_file_is_named_with_its_line() {
    let folder = Folder::new();
    for (text, reason) in [
        ("seed = 1\nseq_lenght = 4", "`seq_lenght`; did you mean `seq_length`?"),
        ("seed = 1\ncheckpont = 4", "did you mean `checkpoint`?"),
        ("seed = 1\nseq_length = '4'", "expected usize"),
        ("epochs = 1\nseed = -1", "from 0 up"),
        ("seed = 1\nsave_interval = 1.5", "expected u64"),
        ("seed = 1\nsplit = 99,1", "split"),
        ("seed = 1\ndata_path = []", "the list is empty"),
    ] {
        folder.write("plan.toml", text);
        folder.alone("--config plan.toml").finish().fails(2, &["plan.toml", "line 2", reason]);
    }
    folder.write("plan.toml", "\r\n");
    folder.alone("--config plan.toml").finish().fails(2, &["plan.toml", "it is empty"]);
    folder.alone("--config absent.toml").finish().fails(2, &["absent.toml", "No such file"]);
}

#[test]
fn bad_settings_exit_with_2_and_name_the_flag() {
    let folder = Folder::with_corpus(100);
    for flags in [
        "--seq-length 0",
        "--seq-length 99999999999",
        "--micro-batch-size 99999999",
        "--global-batch-size 0",
        "--seed -1",
        "--epochs 0",
        "--epochs 2 --train-iters 3",
        "--start-step 4",
        "--stop-step 1 --start-step 2",
        "--split 1,1 --valid-data-path corpus",
        "--split 1,-1",
        "--eval-samples 5",
        "--eval-interval 5",
        "--save-interval 5",
        "--vocab-size 99999999999",
        "--timeout 0",
        "--step-time-ms nan",
        "--threads 100000",
        "--prefetch 0",
        "--tensor-model-parallel-size 2",
        "--no-such-flag",
    ] {
        let flag = flags.split(' ').next().unwrap();
        folder.alone(&format!("{SMALL} {flags}")).finish().fails(2, &[flag]);
    }
}

#[test]
fn validation_at_intervals_leaves_training_alone() {
    let folder = Folder::with_corpus(500);
    let run = |flags: &str| {
        let report = folder.alone(&format!("{SMALL} --split 8,2 --trace t {flags}")).json();
        (report["validation"].clone(), folder.trace("t").0.remove(0))
    };
    let (plain_loss, plain) = run("");
    let (loss, lines) = run("--eval-interval 4");
    let of = |phase: &str, lines: &[Line]| -> Vec<_> {
        lines.iter().filter(|line| line.phase == phase).cloned().collect()
    };
    assert_eq!(loss, plain_loss);
    assert_eq!(of("train", &lines), of("train", &plain));
    // After steps 4, 8 and 12, the last of which is also the closing one.
    assert_eq!(of("valid", &lines), [&of("valid", &plain)[..]; 3].concat());

    assert!(run("--stop-step 11").0.is_null());
    let (subset, lines) = run("--eval-samples 5 --eval-interval 6");
    let two_validations = of("valid", &lines);
    assert_eq!(subset["samples"], 5);
    assert_eq!(two_validations[..8], two_validations[8..]);
}

#[test]
fn with_no_training_the_loss_is_that_of_a_uniform_guess() {
    let folder = Folder::with_corpus(100);
    folder.megatron("wide", Dtype::Int32, &[&[70_000; 9]]);
    for (name, vocab_size) in [("corpus", 65_536f64), ("wide", 262_144.0)] {
        let report = folder.alone(&format!("--valid-data-path {name} --train-iters 0")).json();
        assert!((report["validation"]["loss"].as_f64().unwrap() - vocab_size.ln()).abs() < 1e-12);
        assert_eq!(report["validation"]["sources"]["0"]["loss"], report["validation"]["loss"]);
    }
}

#[test]
fn a_checkpoint_overrides_the_start_step_and_a_random_seed() {
    let folder = Folder::with_corpus(500);
    let flags = format!("{SMALL} --checkpoint saved --seed random --start-step 2 --vocab-size 500");
    let first = folder.alone(&format!("{flags} --stop-step 5")).json();
    let second = folder.alone(&flags).json();
    assert_eq!(first["steps"], 3);
    assert_eq!(second["steps"], 10);
    assert_eq!(first["seed"], second["seed"]);
    assert_eq!(folder.alone(&flags).json()["steps"], 0);
    folder.alone(&format!("{flags} --vocab-size 600")).finish().fails(2, &["--vocab-size", "500"]);
}

#[test]
fn inspect_sums_the_headers() {
    let folder = Folder::with_corpus(95);
    folder.raw("raw.bin", Dtype::Uint32, 0..7);
    let facts = |flags| {
        let found = folder.alone(flags).json();
        json!(["format", "dtype", "shards", "tokens", "documents"].map(|key| found[key].clone()))
    };
    assert_eq!(
        facts("inspect --data-path corpus.bin corpus.idx"),
        json!(["megatron", "uint16", 1, 95, 10])
    );
    assert_eq!(
        facts("inspect --data-path raw.bin --dtype uint32"),
        json!(["raw", "uint32", 1, 7, null])
    );
    assert_eq!(
        facts("inspect --data-path . --dtype uint32"),
        json!(["mixed", "mixed", 2, 102, null])
    );
}

#[test]
fn a_log_gets_progress_lines_and_stdout_the_table() {
    let folder = Folder::with_corpus(500);
    let finished = folder.alone(&format!("{SMALL} --step-time-ms 80")).on_mpis_defaults().finish();
    assert!(
        finished.stderr.lines().all(|line| line.starts_with("[rank 0] ")),
        "{}",
        finished.stderr
    );
    assert_mentions(finished.stderr, &["/15 (", "tokens/s", "left"]);
    assert_mentions(
        finished.stdout,
        &["tokens/s", "waited", "took 15 steps", "4 samples left over"],
    );
}

#[test]
fn help_has_examples_and_only_the_commands_own_flags() {
    let help = |flags| Folder::new().alone(flags).finish().stdout;
    assert_mentions(help("--help"), &["Examples:", "mpirun -n 8", "--checkpoint", "Exit status"]);
    let inspects_help = help("inspect --help");
    assert!(inspects_help.contains("--dtype") && !inspects_help.contains("--seed"));
}
