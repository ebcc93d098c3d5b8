//! Work that is long, or large, neither ends a healthy job nor outgrows it.

use nix::sys::signal::Signal;
use pretrain_loader::comm::Solo;
use pretrain_loader::{Dtype, Loader, Packing, Settings};

use crate::support::*;

const SCAN: &str = "--data-path raw.bin --dtype uint16 --packing documents --eod-token 2 \
                    --seq-length 4 --global-batch-size 2";

fn with_raw_documents() -> Folder {
    let folder = Folder::new();
    folder.raw("raw.bin", Dtype::Uint16, (0..103).map(|place| 1 + place % 5));
    folder
}

#[test]
fn a_scan_for_documents_is_kept_until_its_file_or_its_separators_change() {
    let folder = with_raw_documents();
    let run = |more: &str| {
        let finished = folder.alone(&format!("{SCAN} {more} --json --trace trace")).finish();
        finished.json(0);
        (finished.stderr.contains("to find their documents"), folder.read("trace/rank-0.jsonl"))
    };
    let (scanned, rows) = run("");
    assert!(scanned);
    assert_eq!(run(""), (false, rows.clone()));

    for name in folder.list(".cache/pretrain_loader") {
        folder.patch(&format!(".cache/pretrain_loader/{name}"), 16, &[9]);
    }
    assert_eq!(run(""), (true, rows.clone()), "a damaged scan is made again");
    assert_eq!(run(""), (false, rows.clone()));
    assert_eq!(run("--cache-dir raw.bin/x"), (true, rows), "a cache is not needed");
    assert!(run("--eod-token 3").0);
    folder.patch("raw.bin", 0, &[2, 0]);
    assert!(run("").0);
}

#[test]
fn a_state_is_refused_where_other_separators_find_as_many_documents() {
    let folder = with_raw_documents();
    let loader = |set: fn(&mut Settings)| {
        let mut settings = folder.settings();
        settings.data_path = folder.names(&["raw.bin"]);
        settings.dtype = Some(Dtype::Uint16);
        settings.packing = Packing::Documents;
        settings.start_step = 1;
        set(&mut settings);
        Loader::new(&settings, &Solo).unwrap()
    };
    let state = loader(|settings| settings.eod_token = Some(2)).state();
    let refusal = loader(|settings| settings.bos_token = Some(2)).resume(&state).unwrap_err();
    assert_mentions(refusal, &["documents of source 0", "--bos-token"]);
    // Each 3 follows a 2, so these are the same documents.
    loader(|settings| settings.bos_token = Some(3)).resume(&state).unwrap();
    assert_eq!(serde_json::to_value(state).unwrap()["version"], 1);
}

/// Each read of the file takes so long that the scan outlasts the timeout several times over.
#[cfg(feature = "mpi")]
#[test]
fn the_other_ranks_wait_for_a_scan_that_outlasts_the_timeout() {
    let folder = Folder::new();
    folder.raw("raw.bin", Dtype::Uint16, (0..100).map(|place| 1 + place % 5));
    folder.resize("raw.bin", 100 << 16);
    let job = folder
        .mpirun(2, &format!("{SCAN} --timeout 3 --stop-step 2"))
        .with_fault("SLOW_READ=raw.bin");
    assert_eq!(job.json()["steps"], 2);
}

#[test]
fn a_table_beyond_what_the_job_may_use_is_refused_at_once() {
    let folder = Folder::new();
    folder.resize("huge.bin", (1 << 32) + 2);
    let flags = "--data-path huge.bin --dtype uint16 --seq-length 1 --order torch --io read";
    let finished = folder.alone(flags).after("ulimit -v 4000000").finish();
    finished.fails(2, &["8589934592 bytes of tables", "may use 4096000000", "--order shuffle"]);
}

#[test]
fn a_signal_stops_the_building_of_a_table() {
    let folder = Folder::new();
    folder.resize("huge.bin", 1 << 30);
    let job =
        folder.alone("--data-path huge.bin --dtype uint16 --seq-length 1 --order torch").start();
    job.wait_for_log("MiB of tables");
    job.signal_launcher(Signal::SIGTERM);
    let finished = job.finish();
    assert_eq!(finished.status, Some(75));
    assert_mentions(
        finished.stderr,
        &["building tables: ", "stopped by a signal before the first"],
    );
}

#[cfg(feature = "mpi")]
#[test]
fn ranks_with_caches_of_their_own_do_not_read_the_headers_again() {
    let folder = Folder::new();
    for shard in 0..3 {
        folder.documents(&format!("d/{shard}"), 0, &[40, 40]);
    }
    folder.olmo("d/3", &[vec![1; 30], vec![2; 30]]);
    folder.webdataset("d/4.tar", "json", &[vec![3; 30]], |tokens| {
        serde_json::to_vec(tokens).unwrap()
    });
    folder.raw("piped.bin", Dtype::Uint32, 0..50);
    folder.write("d/notes.txt", "");
    folder.write("plan.toml", "data_path = ['d', 'pipe:cat piped.bin']\ndtype = 'uint32'");

    let flags = "--config plan.toml --seq-length 4 --global-batch-size 6 --split 3,1 --json";
    let own_caches =
        r#"export RUST_LOG=debug XDG_CACHE_HOME="$PWD/cache-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}""#;
    let finished = folder.mpirun(3, flags).after(own_caches).finish();
    assert_eq!(finished.json(0)["validation"], folder.alone(flags).finish().json(0)["validation"]);
    assert_eq!(finished.stderr.matches("passing over").count(), 1, "{}", finished.stderr);
    for rank in 0..3 {
        assert_eq!(folder.list(&format!("cache-{rank}/pretrain_loader")).len(), 3);
    }
}
