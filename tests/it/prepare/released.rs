//! What releases have prepared, as `stored/` keeps it. People tokenize once and add to that
//! corpus for years, so the same text must keep giving the same files, which mix with the old.

use pretrain_loader::DataSummary;

use super::*;

/// Prepares `lines`, and compares the files that end in `suffixes`, the tokens' first.
#[track_caller]
fn check(name: &str, lines: &[Value], suffixes: &[&str]) {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    folder.alone(&format!("prepare --input a.jsonl --bos-token 998 {FLAGS}")).json();
    let made = |suffix: &str| folder.read(&format!("out_text_document.{suffix}"));
    let stored =
        |suffix: &str| std::fs::read(format!("{STORED}/prepared-v1/{name}.{suffix}")).unwrap();
    for suffix in suffixes {
        assert_eq!(made(suffix), stored(suffix), "{name}.{suffix}");
    }
    let [now, then] = [made("prepared"), stored("prepared")].map(|record| {
        let mut record: Value = serde_json::from_slice(&record).unwrap();
        // It depends on the input's path and date.
        record["made_from"].take();
        // It is new, and the release passes over it.
        record["contents"].take();
        record
    });
    assert_eq!(now, then);

    let mut settings = folder.settings();
    let tokens = suffixes[0];
    settings.data_path = folder.names(&[
        &format!("{STORED}/prepared-v1/{name}.{tokens}"),
        &format!("out_text_document.{tokens}"),
    ]);
    let shards = DataSummary::read(&settings).unwrap().shards;
    assert_eq!(
        shards.iter().map(|shard| shard.tokens).sum::<u64>(),
        2 * then["tokens"].as_u64().unwrap()
    );
}

#[test]
fn text_gives_the_released_files() {
    let lines = ["w1 w2 w3", "", "w500 unknown"].map(|text| json!({ "text": text }));
    check("text", &lines, &["bin", "idx"]);
}

#[test]
fn pairs_give_the_released_files() {
    let lines = [json!({ "prompt": "w1 w2", "chosen": "w3 w4", "rejected": "w5" })];
    check("pairs", &lines, &["ds", "ds.index", "ds.loss", "ds.metadata"]);
}

/// The stored states hold fingerprints of what these files give, so they must never change.
fn text_data() -> Folder {
    let folder = Folder::with_model();
    let tokens = |seed: i64| skewed_tokens(1 + seed as usize * 7 % 9, seed);
    let text = |seed: i64| words(&tokens(seed));
    let turn = |role: &str, seed: i64| json!({ "role": role, "content": text(seed) });
    let write = |name: &str, record: &dyn Fn(i64) -> Value| {
        folder.write_records(name, &Vec::from_iter((1..=40).map(|nth| record(4 * nth))));
    };
    write("text.jsonl", &|seed| json!({ "text": text(seed) }));
    write("prompts.jsonl", &|seed| json!({ "answer": seed, "prompt": text(seed) }));
    write("alpaca.jsonl", &|seed| json!({ "instruction": text(seed), "output": text(seed + 1) }));
    write("chat.jsonl", &|seed| {
        let roles = ["user", "assistant", "user", "assistant"];
        let turns = roles.iter().zip(seed..).map(|(role, seed)| turn(role, seed));
        json!({ "messages": Vec::from_iter(turns) })
    });
    write("pairs.jsonl", &|seed| {
        let [chosen, rejected] = [1, 2].map(|more| [turn("assistant", seed + more)]);
        json!({ "chosen": chosen, "prompt": [turn("user", seed)], "rejected": rejected })
    });
    write("tokens.jsonl", &|seed| {
        let ids = [tokens(seed), tokens(seed + 1)].concat();
        let mask = Vec::from_iter((0..ids.len()).map(|at| u8::from(at >= tokens(seed).len())));
        json!({ "input_ids": ids, "loss_mask": mask })
    });
    folder
}

#[test]
fn stored_runs_of_text_give_their_batches_from_the_start_and_from_their_states() {
    check_stored_runs(&text_data(), &["runs-of-text-v2"], 7);
}
