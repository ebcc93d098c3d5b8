//! Files from the peers' own writers, read back to the values that their own readers give.

use std::path::PathBuf;

use pretrain_loader::comm::Solo;
use pretrain_loader::{DataSummary, Loader, Order, Preview};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

fn cases(format: &str) -> Vec<(PathBuf, Value)> {
    let (folder, expected) =
        (fixtures().join(format), fixture_json(&format!("{format}/expected.json")));
    let cases = expected["cases"].as_array().filter(|cases| !cases.is_empty()).unwrap();
    cases.iter().map(|case| (folder.join(case["open"].as_str().unwrap()), case.clone())).collect()
}

fn reads_back(format: &str) {
    for (path, case) in cases(format) {
        let folder = Folder::new();
        let has_index = case["documents_from"] == "index" || case["documents_from"] == "members";
        let dtype = case["dtype"].as_str().filter(|_| format == "nanogpt");
        let data = format!(
            "{} {}",
            path.display(),
            dtype.map_or(String::new(), |it| format!("--dtype {it}"))
        );

        let found = folder.alone(&format!("inspect --data-path {data}")).json();
        let documents = if has_index { &case["document_count"] } else { &Value::Null };
        assert_eq!(
            [&found["dtype"], &found["tokens"], &found["documents"]],
            [&case["dtype"], &case["token_count"], documents]
        );
        let verified = folder.alone(&format!("verify --data-path {data}")).json();
        assert_eq!(verified["max_token"], case["max_token"]);

        let flags = format!(
            "--valid-data-path {data} --train-iters 0 --seq-length 100 --global-batch-size 12 \
             --micro-batch-size 2 --trace t"
        );
        folder.on_ranks(3, &flags).json();
        let rows: Vec<_> = folder.trace("t").steps("valid").into_values().flatten().collect();
        let labels: Vec<_> = rows.iter().flat_map(|(_, labels)| labels.clone()).collect();
        let count = case["token_count"].as_u64().unwrap() as usize;
        let inputs = rows.iter().flat_map(|(tokens, _)| tokens.clone());
        let tokens: Vec<_> = inputs.chain(labels.last().copied()).take(count).collect();
        assert_eq!(sha256_u32(tokens.clone()), case["sha256_u32le"], "{data}");
        assert_eq!(json!(tokens[..32]), case["first_tokens"]);

        let kept: Vec<_> = labels[..count - 1].iter().map(|&it| i64::from(it != -100)).collect();
        match &case["loss"] {
            Value::Null => assert_eq!(labels[..count - 1], tokens[1..]),
            loss => {
                let mask = [vec![loss["first"][0].as_i64().unwrap()], kept].concat();
                assert_eq!(sha256_u32(mask), loss["sha256_u32le"]);
            }
        }
        if has_index {
            has_its_documents(&folder, path, &case);
        }
    }
}

fn has_its_documents(folder: &Folder, path: PathBuf, case: &Value) {
    let mut settings = folder.settings();
    settings.data_path = vec![path.as_path().into()];
    let mut preview = Preview::new(&settings).unwrap();
    let length =
        |nth| preview.find(None, nth, 0).map(|it| it.tokens.end - it.tokens.start).unwrap();
    let lengths: Vec<_> = (0..case["document_count"].as_u64().unwrap()).map(length).collect();
    assert_eq!(json!(lengths), case["document_lengths"], "{path:?}");
}

macro_rules! formats {
    ($($format:ident)*) => {$(
        #[test]
        #[ignore = "needs the fixtures"]
        fn $format() {
            reads_back(stringify!($format));
        }
    )*};
}

formats!(megatron fairseq llmc nanogpt npy olmo datatrove webdataset mds litdata);

fn nemo_case() -> Value {
    fixture_json("nemo_tarred/expected.json")["cases"][0].take()
}

#[test]
#[ignore = "needs the fixtures"]
fn nemo_records() {
    let case = nemo_case();
    for open in case["open"].as_array().unwrap() {
        let folder = Folder::new();
        let mut settings = folder.settings();
        let names = |key: &str| vec![open[key].as_str().unwrap().into()];
        (settings.data_path, settings.manifest) = (names("tars"), names("manifest"));
        (settings.order, settings.no_drop_last) = (Order::Sequential, true);
        settings.start_paths_from(&fixtures().join("nemo_tarred"));

        let batches = drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo);
        let records: Vec<_> =
            batches.iter().flat_map(|it| it.rows()).filter_map(|it| it.record).collect();
        assert_eq!(records.len(), case["document_count"]);
        for (record, expected) in records.iter().zip(case["records"].as_array().unwrap()) {
            let entry: Value = serde_json::from_str(record.entry).unwrap();
            let hash = format!("{:x}", Sha256::digest(record.bytes));
            assert_eq!(
                json!([record.member, record.bytes.len(), hash, entry["text"], entry["shard_id"]]),
                json!(["member", "size", "sha256", "text", "shard_id"].map(|key| &expected[key]))
            );
        }
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn nemo_expansions() {
    for (pattern, expected) in nemo_case()["expansions"].as_object().unwrap() {
        // NeMo damages a real bracket, and we do not.
        let expected: Vec<_> = match pattern.contains("(old)") {
            true => vec![pattern.as_str()],
            false => expected.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect(),
        };
        let folder = Folder::new();
        let mut manifests = Vec::new();
        for name in &expected {
            let tar = name.trim_start_matches("pipe:cat ");
            manifests.push(tar.replace("audio", "manifest").replace(".tar", ".json"));
            folder.tar(tar, &[("a.wav", b"")]);
            let id: u64 = tar.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap();
            folder.write(
                &manifests[manifests.len() - 1],
                json!({"audio_filepath": "a.wav", "shard_id": id}).to_string(),
            );
        }
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[pattern]);
        settings.manifest = folder.names(&manifests.iter().map(String::as_str).collect::<Vec<_>>());
        let shards = DataSummary::read(&settings).unwrap().shards;
        let found = shards
            .iter()
            .map(|it| it.path.strip_prefix(folder.root()).unwrap_or(&it.path).to_str().unwrap());
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn nemo_shard_ids() {
    for (name, id) in nemo_case()["shard_ids"].as_object().unwrap() {
        // The name is read only if it pairs with a file that plainly has the expected id.
        let (folder, number) = (Folder::new(), id.as_u64().unwrap_or(0));
        let plain = [format!("audio_{number}.tar"), format!("manifest_{number}.json")];
        let [tar, manifest] =
            if name.contains(".tar") { [name, &plain[1]] } else { [&plain[0], name] };
        for (tar, manifest) in
            [(tar.as_str(), manifest.as_str()), ("audio_99.tar", "manifest_99.json")]
        {
            folder.tar(tar.trim_start_matches("pipe:cat "), &[("a.wav", b"")]);
            folder.write(manifest, r#"{"audio_filepath": "a.wav"}"#);
        }
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[tar, "audio_99.tar"]);
        settings.manifest = folder.names(&[manifest, "manifest_99.json"]);
        match DataSummary::read(&settings) {
            Ok(found) => assert!(!id.is_null() && found.shards.len() == 2, "{name}"),
            Err(error) => {
                assert!(id.is_null(), "{error}");
                assert_mentions(error, &[name, "no shard id"]);
            }
        }
    }
}
