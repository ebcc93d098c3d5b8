//! `find --text`, with a tokenizer that spells a word by what lies around it.

use pretrain_loader::prepare::Tokenizer;
use pretrain_loader::{Phrase, Preview};

use super::*;

#[test]
#[ignore = "needs the hub"]
fn a_text_is_found_whatever_lies_around_it() {
    let folder = Folder::new();
    let texts = [
        "the quick brown fox jumps",
        "He said: \"the quick brown fox jumps\".",
        "bathe quick brown fox jumpsuit",
        "a quick brown fox sleeps",
        "One line.\nthe quick brown fox jumps\nAnother.",
        "the quick brown",
        "fox jumps over",
    ];
    folder.write("texts.jsonl", texts.map(|text| json!({"text": text}).to_string()).join("\n"));
    folder.alone(&format!("prepare --input texts.jsonl --output-prefix out {GPT_2}")).json();

    let mut settings = folder.settings();
    settings.data_path = folder.names(&["out_text_document"]);
    settings.tokenizer = GPT_2.split(' ').nth(1).map(Into::into);
    let preview = Preview::on_ranks(&settings, &Solo).unwrap();
    let holders = |text| -> Vec<_> {
        let phrase = Phrase::of_text(text, Tokenizer::open(&settings).unwrap()).unwrap();
        let found = preview.search(phrase, None, &Solo, |_, _| ()).unwrap();
        found.into_iter().map(|(_, document)| document).collect()
    };
    assert_eq!(holders("the quick brown fox jumps"), [0, 1, 2, 4]);
    assert_eq!(holders("fox jumps"), [0, 1, 2, 4, 6]);

    let flags = "--data-path out_text_document --seq-length 4 --global-batch-size 1 --text sleeps";
    let found = folder.on_ranks(3, &format!("find {flags} {GPT_2}")).finish().stdout;
    assert!(found.starts_with("0 3  # in step"), "{found}");
}

#[test]
fn a_text_is_normalised_as_the_data_was_and_needs_the_datas_tokenizer() {
    let folder = Folder::new();
    let mut lower_case = tokenizer(VOCAB_SIZE);
    folder.write("other.json", tokenizer(VOCAB_SIZE - 1).to_string());
    lower_case["normalizer"] = json!({"type": "Lowercase"});
    folder.write("words.json", lower_case.to_string());
    folder.write("texts.txt", "w9 w8 w7\nw1 W2 W3 w4 w5 w6\n");
    folder.alone(&format!("prepare --input texts.txt {FLAGS}")).json();

    let mut settings = folder.settings();
    settings.data_path = folder.names(&["out_text_document"]);
    settings.global_batch_size = 1;
    let preview = Preview::on_ranks(&settings, &Solo).unwrap();
    let mut search = |tokenizer| {
        settings.tokenizer = Some(folder.path(tokenizer).display().to_string());
        let phrase = Phrase::of_text("W2 W3 w4 w5", Tokenizer::open(&settings).unwrap()).unwrap();
        preview.search(phrase, None, &Solo, |_, _| ())
    };
    assert_eq!(search("words.json").unwrap(), [("0", 1)]);
    assert_mentions(search("other.json").unwrap_err(), &["was prepared with", "words.json"]);
}
