//! What is asked of a store, by the server's own count.

use pretrain_loader::Dtype;

use super::*;

const ROWS: u64 = 2000;
/// Of a row of 1,024 tokens and the last one's label.
const ROW_BYTES: u64 = 2 * 1025;
const PLAN: &str = "--dtype uint16 --seq-length 1024 --global-batch-size 20 --train-iters 100";

/// With `web`, which is 4 shards of zeros that take no room.
fn with_zeros(flags: &str, shard_bytes: u64) -> Served {
    let served = Served::new(flags);
    for nth in 0..4 {
        served.folder.write(&format!("bucket/web/{nth}.bin"), "");
        served.folder.resize(&format!("bucket/web/{nth}.bin"), shard_bytes);
    }
    served
}

#[test]
fn a_shuffled_row_is_one_request_and_nothing_goes_to_disk() {
    let served = with_zeros("", 1 << 30);
    let report = served.job(1, &format!("--data-path @/web {PLAN}")).json();
    let counts = served.store.counts();
    assert!((ROWS..ROWS * 11 / 10).contains(&number(&counts["requests"])), "{counts}");
    // Opening and sampling the shards takes the rest.
    assert!(number(&counts["bytes"]) < ROWS * ROW_BYTES + (1 << 20), "{counts}");
    assert_eq!(served.folder.list(""), ["bucket"]);

    let retries = number(&report["retries"]);
    assert!(number(&report["requests"]).abs_diff(number(&counts["requests"])) <= retries);
    assert!(number(&report["fetched_bytes"]) >= ROWS * ROW_BYTES);
}

#[test]
fn neighbouring_rows_are_joined() {
    let served = with_zeros("", 1 << 30);
    served.job(1, &format!("--data-path @/web {PLAN} --order sequential")).json();
    let counts = served.store.counts();
    assert!(number(&counts["requests"]) < ROWS / 8, "{counts}");
}

#[test]
fn a_terabyte_starts_at_any_step_with_little_fetched() {
    let served = with_zeros("", 250_000_000_000);
    let flags = "--train-iters 2000000 --start-step 1000000 --stop-step 1000001";
    served.job(1, &format!("--data-path @/web {PLAN} {flags}")).json();
    let counts = served.store.counts();
    assert!(number(&counts["bytes"]) < 4 << 20, "{counts}");
}

#[test]
fn a_large_index_is_not_read_whole() {
    let served = Served::new("");
    served.folder.skewed("bucket/web", Dtype::Uint16, 2_000_000, 2);
    let flags = "--seq-length 8 --global-batch-size 2 --train-iters 1 --packing documents";
    served.assert_same_trace(1, &format!("--data-path @/web {flags}"));
    let index_len = served.folder.read("bucket/web.idx").len() as u64;
    let counts = served.store.counts();
    assert!(number(&counts["bytes"]) < index_len / 4, "{counts}");
}

#[test]
fn requests_overlap_up_to_the_limit() {
    let served = with_zeros("--latency-ms 20", 1 << 30);
    let peak = |flags: &str| {
        served.job(1, &format!("--data-path @/web {PLAN} --train-iters 15 {flags}")).json();
        number(&served.store.counts()["peak_concurrency"])
    };
    assert!((2..=5).contains(&peak("--max-requests 5")));
    assert!(peak("") > 5);
}

#[cfg(feature = "mpi")]
#[test]
fn headers_are_read_once_a_job() {
    let served = Served::new("");
    for nth in 0..30 {
        served.folder.documents(&format!("bucket/web/{nth}"), 0, &[10; 10]);
    }
    let requests = |ranks| {
        let flags = "--data-path @/web --seq-length 4 --global-batch-size 3 --train-iters 1";
        let retries = number(&served.job(ranks, flags).json()["retries"]);
        number(&served.store.counts()["requests"]).saturating_sub(retries)
    };
    let (alone, on_ranks) = (requests(1), requests(3));
    assert!(on_ranks < alone * 5 / 4, "{on_ranks} requests on three ranks, and {alone} on one");
}

#[test]
fn a_format_with_no_index_is_scanned_once() {
    let served = Served::new("");
    let documents = vec![skewed_tokens(5000, 1); 100];
    for nth in 0..3 {
        served.folder.webdataset(&format!("bucket/web/{nth}.tar"), "npy", &documents, npy_of);
    }
    let all_bytes = 3 * served.folder.read("bucket/web/0.tar").len() as u64;
    let fetched = || {
        served
            .job(3, "--data-path @/web --seq-length 16 --global-batch-size 3 --train-iters 1")
            .json();
        number(&served.store.counts()["bytes"])
    };
    let (first, second) = (fetched(), fetched());
    assert!(
        first < all_bytes * 3 / 2 && second < all_bytes / 4,
        "{first}, {second} of {all_bytes}"
    );
}

#[test]
fn fetch_whole_copies_once_and_again_after_a_change() {
    let served = Served::with_web("");
    let flags = "--data-path @/web --seq-length 64 --global-batch-size 300 --epochs 2 \
                 --micro-batch-size 50 --fetch whole --cache-dir cache";
    let requests = || {
        served.assert_same_trace(3, flags);
        number(&served.store.counts()["requests"])
    };
    let (first, second) = (requests(), requests());
    assert!(first < 100 && second < first, "{first} requests, then {second}");
    assert_eq!(served.folder.list("cache").len(), 4);

    served.folder.patch("bucket/web/0.bin", 123_456, &[9]);
    requests();
    assert_eq!(served.folder.list("cache").len(), 5);
}

#[test]
fn plan_foretells_the_cost_and_warns_of_a_rate_beyond_a_prefix() {
    let served = with_zeros("", 1 << 30);
    let finished = served.job(1, &format!("plan --data-path @/web {PLAN} --json")).finish();
    let cost = &finished.json(0)["store"];
    assert_eq!([number(&cost["requests"]), number(&cost["bytes"])], [ROWS, ROWS * ROW_BYTES]);
    assert_eq!(cost["requests_per_step"], 20.0);
    assert!(!finished.stderr.contains("warn"), "{}", finished.stderr);

    let fast = served.job(1, &format!("plan --data-path @/web {PLAN} --step-time-ms 2")).finish();
    assert_mentions(fast.stderr, &["s3://bucket/web", "10,000 requests a second", "2 prefixes"]);
}

#[test]
fn a_local_run_asks_for_nothing() {
    let served = Served::with_web("");
    let flags = "--data-path bucket/web --seq-length 8 --train-iters 1";
    let report = served.job(1, flags).json();
    assert_eq!([&report["requests"], &report["fetched_bytes"], &report["retries"]], [0, 0, 0]);
    assert_eq!(served.store.counts()["requests"], 0);
}

#[test]
fn no_kind_of_start_takes_a_round_trip_for_each_folder_or_shard() {
    let served = Served::new("--latency-ms 20");
    for nth in 0..60 {
        served.folder.skewed(&format!("bucket/web/{nth}/data"), Dtype::Uint16, 20_000, 2);
    }
    let each: String = (0..60).map(|nth| format!("@/web/{nth} ")).collect();
    let megatron = "@/web/*/*.bin --order megatron --split 100,0,0";
    for data in ["@/web/*", "@/web/*/data.bin", "@/web/{0..59}", &each, megatron] {
        served.job(1, &format!("--data-path {data} --seq-length 8 --train-iters 1")).json();
        let counts = served.store.counts();
        assert!(number(&counts["alone"]) < 45, "{data}: {counts}");
    }
}

#[test]
fn a_large_step_is_dealt_by_cost_without_a_round_trip_for_each_page() {
    let served = Served::new("--latency-ms 20");
    served.folder.skewed("bucket/web", Dtype::Uint16, 1_000_000, 2);
    let flags = "--packing documents --balance tokens --seq-length 8 --global-batch-size 300";
    served.job(1, &format!("--data-path @/web {flags} --train-iters 1 --max-requests 32")).json();
    let counts = served.store.counts();
    assert!(number(&counts["alone"]) < 60, "{counts}");
}

#[test]
fn one_name_does_not_cost_a_listing_of_all_its_neighbours() {
    let served = Served::with_web("--page-size 2");
    for nth in 0..200 {
        served.folder.write(&format!("bucket/web/log_{nth}"), "words");
    }
    served.assert_same_trace(1, "--data-path @/web/1 --seq-length 8 --train-iters 1");
    let counts = served.store.counts();
    assert!(number(&counts["by_kind"]["list"]) < 30, "{counts}");
}

#[test]
fn documents_in_stored_order_are_joined_too() {
    let served = Served::with_web("");
    let flags = "--packing documents --order sequential --seq-length 64 --global-batch-size 20";
    served.assert_same_trace(1, &format!("--data-path @/web {flags} --train-iters 100"));
    let counts = served.store.counts();
    assert!(number(&counts["requests"]) < ROWS / 8, "{counts}");
}
