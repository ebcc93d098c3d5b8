//! Real folders hold more than data. Only the data is read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use pretrain_loader::{DataSummary, Dtype};

use crate::support::*;

/// What the peers' own code names its caches, indexes and masks.
const DERIVED: [&str; 20] = [
    "web_text_document_train_indexmap_5ns_4sl_1234s_doc_idx.npy",
    "web_text_document_train_0_indexmap_5ns_4sl_1234s_packedpi_ac_shuffle_idx.npy",
    "web_text_sentence_train_indexmap_5mns_509msl_0.10ssp_1234s.npy",
    "index-cache/3f2a_sample_idx.npy",
    "index-cache/3f2a3f2a3f2a3f2a3f2a3f2a3f2a3f2a_index.npy",
    "dataset-3f2a/bucket128-indices.npy",
    "web_text_document/cache/GPTDataset_indices/3f2a-GPTDataset-train-document_index.npy",
    "web_text_document/cache/GPTDataset_indices/3f2a-GPTDataset-train-description.txt",
    "3f2a-BlendedDataset-train-dataset_sample_index.npy",
    "web.jsonl.idx.npy",
    "web.jsonl.idx.info",
    "web.tar.idx",
    "train_data/global_indices.npy",
    "global_indices_dataset_size9_epoch1_seed0_v1.npy",
    "dataset-3f2a/document-indices-4096-3f2a.npy",
    "dataset-3f2a/instance-offsets-4096-3f2a.npy",
    "dataset-3f2a/documents-by-instance-4096-3f2a.npy",
    "dataset-3f2a/instance-lengths.npy",
    "3f2a-doc-lens.npy",
    "tokenizer/tokenizer.model",
];

const DESCRIPTIONS: [&str; 7] = [
    "manifest.jsonl",
    "README.md",
    "meta.pkl",
    "_SUCCESS",
    "dataset_statistics.json",
    "metadata.yaml",
    "logs/task_00000.log",
];

fn shards(folder: &Folder, pattern: &str) -> Vec<String> {
    let found = DataSummary::read(&folder.validating(&[pattern])).unwrap().valid_shards;
    found
        .iter()
        .map(|shard| shard.path.strip_prefix(folder.root()).unwrap().display().to_string())
        .collect()
}

fn with_two_prefixes() -> Folder {
    let folder = Folder::new();
    folder.documents("d/code_text_document", 0, &[30, 30]);
    folder.documents("d/web_text_document", 100, &[30, 30]);
    folder
}

#[test]
fn folders_and_globs_pass_over_what_lies_beside_the_data() {
    let folder = with_two_prefixes();
    for name in DERIVED {
        folder.write(&format!("d/{name}"), npy_of(&[1, 2, 3]));
    }
    for name in DESCRIPTIONS {
        folder.write(&format!("d/{name}"), "{\"shard\": \"some words\"}\n");
    }
    for pattern in ["d", "d/*", "d/**", "d/**/*", "d/*_text_document", "d/*_text_document*", "*"] {
        assert_eq!(
            shards(&folder, pattern),
            ["d/code_text_document.bin", "d/web_text_document.bin"],
            "{pattern}"
        );
    }

    let log = folder.alone("inspect --data-path 1 d 1 d/* --train-iters 1").finish().stderr;
    assert_eq!(log.matches("passing over").count(), 1, "{log}");
}

#[test]
fn a_file_that_is_named_exactly_is_read() {
    let folder = Folder::new();
    folder.write("d/my_doc_idx.npy", npy_of(&[1, 2, 3]));
    assert_eq!(shards(&folder, "d/my_doc_idx.npy"), ["d/my_doc_idx.npy"]);
    let refusal = DataSummary::read(&folder.validating(&["d/*.npy"])).unwrap_err();
    assert_mentions(refusal, &["matches only", "my_doc_idx.npy", "named exactly"]);
}

#[test]
fn datatroves_unshuffled_copy_is_passed_over_only_beside_a_whole_shuffled_one() {
    let folder = Folder::new();
    for name in ["d/0_unshuffled", "d/0_shuffled", "d/1_unshuffled"] {
        folder.datatrove(name, &[vec![1, 2, 3]]);
    }
    // A shuffle that was cut short has no index.
    folder.write("d/1_shuffled.ds", [1, 0]);
    for pattern in ["d", "d/*.ds", "d/*"] {
        assert_eq!(shards(&folder, pattern), ["d/0_shuffled.ds", "d/1_unshuffled.ds"], "{pattern}");
    }
}

#[test]
fn what_may_be_data_is_never_passed_over_by_a_glob() {
    for (name, cause) in [
        ("d/more.bin.gz", "compressed"),
        ("d/more/a.bin.zst", "a.bin.zst"),
        ("d/more/deeper/a.bin", "deeper"),
        ("d/not_tokenized/books.jsonl", "books.jsonl"),
    ] {
        let folder = with_two_prefixes();
        folder.write(name, [1, 0, 2, 0]);
        assert_mentions(DataSummary::read(&folder.validating(&["d/*"])).unwrap_err(), &[cause]);
    }
    let folder = with_two_prefixes();
    std::fs::write(folder.path("d").join(OsStr::from_bytes(b"caf\xe9.bin")), [1, 0]).unwrap();
    assert_mentions(DataSummary::read(&folder.validating(&["d/*.bin"])).unwrap_err(), &["UTF-8"]);

    let folder = with_two_prefixes();
    std::fs::create_dir(folder.path("d/never_copied")).unwrap();
    assert_mentions(
        DataSummary::read(&folder.validating(&["d/*"])).unwrap_err(),
        &["never_copied", "found nothing"],
    );
}

#[test]
fn a_folder_is_entered_once_however_many_links_lead_to_it() {
    let folder = Folder::new();
    folder.megatron("d/a", Dtype::Uint16, &[&[1, 2]]);
    folder.megatron("elsewhere/b", Dtype::Uint16, &[&[1, 2]]);
    for (link, target) in [
        ("d/self", "."),
        ("d/again", "."),
        ("d/x", "../elsewhere"),
        ("d/y", "../elsewhere"),
        ("elsewhere/back", "../d"),
    ] {
        symlink(target, folder.path(link)).unwrap();
    }
    assert_eq!(shards(&folder, "d/**/*.bin"), ["d/a.bin", "d/x/b.bin"]);
}

#[test]
fn a_checkpoint_that_trained_on_an_index_array_is_told_why_it_is_refused() {
    let folder = with_two_prefixes();
    let array = format!("d/{}", DERIVED[0]);
    folder.write(&array, npy_of(&[1; 40]));
    let run = |data: &str, stop: u64| {
        let flags = "--seq-length 4 --global-batch-size 2 --checkpoint run --json";
        folder.alone(&format!("--data-path {data} --stop-step {stop} {flags}")).finish()
    };
    let as_released = format!("d/*_text_document {array}");
    run(&as_released, 2).json(0);
    run("d", 4).fails(2, &["doc_idx.npy", "no longer read", "name", "--start-step 2"]);
    assert_eq!(run(&as_released, 4).json(0)["steps"], 2);
}

#[test]
fn braces_can_be_kept_in_a_command() {
    let folder = Folder::new();
    folder.raw("a{b,c}.bin", Dtype::Uint16, 0..9);
    for command in [r"pipe:cat 'a\{b,c}.bin'", "pipe:F='A\\{B,C}.BIN'; cat \"${F,,}\""] {
        let mut settings = folder.validating(&[command]);
        settings.dtype = Some(Dtype::Uint16);
        assert_eq!(validation_tokens(&settings).unwrap(), (0..9).collect::<Vec<_>>());
    }
}
