//! Finding a tokenizer and its end token, and telling one from another.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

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

/// Prepares `a.txt` with a tokenizer from the hub, given these variables.
fn from_hub(folder: &Folder, name: &str, variables: &str) -> Job {
    let flags = format!("prepare --input a.txt {FLAGS} --tokenizer {name} --cache-dir cache");
    let unset = "unset HF_HUB_CACHE HF_HUB_OFFLINE \
                 ALL_PROXY all_proxy HTTPS_PROXY https_proxy HTTP_PROXY http_proxy";
    folder.on_ranks(3, &flags).after(&format!("{unset}; export HF_HOME=hf {variables}"))
}

#[test]
fn a_name_in_hugging_faces_own_cache_needs_no_network() {
    let folder = Folder::new();
    folder.write("a.txt", "w1");
    let model = "hf/hub/models--some--words";
    folder.write(&format!("{model}/refs/main"), "abc");
    folder
        .write(&format!("{model}/snapshots/abc/tokenizer.json"), tokenizer(VOCAB_SIZE).to_string());
    folder.write(&format!("{model}/snapshots/abc/tokenizer_config.json"), "{}");
    let offline = |name| from_hub(&folder, name, "HF_HUB_OFFLINE=1");
    offline("other/words").finish().fails(1, &["other/words", "in no cache", "HF_HUB_OFFLINE"]);
    offline("some/words").json();
    folder.take_output(&[vec![1]]);
}

/// Serves `some/words` to the token `secret`. Gives its address, and the paths that were asked for.
fn start_hub() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (note, asked) = mpsc::channel();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            let (status, body) = match path {
                _ if !request.iter().any(|line| line.ends_with("Bearer secret")) => {
                    (401, "".into())
                }
                "/some/words/resolve/main/tokenizer.json" => {
                    (200, tokenizer(VOCAB_SIZE).to_string())
                }
                "/some/words/resolve/main/tokenizer_config.json" => (200, "{}".into()),
                "/login/page/resolve/main/tokenizer.json" => (200, "<html>".into()),
                _ => (404, "".into()),
            };
            note.send(path.to_owned()).unwrap();
            let head = format!("HTTP/1.0 {status} -\r\nContent-Length: {}", body.len());
            write!(client, "{head}\r\n\r\n{body}").unwrap();
        }
    });
    (address, asked)
}

#[test]
fn a_name_on_the_hub_is_fetched_once_for_all_ranks_and_launches() {
    let folder = Folder::new();
    let (address, asked) = start_hub();
    folder.write("a.txt", "w1");
    let online =
        |name, token| from_hub(&folder, name, &format!("HF_ENDPOINT={address} HF_TOKEN={token}"));
    online("some/words", "").finish().fails(1, &["some/words", "status 401", "HF_TOKEN"]);
    online("some/word", "secret").finish().fails(2, &["some/word,", "no such model"]);
    online("login/page", "secret").finish().fails(1, &["login/page", "not JSON"]);
    assert!(asked.try_iter().count() == 3 && !folder.path("cache").exists());
    for requests in [2, 0] {
        online("some/words", "secret").json();
        folder.take_output(&[vec![1]]);
        assert_eq!(asked.try_iter().count(), requests);
    }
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
