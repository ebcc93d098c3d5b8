//! `--as-records`: lines and rows, given as they are.

use pretrain_loader::{Batch, Loader, Order};

use super::*;

const COUNT: usize = 103;

fn entries() -> Vec<Value> {
    (0..COUNT).map(|nth| json!({"prompt": format!("Zürich\n{nth}")})).collect()
}

fn settings(folder: &Folder, input: &str) -> Settings {
    let mut settings = folder.settings();
    settings.data_path = folder.names(&[input]);
    settings.as_records = true;
    settings.no_drop_last = true;
    settings
}

/// In the order of the steps and their slots.
fn entries_in(batches: &[Batch]) -> Vec<Value> {
    let mut found = Vec::new();
    for batch in batches {
        for (sample, record) in batch.rows().filter_map(|row| row.sample.zip(row.record)) {
            assert_eq!(record.bytes, record.entry.as_bytes());
            found.push((batch.step(), sample.slot, serde_json::from_str(record.entry).unwrap()));
        }
    }
    found.sort_by_key(|&(step, slot, _)| (step, slot));
    found.into_iter().map(|(.., entry)| entry).collect()
}

#[test]
fn every_container_gives_the_same_records_on_any_ranks() {
    let folder = Folder::new();
    let entries = entries();
    let cells: Vec<_> =
        entries.iter().map(|entry| entry["prompt"].as_str().unwrap().to_owned()).collect();
    folder.write_records("lines/a.jsonl", &entries);
    let saved = String::from_utf8(folder.read("lines/a.jsonl")).unwrap().replace('\n', "\r\n\r\n");
    folder.write("a.jsonl.gz", gzip(format!("\u{feff}{saved}")));
    folder.write("a.json", serde_json::to_string_pretty(&entries).unwrap());
    folder.write("a.arrow", arrow("prompt", &cells, 40));
    let column = ("prompt", cells.into_iter().map(Some).collect());
    folder.write("a.parquet", parquet(&[column], 40, Compression::SNAPPY));

    let mut in_order = settings(&folder, "lines");
    in_order.order = Order::Sequential;
    assert_eq!(entries_in(&drain_ranks(1, &in_order)[0]), entries);
    let shuffled = entries_in(&drain_ranks(1, &settings(&folder, "lines"))[0]);
    assert!(shuffled != entries && shuffled.len() == COUNT);
    for input in ["a.jsonl.gz", "a.json", "a.arrow", "a.parquet", "pipe:cat a.json"] {
        let batches: Vec<_> =
            drain_ranks(2, &settings(&folder, input)).into_iter().flatten().collect();
        assert_eq!(entries_in(&batches), shuffled, "{input}");
    }
}

#[test]
fn records_are_split_resumed_and_validated_once() {
    let folder = Folder::new();
    folder.write_records("a.jsonl", &entries());
    let mut settings = settings(&folder, "a.jsonl");
    settings.split = Some("80,23".parse().unwrap());
    let unbroken = entries_in(&drain_ranks(1, &settings)[0]);
    assert_eq!(unbroken.len(), 80);

    let flags = "--data-path a.jsonl --as-records --split 80,23 --global-batch-size 8 \
                 --cache-dir .cache --checkpoint saved";
    folder.on_ranks(2, &format!("{flags} --stop-step 4 --trace first")).json();
    folder.alone(&format!("{flags} --trace rest")).json();
    let traced = |name| folder.trace(name).records("train").into_values().flatten();
    let resumed: Vec<_> =
        traced("first").chain(traced("rest")).map(|record| record["entry"].clone()).collect();
    assert_eq!(resumed, unbroken);

    let held_out = InProcess::run(4, |comm| {
        validation_batches(&Loader::new(&settings, comm).unwrap(), comm).unwrap()
    });
    assert_eq!(entries_in(&held_out.into_iter().flatten().collect::<Vec<_>>()), entries()[80..]);
}

#[test]
fn a_bad_record_is_named_and_the_limit_is_for_all_files() {
    let folder = Folder::new();
    folder.write("a.jsonl", "{\"a\": 1}\n\n[2]\n{\"a\": NaN}\n");
    folder.write("b.jsonl", "{\"a\": 1}\n{\"a\"\n");
    folder.write("c.txt", "words");
    let inspect =
        |flags: &str| folder.alone(&format!("inspect --as-records --cache-dir cache {flags}"));
    inspect("--data-path a.jsonl").finish().fails(1, &["a.jsonl: line 3: ", "a JSON object"]);
    inspect("--data-path c.txt").finish().fails(1, &["c.txt: ", "plain text"]);
    let both = |most| inspect(&format!("--data-path a.jsonl b.jsonl --max-bad-records {most}"));
    both(1).finish().fails(1, &["other files: 2", "--max-bad-records 1"]);
    let found = both(2).json();
    assert_eq!([&found["documents"], &found["files"][0]["skipped_records"]], [3, 1]);
}
