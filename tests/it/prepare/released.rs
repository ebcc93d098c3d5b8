//! What releases have prepared, as `stored/prepared-v1/` keeps it. People tokenize once and add to
//! that corpus for years, so the same text must keep giving the same files, which mix with the old.

use pretrain_loader::DataSummary;

use super::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored/prepared-v1");

/// Prepares `lines`, and compares the files that end in `suffixes`, the tokens' first.
#[track_caller]
fn check(name: &str, lines: &[Value], suffixes: &[&str]) {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    folder.alone(&format!("prepare --input a.jsonl --bos-token 998 {FLAGS}")).json();
    let made = |suffix: &str| folder.read(&format!("out_text_document.{suffix}"));
    let stored = |suffix: &str| std::fs::read(format!("{STORED}/{name}.{suffix}")).unwrap();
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
    settings.data_path = folder
        .names(&[&format!("{STORED}/{name}.{tokens}"), &format!("out_text_document.{tokens}")]);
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
