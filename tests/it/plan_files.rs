//! Plan files as the library reads them, and keywords that override them.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use pretrain_loader::comm::Solo;
use pretrain_loader::{DataPath, ErrorKind, Loader, PlanFile, Seed, Settings};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Folder, assert_mentions, drain};

fn read(folder: &Folder, text: &str) -> Settings {
    folder.write("plan.toml", text);
    Settings::from_file(folder.path("plan.toml")).unwrap()
}

fn overridden(text: &str, keywords: Value) -> Settings {
    let mut settings = read(&Folder::new(), text);
    settings.override_with(&keywords.to_string()).unwrap();
    settings
}

/// `Settings` has no `==`, but prints every field.
#[track_caller]
fn assert_same(found: &Settings, expected: &Settings) {
    assert_eq!(format!("{found:#?}"), format!("{expected:#?}"));
}

#[test]
fn one_file_serves_the_library_and_the_binary() {
    let folder = Folder::with_corpus(401);
    let plan = "\u{feff}data_path = 'corpus'\r\nseq_length = 4\r\nglobal_batch_size = 10\r\n\
                checkpoint = 'saved'\r\njson = true\r\nsave_interval = 5";
    let settings = read(&folder, plan);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    assert_eq!(drain(&mut loader, &Solo).len(), 100);
    assert_eq!(folder.alone("--config plan.toml").json()["steps"], 10);

    #[derive(Deserialize)]
    struct Saving {
        checkpoint: PathBuf,
    }
    let file = PlanFile::read(folder.path("plan.toml")).unwrap();
    let saving: Saving = file.command_options().unwrap();
    assert!(file.folder().join(saving.checkpoint).join("checkpoint.json").is_file());
}

#[test]
fn every_path_starts_from_the_file() {
    let folder = Folder::new();
    folder.write("tokenizer.json", "{}");
    let plan = "data_path = 'a'\nvalid_data_path = 'b'\nmanifest = 'c'\nvalid_manifest = 'd'\n\
                cache_dir = 'cache'\ntokenizer = 'tokenizer.json'\n\
                source.web = { path = ['e', '/f'], manifest = 'g' }";
    let settings = read(&folder, plan);
    assert_eq!(settings.data_path, folder.names(&["a"]));
    assert_eq!(settings.valid_data_path, folder.names(&["b"]));
    assert_eq!(settings.manifest, folder.names(&["c"]));
    assert_eq!(settings.valid_manifest, folder.names(&["d"]));
    assert_eq!(settings.source["web"].path[0], folder.names(&["e"])[0]);
    assert_eq!(settings.source["web"].path[1].to_string(), "/f");
    assert_eq!(settings.source["web"].manifest, folder.names(&["g"]));
    assert_eq!(settings.cache_dir, Some(folder.path("cache")));
    assert_eq!(settings.tokenizer.as_deref(), folder.path("tokenizer.json").to_str());

    let from_the_hub = read(&folder, "tokenizer = 'openai-community/gpt2'");
    assert_eq!(from_the_hub.tokenizer.as_deref(), Some("openai-community/gpt2"));
}

#[test]
fn a_plan_file_may_be_a_pipe() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"seq_length = 7").unwrap();
    drop(writer);
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    assert_eq!(Settings::from_file(path).unwrap().seq_length, 7);
}

#[test]
fn the_library_refuses_a_bad_file_in_the_words_of_the_binary() {
    let folder = Folder::new();
    let path = folder.path("plan.toml");
    let assert_refused = |parts: &[&str]| {
        let error = Settings::from_file(&path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert_mentions(&error, &["plan.toml"]);
        assert_mentions(&error, parts);
        let flags = format!("plan --config {}", path.display());
        folder.alone(&flags).finish().fails(2, &[&error.to_string()]);
    };

    assert_refused(&["No such file"]);
    let cases: [(&[u8], &[&str]); 12] = [
        (b"\xef\xbb\xbf \r\n", &["it is empty"]),
        (b"\xff\xfes\0", &["expected a TOML file in UTF-8"]),
        (b"seed = 1\nseq_lenght = 4", &["line 2", "did you mean `seq_length`?"]),
        (b"seed = 1\ncheckpont = 'a'", &["line 2", "did you mean `checkpoint`?"]),
        (b"seed = 1\n[zzz]", &["line 2", "unknown key `zzz`", "snake_case"]),
        (b"[source.web]\npath = 'a'\nwieght = 2", &["line 3", "unknown field `wieght`"]),
        (b"json = true\nseed = -1", &["line 2", "from 0 up"]),
        (b"json = true\nseed = 1.5", &["line 2", "floating point `1.5`", "from 0 up"]),
        (b"seed = 1\nsplit = [0, 0]", &["line 2", "not all 0"]),
        (b"seed = 1\ndata_path = []", &["line 2", "the list is empty"]),
        (b"seed = 1\ndata_path = 7", &["line 2", "a path or a list of paths"]),
        (b"skip_steps = [\n1,\n'7-5',\n]", &["line 3", "rising ranges"]),
    ];
    for (bytes, parts) in cases {
        folder.write("plan.toml", bytes);
        assert_refused(parts);
    }
    folder.resize("plan.toml", (64 << 20) + 1);
    assert_refused(&["it is over 64 MiB"]);
}

#[test]
fn keywords_replace_only_the_keys_that_they_name() {
    let found = overridden(
        "seq_length = 4\nglobal_batch_size = 8\neod_mask_loss = true\nseed = 1\ntimeout = inf",
        // 2048 is also the default.
        json!({"seq_length": 2048, "eod_mask_loss": false, "seed": u64::MAX, "threads": 0}),
    );
    let mut expected = Settings::default();
    expected.global_batch_size = 8;
    expected.seed = Seed::Fixed(u64::MAX);
    expected.timeout = f64::INFINITY;
    expected.threads = Some(0);
    assert_same(&found, &expected);
}

#[test]
fn paths_in_keywords_do_not_start_from_the_file() {
    let folder = Folder::new();
    let mut settings = read(&folder, "data_path = 'a'\nvalid_data_path = 'b'\ncache_dir = 'c'");
    settings.override_with(r#"{"data_path": "x", "cache_dir": "y"}"#).unwrap();
    assert_eq!(settings.data_path, [DataPath::from("x")]);
    assert_eq!(settings.cache_dir, Some("y".into()));
    assert_eq!(settings.valid_data_path, folder.names(&["b"]));
}

#[test]
fn a_keyword_clears_the_other_ways_to_say_the_same_thing() {
    let lengths = "epochs = 1\ntrain_iters = 2\ntrain_samples = 3";
    let starts = "start_step = 1\nconsumed_samples = 2";
    for (plan, keywords) in [
        (lengths, json!({"epochs": 9})),
        (lengths, json!({"train_iters": 9})),
        (lengths, json!({"train_samples": 9})),
        (starts, json!({"start_step": 0})),
        (starts, json!({"consumed_samples": 9})),
        ("source.web.path = 'a'", json!({"data_path": "x"})),
        ("source.web.path = 'a'", json!({"source": {"code": {"path": "x"}}})),
        ("data_path = 'a'\nmanifest = 'b'", json!({"source": {"code": {"path": "x"}}})),
        // Keywords that conflict with each other are both kept, for the loader to refuse.
        (lengths, json!({"epochs": 8, "train_iters": 9})),
    ] {
        let keywords_alone = Settings::deserialize(&keywords).unwrap();
        assert_same(&overridden(plan, keywords), &keywords_alone);
    }
}

#[test]
fn the_flag_that_names_a_source_leaves_the_data_path_of_a_file() {
    let folder = Folder::with_corpus(401);
    folder.write("plan.toml", "data_path = 'corpus'\nseq_length = 4\nglobal_batch_size = 10");
    let finished = folder.alone("find --config plan.toml --source 0 --document 40").finish();
    assert_mentions(finished.stdout, &["corpus.bin"]);
}

#[test]
fn a_bad_keyword_is_named_and_changes_nothing() {
    for (keywords, message) in [
        (r#"{"seq_length": "8"}"#, "seq_length: invalid type: string \"8\", expected usize"),
        (r#"{"split": [9, "a"]}"#, "split[1]: invalid type: string \"a\", expected f64"),
        (r#"{"epochs": 1, "data_path": ["a", true]}"#, "data_path[1]: a path or a weight"),
        (r#"{"seed": -1}"#, "seed: expected a whole number from 0 up, or \"random\""),
    ] {
        let mut settings = Settings::default();
        assert_eq!(settings.override_with(keywords).unwrap_err().to_string(), message);
        assert_same(&settings, &Settings::default());
    }
    let error = Settings::default().override_with(r#"{"checkpoint": "a"}"#).unwrap_err();
    assert_mentions(error, &["unknown field `checkpoint`"]);
}
