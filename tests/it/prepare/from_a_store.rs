//! Text that lies in an object store.

use super::*;

#[test]
fn each_kind_of_input_gives_the_disks_output() {
    let folder = Folder::with_tokenizer();
    let store = Store::slow(&folder, "--fail-rate 0.05");
    let documents = documents(6000);
    let parts: Vec<_> = documents.chunks(1200).collect();
    folder.write("bucket/text/0.jsonl", json_lines(parts[0]));
    folder.write("bucket/text/1.jsonl.gz", gzip(json_lines(parts[1])));
    folder.write("bucket/text/2.jsonl.zst", zstd(json_lines(parts[2])));
    folder.write(
        "bucket/text/3.parquet",
        parquet(&[text_column(parts[3])], 500, Compression::SNAPPY),
    );
    let cells: Vec<_> = parts[4].iter().map(|tokens| words(tokens)).collect();
    folder.write("bucket/text/4.arrow", arrow("text", &cells, 500));

    let report = folder
        .on_ranks(3, &format!("prepare --input s3://bucket/text/* {FLAGS}"))
        .with_store(&store)
        .json();
    assert_eq!(report["documents"], 6000);
    folder.take_output(&documents);
}

#[test]
fn a_run_tokenizes_it_once() {
    let folder = Folder::with_tokenizer();
    let store = Store::slow(&folder, "");
    let text = json_lines(&documents(20_000));
    folder.write("bucket/text.jsonl", &text);
    let flags = "--tokenizer words.json --append-eod --seq-length 16 --train-iters 3";
    folder.alone(&format!("--data-path bucket/text.jsonl {flags} --trace disk")).json();
    let fetched = || {
        let job =
            folder.alone(&format!("--data-path s3://bucket/text.jsonl {flags} --trace store"));
        job.with_store(&store).json();
        assert_eq!(folder.trace("store").steps("train"), folder.trace("disk").steps("train"));
        store.counts()["bytes"].as_u64().unwrap() as usize
    };
    assert!(fetched() >= text.len());
    assert!(fetched() < text.len() / 8);
}

#[test]
fn a_store_that_fails_is_not_taken_for_a_damaged_file() {
    let folder = Folder::with_tokenizer();
    let store = Store::slow(&folder, "--deny bytes=65536-");
    folder.write("bucket/text.jsonl.gz", gzip(json_lines(&documents(20_000))));
    let job = folder.alone(&format!("prepare --input s3://bucket/text.jsonl.gz {FLAGS}"));
    let finished = job.with_store(&store).finish();
    finished.fails(1, &["s3://bucket/text.jsonl.gz", "403"]);
    assert!(!finished.stderr.contains("decompressed"), "{}", finished.stderr);
}
