//! `find --tokens`.

use pretrain_loader::comm::{InProcess, Solo};
use pretrain_loader::{Dtype, Phrase, Preview, Settings};
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn search(settings: &Settings, phrase: &[u32], ranks: usize) -> Vec<u64> {
    let mut by_rank = InProcess::run(ranks, |comm| -> Vec<_> {
        let preview = Preview::on_ranks(settings, comm).unwrap();
        let found = preview.search(Phrase::of_tokens(phrase).unwrap(), None, comm, |_, _| ());
        found.unwrap().into_iter().map(|(_, document)| document).collect()
    });
    by_rank.dedup();
    assert_eq!(by_rank.len(), 1);
    by_rank.remove(0)
}

fn plainly(documents: &[Vec<i64>], phrase: &[u32]) -> Vec<u64> {
    let phrase: Vec<_> = phrase.iter().map(|&token| i64::from(token)).collect();
    let holds = |tokens: &[i64]| tokens.windows(phrase.len()).any(|part| part == phrase);
    (0..).zip(documents).filter(|(_, tokens)| holds(tokens)).map(|(number, _)| number).collect()
}

/// The bytes of one of these, out of step, are those of others.
const TOKENS: [u32; 4] = [1, 256, 257, 2];

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn it_finds_the_documents_that_a_plain_search_does_in_any_format(
        documents in prop::collection::vec(
            prop::collection::vec(prop::sample::select(&TOKENS[..]).prop_map(i64::from), 2..30),
            4..20,
        ),
        phrase in prop::collection::vec(prop::sample::select(&TOKENS[..]), 1..4),
    ) {
        let folder = Folder::new();
        let slices: Vec<_> = documents.iter().map(Vec::as_slice).collect();
        folder.megatron("two/0", Dtype::Uint16, &slices[..2]);
        folder.megatron("two/1", Dtype::Int64, &slices[2..]);
        folder.datatrove("datatrove", &documents);
        folder.litdata("litdata", &documents);
        folder.mds("mds.mds", "ndarray:int32", true, &documents);
        folder.webdataset("npy.tar", "tokens.npy", &documents, npy_of);
        for name in ["two", "datatrove.ds", "litdata", "mds.mds", "npy.tar"] {
            let keys = json!({"data_path": name, "seq_length": 2, "global_batch_size": 1});
            prop_assert_eq!(search(&plan(&folder, keys), &phrase, 1), plainly(&documents, &phrase), "{}", name);
        }
    }
}

#[test]
fn a_phrase_is_found_across_every_edge_at_which_the_work_is_divided() {
    let folder = Folder::new();
    folder.resize("zeros.bin", 13 << 20);
    let edges = [128 << 10, 4 << 20, 8 << 20, 12 << 20];
    for edge in edges {
        folder.patch("zeros.bin", edge - 4, &stored(Dtype::Uint16, [5, 6, 7, 8, 9]));
    }
    folder.patch("zeros.bin", (13 << 20) - 8, &stored(Dtype::Uint16, [5, 6, 7, 8]));
    let keys = json!({"data_path": "zeros.bin", "dtype": "uint16", "eod_token": 9});
    let settings = plan(&folder, keys);
    for ranks in [1, 3, 5] {
        assert_eq!(search(&settings, &[5, 6, 7, 8], ranks), [0, 1, 2, 3, 4]);
    }
    assert_eq!(search(&settings, &[8, 9, 0], 1), [0; 0], "a phrase lies within one document");
    assert_eq!(search(&settings, &[5 + (1 << 16)], 1), [0; 0]);
    let preview = Preview::on_ranks(&settings, &Solo).unwrap();
    let other = preview.search(Phrase::of_tokens(&[5]).unwrap(), Some("web"), &Solo, |_, _| ());
    assert_mentions(other.unwrap_err(), &["\"web\"", "sources: 0"]);
}

#[test]
fn a_takedown_is_two_commands() {
    let folder = Folder::with_corpus(1000);
    let flags = "--data-path corpus --seq-length 4 --global-batch-size 12 --epochs 2";
    folder.alone(&format!("{flags} --checkpoint saved --stop-step 20 --trace before")).json();
    let before = folder.trace("before").steps("train");
    let holds = |rows: &[TracedRow]| {
        let mut tokens = rows.iter().flat_map(|(inputs, labels)| inputs.iter().chain(labels));
        tokens.any(|token| (420..430).contains(token))
    };
    let steps = before.iter().filter(|(_, rows)| holds(rows)).map(|(step, _)| step.to_string());

    let find = format!("find {flags} --checkpoint saved --tokens 423,424,425");
    let list = folder.on_ranks(3, &find).finish().stdout;
    let past = format!("0 42  # trained on in steps {};", steps.collect::<Vec<_>>().join(", "));
    assert!(list.starts_with(&past) && list.lines().count() == 1, "{list}");

    folder.write("list", list);
    folder.on_ranks(3, &format!("{flags} --checkpoint saved --exclude list --trace after")).json();
    let after = folder.trace("after").steps("train");
    assert!(after.len() == 20 && !after.values().any(|rows| holds(rows)));
}

#[test]
fn a_dropped_document_is_trained_on_in_no_step() {
    let folder = Folder::new();
    folder.documents("corpus", 1, &[3, 30]);
    let flags = "find --data-path corpus --packing documents --too-long drop --seq-length 8 \
                 --global-batch-size 2 --document";
    let steps = [0, 1].map(|nth| folder.alone(&format!("{flags} {nth}")).json()["steps"].clone());
    assert_eq!(steps, [json!([0]), json!([])]);
}

#[test]
fn a_question_that_cannot_be_asked_is_refused() {
    let folder = Folder::with_corpus(1000);
    let find =
        |flags| folder.alone(&format!("find --data-path corpus --seq-length 4 {flags}")).finish();
    find("--tokens 1,x").fails(2, &["--tokens has \"x\""]);
    find("--tokens ,").fails(2, &["--tokens has 0 tokens"]);
    find("--text word").fails(2, &["--tokenizer"]);
}
