//! Finding a tokenizer and its end token, and telling one from another.

use super::*;

#[test]
fn truncation_padding_and_templates_are_ignored_and_special_tokens_in_text_are_kept() {
    let folder = Folder::new();
    let mut file = tokenizer(VOCAB_SIZE);
    file["truncation"] =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    file["padding"] = json!({
        "strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": null,
        "pad_id": 0, "pad_type_id": 0, "pad_token": "w0",
    });
    file["post_processor"] = json!({"type": "BertProcessing", "cls": ["w8", 8], "sep": ["w9", 9]});
    folder.write("words.json", format!("\u{feff}{file}"));
    folder.write("a.txt", "w1 w2<|endoftext|>w3 w4");
    folder.prepare(&["a.txt"]).unwrap();
    folder.take_output(&[vec![1, 2, EOD, 3, 4]]);
}

#[test]
fn bytes_that_a_byte_level_vocabulary_lacks_are_dropped() {
    let folder = Folder::new();
    let vocab = json!({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "</s>": 4});
    let mut file = json!({
        "added_tokens": [added_token(4, "</s>")],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        "model": {"type": "BPE", "vocab": vocab, "merges": ["a b"]},
    });
    folder.write("words.json", file.to_string());
    folder.write("a.txt", "ab\u{4} aé");
    assert_eq!(folder.prepare(&["a.txt"]).unwrap().vocab_size, 5);
    folder.megatron("expected", Dtype::Uint16, &[&[3, 2, 0, 4]]);
    folder.take_expected();

    file["added_tokens"] = json!([added_token(5, "<eos>")]);
    folder.write("words.json", file.to_string());
    assert_mentions(folder.prepare(&["a.txt"]).unwrap_err(), &["lacks both some bytes and"]);
}

#[test]
fn the_end_token_is_given_configured_or_the_only_usual_one_and_is_never_guessed() {
    let folder = Folder::new();
    let mut file = tokenizer(VOCAB_SIZE);
    file["added_tokens"].as_array_mut().unwrap().push(added_token(VOCAB_SIZE, "</s>"));
    folder.write("model/tokenizer.json", file.to_string());
    folder.write("a.txt", "w1");
    let prepare = |flags: &str| folder.alone(&format!("prepare --input a.txt --tokenizer {flags}"));
    let ended = |flags: &str| prepare(&format!("{flags} --append-eod"));

    let unsure = ended("model --output-prefix a").finish();
    unsure.fails(2, &["--eod-token", "999 <|endoftext|>, 1000 </s>"]);
    let outside = ended("model --output-prefix a --eod-token 1001").finish();
    outside.fails(2, &["--eod-token is 1001", "ids below 1001"]);
    assert_eq!(ended("model --output-prefix a --eod-token 5").json()["eod_token"], 5);
    assert_eq!(prepare("model --output-prefix b --eod-token 5").json()["tokens"], 1);
    folder.write("model/tokenizer_config.json", r#"{"eos_token": {"content": "</s>"}}"#);
    assert_eq!(ended("model/tokenizer.json --output-prefix c").json()["eod_token"], 1000);
    folder.write("model/tokenizer_config.json", r#"{"eos_token": "w12"}"#);
    assert_eq!(ended("model --output-prefix d").json()["eod_token"], 12);
}

#[test]
fn the_fingerprint_follows_what_decides_the_ids_and_nothing_else() {
    let fingerprint = |change: fn(&mut Value)| {
        let vocab = json!({"?": 0, "t": 1, "h": 2, "e": 3, "th": 4, "x": 5, "xx": 6, "xxx": 7});
        let merges = ["t h", "x x", "xx x"];
        let model = json!({"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "?"});
        let mut file = json!({"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}});
        change(&mut file);
        let folder = Folder::new();
        folder.write("words.json", format!("{file:#}"));
        folder.write("a.txt", "the");
        let mut settings = folder.tokenizing();
        settings.append_eod = false;
        folder.prepare_with(&settings, &["a.txt"], &Solo).unwrap();
        let record: Value =
            serde_json::from_slice(&folder.read("out_text_document.prepared")).unwrap();
        record["tokenizer_fingerprint"].as_str().unwrap().to_owned()
    };
    // Released records hold these.
    let usual = "8fe2d511c0e8b3f4";
    assert_eq!(fingerprint(|_| ()), usual);
    let resaved = |file: &mut Value| {
        file["model"]["merges"] = json!([["t", "h"], ["x", "x"], ["xx", "x"]]);
        file["model"]["ignore_merges"] = false.into();
        file["decoder"] = json!({"type": "Fuse"});
    };
    assert_eq!(fingerprint(resaved), usual);
    assert_ne!(fingerprint(|file| file["model"]["merges"][2] = "x xx".into()), usual);
    assert_ne!(fingerprint(|file| file["model"]["vocab"]["xxx"] = 8.into()), usual);
    assert_ne!(fingerprint(|file| file["normalizer"] = json!({"type": "Lowercase"})), usual);
    assert_ne!(fingerprint(|file| file["added_tokens"] = json!([added_token(8, "<s>")])), usual);
}
