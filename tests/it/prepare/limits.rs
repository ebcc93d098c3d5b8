//! Input that is far larger than it looks, with 4 GB of address space.

use super::*;

const MIB: usize = 1 << 20;

fn capped(folder: &Folder, flags: &str) -> Finished {
    let job = folder.alone(&format!("prepare {FLAGS} --threads 4 --json {flags}"));
    job.after("ulimit -v 4000000").finish()
}

/// In zstd: `before`, so many MiB of one letter, and `after`.
fn bomb(before: &str, mebibytes: usize, after: &str) -> Vec<u8> {
    [zstd(before), zstd(vec![b'a'; 4 * MIB]).repeat(mebibytes / 4), zstd(after)].concat()
}

#[test]
fn a_record_of_8_gib_is_refused_by_file_and_line_in_every_syntax() {
    let folder = Folder::with_tokenizer();
    let cases = [
        ("a.jsonl.zst", "{\"text\": \"w1\"}\n{\"text\": \"", "", "line 2: "),
        ("first.jsonl.zst", "{\"text\": \"", "", "line 1: "),
        ("a.json.zst", "[\n{\"text\": \"", "", "line 2: "),
        ("a.txt.zst", "w1\n\n", "--text-unit paragraph", "line 3: "),
        ("a.txt.zst", "w1\n\n", "--text-unit file", "line 1: "),
    ];
    for (name, before, unit, line) in cases {
        folder.write(name, bomb(before, 8 << 10, "\n"));
        capped(&folder, &format!("--input {name} {unit}")).fails(1, &[name, line, "256 MiB"]);
    }
}

#[test]
fn a_line_that_is_too_long_can_be_skipped() {
    let folder = Folder::with_tokenizer();
    folder.write("a.txt.zst", bomb("w1\n", 500, "\nw2"));
    // It has a hole, which reads as zeros.
    folder.write("b.txt", "w3\n");
    folder.resize("b.txt", 500 << 20);
    folder.patch("b.txt", (500 << 20) - 3, b"\nw4");
    let finished = capped(&folder, "--input a.txt.zst b.txt --max-bad-records 2");
    assert_eq!(finished.json(0)["skipped_records"], 2);
    assert_mentions(
        finished.stderr,
        &["a.txt.zst: line 2: it is over", "b.txt: line 2: it is over"],
    );
    folder.take_output(&[vec![1], vec![2], vec![3], vec![4]]);
}

#[test]
fn a_record_that_the_memory_cannot_tokenize_is_named_and_never_skipped() {
    let folder = Folder::with_tokenizer();
    folder.write("a.txt.zst", bomb("w1\n", 100, "\n"));
    let finished = capped(&folder, "--input a.txt.zst --max-bad-records 5");
    finished.fails(1, &["a.txt.zst: line 2: ", "its 100 MiB", "memory"]);
}

#[test]
fn long_records_give_the_same_tokens_as_short_ones() {
    let folder = Folder::with_tokenizer();
    let padded = |tokens: &Vec<i64>| words(tokens) + &" ".repeat(5 * MIB) + "\n";
    let documents = documents(3);
    folder.write("a.txt", documents.iter().map(padded).collect::<String>());
    capped(&folder, "--input a.txt").json(0);
    folder.take_output(&documents);
}

/// Makes the header of the first page state this unpacked size.
fn with_stated_size(mut file: Vec<u8>, size: u64) -> Vec<u8> {
    const START: usize = 7;
    let old_len = file[START..].iter().position(|&byte| byte < 0x80).unwrap() + 1;
    let digit = |nth: u64| ((2 * size) >> (7 * nth)) as u8 & 0x7f | if nth < 4 { 0x80 } else { 0 };
    file.splice(START..START + old_len, (0..5).map(digit));
    file
}

#[test]
fn a_page_of_parquet_that_would_exhaust_the_memory_is_refused() {
    let folder = Folder::with_tokenizer();
    let small = parquet(&[text_column(&documents(30))], 30, Compression::SNAPPY);
    folder.write("huge.parquet", with_stated_size(small, 2_000_000_000));
    capped(&folder, "--input huge.parquet").fails(1, &["huge.parquet: a page of 1907 MiB"]);

    let cells = vec![Some("a".repeat(20 * MIB))];
    let large = parquet(&[("text", cells)], 1, Compression::GZIP(Default::default()));
    folder.write("lying.parquet", with_stated_size(large, 100));
    capped(&folder, "--input lying.parquet").fails(1, &["lying.parquet", "more than its header"]);
}
