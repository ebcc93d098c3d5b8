//! `bench`'s figures, against the data, a clock outside it, and each other. No check here depends
//! on how fast the machine is.

use std::time::Instant;

use serde_json::Value;

use crate::support::*;

/// Each row is one document of 10 tokens, so it has 9 targets and 7 tokens of padding.
const PADDED: &str = "bench --data-path corpus --packing documents --seq-length 16 \
                      --global-batch-size 6 --seconds 0.4 --step-time-ms 30";
const TARGETS_IN_A_STEP: f64 = 6.0 * 9.0;
const SECONDS: f64 = 0.4;
const STEP_TIME: f64 = 0.03;
const WINDOWS: usize = 20;

#[track_caller]
fn figure(figures: &Value, key: &str) -> f64 {
    figures[key].as_f64().unwrap_or_else(|| panic!("no {key} in {figures}"))
}

fn window_rates(rank: &Value) -> Vec<f64> {
    serde_json::from_value(rank["window_tokens_per_s"].clone()).unwrap()
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-9 * expected, "{found}, where {expected} was expected");
}

#[test]
fn a_rank_counts_targets_and_divides_by_the_time_that_passed() {
    let folder = Folder::with_corpus(200);
    let start = Instant::now();
    let figures = folder.alone(PADDED).json();
    let lifetime = start.elapsed().as_secs_f64();

    let rank = &figures["ranks"][0];
    let steps = figure(rank, "steps");
    let tokens = figure(rank, "tokens");
    assert_eq!(tokens, steps * TARGETS_IN_A_STEP);
    assert!((1.0..=(SECONDS / STEP_TIME).ceil()).contains(&steps), "{rank}");

    let measured = tokens / figure(rank, "tokens_per_s");
    assert!((SECONDS..lifetime).contains(&measured), "{measured} s of {lifetime} s");
    assert!(figure(rank, "wait_s") <= measured - steps * STEP_TIME, "{rank}");
    assert!((1e-9..figure(rank, "wait_s")).contains(&figure(rank, "first_step_wait_s")), "{rank}");
    assert!((1e-6..lifetime).contains(&figure(rank, "first_batch_s")), "{rank}");

    // The windows end during the last step.
    let rates = window_rates(rank);
    let in_windows = rates.iter().sum::<f64>() * SECONDS / WINDOWS as f64;
    assert_eq!(rates.len(), WINDOWS);
    assert!((tokens - TARGETS_IN_A_STEP..=tokens).contains(&in_windows), "{rank}");
}

#[test]
#[cfg(feature = "mpi")]
fn the_job_has_the_sum_of_its_ranks_rates_and_the_worst_of_their_costs() {
    let figures = Folder::with_corpus(200).mpirun(3, PADDED).json();
    let ranks = figures["ranks"].as_array().unwrap();
    assert_eq!(ranks.len(), 3);
    for rank in ranks {
        assert_eq!(figure(rank, "tokens"), figure(rank, "steps") * TARGETS_IN_A_STEP / 3.0);
    }

    let sum = |key| ranks.iter().map(|rank| figure(rank, key)).sum::<f64>();
    assert_close(figure(&figures, "tokens"), sum("tokens"));
    assert_close(figure(&figures, "tokens_per_s"), sum("tokens_per_s"));
    assert_close(figure(&figures, "tokens_per_cpu_s"), sum("tokens") / sum("cpu_s"));
    assert_close(figure(&figures, "disk_read_bytes"), sum("disk_read_bytes"));

    let worst = |key| ranks.iter().map(|rank| figure(rank, key)).fold(0.0, f64::max);
    assert_close(figure(&figures, "first_batch_s"), worst("first_batch_s"));
    assert_close(figure(&figures, "private_bytes"), worst("private_bytes"));

    let in_window = |window| ranks.iter().map(|rank| window_rates(rank)[window]).sum::<f64>();
    let best = (0..WINDOWS).map(in_window).fold(0.0, f64::max);
    assert_close(figure(&figures, "best_tokens_per_s"), best);
}

#[test]
fn private_memory_counts_the_batches_and_not_the_mapped_data() {
    const MIB: f64 = (1 << 20) as f64;
    let folder = Folder::new();
    folder.resize("zeros.bin", 64 << 20);
    let private_mib = |rows: usize| {
        let flags = format!(
            "bench --data-path zeros.bin --dtype uint32 --seq-length 4096 --order sequential \
             --global-batch-size 4000 --micro-batch-size {rows} --threads 0 --seconds 0.01"
        );
        figure(&folder.alone(&flags).json(), "private_bytes") / MIB
    };
    // A step reads 62 MiB of the file, and 4,000 rows of int64 take 125 MiB.
    assert!(private_mib(1) < 40.0);
    assert!(private_mib(4000) > 125.0);
}

#[test]
fn the_tokens_are_really_read() {
    let folder = Folder::with_corpus(200);
    let job = folder
        .alone("bench --data-path corpus --seq-length 4 --global-batch-size 49 --vocab-size 196");
    job.finish().fails(1, &["corpus.bin", "token 196"]);
}

#[test]
fn with_no_data_it_says_that_it_generates_some() {
    let finished = Folder::new().alone("bench --seconds 0.01 --json").finish();
    assert_mentions(finished.stderr.lines().next().unwrap(), &["generated corpus"]);
    let figures = finished.json(0);
    assert_eq!(figure(&figures, "tokens"), figure(&figures["ranks"][0], "steps") * 64.0 * 2048.0);
}
