//! Mixtures, stages and skips, through the binary.

use std::collections::BTreeMap;

use pretrain_loader::Dtype;
use serde_json::json;

use crate::support::*;

const PLAN: &str = r#"
seq_length = 4
global_batch_size = 6
train_iters = 150
[source.b]
path = "b.bin"
dtype = "uint32"
[source.a]
path = "a"
"#;

/// `a` has 550 samples, and `b` has 350 of wider tokens.
fn two_sources() -> Folder {
    let folder = Folder::new();
    let tokens: Vec<_> = (0..2201).collect();
    folder.megatron("a", Dtype::Uint16, &tokens.chunks(10).collect::<Vec<_>>());
    folder.raw("b.bin", Dtype::Uint32, 100_000..101_401);
    folder.write("plan.toml", PLAN);
    folder
}

/// Each source's samples, in the order drawn.
fn draws(steps: BTreeMap<u64, Vec<TracedRow>>) -> [Vec<i64>; 2] {
    let (a, b) = steps
        .into_values()
        .flatten()
        .map(|row| row.0[0])
        .partition::<Vec<_>, _>(|&token| token < 100_000);
    [a, b].map(|firsts| firsts.into_iter().map(|token| token % 100_000 / 4).collect())
}

#[test]
fn a_stage_added_at_a_resume_leaves_each_source_where_it_was() {
    let folder = two_sources();
    folder.alone("--config plan.toml --train-iters 200 --trace unchanged").json();
    folder
        .on_ranks(2, "--config plan.toml --stop-step 100 --checkpoint saved --trace first")
        .json();
    folder.write("plan.toml", format!("{PLAN}[[stage]]\nfrom_step = 100\nweights = {{ a = 2 }}"));
    folder.on_ranks(3, "--config plan.toml --checkpoint saved --trace second").json();
    folder.alone("--config plan.toml --trace planned").json();

    let steps = |name| folder.trace(name).steps("train");
    let [a, b] = draws(steps("unchanged"));
    let [first_a, first_b] = draws(steps("first"));
    assert_eq!([first_a, first_b], [&a[..300], &b[..300]]);
    assert_eq!(draws(steps("second")), [&a[300..500], &b[300..400]]);
    assert_eq!(steps("planned"), steps("first").into_iter().chain(steps("second")).collect());

    let sorted = |pass: &[i64]| pass.iter().copied().collect::<std::collections::BTreeSet<_>>();
    assert!(sorted(&a[..550]).into_iter().eq(0..550) && sorted(&b[..350]).into_iter().eq(0..350));
    assert_ne!(b[..50], b[350..400]);
}

#[test]
fn flags_and_files_name_the_same_mixture_in_any_order() {
    let folder = two_sources();
    let flags = "--seq-length 4 --global-batch-size 6 --train-iters 20 --dtype uint32";
    folder.alone(&format!("{flags} --data-path 0.7 a 0.3 b.bin --trace flags")).json();
    folder.write(
        "tables.toml",
        "[source.1]\npath = 'b.bin'\nweight = 3\n[source.0]\npath = 'a'\nweight = 7",
    );
    folder.write("list.toml", "data_path = [0.7, 'a', 0.3, 'b.bin']");
    for file in ["tables", "list"] {
        folder.alone(&format!("{flags} --config {file}.toml --trace {file}")).json();
        assert_eq!(folder.trace(file).0, folder.trace("flags").0);
    }
    assert_eq!(draws(folder.trace("flags").steps("train")).map(|drawn| drawn.len()), [84, 36]);
}

#[test]
fn sources_come_and_go_and_the_batch_ramps() {
    let folder = two_sources();
    folder.documents("c", 50_000, &[401]);
    folder.alone("--config plan.toml --stop-step 10 --checkpoint saved").json();
    let later = "[source.aa]\npath = 'c'\nweight = 0\n[[stage]]\nfrom_step = 12\nglobal_batch_size = 8\n\
                 [[stage]]\nfrom_step = 10\nweights = { aa = 3, b = 0 }\nglobal_batch_size = 4";
    folder.write("plan.toml", format!("{PLAN}{later}"));
    // Steps of 6 would not fit 4 ranks, but they are in the past.
    folder.on_ranks(4, "--config plan.toml --stop-step 14 --checkpoint saved --trace t").json();
    let steps = folder.trace("t").steps("train");
    assert_eq!(steps.values().map(Vec::len).collect::<Vec<_>>(), [4, 4, 8, 8]);
    let from = |tokens: std::ops::Range<i64>| {
        steps.values().flatten().filter(|row| tokens.contains(&row.0[0])).count()
    };
    assert_eq!([from(0..50_000), from(50_000..100_000)], [6, 18]);
}

#[test]
fn rewriting_the_past_is_refused() {
    let folder = two_sources();
    folder.alone("--config plan.toml --stop-step 10 --checkpoint saved").json();
    let refusals: [(&str, &[&str]); 5] = [
        ("[[stage]]\nfrom_step = 9\nweights = { a = 3 }", &["from step 9", "a = 0.5", "a = 0.75"]),
        ("[[stage]]\nfrom_step = 4\nglobal_batch_size = 2", &["from step 4", "was 6 and is now 2"]),
        ("[source.c]\npath = 'a'", &["c = 0", "c = 0.333"]),
        ("weight = 0", &["a = 0.5", "a = 0,"]),
        ("[[stage]]\nfrom_step = 20\nweights = { web = 1 }", &["source web", "a, b"]),
    ];
    for (change, parts) in refusals {
        folder.write("changed.toml", format!("{PLAN}{change}"));
        folder.alone("--config changed.toml --checkpoint saved").finish().fails(2, parts);
    }
    let skipping = "--config plan.toml --checkpoint saved --skip-steps 8-12";
    folder.alone(skipping).finish().fails(2, &["step 8 was taken"]);
    folder.write(
        "same.toml",
        format!("{PLAN}[[stage]]\nfrom_step = 3\nweights = {{ a = 5, b = 5 }}"),
    );
    assert_eq!(folder.alone("--config same.toml --checkpoint saved").json()["steps"], 140);
}

#[test]
fn skips_survive_restarts_with_or_without_the_flag() {
    let folder = two_sources();
    let flags = "--config plan.toml --train-iters 12";
    folder.alone(&format!("{flags} --trace all")).json();
    let mut expected = folder.trace("all").steps("train");
    expected.retain(|step, _| !(5..=7).contains(step));

    let mut joined = BTreeMap::new();
    for (ranks, more, steps) in [
        (2, "--skip-steps 5-7 --stop-step 3", 3),
        (3, "--stop-step 6", 2),
        (1, "--skip-steps 5-7", 4),
    ] {
        let report =
            folder.on_ranks(ranks, &format!("{flags} --checkpoint saved --trace t {more}")).json();
        assert_eq!([&report["steps"], &report["skipped_steps"]], [steps, 3]);
        joined.extend(folder.trace("t").steps("train"));
    }
    assert_eq!(joined, expected);
}

#[test]
fn what_falls_due_in_skipped_steps_is_still_done() {
    let folder = two_sources();
    let flags =
        "--config plan.toml --train-iters 12 --skip-steps 3-4,10-11 --split 9,1 --eval-interval 4";
    let finished = folder.alone(flags).finish();
    let validated = finished.stderr.lines().filter_map(|line| line.split_once(": validation loss"));
    let steps: Vec<_> = validated.map(|(front, _)| front.rsplit(' ').next().unwrap()).collect();
    assert_eq!(steps, ["6", "8", "12"]);
}

#[test]
fn validation_reports_each_source_and_the_total() {
    let folder = two_sources();
    let flags = "--config plan.toml --train-iters 0 --split 9,1 --vocab-size 200000";
    let validation = &folder.on_ranks(3, flags).json()["validation"];
    let counts = |loss: &serde_json::Value| json!([loss["targets"], loss["samples"]]);
    let parts = [validation, &validation["sources"]["a"], &validation["sources"]["b"]];
    assert_eq!(parts.map(counts), [json!([349, 88]), json!([210, 53]), json!([139, 35])]);
    assert!(
        parts.iter().all(|part| (part["loss"].as_f64().unwrap() - 200_000f64.ln()).abs() < 1e-12)
    );

    let capped = &folder.on_ranks(2, &format!("{flags} --eval-samples 40")).json()["validation"];
    assert_eq!([&capped["sources"]["a"]["samples"], &capped["sources"]["b"]["samples"]], [40, 35]);
}

#[test]
fn a_mixture_that_cannot_be_drawn_is_refused() {
    let folder = two_sources();
    folder.documents("short", 0, &[3]);
    let refusals: [(&str, &[&str]); 5] = [
        ("1 a 1 a", &["--train-iters"]),
        ("0 a 0 a --train-iters 5", &["every source has the weight 0"]),
        ("1 a -2 a --train-iters 5", &["source 1", "-2"]),
        ("1 a 2 --train-iters 5", &["source 1 has no path"]),
        ("1 a 1 short --train-iters 5", &["source 1", "3 tokens"]),
    ];
    for (flags, parts) in refusals {
        folder.alone(&format!("--seq-length 4 --data-path {flags}")).finish().fails(2, parts);
    }
}

#[test]
#[cfg(feature = "mpi")]
fn a_rank_with_other_weights_is_named() {
    let folder = two_sources();
    let flags = |weight| {
        format!("--seq-length 4 --global-batch-size 6 --train-iters 5 --data-path 1 a {weight} a")
    };
    let finished = folder.mpirun(2, &flags(1)).and(1, &flags(2)).finish();
    finished.fails(2, &["weights", "rank 2 on", "has 1 = 2", "has 1 = 1"]);
}

#[test]
fn a_folder_named_by_a_number_is_not_lost_as_a_weight() {
    let folder = Folder::new();
    folder.documents("2023/a", 0, &[41]);
    folder.documents("2024/a", 0, &[41]);
    for command in ["run", "inspect", "verify"] {
        let refused = folder.alone(&format!("{command} --data-path 2023 2024")).finish();
        refused.fails(2, &["./2023", "+2023"]);
    }
    assert_eq!(folder.alone("inspect --data-path ./2023 2024").json()["shards"], 2);
    assert_eq!(folder.alone("inspect --data-path +2023 2024").json()["shards"], 1);
}

#[test]
fn a_source_that_short_stages_starve_is_named() {
    let folder = two_sources();
    let log = |steps_apart| {
        let stage = |step| format!("[[stage]]\nfrom_step = {step}\nweights.a = {}\n", 100 + step);
        let stages: String = (0..150).step_by(steps_apart).map(stage).collect();
        folder.write("plan.toml", format!("{PLAN}{stages}"));
        folder.alone("plan --config plan.toml").finish().stderr
    };
    assert_mentions(log(1), &["too short", "b gets 0 samples of its 5"]);
    assert_eq!(log(75), "");
}

#[test]
fn the_log_tells_of_repeats_and_of_skips_that_were_not_given() {
    let folder = two_sources();
    let run = |flags| folder.alone(&format!("--config plan.toml --checkpoint saved {flags}"));
    let first = run("--skip-steps 10-200 --stop-step 3").finish().stderr;
    assert_mentions(first, &["1 source, most of all b, with 1.286 passes", "past the end"]);
    assert_mentions(run("--skip-steps 10-20").finish().stderr, &["saved skips", "10-200"]);
}

#[test]
fn a_rank_holds_the_mixtures_of_only_the_stages_in_use() {
    let folder = Folder::new();
    folder.documents("web", 0, &[100; 10]);
    let mut plan = String::from("seq_length = 4\ntrain_iters = 2_000_000\n");
    for nth in 0..1000 {
        plan += &format!("[source.s{nth}]\npath = 'web'\n");
        let from_step = 1000 * (nth + 1);
        plan += &format!("[[stage]]\nfrom_step = {from_step}\nweights = {{ s{nth} = 2 }}\n");
    }
    folder.write("plan.toml", plan);
    let report = folder.alone("bench --config plan.toml --seconds 0.01").json();
    let mebibytes = report["private_bytes"].as_u64().unwrap() >> 20;
    assert!(mebibytes < 120, "{mebibytes} MiB");
}
