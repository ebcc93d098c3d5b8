//! What is written, and what is never written over.

use pretrain_loader::Packing;

use super::*;

#[test]
fn the_width_fits_the_vocabulary_as_megatron_chooses_it() {
    let folder = Folder::new();
    let cases = [
        (65_499, Dtype::Uint16, vec![1, 65_497]),
        (65_500, Dtype::Int32, vec![1, 65_498]),
        (100_002, Dtype::Int32, vec![65_535, 65_536, 100_000]),
    ];
    for (vocab_size, dtype, mut tokens) in cases {
        folder.write("words.json", tokenizer(vocab_size).to_string());
        folder.write("a.txt", words(&tokens));
        assert_eq!(folder.prepare(&["a.txt"]).unwrap().dtype, dtype);
        tokens.push(vocab_size - 1);
        assert_eq!(
            validation_tokens(&folder.validating(&["out_text_document"])),
            Ok(tokens.clone())
        );
        folder.megatron("expected", dtype, &[&tokens]);
        folder.take_expected();
    }
}

#[test]
fn an_empty_text_is_a_document_with_no_sequence_and_no_separators() {
    let folder = Folder::with_tokenizer();
    let texts = ["", "w1 w2", " ", "", "w3", ""];
    folder.write("a.jsonl", texts.map(|text| format!("{}\n", json!({"text": text}))).concat());
    let mut settings = folder.tokenizing();
    settings.bos_token = Some(7);
    let report = folder.prepare_with(&settings, &["a.jsonl"], &Solo).unwrap();
    assert_eq!((report.documents, report.empty_documents, report.tokens), (6, 4, 7));
    let sequences: [&[i64]; 2] = [&[7, 1, 2, EOD], &[7, 3, EOD]];
    folder.sentences("expected", Dtype::Uint16, &sequences, &[0, 0, 1, 1, 1, 2, 2]);
    folder.take_expected();
}

/// Checks datatrove's files against documents of masked and then trained tokens, and removes them.
#[track_caller]
fn take_masked(folder: &Folder, dtype: Dtype, documents: &[(&[i64], &[i64])]) {
    let take = |suffix: &str| {
        let name = format!("out_text_document.{suffix}");
        let bytes = folder.read(&name);
        std::fs::remove_file(folder.path(&name)).unwrap();
        bytes
    };
    assert_eq!(folder.outputs(), ["ds", "ds.index", "ds.loss", "ds.metadata", "prepared"]);
    let mut tokens = Vec::<i64>::new();
    let mut mask = Vec::new();
    let mut ends = Vec::new();
    for (prompt, response) in documents {
        tokens.extend([*prompt, *response].concat());
        mask.extend([vec![0; prompt.len()], vec![1; response.len()]].concat());
        ends.push(tokens.len() as i64);
    }
    let metadata = String::from_utf8(take("ds.metadata")).unwrap();
    assert_mentions(metadata, &[&format!("words.json|{}\n{}\n", dtype.width(), tokens.len())]);
    assert!(take("ds") == stored(dtype, tokens));
    assert!(take("ds.loss") == mask);
    assert!(take("ds.index") == stored(Dtype::Uint64, ends));
}

#[test]
fn responses_are_trained_on_and_prompts_are_masked() {
    let folder = Folder::new();
    for (vocab_size, dtype, key) in
        [(65_536, Dtype::Uint16, "response"), (65_537, Dtype::Uint32, "completion")]
    {
        folder.write("words.json", tokenizer(vocab_size).to_string());
        let record = |prompt, response| json!({"prompt": prompt, key: response, "text": "w9"});
        let records = [record("w1 w2", "w3"), record("", "w4"), record("w5", "")];
        folder.write("a.jsonl", records.map(|record| format!("{record}\n")).concat());
        folder.prepare(&["a.jsonl"]).unwrap();
        let eod = vocab_size - 1;
        take_masked(&folder, dtype, &[(&[1, 2], &[3, eod]), (&[], &[4, eod]), (&[5], &[eod])]);
    }
}

#[test]
fn chosen_and_rejected_are_neighbours_from_json_and_from_parquet() {
    let folder = Folder::with_tokenizer();
    let documents = documents(3000);
    let records: Vec<_> = documents.chunks(3).collect();
    let ended: Vec<_> = documents.iter().map(|tokens| [tokens, &[EOD][..]].concat()).collect();
    let pair = |nth: usize| [1, 2].map(|side| (&*documents[3 * nth], &*ended[3 * nth + side]));
    let expected: Vec<_> = (0..records.len()).flat_map(pair).collect();

    let line = |record: &&[Vec<i64>]| {
        let [prompt, chosen, rejected] = [0, 1, 2].map(|place| words(&record[place]));
        format!("{}\n", json!({"prompt": prompt, "chosen": chosen, "rejected": rejected}))
    };
    folder.write("a.jsonl", records.iter().map(line).collect::<String>());
    let column = |(name, place): (_, usize)| {
        (name, records.iter().map(|record| Some(words(&record[place]))).collect())
    };
    let columns = [("rejected", 2), ("id", 0), ("chosen", 1), ("prompt", 0)].map(column);
    folder.write("a.parquet", parquet(&columns, 300, Compression::SNAPPY));
    for name in ["a.jsonl", "a.parquet"] {
        folder.prepare_on(3, 2, &[name]).unwrap();
        take_masked(&folder, Dtype::Uint16, &expected);
    }

    folder.write("whole.jsonl", r#"{"chosen": "w1", "rejected": "w2"}"#);
    folder.prepare(&["whole.jsonl"]).unwrap();
    take_masked(&folder, Dtype::Uint16, &[(&[], &[1, EOD]), (&[], &[2, EOD])]);
}

#[test]
fn the_loader_keeps_a_pair_together_and_masks_its_prompt() {
    let folder = Folder::with_tokenizer();
    folder.write("a.jsonl", r#"{"prompt": "w1 w2", "chosen": "w3", "rejected": "w4 w5"}"#);
    folder.prepare(&["a.jsonl"]).unwrap();
    let mut settings = folder.settings();
    settings.data_path = folder.names(&["out_text_document"]);
    settings.packing = Packing::Documents;
    settings.group_size = 2;
    settings.global_batch_size = 2;
    settings.micro_batch_size = 2;
    let [batch] = &drain_ranks(1, &settings).remove(0)[..] else { panic!("not one batch") };
    let rows: Vec<_> = batch.rows().map(|row| json!([row.tokens, row.labels])).collect();
    assert_eq!(rows[0], json!([[1, 2, 3, EOD], [-100, 3, EOD, -100]]));
    assert_eq!(rows[1], json!([[1, 2, 4, 5], [-100, 4, 5, EOD]]));
    assert_eq!(batch.global_targets(), 5);
}

#[test]
fn an_output_is_accepted_if_it_is_this_one_and_is_never_replaced() {
    let folder = Folder::with_tokenizer();
    folder.write("a.txt", "w1 w2");
    folder.write("b.jsonl", r#"{"prompt": "w1", "response": "w2"}"#);
    let prepare = |flags: &str| folder.alone(&format!("prepare {FLAGS} {flags}"));
    assert_eq!(prepare("--input a.txt").json()["reused_bytes"], 0);
    assert_eq!(prepare("--input a.txt").json()["reused_bytes"], 5);
    for other in ["--input a.txt --eod-token 5", "--input b.jsonl"] {
        prepare(other).finish().fails(2, &["out_text_document.bin exists", "--output-prefix"]);
    }
    folder.resize("out_text_document.bin", 4);
    prepare("--input a.txt").finish().fails(1, &["out_text_document.bin: its size has changed"]);
}

#[test]
fn an_input_under_the_outputs_name_is_left_alone() {
    let folder = Folder::with_tokenizer();
    let text = r#"{"text": "w1"}"#;
    for name in ["out_text_document.bin", "out_text_document.prepared", "out_text_document.partial"]
    {
        folder.write(name, text);
        assert_mentions(folder.prepare(&[name]).unwrap_err(), &[name]);
        assert_eq!(folder.read(name), text.as_bytes());
        std::fs::remove_file(folder.path(name)).unwrap();
    }
    folder.write("out_text_document.partial/a.jsonl", text);
    folder.prepare(&["out_text_document.partial/a.jsonl"]).unwrap();
    assert_eq!(folder.list("out_text_document.partial"), ["a.jsonl"]);
}

#[test]
fn show_prints_each_rows_text() {
    let folder = Folder::with_tokenizer();
    folder.megatron("a", Dtype::Uint16, &[&[1, 2, EOD], &[3, 5000, 4, 5, 6, 7]]);
    let flags = "show --data-path a --tokenizer words.json --step 0 --order sequential \
                 --packing documents --seq-length 4 --global-batch-size 3 --no-drop-last";
    let texts = json!(["w1 w2 <|endoftext|>", "w3<|5000|>w4 w5", ""]);
    assert_eq!(folder.alone(flags).json()["text"], texts);
    assert_mentions(folder.alone(flags).finish().stdout, &["row 0:\n  | w1 w2 <|endoftext|>\n"]);
}
