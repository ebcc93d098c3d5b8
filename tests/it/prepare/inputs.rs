//! Every kind of input gives the same bytes, however it was saved and whoever shares it.

use pretrain_loader::MemoryStore;

use super::*;

#[test]
fn every_kind_of_input_gives_the_same_bytes_on_any_ranks_and_threads() {
    let folder = Folder::with_tokenizer();
    let documents = documents(3000);
    let json = json_lines(&documents);
    let column = [text_column(&documents)];
    let plain: String = documents.iter().map(|document| words(document) + "\n").collect();
    let (front, back) = json.split_at(json.len() / 3);
    let records: Vec<Value> = json.lines().map(|line| line.parse().unwrap()).collect();
    let array = Value::from(records);
    let files = [
        ("one-line.json", array.to_string().into_bytes()),
        ("indented.json.gz", gzip(format!("\u{feff}{array:#}\n").replace('\n', "\r\n"))),
        ("a.jsonl", json.clone().into_bytes()),
        ("wiki_00", json.clone().into_bytes()),
        ("two-members.json.gz", [gzip(front), gzip(back)].concat()),
        ("two-frames.jsonl.zst", [zstd(front), zstd(back)].concat()),
        ("a.txt.gz", gzip(&plain)),
        ("a.txt", plain.into_bytes()),
        ("one-group.parquet", parquet(&column, 3000, Compression::SNAPPY)),
        ("many-groups.parquet", parquet(&column, 70, Compression::UNCOMPRESSED)),
        ("zstd.parquet", parquet(&column, 1000, Compression::ZSTD(Default::default()))),
    ];
    for (name, bytes) in files {
        folder.write(name, bytes);
        for (ranks, threads) in [(1, 0), (1, 5), (3, 2), (7, 1)] {
            let report = folder.prepare_on(ranks, threads, &[name]).unwrap();
            assert_eq!((report.documents, report.reused_bytes), (3000, 0), "{name}");
            folder.take_output(&documents);
        }
    }
}

#[test]
fn inputs_are_read_from_a_back_end_that_is_not_local() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1200);
    let quarters: Vec<_> = documents.chunks(300).collect();
    let plain: String = quarters[3].iter().map(|document| words(document) + "\n").collect();
    let store = MemoryStore::new();
    store.insert("web/1.jsonl", json_lines(quarters[0]));
    store.insert("web/2.jsonl.zst", zstd(json_lines(quarters[1])));
    store.insert("web/3.parquet", parquet(&[text_column(quarters[2])], 70, Compression::SNAPPY));
    store.insert("web/4.txt", plain);
    store.insert("bad.jsonl", json_lines(quarters[0]) + "{}");

    let settings = folder.tokenizing();
    let prepare_from = |name: &str| {
        let inputs = [store.path(name).into()];
        let prefix = folder.path("out");
        InProcess::run(3, |comm| prepare(&settings, &inputs, &prefix, comm, |_, _, _| ())).remove(0)
    };
    assert_mentions(prepare_from("bad.jsonl").unwrap_err(), &["memory://", "bad.jsonl: line 301"]);
    for name in ["web", "web/*"] {
        prepare_from(name).unwrap();
        folder.take_output(&documents);
    }
}

#[test]
fn files_are_taken_in_the_order_of_their_names_under_mpirun() {
    let folder = Folder::with_tokenizer();
    let documents = documents(1200);
    let sixths: Vec<_> = documents.chunks(200).collect();
    folder.write("z/2.jsonl", json_lines(sixths[0]));
    folder.write("z/3.jsonl", "");
    folder.write("z/10.jsonl.zst", zstd(json_lines(sixths[1])));
    folder.write("z/README.md", "w1");
    folder.write("part_08.json", json_lines(sixths[2]));
    folder.write("part_09.json", json_lines(sixths[3]));
    folder.write("a1.parquet", parquet(&[text_column(sixths[4])], 50, Compression::LZ4_RAW));
    folder.write("a2.parquet", parquet(&[text_column(&[])], 50, Compression::SNAPPY));
    folder.write("a3.parquet", parquet(&[text_column(sixths[5])], 50, Compression::SNAPPY));
    for ranks in [1, 3] {
        let flags =
            format!("prepare --input z part_{{08..09}}.json a*.parquet ./a1.parquet {FLAGS}");
        let report = folder.on_ranks(ranks, &flags).json();
        assert_eq!(report["path"], "out_text_document.bin");
        folder.take_output(&documents);
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_tokens() {
    let folder = Folder::with_tokenizer();
    let documents = documents(700);
    let plain: String = documents.iter().map(|document| words(document) + "\n").collect();
    for (name, clean) in [("a.jsonl", json_lines(&documents)), ("a.txt", plain.clone())] {
        let saved = [
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\n\u{feff}"),
            format!("\n \r\n{}\t\n", clean.replace('\n', "\n\n")),
            clean.trim_end().to_owned(),
        ];
        for bytes in saved.iter().flat_map(|text| [text.clone().into_bytes(), gzip(text)]) {
            folder.write(name, bytes);
            folder.prepare(&[name]).unwrap();
            folder.take_output(&documents);
        }
    }
    folder.write("a.txt", plain.replace('\n', "\r"));
    folder.prepare(&["a.txt"]).unwrap();
    folder.take_output(&documents);
}

#[test]
fn numbers_that_only_python_writes_are_passed_over_and_text_that_names_them_is_kept() {
    let folder = Folder::with_tokenizer();
    let mut file = tokenizer(VOCAB_SIZE);
    file["model"]["vocab"].as_object_mut().unwrap().remove("w7");
    file["model"]["vocab"]["NaN"] = 7.into();
    folder.write("words.json", file.to_string());
    let records = [
        r#"{"score": NaN, "text": "w1 NaN"}"#,
        r#"{"a": "\\", "b": [Infinity,-Infinity, {"c":NaN}, -1e999], "text": "\" NaN"}"#,
    ];
    folder.write("a.jsonl", records.join("\n"));
    folder.write("a.json", format!("[{}]", records.join(",")));
    for name in ["a.jsonl", "a.json"] {
        folder.prepare(&[name]).unwrap();
        folder.take_output(&[vec![1, 7], vec![0, 7]]);
    }
}

#[test]
fn a_line_is_read_once_wherever_a_cut_falls_in_it() {
    // The file is cut in half, and the blank lines move its middle through a line.
    let folder = Folder::with_tokenizer();
    let documents = vec![vec![1, 2]; 4000];
    for blank_lines in 0..14 {
        folder.write("a.txt", "\n".repeat(blank_lines) + &"w1 w2\n".repeat(4000));
        folder.prepare(&["a.txt"]).unwrap();
        folder.take_output(&documents);
    }
}

#[test]
fn a_plan_file_names_the_input_and_the_field_from_its_own_folder() {
    let folder = Folder::with_tokenizer();
    folder.write("job/a.jsonl", r#"{"text": "w1", "c\u006fde": "w2\u0020w3"}"#);
    let plan = "input = 'a.jsonl'\noutput_prefix = '../out'\ntokenizer = '../words.json'\n\
                field = 'code'\nappend_eod = true";
    folder.write("job/plan.toml", plan);
    folder.alone("prepare --config job/plan.toml").json();
    folder.take_output(&[vec![2, 3]]);
}
