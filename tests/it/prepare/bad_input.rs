//! Each slip is named, and leaves no output.

use super::*;

#[track_caller]
fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, parts: &[&str]) {
    let folder = Folder::with_tokenizer();
    folder.write(name, bytes);
    let error = folder.prepare_on(3, 2, &[name]).unwrap_err();
    assert_mentions(&error, &[name]);
    assert_mentions(&error, parts);
    assert!(error.is_on_every_rank());
    assert!(folder.outputs().iter().all(|suffix| suffix == "partial"), "{:?}", folder.outputs());
}

#[test]
fn a_bad_line_is_named_by_its_number_in_the_whole_file() {
    let good = json_lines(&documents(900));
    let cases: [(&[u8], &str); 8] = [
        (br#"{"text": "w1"#, "EOF while parsing a string at column 12"),
        (br#"{"text": "w1"} {"text": "w2"}"#, "trailing characters"),
        (br#"{"content": "w1", "id": 4}"#, r#"found "content", "id"; expected "text""#),
        (br#"{"text": null}"#, r#"null, expected a string under "text""#),
        (br#"{"text": ["w1"]}"#, r#"sequence, expected a string under "text""#),
        (br#"["w1"]"#, "expected a JSON object"),
        (br#"{"text": "\ud800 "}"#, "hex escape"),
        (b"{\"text\": \"caf\xe9\"}", "UTF-8"),
    ];
    for (line, problem) in cases {
        let bytes = [good.as_bytes(), b"\r\n", line, b"\n", good.as_bytes()].concat();
        assert_refused("a.jsonl.gz", gzip(&bytes), &["line 902: ", problem]);
        assert_refused("a.jsonl", bytes, &["line 902: ", problem]);
    }
}

#[test]
fn a_file_that_is_not_what_it_should_be_is_named() {
    let json = json_lines(&documents(900));
    let half = |bytes: Vec<u8>| bytes[..bytes.len() / 2].to_vec();
    let utf_16: Vec<_> = "w1 w2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refused("a.jsonl.gz", half(gzip(&json)), &["cannot be decompressed"]);
    assert_refused("a.jsonl.zst", half(zstd(&json)), &["incomplete frame"]);
    assert_refused("a.txt", &utf_16, &["line 1: ", "UTF-16"]);
    assert_refused("a.txt", [&[0xff, 0xfe], &utf_16[..]].concat(), &["line 1: ", "UTF-8"]);
    assert_refused("a.csv", "id,text\n1,w1", &["line 1: ", "JSON object on each line", "*.txt"]);
    assert_refused("a.json", "{\n  \"rows\": []\n}", &["line 1: ", "one JSON array of objects"]);
    let array = "[\n  {\"text\": \"w1\"},\n  {\n    \"text\": null\n  }\n]";
    assert_refused("a.json", array, &["line 3: the record at byte 22: ", "null"]);
    assert_refused("a.jsonl", "\n{\"body\": \"w1\"}", &["line 2: found \"body\"", "--field"]);
    assert_refused("a.jsonl", "\n\n", &["no text"]);
    assert_refused("a.jsonl", r#"{"text": ""}"#, &["no text in the input gives a token"]);
    let pairs =
        [r#"{"chosen": "", "rejected": ""}"#, r#"{"chosen": "", "rejected": "", "prompt": ""}"#];
    assert_refused("a.jsonl", pairs.join("\n"), &["line 2: ", "\"prompt\", which the first"]);
}

#[test]
fn bad_parquet_is_named_by_row_or_column() {
    let (name, mut cells) = text_column(&documents(900));
    let table = |name, cells: &[_]| parquet(&[(name, cells.to_vec())], 100, Compression::SNAPPY);
    let whole = table(name, &cells);
    assert_refused("a.parquet", &whole[..whole.len() / 2], &["expected a whole Parquet file"]);
    assert_refused("a.parquet", table("body", &cells), &["found \"body\"", "--field"]);
    cells[777] = None;
    assert_refused("a.parquet", table(name, &cells), &["row 777, ", "\"text\" is null"]);
}

#[test]
fn no_damage_to_a_parquet_file_is_taken_for_a_bug_or_hangs() {
    let folder = Folder::with_tokenizer();
    let whole = parquet(&[text_column(&documents(3))], 2, Compression::UNCOMPRESSED);
    let mut refused = 0;
    for at in (0..whole.len()).step_by(5) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x7f;
        folder.write("a.parquet", damaged);
        let prefix = folder.path(&at.to_string());
        let names = folder.names(&["a.parquet"]);
        if let Err(error) = prepare(&folder.tokenizing(), &names, &prefix, &Solo, |_, _, _| ()) {
            assert_mentions(error, &["a.parquet: "]);
            refused += 1;
        }
    }
    assert!(refused > 10);
}

#[test]
fn bad_settings_are_named() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", r#"{"text": "w1"}"#);
    folder.write("b.jsonl", r#"{"prompt": "w1", "response": "w2"}"#);
    let cases = [
        ("--input a.jsonl --output-prefix out".to_owned(), "give --tokenizer"),
        ("--input a.jsonl --tokenizer words.json".to_owned(), "give --output-prefix"),
        (FLAGS.to_owned(), "give --input"),
        (format!("{FLAGS} --input a.jsonl --output-prefix out/"), "is the folder out/"),
        (format!("{FLAGS} --input a.jsonl --tokenizer word.json"), "no such file or folder"),
        (format!("{FLAGS} --input a.jsonl --tokenizer a.jsonl"), "expected a tokenizer.json"),
        (format!("{FLAGS} --input a.jsonl b.jsonl"), r#"b.jsonl holds "prompt", "response""#),
    ];
    for (flags, problem) in cases {
        folder.on_ranks(3, &format!("prepare {flags}")).finish().fails(2, &[problem]);
    }
    assert_eq!(folder.outputs(), [""; 0]);
}
