//! `plan`, `show` and `find`, as commands.

use pretrain_loader::Dtype;
use serde_json::{Value, json};

use crate::support::*;

const PLAN: &str = r#"
seq_length = 4
global_batch_size = 6
train_iters = 30
reset_position_ids = true
skip_steps = "3"
[source."a<b"]
path = "web"
[source.code]
path = "code"
[[stage]]
from_step = 10
weights = { code = 3 }
global_batch_size = 12
"#;

fn planned() -> Folder {
    let folder = Folder::new();
    folder.documents("web/0", 0, &[10; 30]);
    folder.documents("web/1", 300, &[7; 43]);
    folder.documents("code", 1000, &[3; 81]);
    folder.write("plan.toml", PLAN);
    folder
}

#[test]
fn plan_counts_what_each_source_and_stage_gives() {
    let folder = planned();
    let plan = folder.alone("plan --config plan.toml --world-size 3 --svg mix.svg").json();
    assert_eq!(
        [&plan["steps"], &plan["total_steps"], &plan["samples"], &plan["tokens"]],
        [29, 30, 300, 1200]
    );
    let code = &plan["sources"]["code"];
    assert_eq!(
        [&code["samples"], &code["samples_per_pass"], &code["leftover_tokens"]],
        [210, 60, 2]
    );
    assert_eq!([&code["passes"], &code["first_repeat_step"]], [3.5, 13.0]);
    assert_eq!(plan["sources"]["a<b"]["first_repeat_step"], Value::Null);
    assert_eq!(plan["stages"][1]["sources"]["code"]["share"], 0.75);
    assert_eq!(plan["world_sizes"], json!([1, 2, 3, 6]));
    assert_mentions(
        String::from_utf8(folder.read("mix.svg")).unwrap(),
        &["<svg", "a&lt;b (0.60 passes)", "<circle"],
    );

    folder
        .alone("plan --config plan.toml --world-size 4")
        .finish()
        .fails(2, &["rank counts that fit: 1, 2, 3, 6"]);
    folder.alone("plan --config plan.toml --svg code.bin").finish().fails(2, &[".svg"]);
    let epochs = folder
        .alone("plan --data-path code --seq-length 4 --global-batch-size 8 --epochs 3")
        .json();
    assert_eq!([&epochs["steps"], &epochs["samples"], &epochs["leftover_samples"]], [21, 168, 12]);
}

#[test]
fn show_is_the_trace_with_spans_and_ranks_and_find_leads_back() {
    let folder = planned();
    folder.on_ranks(2, "--config plan.toml --micro-batch-size 3 --trace t").json();
    let trace = folder.trace("t").steps("train");
    let finished =
        folder.alone("show --config plan.toml --step 3-4,12 --world-size 2 --json").finish();
    let shown: Vec<Value> =
        finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        json!(shown.iter().map(|step| &step["skipped"]).collect::<Vec<_>>()),
        json!([true, false, false])
    );
    assert_eq!(shown[1]["ranks"], json!([0, 0, 0, 1, 1, 1]));

    let line: Line = serde_json::from_value(shown[2].clone()).unwrap();
    assert_eq!(line.rows().collect::<Vec<_>>(), trace[&12]);
    for (row, spans) in shown[2]["spans"].as_array().unwrap().iter().enumerate() {
        let span = &spans[0];
        let files = [("web/0.bin", 0, 0, 10), ("web/1.bin", 300, 30, 7), ("code.bin", 1000, 0, 3)];
        let (_, first_token, first_document, len) =
            files.into_iter().find(|file| span["file"] == file.0).unwrap();
        let start = span["start"].as_i64().unwrap();
        assert_eq!(
            (line.tokens[row][0], &span["document"]),
            (first_token + start, &json!(first_document + start / len))
        );

        let source = span["source"].as_str().unwrap();
        let document = &span["document"];
        let found = folder
            .alone(&format!("find --config plan.toml --source {source} --document {document}"))
            .json();
        assert!(
            found["rows"]
                .as_array()
                .unwrap()
                .iter()
                .any(|place| place["step"] == 12 && place["row"] == row)
        );
    }
    assert_mentions(
        folder.alone("show --config plan.toml --step 12").finish().stdout,
        &["step 12: 12 rows, 48 targets", "code.bin"],
    );
}

#[test]
fn a_checkpoint_gives_them_the_seed_and_they_leave_it_alone() {
    let folder = planned();
    let flags = "--config plan.toml --seed random --checkpoint saved";
    folder.alone(&format!("show {flags} --step 0")).finish().fails(2, &["--seed is random"]);
    assert!(!folder.path("saved").exists());
    folder.alone(&format!("{flags} --stop-step 2 --trace t")).json();
    let line: Line =
        serde_json::from_value(folder.alone(&format!("show {flags} --step 1")).json()).unwrap();
    assert_eq!(line.rows().collect::<Vec<_>>(), folder.trace("t").steps("train")[&1]);
}

#[test]
fn find_numbers_raw_tokens_by_their_separator() {
    let folder = Folder::new();
    folder.raw("raw.bin", Dtype::Uint16, (1..=41).map(|token| token % 10));
    let flags = "find --data-path raw.bin --dtype uint16 --seq-length 4 --global-batch-size 1 --order sequential";
    let found = folder.alone(&format!("{flags} --eod-token 0 --document 1 --epochs 2")).json();
    assert_eq!(found["steps"], json!([2, 3, 4, 12, 13, 14]));
    folder.alone(&format!("{flags} --document 1")).finish().fails(2, &["--eod-token"]);
}

#[test]
fn questions_with_no_answer_say_why() {
    let folder = planned();
    let refusals: [(&str, &[&str]); 6] = [
        ("show", &["--step"]),
        ("show --step 30", &["30 steps"]),
        ("show --step 1 --world-size 0", &["--world-size"]),
        ("find --document 1", &["--source", "a<b, code"]),
        ("find --source code", &["--document"]),
        ("find --source code --document 81", &["81 known documents"]),
    ];
    for (flags, parts) in refusals {
        folder.alone(&format!("{flags} --config plan.toml")).finish().fails(2, parts);
    }
    let held_out =
        folder.alone("find --config plan.toml --split 1,1 --source code --document 80").finish();
    assert_mentions(held_out.stdout, &["--split leaves it out"]);
}
