//! Files from the peers' own writers, read back to the values that their own readers give.

use std::path::PathBuf;

use pretrain_loader::comm::Solo;
use pretrain_loader::{DataSummary, Loader, Order, Preview};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

fn cases(format: &str) -> Vec<(PathBuf, Value)> {
    let folder = fixtures().join(format);
    let expected = fixture_json(&format!("{format}/expected.json"));
    let cases = expected["cases"].as_array().filter(|cases| !cases.is_empty()).unwrap();
    cases.iter().map(|case| (folder.join(case["open"].as_str().unwrap()), case.clone())).collect()
}

fn binary_reads_back(format: &str) {
    for (path, case) in cases(format) {
        let folder = Folder::new();
        let has_index = case["documents_from"] == "index" || case["documents_from"] == "members";
        let dtype = case["dtype"].as_str().filter(|_| format == "nanogpt");
        let data = format!(
            "{} {}",
            path.display(),
            dtype.map_or(String::new(), |dtype| format!("--dtype {dtype}"))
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

        let kept: Vec<_> =
            labels[..count - 1].iter().map(|&label| i64::from(label != -100)).collect();
        match &case["loss"] {
            Value::Null => assert_eq!(labels[..count - 1], tokens[1..]),
            loss => {
                let mask = [vec![loss["first"][0].as_i64().unwrap()], kept].concat();
                assert_eq!(sha256_u32(mask), loss["sha256_u32le"]);
            }
        }
    }
}

/// The library finds the peer's tokens and documents.
fn library_reads_back(format: &str, backend: Backend) {
    let folder = Folder::on(backend);
    folder.copy_from(&fixtures().join(format), format);
    for (path, case) in cases(format) {
        let name = path.strip_prefix(fixtures()).unwrap().to_str().unwrap();
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[name]);
        if format == "nanogpt" {
            settings.dtype = serde_json::from_value(case["dtype"].clone()).unwrap();
        }
        let count = case["token_count"].as_u64().unwrap() as usize;
        let mut validating = folder.validating(&[name]);
        validating.dtype = settings.dtype;
        validating.seq_length = 100;
        let batches = validation_batches(&Loader::new(&validating, &Solo).unwrap(), &Solo).unwrap();
        let rows: Vec<_> = batches.iter().flat_map(|batch| batch.rows()).collect();
        let mut tokens: Vec<_> = rows.iter().flat_map(|row| row.tokens).copied().collect();
        let last_label = rows.iter().flat_map(|row| row.labels).nth(count - 2).unwrap();
        // The last token is an input only where padding follows it.
        if (count - 1).is_multiple_of(100) || *last_label != -100 {
            tokens.insert(count - 1, *last_label);
        }
        tokens.truncate(count);
        assert_eq!(sha256_u32(tokens), case["sha256_u32le"], "{name}");

        if case["documents_from"] == "index" || case["documents_from"] == "members" {
            let mut preview = Preview::new(&settings).unwrap();
            let mut lengths = Vec::new();
            for document in 0..case["document_count"].as_u64().unwrap() {
                let tokens = preview.find(None, document, 0).unwrap().tokens;
                lengths.push(tokens.end - tokens.start);
            }
            assert_eq!(json!(lengths), case["document_lengths"], "{name}");
        }
    }
}

macro_rules! formats {
    ($($format:ident)*) => {$(
        mod $format {
            use super::*;

            #[test]
            #[ignore = "needs the fixtures"]
            fn through_the_binary() {
                binary_reads_back(stringify!($format));
            }

            fn through_the_library(backend: Backend) {
                library_reads_back(stringify!($format), backend);
            }

            on_both_backends!(#[ignore = "needs the fixtures"] through_the_library);
        }
    )*};
}

formats!(megatron fairseq llmc nanogpt npy olmo datatrove webdataset mds litdata);

on_both_backends!(
    #[ignore = "needs the fixtures"]
    nemo_records,
    #[ignore = "needs the fixtures"]
    nemo_expansions,
    #[ignore = "needs the fixtures"]
    nemo_shard_ids,
);

fn nemo_case() -> Value {
    fixture_json("nemo_tarred/expected.json")["cases"][0].take()
}

fn nemo_records(backend: Backend) {
    let case = nemo_case();
    for open in case["open"].as_array().unwrap() {
        let folder = Folder::on(backend);
        let mut settings = folder.settings();
        folder.copy_from(&fixtures().join("nemo_tarred"), "");
        let names = |key: &str| folder.names(&[open[key].as_str().unwrap()]);
        settings.data_path = names("tars");
        settings.manifest = names("manifest");
        settings.order = Order::Sequential;
        settings.no_drop_last = true;

        let batches = drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo);
        let records: Vec<_> =
            batches.iter().flat_map(|batch| batch.rows()).filter_map(|row| row.record).collect();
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

fn nemo_expansions(backend: Backend) {
    for (pattern, expected) in nemo_case()["expansions"].as_object().unwrap() {
        // NeMo damages a real bracket, and we do not.
        let expected: Vec<_> = if pattern.contains("(old)") {
            vec![pattern.as_str()]
        } else {
            expected.as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect()
        };
        let folder = Folder::on(backend);
        let mut manifests = Vec::new();
        for name in &expected {
            let tar = name.trim_start_matches("pipe:cat ");
            manifests.push(tar.replace("audio", "manifest").replace(".tar", ".json"));
            folder.tar(tar, &[("a.wav", b"")]);
            let id: u64 = tar.trim_matches(|mark: char| !mark.is_ascii_digit()).parse().unwrap();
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
            .map(|shard| shard.path.strip_prefix(folder.data_root()).unwrap_or(&shard.path))
            .map(|path| path.to_str().unwrap());
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

fn nemo_shard_ids(backend: Backend) {
    for (name, id) in nemo_case()["shard_ids"].as_object().unwrap() {
        // The name is read only if it pairs with a file that plainly has the expected id.
        let folder = Folder::on(backend);
        let number = id.as_u64().unwrap_or(0);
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
