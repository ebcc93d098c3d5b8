//! GPT-2 from the hub, against what Megatron's own builder wrote.

use super::*;

#[test]
#[ignore = "needs the fixtures and the hub"]
fn the_corpus_gives_megatrons_bytes_on_any_ranks_and_after_a_kill() {
    let folder = Folder::new();
    for suffix in ["bin", "idx"] {
        let megatrons = fixtures().join(format!("megatron/corpus_text_document.{suffix}"));
        folder.write(&format!("expected.{suffix}"), std::fs::read(megatrons).unwrap());
    }
    let corpus = fixtures().join("corpus.jsonl");
    let flags = format!("--input {} {GPT_2} --append-eod --output-prefix out", corpus.display());
    let prepare = |ranks| folder.on_ranks(ranks, &format!("prepare {flags}")).json();
    for ranks in [1, 3] {
        prepare(ranks);
        folder.take_expected();
    }
    folder.kill_prepare(&flags, 25_000);
    assert_resumed(&prepare(2));

    let [record, released] = [folder.read("out_text_document.prepared"), RELEASED.into()]
        .map(|bytes| serde_json::from_slice::<Value>(&bytes).unwrap());
    assert_eq!(record["tokenizer_fingerprint"], released["tokenizer_fingerprint"]);
    folder.take_expected();
}

const RELEASED: &str = include_str!("../stored/text-v1.prepared");

#[test]
#[ignore = "needs the fixtures and the hub"]
fn show_prints_the_corpus() {
    let prefix = fixtures().join("megatron/corpus_text_document");
    let flags = format!(
        "show --data-path {} {GPT_2} --step 0 --order sequential --seq-length 16",
        prefix.display()
    );
    let text = "First Citizen:\nBefore we proceed any further, hear me speak.<|endoftext|>All";
    assert_eq!(Folder::new().alone(&flags).json()["text"][0], text);
}
