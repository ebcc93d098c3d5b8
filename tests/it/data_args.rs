//! Megatron's other ways to name the data, and its other settings.

use serde_json::{Value, json};

use crate::support::*;

const PLAN: &str = "--seq-length 4 --global-batch-size 4 --train-iters 6";

fn with_three_prefixes() -> Folder {
    let folder = Folder::new();
    for (prefix, first) in [("web", 0), ("code", 100), ("held", 200)] {
        folder.documents(prefix, first, &[30, 20, 9]);
    }
    folder
}

fn trace(folder: &Folder, data: &str) -> Vec<u8> {
    folder.on_ranks(2, &format!("{PLAN} {data} --trace trace")).json();
    folder.read("trace/rank-0.jsonl")
}

#[test]
fn every_way_to_name_a_blend_gives_the_same_run() {
    let folder = with_three_prefixes();
    let expected = trace(&folder, "--data-path 0.7 web 0.3 code --valid-data-path held");
    folder.write("args", "\u{feff}0.7 web\r\n\r\n0.3\tcode\r\n");
    folder.write(
        "text.json",
        json!({"train": "0.7 web 0.3 code", "valid": "held", "test": "none"}).to_string(),
    );
    folder.write(
        "list.json",
        json!({"train": ["0.7", "web", 0.3, "code"], "valid": ["held"], "test": null}).to_string(),
    );
    folder.write("plans/plan.toml", "per_split_data_args_path = '../list.json'");
    folder.write("plans/other.toml", "data_path = 'nothing'\nvalid_data_path = '../held'");
    for data in [
        "--train-data-path 0.7 web 0.3 code --valid-data-path held",
        "--data-args-path args --valid-data-path held",
        "--per-split-data-args-path text.json --eval-interval 6",
        "--config plans/plan.toml",
        "--config plans/other.toml --data-args-path args",
    ] {
        assert!(trace(&folder, data) == expected, "{data}");
    }
    for command in ["inspect", "verify", "plan", "show --step 1", "find --source 1 --document 0"] {
        folder.alone(&format!("{command} {PLAN} --data-args-path args")).json();
    }
}

#[test]
fn a_blend_of_3000_prefixes_comes_from_a_file() {
    let folder = with_three_prefixes();
    folder.write("args", "1 web\n2 code\n".repeat(1500));
    let plan = folder.alone(&format!("plan {PLAN} --data-args-path args")).json();
    assert_eq!(plan["sources"].as_object().unwrap().len(), 3000);
}

#[test]
fn data_that_is_named_twice_or_not_at_all_is_refused() {
    let folder = with_three_prefixes();
    folder.write("args", "web");
    folder.write("empty", " \n");
    folder.write("splits.json", r#"{"train": "web", "validation": "held"}"#);
    let cases: [(&str, &[&str]); 9] = [
        (
            "--data-path web --train-data-path code",
            &["--data-path and --train-data-path", "only one"],
        ),
        ("--data-args-path args --data-path web", &["--data-path and --data-args-path"]),
        ("--train-data-path web --split 9,1", &["--train-data-path", "--split"]),
        ("--per-split-data-args-path splits.json --valid-data-path held", &["--valid-data-path"]),
        (
            "--per-split-data-args-path splits.json",
            &["splits.json", "`validation`", "expected JSON"],
        ),
        ("--data-args-path empty", &["--data-args-path empty: it is empty"]),
        ("--data-args-path absent", &["--data-args-path absent", "No such file"]),
        ("--manifest m.json", &["--manifest", "give --data-path"]),
        (
            "--data-path web --valid-manifest m.json",
            &["--valid-manifest", "give --valid-data-path"],
        ),
    ];
    for (flags, parts) in cases {
        folder.alone(&format!("{PLAN} {flags}")).finish().fails(2, parts);
    }
}

/// Megatron asks for ceil(quota × (1 + surplus)) samples, and takes as many epochs as that needs.
#[test]
fn the_surplus_decides_megatrons_epochs_and_is_part_of_the_past() {
    let folder = with_three_prefixes();
    let run = |more: &str| {
        let flags = format!("{PLAN} --order megatron --data-path 1 web 1 code {more} --json");
        folder.alone(&flags).finish()
    };
    let state = || {
        serde_json::from_slice::<Value>(&folder.read("run/checkpoint.json")).unwrap()["state"]
            .take()
    };
    let first_repeat = |more: &str| {
        let flags = format!("plan {PLAN} --order megatron --data-path 1 web 1 code {more}");
        folder.alone(&flags).json()["sources"]["0"]["first_repeat_step"].take()
    };
    // 13 samples fit in an epoch of 14, but 48 take four, of which three are shuffled together.
    assert_eq!(first_repeat(""), Value::Null);
    assert_eq!(first_repeat("--mid-level-dataset-surplus 3"), 0);

    run("--mid-level-dataset-surplus 3 --checkpoint run --stop-step 2").json(0);
    assert_eq!(state()["version"], 2);
    run("--checkpoint run").fails(2, &["--mid-level-dataset-surplus was 3 and is now 0.005"]);
    run("--mid-level-dataset-surplus 3 --checkpoint run").json(0);

    std::fs::remove_dir_all(folder.path("run")).unwrap();
    run("--mid-level-dataset-surplus 0.005 --checkpoint run").json(0);
    assert_eq!(state()["version"], 1);
    run("--mid-level-dataset-surplus -1").fails(2, &["--mid-level-dataset-surplus is -1"]);
}
