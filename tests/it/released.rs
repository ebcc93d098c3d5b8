//! What releases have saved and delivered, as `stored/` keeps it. Every later release must take
//! those states and give those batches, so a failure here is never mended by changing a file.

use std::fs;

use pretrain_loader::{DataSummary, Dtype};

use crate::support::*;

/// Each ends in token 0, unless it is empty.
fn documents(count: usize, seed: i64) -> Vec<Vec<i64>> {
    let len = |nth: usize| if nth % 97 == 50 { 300 } else { (nth * 37 + seed as usize) % 41 };
    let document = |nth| {
        let tokens = skewed_tokens(len(nth), 10_000 * seed + nth as i64);
        let last = tokens.len().saturating_sub(1);
        tokens
            .iter()
            .enumerate()
            .map(|(at, token)| if at == last { 0 } else { token + 1 })
            .collect()
    };
    (0..count).map(document).collect()
}

/// For all but the last member of the five tars that [`Folder::nemo`] makes.
fn manifest_with_durations() -> String {
    let line = |nth: usize| {
        let shard_id = nth / 4;
        let member = format!("s{shard_id}_{}.wav", nth % 4);
        let duration = 1 + nth * 7 % 10;
        format!(
            r#"{{"audio_filepath": "{member}", "shard_id": {shard_id}, "duration": {duration}}}"#
        )
    };
    (0..19).map(|nth| line(nth) + "\n").collect()
}

/// The stored states hold fingerprints of these files, so they must never change either.
fn data() -> Folder {
    let folder = Folder::new();
    let megatron = |prefix: &str, dtype, all: Vec<Vec<i64>>| {
        folder.megatron(prefix, dtype, &all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    };
    for nth in 0..7 {
        megatron(&format!("web/{nth}"), Dtype::Uint16, documents(40 + 400 * nth, nth as i64 + 1));
    }
    megatron("code", Dtype::Int32, documents(300, 8));
    megatron("tiny", Dtype::Uint16, documents(22, 9));
    folder.raw("raw.bin", Dtype::Uint16, documents(400, 10).concat());

    let sentences = documents(300, 11);
    let sentences: Vec<_> = sentences.iter().map(Vec::as_slice).collect();
    folder.sentences("sentences", Dtype::Uint16, &sentences, &Vec::from_iter((0..=300).step_by(3)));

    let few = documents(6, 12);
    folder.datatrove("masked", &few);
    folder.raw("masked.ds.loss", Dtype::Uint8, few.concat().iter().map(|token| token % 2));
    folder.datatrove("datatrove", &few);
    folder.fairseq("fairseq", &few);
    folder.litdata("litdata", &few);
    folder.llmc("llmc.bin", &few.concat());
    folder.mds("mds.mds", "ndarray:int32", true, &few);
    folder.write("npy.npy", npy_of(&few.concat()));
    folder.olmo("olmo", &few);
    folder.webdataset("npy.tar", "tokens.npy", &few, npy_of);
    folder.webdataset("json.tar", "json", &few, |tokens| format!("{tokens:?}").into_bytes());
    folder.nemo(5);
    folder.write("timed.json", manifest_with_durations());
    folder
        .write("excluded", (0..300).step_by(3).map(|nth| format!("0 {nth}\n")).collect::<String>());
    folder
}

#[test]
fn stored_runs_give_their_batches_from_the_start_and_from_their_states() {
    check_stored_runs(&data(), &["runs-v1", "runs-v2"], 43);
}

#[test]
fn the_stored_checkpoint_of_run_resumes_to_its_loss() {
    let folder = data();
    folder.write("saved/checkpoint.json", include_str!("stored/run-checkpoint-v1.json"));
    let flags = "--data-path code --split 9,1 --seq-length 16 --global-batch-size 8 \
                 --train-iters 9 --vocab-size 512 --seed random --checkpoint saved";
    let report = folder.alone(flags).json();
    assert_eq!([&report["steps"], &report["seed"]], [4, 77]);
    // The platform's logarithm may differ in its last bit.
    let loss = report["validation"]["loss"].as_f64().unwrap();
    assert!((loss - 5.819_135_967_030_387).abs() < 1e-12, "{loss}");
}

/// Caches outlive releases. If these bytes must change, raise the listings' version, which renames
/// them, and store the new ones.
#[test]
fn listings_of_one_version_keep_their_bytes() {
    let folder = data();
    let files = ["olmo.npy", "mds.mds", "npy.tar", "json.tar", "audio_0.tar"];
    for file in files {
        let mut settings = folder.settings();
        settings.data_path = folder.names(&[file]);
        if file.starts_with("audio") {
            settings.manifest = folder.names(&["manifest_0.json"]);
        }
        let cache = format!("cache of {file}");
        settings.cache_dir = Some(folder.path(&cache));
        DataSummary::read(&settings).unwrap();
        let made = folder.read(&format!("{cache}/{}", folder.list(&cache)[0]));
        assert!(made == fs::read(format!("{STORED}/listings-v1/{file}.index")).unwrap(), "{file}");
    }
}
