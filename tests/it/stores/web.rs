//! `http://`, with and without a signed query.

use super::*;

const SHAPE: &str = "--seq-length 32 --global-batch-size 6 --train-iters 5";
const SIGNATURE: &str = "c2VjcmV0";

fn web_job(served: &Served, name: &str, flags: &str) -> Job {
    let url = format!("http://{}/bucket/{name}", served.store.address);
    served.job(3, &format!("--data-path {url} {SHAPE} {flags}")).after("export RUST_LOG=trace")
}

#[test]
fn a_web_server_gives_the_disks_trace() {
    let served = Served::with_web("");
    served.on_disk(3, &format!("--data-path @/web {SHAPE} --trace disk")).json();
    for name in ["web/{0..1}", "web/{0..1}.bin"] {
        web_job(&served, name, "--trace store").json();
        assert_same_traces(&served.folder, name);
    }
    web_job(&served, "web/*.bin", "").finish().has_one_error(&["cannot list", "part_{0..9}"]);
}

#[test]
fn a_signed_query_is_sent_and_never_shown_or_saved() {
    let served = Served::with_web(&format!("--signature {SIGNATURE}"));
    served.on_disk(3, &format!("--data-path @/web {SHAPE} --trace disk")).json();
    let name = format!("web/{{0..1}}.bin?se=2030&sig={SIGNATURE}");
    let finished = web_job(&served, &name, "--trace store --checkpoint c --json").finish();
    finished.json(0);
    assert_same_traces(&served.folder, "");

    let refused = web_job(&served, &format!("{name}x"), "").finish();
    refused.has_one_error(&["/bucket/web/0.bin", "403"]);

    let mut texts = vec![finished.stdout, finished.stderr, refused.stdout, refused.stderr];
    for file in served.folder.list("c") {
        texts.push(String::from_utf8_lossy(&served.folder.read(&format!("c/{file}"))).into());
    }
    for text in texts {
        assert!(!text.contains(SIGNATURE), "{text}");
    }
}

#[test]
fn a_gs_url_goes_to_the_emulator_that_is_named() {
    let served = Served::with_web("--only-anonymous --page-size 1");
    served.on_disk(1, &format!("--data-path @/web {SHAPE} --trace disk")).json();
    let job = served.job(1, &format!("--data-path gs://bucket/web {SHAPE} --trace store"));
    job.after(&format!("export STORAGE_EMULATOR_HOST={}", served.store.address)).json();
    assert_same_traces(&served.folder, "");
}
