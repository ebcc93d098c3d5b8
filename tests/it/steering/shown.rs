//! What `plan` says of a steered run.

use serde_json::json;

use super::*;

const PLAN: &str = "\
seq_length = 8
global_batch_size = 4
train_iters = 30
[source.small]
path = 'small'
max_epochs = 1
[source.large]
path = 'corpus'
[[stage]]
from_step = 0
seq_length = 4
[[stage]]
from_step = 4
seq_length = 8
";
const LONGER: &str = "[[stage]]\nfrom_step = 20\nseq_length = 16\n";

fn data() -> Folder {
    let folder = Folder::with_corpus(4001);
    folder.documents("small", 1, &[81, 80]);
    folder.write("plan.toml", PLAN);
    folder.write("longer.toml", PLAN.to_owned() + LONGER);
    folder
}

#[test]
fn the_table_and_the_picture_have_lengths_and_retirements() {
    let folder = data();
    let stages = folder.alone("plan --config longer.toml").json()["stages"].clone();
    let told = |stage: &Value| {
        json!([stage["from_step"], stage["seq_length"], stage["sources"]["small"]["tokens"]])
    };
    let stages: Vec<_> = stages.as_array().unwrap().iter().map(told).collect();
    assert_eq!(json!(stages), json!([[0, 4, 32], [4, 8, 128], [12, 8, null], [20, 16, null]]));

    let text = folder.alone("plan --config longer.toml --svg plan.svg").finish().stdout;
    assert_mentions(text, &["retired from", "step 12", "step 20 starts a new pass"]);
    let picture = String::from_utf8(folder.read("plan.svg")).unwrap();
    assert_mentions(picture, &["L = 4", "L = 16, new pass", "the source retires"]);
    assert_mentions(
        folder.alone("--config longer.toml").finish().stderr,
        &["steps: 20", "new pass"],
    );
}

#[test]
fn with_a_checkpoint_it_says_what_would_differ_or_why_it_is_refused() {
    let folder = data();
    folder.write("list", "large 3\n");
    folder.alone("--config plan.toml --checkpoint saved --stop-step 15").json();
    let changes = |flags| {
        folder.alone(&format!("plan --checkpoint saved {flags}")).json()["checkpoint"].clone()
    };
    assert_eq!(changes("--config plan.toml"), json!({"step": 15, "changes": []}));
    let expected = json!([
        {"from_step": 15, "what": "the excluded documents are 1, not 0"},
        {"from_step": 20, "what": "a row has 16 tokens, not 8, and every source starts a new pass"},
    ]);
    assert_eq!(changes("--config longer.toml --exclude list")["changes"], expected);

    let refusal =
        folder.alone("plan --checkpoint saved --config plan.toml --size-exponent 1").finish();
    refusal.fails(2, &["step 15", "small = 0.5 and now"]);
}
