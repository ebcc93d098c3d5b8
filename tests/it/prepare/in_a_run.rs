//! Text as `--data-path`, and prepared sources side by side.

use std::time::{Duration, Instant};

use pretrain_loader::Loader;

use super::*;

const RUN: &str = "--seq-length 64 --global-batch-size 6 --split 9,1 --train-iters 20";

#[test]
fn text_is_prepared_once_while_ranks_wait_past_the_timeout_and_is_then_reused() {
    let folder = Folder::with_tokenizer();
    let documents = documents(3000);
    folder.write("a.jsonl", json_lines(&documents));
    let text =
        format!("--data-path a.jsonl --tokenizer words.json --append-eod --cache-dir c {RUN}");

    // Rank 1 alone is slow, so the others finish their chunks and then wait.
    let job = folder.on_ranks(3, &format!("{text} --timeout 4 --json"));
    let started = Instant::now();
    let slow =
        if cfg!(feature = "mpi") { "SLOW_WRITE=00000001.journal" } else { "SLOW_WRITE=.journal" };
    let first = job.with_fault(slow).finish();
    assert!(started.elapsed() > Duration::from_secs(6), "{}", first.stderr);
    assert_eq!(first.stderr.matches("tokenizing \"text\"").count(), 1, "{}", first.stderr);
    let cached = folder.list("c/text");
    assert_eq!(cached.len(), 3, "{cached:?}");

    let again = folder.on_ranks(2, &format!("{text} --json")).finish();
    assert!(!again.stderr.contains("tokenizing"), "{}", again.stderr);
    assert_eq!(folder.list("c/text"), cached);

    folder.prepare(&["a.jsonl"]).unwrap();
    let prepared = folder.alone(&format!("--data-path out_text_document {RUN}")).json();
    assert!(prepared["validation"]["loss"].as_f64().unwrap() > 0.0);
    assert_eq!(first.json(0)["validation"], prepared["validation"]);
    assert_eq!(again.json(0)["validation"], prepared["validation"]);
}

#[test]
fn text_and_tokens_keep_their_order_and_a_folder_prefers_its_tokens() {
    let folder = Folder::with_tokenizer();
    folder.write("text/1.txt", "w1");
    folder.write("text/2.jsonl.gz", gzip(r#"{"text": "w2"}"#));
    folder.write("both/a.txt", "w3");
    folder.megatron("both/a", Dtype::Uint16, &[&[4, 5]]);
    let tokens = |names: &[&str]| {
        let mut settings = folder.validating(names);
        settings.tokenizer = folder.tokenizing().tokenizer;
        settings.append_eod = true;
        settings.cache_dir = Some(folder.path("cache"));
        validation_tokens(&settings).unwrap()
    };
    assert_eq!(tokens(&["text"]), [1, EOD, 2, EOD]);
    assert_eq!(tokens(&["both"]), [4, 5]);
    assert_eq!(tokens(&["both/a.txt", "both/a", "text/*"]), [3, EOD, 4, 5, 1, EOD, 2, EOD]);
}

#[test]
fn a_bad_line_ends_a_run_on_every_rank() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", json_lines(&documents(900)) + "{}");
    let flags = format!("--data-path a.jsonl --tokenizer words.json --cache-dir c {RUN}");
    folder.on_ranks(3, &flags).finish().fails(1, &["a.jsonl: line 901: "]);
}

#[test]
fn ranks_that_name_different_text_are_refused() {
    let folder = Folder::with_tokenizer();
    for name in ["a.txt", "b.txt"] {
        folder.write(name, "w1 ".repeat(100));
    }
    for error in InProcess::run(2, |comm| {
        let mut settings = folder.tokenizing();
        settings.data_path = folder.names(&[["a.txt", "b.txt"][comm.rank()]]);
        settings.cache_dir = Some(folder.path("cache"));
        Loader::new(&settings, comm).err().unwrap()
    }) {
        assert_mentions(error, &["disagree on the text to tokenize", "a.txt", "b.txt"]);
    }
}

#[test]
fn sources_that_were_prepared_differently_are_refused_wherever_they_are_moved() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", json_lines(&documents(100)));
    folder.write("copy.json", format!("{:#}", tokenizer(VOCAB_SIZE)));
    folder.write("other.json", tokenizer(VOCAB_SIZE + 1).to_string());
    for (name, flags) in [
        ("a", "words.json --append-eod"),
        ("copy", "copy.json --append-eod"),
        ("other", "other.json --append-eod"),
        ("bare", "words.json"),
    ] {
        let flags =
            format!("prepare --input a.jsonl --output-prefix made/{name} --tokenizer {flags}");
        folder.alone(&flags).json();
    }
    std::fs::rename(folder.path("made"), folder.path("moved")).unwrap();
    let with = |other: &str| {
        folder.on_ranks(3, &format!("{RUN} --cache-dir c --data-path 1 moved/a_* 1 {other}"))
    };
    with("moved/copy_text_document").json();
    with("a.jsonl --tokenizer copy.json --append-eod").json();
    let parts = ["a_text_document.bin", "other_text_document.bin", "words.json", "other.json"];
    with("moved/other_text_document").finish().fails(2, &parts);
    with("moved/bare_text_document").finish().fails(2, &["no --append-eod", "--allow-mixed-tok"]);
    with("a.jsonl --tokenizer other.json --append-eod").finish().fails(2, &["other.json"]);
    with("moved/other_text_document --allow-mixed-tokenizers").json();
}
