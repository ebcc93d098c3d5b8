//! What the user is shown of targets and lengths.

use super::*;

/// `out` has 200 documents. The nth has a prompt of 2 tokens, and a response of n.
fn folder() -> (Folder, Finished) {
    let folder = Folder::with_model();
    let record = |len| json!({"prompt": "w1 w2", "response": words(&vec![7; len])});
    folder.write_records("a.jsonl", &(1..=200).map(record).collect::<Vec<_>>());
    let finished = folder.chat("--json").finish();
    (folder, finished)
}

#[test]
fn prepare_and_inspect_tell_the_targets_and_the_lengths() {
    let (folder, prepared) = folder();
    let inspect = || folder.alone("inspect --json --data-path out_text_document").finish();
    let recorded = inspect();
    std::fs::remove_file(folder.path("out_text_document.prepared")).unwrap();
    for finished in [prepared, recorded, inspect()] {
        let found = finished.json(0);
        assert_eq!(found["targets"], 20_100);
        assert_eq!(found["target_share"], 20_100.0 / 20_500.0);
        assert_eq!(found["lengths"], json!({"median": 102, "p99": 200, "longest": 202}));
        assert_eq!(found["is_sampled"], false);
        let parts =
            ["98.0% of the tokens are targets", "median 102, 99th percentile 200, longest 202\n"];
        assert_mentions(finished.stderr, &parts);
    }
}

#[test]
fn inspect_samples_much_data_and_says_so() {
    let folder = Folder::new();
    let lengths: Vec<_> = (0..100_000).map(|nth| 1 + nth % 4).collect();
    folder.documents("corpus", 0, &lengths);
    let finished = folder.alone("inspect --json --data-path corpus").finish();
    assert_eq!(finished.json(0)["lengths"]["p99"], 4);
    assert_eq!(finished.json(0)["is_sampled"], true);
    assert_mentions(finished.stderr, &["100.0% of the tokens", "(from a sample)"]);
}

#[test]
fn show_marks_the_targets_and_windows_get_a_warning() {
    let (folder, _) = folder();
    let show = |flags: &str| {
        let usual = "show --data-path out_text_document --tokenizer model --seq-length 8 \
                     --global-batch-size 2 --order sequential --step 0";
        folder.alone(&format!("{usual} {flags}"))
    };
    let whole = show("--packing documents").finish();
    assert_mentions(&whole.stdout, &["row 1 (targets are between ⟦ and ⟧):\n  | w1 w2⟦ w7 w7⟧\n"]);
    assert!(!whole.stderr.contains("--packing"), "{}", whole.stderr);
    let marked = json!([{"text": "w1 w2", "is_target": false}, {"text": " w7", "is_target": true}]);
    assert_eq!(show("--packing documents").json()["marked_text"][0], marked);

    let advice = ["--packing documents", "--max-tokens-per-micro-batch"];
    assert_mentions(show("").finish().stderr, &advice);
}
