//! The peers' own files, from a real S3 server.

use super::*;

const FORMATS: [&str; 10] = [
    "megatron",
    "fairseq",
    "llmc",
    "nanogpt",
    "npy",
    "olmo",
    "datatrove",
    "webdataset",
    "mds",
    "litdata",
];

/// The flags that name each fixture, with `@` for the fixtures' folder.
fn cases() -> Vec<String> {
    let mut cases = Vec::new();
    for format in FORMATS {
        for case in fixture_json(&format!("{format}/expected.json"))["cases"].as_array().unwrap() {
            let mut flags = format!("--data-path @/{format}/{}", case["open"].as_str().unwrap());
            if format == "nanogpt" {
                flags += &format!(" --dtype {}", case["dtype"].as_str().unwrap());
            }
            cases.push(flags + " --seq-length 100");
        }
    }
    for open in fixture_json("nemo_tarred/expected.json")["cases"][0]["open"].as_array().unwrap() {
        let [tars, manifest] = ["tars", "manifest"].map(|key| open[key].as_str().unwrap());
        if tars.starts_with("pipe:") {
            continue;
        }
        cases.push(format!("--data-path @/nemo_tarred/{tars} --manifest @/nemo_tarred/{manifest}"));
    }
    cases
}

#[test]
#[ignore = "needs rclone and the fixtures"]
fn every_fixture_gives_the_disks_trace() {
    let folder = Folder::new();
    for format in FORMATS.into_iter().chain(["nemo_tarred"]) {
        folder.copy_from(&fixtures().join(format), &format!("bucket/{format}"));
    }
    let store = Store::rclone(folder.root(), &folder.path("log"));
    let served = Served { folder, store };
    for case in cases() {
        for ranks in [1, 3] {
            served
                .assert_same_trace(ranks, &format!("{case} --global-batch-size 6 --no-drop-last"));
        }
    }
}
