//! The binary's flags, plan-file keys and JSON keys.

use std::collections::BTreeSet;
use std::fs;

use pretrain_loader::Dtype;
use serde_json::{Value, json};

use super::{STORED, assert_nothing_is_lost};
use crate::support::*;

const COMMANDS: [&str; 8] =
    ["run", "bench", "plan", "show", "find", "inspect", "verify", "prepare"];

#[test]
fn every_released_flag_has_its_values_and_default() {
    let folder = Folder::new();
    let mut today = BTreeSet::new();
    for command in COMMANDS {
        let help = folder.alone(&format!("{command} --help")).finish().stdout;
        today.extend(flags_in(&help).iter().map(|flag| format!("{command} {flag}")));
    }
    assert_nothing_is_lost("flags.txt", &today);
}

/// Each flag with its value's name, and then with each of its choices and its default.
fn flags_in(help: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut flag = "";
    for line in help.lines().take_while(|line| *line != "Examples:") {
        let text = line.trim();
        if line.starts_with("      --") || line.starts_with("  -") {
            // Where no flag has a long description, the short one is on the same line.
            flag = text.split("  ").next().unwrap();
            found.push(flag.to_owned());
        } else if let Some((choice, _)) =
            text.strip_prefix("- ").and_then(|rest| rest.split_once(':'))
        {
            found.push(format!("{flag} may be {choice}"));
        } else if text.starts_with("[default: ") {
            found.push(format!("{flag} {text}"));
        } else if let Some(choices) = text.strip_prefix("[possible values: ") {
            let choices = choices.trim_end_matches(']').split(", ");
            found.extend(choices.map(|choice| format!("{flag} may be {choice}")));
        }
    }
    found
}

#[test]
fn every_released_plan_file_key_is_read() {
    let folder = Folder::new();
    let plan = fs::read_to_string(format!("{STORED}/plan.toml")).unwrap();
    let complaint = |plan: &str| {
        folder.write("plan.toml", plan);
        folder.alone("inspect --config plan.toml").finish()
    };
    // No run can have every key, but only a key or value that cannot be read is the file's fault.
    let conflict = complaint(&plan);
    assert!(conflict.status == Some(2) && !conflict.stderr.contains("plan.toml"), "{conflict:?}");
    complaint(&format!("unknown = 1\n{plan}")).fails(2, &["plan.toml", "unknown"]);
}

#[test]
fn every_released_json_key_has_its_type() {
    const TOKENS: &str = "--data-path web --seq-length 4 --global-batch-size 4 --split 3,1";
    const RECORDS: &str =
        "--data-path audio_0.tar --manifest manifest_0.json --global-batch-size 4";
    const TEXT: &str = "--tokenizer words.json";

    let folder = Folder::new();
    folder.skewed("web", Dtype::Uint16, 200, 10);
    folder.nemo(1);
    folder.write("text.jsonl", "{\"text\": \"word\"}\n");
    let vocab: serde_json::Map<_, _> = (0..500).map(|id| (format!("w{id}"), id.into())).collect();
    let model = json!({"type": "WordLevel", "vocab": vocab, "unk_token": "w0"});
    folder.write("words.json", json!({"version": "1.0", "model": model}).to_string());

    let mut today = BTreeSet::new();
    for flags in [
        format!("run {TOKENS} --reset-position-ids --trace tokens"),
        format!("run {RECORDS} --trace records"),
        format!("bench {TOKENS} --seconds 0.01"),
        format!("plan {TOKENS} --world-size 2 --epochs 2 --skip-steps 1"),
        format!("show {TOKENS} {TEXT} --world-size 2 --step 0 --reset-position-ids"),
        format!("show {RECORDS} --step 0"),
        format!("find {TOKENS} --document 1"),
        "inspect --data-path web --valid-data-path web".to_owned(),
        format!("inspect {TEXT} --data-path text.jsonl"),
        "verify --data-path web --vocab-size 1".to_owned(),
        format!("prepare {TEXT} --input text.jsonl --output-prefix out --append-eod --eod-token 1"),
    ] {
        let finished = folder.alone(&format!("{flags} --json")).finish();
        let report = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
        add_keys(flags.split(' ').next().unwrap(), &report, &mut today);
    }
    for trace in ["tokens", "records"] {
        let lines = folder.read(&format!("{trace}/rank-0.jsonl"));
        for line in serde_json::Deserializer::from_slice(&lines).into_iter() {
            add_keys("trace", &line.unwrap(), &mut today);
        }
    }
    assert_nothing_is_lost("json-keys.txt", &today);
}

/// Adds a line such as `run.ranks[].host: string` for each value within `value`.
fn add_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                add_keys(&format!("{path}[]"), item, keys);
            }
            "list"
        }
        Value::Object(members) => {
            for (key, member) in members {
                add_keys(&format!("{path}.{key}"), member, keys);
            }
            "object"
        }
    };
    keys.insert(format!("{path}: {kind}"));
}
