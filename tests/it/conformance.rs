//! Files from the peers' own writers, read back to the values that their own readers give.

use std::path::PathBuf;

use serde_json::{Value, json};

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
        let has_index = case["documents_from"] == "index";
        let dtype = if has_index {
            String::new()
        } else {
            format!("--dtype {}", case["dtype"].as_str().unwrap())
        };
        let path = path.display();

        let found = folder.alone(&format!("inspect --data-path {path} {dtype}")).json();
        let documents = if has_index { &case["document_count"] } else { &Value::Null };
        assert_eq!(
            [&found["dtype"], &found["tokens"], &found["documents"]],
            [&case["dtype"], &case["token_count"], documents]
        );
        let verified = folder.alone(&format!("verify --data-path {path} {dtype}")).json();
        assert_eq!(verified["max_token"], case["max_token"]);

        let flags = format!(
            "--valid-data-path {path} {dtype} --train-iters 0 --seq-length 100 \
             --global-batch-size 12 --micro-batch-size 2 --trace t"
        );
        folder.on_ranks(3, &flags).json();
        let rows: Vec<_> = folder.trace("t").steps("valid").into_values().flatten().collect();
        let tokens: Vec<_> = [rows[0].0[0]].into_iter().chain(targets(&rows)).collect();
        assert_eq!(sha256_u32(tokens.clone()), case["sha256_u32le"], "{path}");
        assert_eq!(json!(tokens[..32]), case["first_tokens"]);
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn megatron() {
    reads_back("megatron");
}

#[test]
#[ignore = "needs the fixtures"]
fn nanogpt() {
    reads_back("nanogpt");
}

#[test]
#[ignore = "needs the fixtures"]
fn formats_that_are_not_read_are_refused_rather_than_misread() {
    for (path, case) in ["fairseq", "llmc", "npy", "mds", "webdataset"].into_iter().flat_map(cases)
    {
        let flags = format!("inspect --data-path {} --dtype uint16", path.display());
        let finished = Folder::new().alone(&flags).finish();
        assert_eq!(finished.status, Some(1), "{}: {finished:?}", case["name"]);
    }
}
