//! Stores that fail. The job goes on with the same steps, or ends on all ranks and says why.

use std::fs;

use super::*;

const PLAN: &str = "--data-path @/web --seq-length 32 --global-batch-size 6";

#[test]
fn throttling_resets_and_short_bodies_change_nothing() {
    let served = Served::with_web("--fail-rate 0.2 --page-size 1");
    let flags = format!("{PLAN} --train-iters 40 --packing shuffled-documents");
    let report = served.assert_same_trace(3, &flags);
    let faults = &served.store.counts()["faults"];
    let kinds = ["slow_down", "reset", "short_body"].map(|kind| number(&faults[kind]));
    assert!(number(&report["retries"]) >= kinds.iter().sum::<u64>() / 2, "{faults}");
}

#[test]
fn a_slow_request_gets_a_second_one_beside_it() {
    let served = Served::with_web("--stall-rate 0.03");
    let report = served.assert_same_trace(1, &format!("{PLAN} --train-iters 30"));
    // A stalled request succeeds in the end, so only a second one counts as a retry.
    let stalls = number(&served.store.counts()["faults"]["stall"]);
    assert!(stalls > 0 && number(&report["retries"]) > 0);
}

/// Starts a job that would run for hours, and waits until it is training.
fn training(served: &Served, flags: &str) -> Running {
    let endless = "--train-iters 100000000 --step-time-ms 1 --trace t";
    let running = served.job(3, &format!("{PLAN} {endless} {flags}")).start();
    running.wait_for_file(&served.folder.path("t/rank-0.jsonl"));
    running
}

#[test]
fn an_object_that_changes_is_an_error_and_none_of_its_new_bytes_is_used() {
    let served = Served::with_web("");
    let running = training(&served, "");
    served.folder.documents("other", 200_000, &[40; 2500]);
    fs::rename(served.folder.path("other.bin"), served.folder.path("bucket/web/1.bin")).unwrap();
    assert_ends(running, &["s3://bucket/web/1.bin", "changed during the run"]);

    // The last line may be cut short.
    let trace = String::from_utf8(served.folder.read("t/rank-0.jsonl")).unwrap();
    let lines = trace.lines().filter_map(|line| serde_json::from_str::<Line>(line).ok());
    assert!(lines.flat_map(|line| line.labels.concat()).max().unwrap() < 200_000);
}

#[test]
fn an_object_that_is_deleted_is_named() {
    let served = Served::with_web("");
    let running = training(&served, "");
    fs::remove_file(served.folder.path("bucket/web/0.bin")).unwrap();
    assert_ends(running, &["s3://bucket/web/0.bin", "404", "NoSuchKey"]);
}

#[test]
fn a_store_that_goes_down_ends_the_job_with_its_own_error() {
    let served = Served::with_web("");
    let running = training(&served, "--timeout 10");
    drop(served.store);
    assert_ends(running, &["s3://bucket/web/", "the store has failed for", "refused"]);
}

#[test]
fn an_outage_is_waited_out() {
    let Served { folder, store } = Served::with_web("");
    let plan = format!("{PLAN} --train-iters 1000");
    launch(&folder, 1, &format!("{} --trace disk", plan.replace('@', "bucket"))).json();
    let flags = format!("{} --trace store --json", plan.replace('@', "s3://bucket"));
    let running = launch(&folder, 1, &flags).with_store(&store).start();
    running.wait_for_file(&folder.path("store/rank-0.jsonl"));

    let port = store.address.rsplit(':').next().unwrap().to_owned();
    drop(store);
    let _store = Store::slow(&folder, &format!("--port {port}"));
    assert!(number(&running.finish().json(0)["retries"]) > 0);
    assert_same_traces(&folder, "");
}

/// Several ranks may meet the fault at once, and each then reports it.
#[track_caller]
fn assert_ends(running: Running, parts: &[&str]) {
    let finished = running.finish();
    assert_eq!(finished.status, Some(1), "{}", finished.stderr);
    assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
    assert_mentions(finished.stderr, parts);
}

#[test]
fn what_cannot_be_opened_is_named_with_the_cause() {
    for (server, data, parts) in [
        ("--deny 1.bin", "@/web", &["s3://bucket/web/1.bin", "403", "AccessDenied"][..]),
        ("--deny 0.idx", "@/web", &["s3://bucket/web/0.idx", "403"]),
        ("--no-listing", "@/web", &["s3://bucket/web", "403", "credentials"]),
        ("--ignore-range", "@/web", &["s3://bucket/web/", "ignores Range"]),
        ("", "@/webs", &["s3://bucket/webs"]),
        ("", "@/web/{0..2}", &["s3://bucket/web/2"]),
        ("", "s3://pail/web", &["s3://pail", "NoSuchBucket"]),
    ] {
        let served = Served::with_web(server);
        let job =
            served.job(3, &format!("--data-path {data} --seq-length 8 --global-batch-size 3"));
        let finished = job.after("export RUST_LOG=trace").finish();
        finished.has_one_error(parts);
        for secret in [KEY_ID, SECRET_KEY, "Signature="] {
            assert!(!finished.stderr.contains(secret), "{}", finished.stderr);
        }
    }
}

#[test]
fn a_store_that_is_not_there_is_named() {
    let served = Served::with_web("");
    let job = served.job(3, &format!("{PLAN} --timeout 5"));
    drop(served.store);
    job.finish().fails(1, &["s3://bucket", "refused", "check the endpoint"]);
}

#[test]
fn objects_can_be_named_where_listing_is_denied() {
    let served = Served::with_web("--no-listing");
    let flags = "--data-path @/web/{0..1} --seq-length 32 --train-iters 2";
    served.assert_same_trace(1, flags);
    assert_mentions(served.job(1, flags).finish().stderr, &["cannot be listed", "a mask"]);
}

#[test]
fn bad_settings_are_refused() {
    let served = Served::with_web("");
    for (flags, parts) in [
        ("--data-path @/web --max-requests 0", &["--max-requests", "0"][..]),
        ("--data-path s3://", &["bucket's name"]),
        ("--data-path s3://id:hunter2@bucket/web", &["takes no key"]),
    ] {
        let flags = flags.replacen("@/", "s3://bucket/", 1);
        let finished = served.folder.alone(&flags).with_store(&served.store).finish();
        finished.fails(2, parts);
        assert!(!finished.stderr.contains("hunter2"));
    }
    let job = served.job(1, PLAN).after("export AWS_ENDPOINT_URL=localhost");
    job.finish().fails(2, &["AWS_ENDPOINT_URL", "'localhost'"]);
}

#[test]
fn a_denied_folder_under_a_glob_is_not_lost() {
    let served = Served::new("--deny web/b/");
    for name in ["a", "b", "c"] {
        served.folder.documents(&format!("bucket/web/{name}/data"), 0, &[10; 10]);
    }
    let finished = served.job(1, "inspect --data-path @/web/*/data.bin").finish();
    finished.fails(1, &["s3://bucket/web/b", "403"]);
}

#[test]
fn a_key_that_no_url_can_name_does_not_hide_its_folder() {
    let served = Served::with_web("");
    served.folder.write("bucket/web/Icon\r", "picture");
    let finished = served.job(1, "inspect --data-path @/web --json").finish();
    assert_eq!(finished.json(0)["shards"], 2);
    assert_mentions(finished.stderr, &["web/Icon\\r"]);
}

#[test]
fn a_store_that_fails_is_not_taken_for_a_damaged_tar() {
    let served = Served::new("--deny bytes=65536-");
    let documents = vec![skewed_tokens(10, 1); 1000];
    served.folder.webdataset("bucket/web/0.tar", "npy", &documents, npy_of);
    let finished = served.job(1, "inspect --data-path @/web").finish();
    finished.fails(1, &["s3://bucket/web/0.tar", "cannot read", "403"]);
}
