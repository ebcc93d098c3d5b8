//! `--max-bad-records`.

use super::*;

/// Each is bad in its own way.
const BAD: [&[u8]; 5] =
    [br#"{"id": 1}"#, br#"{"text": null}"#, br#"{"text": "w1"#, b"\xff", br#"{"text": NaN}"#];

/// The documents, with a bad line before each 300 of them: lines 1, 302, 603, 904 and 1205.
fn with_bad_lines(documents: &[Vec<i64>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (bad, good) in BAD.iter().zip(documents.chunks(300)) {
        bytes.extend([bad, &b"\n"[..], json_lines(good).as_bytes()].concat());
    }
    bytes
}

fn prepare_allowing(folder: &Folder, ranks: usize, input: &str, most: u64) -> Finished {
    let flags = format!("prepare --input {input} {FLAGS} --max-bad-records {most} --json");
    folder.on_ranks(ranks, &flags).finish()
}

#[test]
fn bad_records_are_skipped_and_named_up_to_a_limit_over_all_ranks() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1500);
    folder.write("a.jsonl", with_bad_lines(&documents));
    folder.write("a.jsonl.gz", gzip(with_bad_lines(&documents)));
    for (name, ranks) in [("a.jsonl", 3), ("a.jsonl.gz", 1)] {
        prepare_allowing(&folder, ranks, name, 4).fails(1, &[name, "line ", "--max-bad-records 4"]);
        assert!(!folder.outputs().contains(&"bin".to_owned()));

        let finished = prepare_allowing(&folder, 2, name, 5);
        let report = finished.json(0);
        assert_eq!(report["skipped_records"], 5);
        assert!(report["reused_bytes"].as_u64().unwrap() > 0);
        assert_eq!(finished.stderr.matches(&format!("skipped {name}: ")).count(), 5);
        for line in [1, 302, 603, 904, 1205] {
            assert_mentions(&finished.stderr, &[&format!("skipped {name}: line {line}: ")]);
        }
        folder.take_output(&documents);
    }
}

#[test]
fn the_limit_holds_over_relaunches_and_for_a_finished_output() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1500);
    folder.write("a.jsonl", with_bad_lines(&documents));
    for _ in 0..3 {
        prepare_allowing(&folder, 1, "a.jsonl --threads 1", 2).fails(1, &["--max-bad-records 2"]);
    }
    prepare_allowing(&folder, 1, "a.jsonl", 5).json(0);
    prepare_allowing(&folder, 1, "a.jsonl", 4).fails(1, &["left out of it: 5", "records 4"]);
    let again = prepare_allowing(&folder, 1, "a.jsonl", 9);
    assert_eq!(again.json(0)["skipped_records"], 5);
    assert_mentions(again.stderr, &["left out of out_text_document.bin: 5"]);
    folder.take_output(&documents);
}

#[test]
fn rows_elements_and_plain_lines_are_skipped_too_and_many_are_counted() {
    let folder = Folder::with_tokenizer();
    let cells = vec![Some("w1".to_owned()), None, Some("w2".to_owned())];
    folder.write("1.parquet", parquet(&[("text", cells)], 2, Compression::SNAPPY));
    folder.write("2.json", "[\n null,\n {\"text\": \"w3\"},\n {\"text\": 4}\n]");
    folder.write("3.txt", [b"\xff\n".repeat(200), b"w5".to_vec()].concat());
    let finished = prepare_allowing(&folder, 1, "1.parquet 2.json 3.txt", 203);
    assert_eq!(finished.json(0)["skipped_records"], 203);
    let parts = ["1.parquet: row 1,", "2.json: line 2: ", "2.json: line 4: ", "3.txt: line 97: "];
    assert_mentions(&finished.stderr, &parts);
    assert_mentions(&finished.stderr, &["skipped 103 more"]);
    folder.take_output(&[vec![1], vec![2], vec![3], vec![5]]);
}

#[test]
fn damage_that_may_hide_any_number_of_records_is_never_skipped() {
    let folder = Folder::with_tokenizer();
    let packed = gzip(json_lines(&documents(900)));
    folder.write("cut.jsonl.gz", &packed[..packed.len() / 2]);
    folder.write("cut.json", r#"[{"text": "w1"}, {"text": "w2"},"#);
    folder.write("quote.json", r#"[{"text": "w1"}, {"text": "w2}, {"text": "w3}, {"text": "w4"}]"#);
    folder.write("two.json", r#"[{"text": "w1"}] [{"text": "w2"}]"#);
    for (name, problem) in [
        ("cut.jsonl.gz", "cannot be decompressed"),
        ("cut.json", "never closed"),
        ("quote.json", "must be valid JSON"),
        ("two.json", "text follows the JSON array"),
    ] {
        prepare_allowing(&folder, 1, name, 1000).fails(1, &[name, problem]);
    }
}

#[test]
fn text_as_the_data_path_is_held_to_the_limit() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", "{\"text\": \"w1\"}\n{\"text\": null}\n{\"text\": \"w2\"}");
    let tokens = |max_bad_records| {
        let mut settings = folder.validating(&["a.jsonl"]);
        settings.tokenizer = folder.tokenizing().tokenizer;
        settings.append_eod = true;
        settings.cache_dir = Some(folder.path("cache"));
        settings.max_bad_records = max_bad_records;
        validation_tokens(&settings)
    };
    assert_mentions(tokens(0).unwrap_err(), &["a.jsonl: line 2: ", "--max-bad-records"]);
    assert_eq!(tokens(1), Ok(vec![1, EOD, 2, EOD]));
    assert_mentions(tokens(0).unwrap_err(), &["left out of it: 1"]);
}
