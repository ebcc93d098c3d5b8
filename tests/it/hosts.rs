//! Jobs on several hosts, which `tests/local-hosts` makes on this machine. Each host has its own
//! name, address, shared memory and local disk.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use pretrain_loader::Dtype;

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/local-hosts");
const PLAN: &str =
    "--data-path corpus --split 9,1 --seq-length 8 --global-batch-size 12 --train-iters 30";

struct Hosts {
    folder: Folder,
}

impl Hosts {
    fn up(count: usize) -> Self {
        let hosts = Self { folder: Folder::new() };
        hosts.folder.skewed("corpus", Dtype::Uint16, 9000, 30);
        hosts.order(&format!("up {count}"));
        hosts
    }

    fn control(&self, words: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(words.split(' ')).env("LOCAL_HOSTS_DIR", self.folder.path("hosts"));
        command
    }

    #[track_caller]
    fn order(&self, words: &str) {
        let status = self.control(words).status().unwrap();
        assert!(status.success(), "local-hosts {words} failed; it needs root and iproute2");
    }

    /// A job whose rank N is on the host `placement[N]`. To them all, `hosts/local` is their own
    /// disk, and holds their default cache.
    fn job(&self, placement: &[usize], flags: &str) -> Job {
        let rank_on = |host| format!("-n 1 --host host{host} {} {flags} --json", binary());
        let ranks: Vec<_> = placement.iter().map(rank_on).collect();
        let state = self.folder.path("hosts");
        let settings =
            format!("export LOCAL_HOSTS_DIR={} OMPI_MCA_btl=self,vader,tcp", state.display());
        self.folder.alone(&format!("mpirun {}", ranks.join(" : "))).program(SCRIPT).after(&settings)
    }

    /// Where a file on the host's own disk lies, as seen from outside.
    fn local(&self, host: usize, name: &str) -> PathBuf {
        self.folder.path(&format!("hosts/host{host}/local/{name}"))
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let _ = self.control("down").status();
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_resumes_on_other_hosts_and_delivers_what_one_process_does() {
    let hosts = Hosts::up(3);
    // This order's tables are built once on each host, and shared through its memory.
    let plan = format!("{PLAN} --order megatron");
    let alone = hosts.folder.alone(&format!("{plan} --trace whole")).json();

    let flags = format!("{plan} --checkpoint saved");
    let first = hosts.job(&[0, 0, 1, 1], &format!("{flags} --stop-step 11 --trace first")).finish();
    let report = first.json(0);
    let ranks = report["ranks"].as_array().unwrap();
    let names: Vec<_> = ranks.iter().map(|rank| rank["host"].as_str().unwrap()).collect();
    assert_eq!(names, ["host0", "host0", "host1", "host1"]);
    assert!(!first.stderr.contains("warning"), "{}", first.stderr);

    let last = hosts.job(&[2, 2, 2], &format!("{flags} --trace last")).finish().json(0);
    assert_eq!(last["steps"], 19);
    assert_eq!(last["validation"], alone["validation"]);
    let steps_of = |trace| {
        let mut steps = hosts.folder.trace(trace).steps("train");
        // Which rank gets a row depends on the number of ranks.
        for rows in steps.values_mut() {
            rows.sort();
        }
        steps
    };
    let mut joined = steps_of("first");
    joined.extend(steps_of("last"));
    assert!(joined == steps_of("whole"));
    assert_eq!(hosts.folder.list("saved"), ["checkpoint.json"]);
}

#[test]
#[ignore = "needs root"]
fn checkpoints_on_local_disks_resume_wherever_rank_0_goes() {
    let hosts = Hosts::up(3);
    let flags = format!("{PLAN} --checkpoint hosts/local/saved");
    let launch =
        |placement: &[usize], more: &str| hosts.job(placement, &format!("{flags} {more}")).finish();
    assert_eq!(launch(&[0, 1], "--stop-step 10").json(0)["steps"], 10);
    // Rank 0's host is gone, and its new one has nothing.
    assert_eq!(launch(&[2, 1], "--stop-step 17").json(0)["steps"], 7);
    // It is back, with a checkpoint that is out of date.
    let last = launch(&[0, 2], "").json(0);
    assert_eq!(last["steps"], 13);
    assert_eq!(last["validation"], hosts.folder.alone(PLAN).json()["validation"]);

    std::fs::write(hosts.local(1, "saved/checkpoint.json"), "{\"vers").unwrap();
    launch(&[0, 1], "").fails(1, &["rank 1 on host1", "checkpoint.json", "is damaged"]);
}

#[test]
#[ignore = "needs root"]
fn a_shared_cache_is_filled_once_and_a_local_one_once_a_host() {
    let hosts = Hosts::up(2);
    let folder = &hosts.folder;
    folder.write("fetch", "echo $1 $HOSTNAME >>fetches; cat $1.bin");
    for shard in 0..4 {
        folder.raw(&format!("{shard}.bin"), Dtype::Uint16, skewed_tokens(500, shard + 1));
    }
    folder.write("plan.toml", "data_path = ['pipe:bash fetch {0..3}']");
    let plan = "--config plan.toml --dtype uint16 --split 9,1 --seq-length 8 --global-batch-size 4";
    let expected = folder.alone(plan).json();
    let fetches_of = |flags: &str| {
        folder.write("fetches", "");
        let report = hosts.job(&[0, 1, 0, 1], &format!("{plan} {flags}")).finish().json(0);
        assert_eq!(report["validation"], expected["validation"]);
        let log = String::from_utf8(folder.read("fetches")).unwrap();
        let mut fetches: Vec<_> = log.lines().map(str::to_owned).collect();
        fetches.sort();
        fetches
    };

    let shared = fetches_of("--cache-dir shared");
    let shards: Vec<_> = shared.iter().map(|fetch| &fetch[..1]).collect();
    assert_eq!(shards, ["0", "1", "2", "3"]);
    assert_mentions(shared.concat(), &["host0", "host1"]);

    let on_both = |shard| [format!("{shard} host0"), format!("{shard} host1")];
    assert_eq!(fetches_of(""), Vec::from_iter((0..4).flat_map(on_both)));
    std::fs::remove_dir_all(hosts.local(1, "cache/pretrain_loader")).unwrap();
    assert_eq!(fetches_of(""), Vec::from_iter((0..4).map(|shard| format!("{shard} host1"))));
}

#[test]
#[cfg(feature = "prepare")]
#[ignore = "needs root"]
fn text_is_prepared_to_the_same_files_as_by_one_process() {
    let hosts = Hosts::up(2);
    let folder = &hosts.folder;
    let vocab: serde_json::Map<_, _> = (0..500).map(|id| (format!("w{id}"), id.into())).collect();
    let tokenizer = serde_json::json!({
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"},
    });
    folder.write("words.json", tokenizer.to_string());
    for file in 0..4 {
        let mut lines = String::new();
        for document in skewed_tokens(20_000, file + 1).chunks(40) {
            let words: Vec<_> = document.iter().map(|token| format!("w{token}")).collect();
            lines += &format!("{}\n", serde_json::json!({"text": words.join(" ")}));
        }
        folder.write(&format!("text/{file}.jsonl"), lines);
    }

    let prepare = "prepare --input text --tokenizer words.json --output-prefix";
    folder.alone(&format!("{prepare} alone/out")).json();
    for prefix in ["shared/out", "hosts/local/out"] {
        hosts.job(&[0, 1, 0, 1], &format!("{prepare} {prefix}")).finish().json(0);
    }
    for place in ["shared", "hosts/host0/local", "hosts/host1/local"] {
        for name in ["out_text_document.bin", "out_text_document.idx"] {
            let expected = folder.read(&format!("alone/{name}"));
            assert!(folder.read(&format!("{place}/{name}")) == expected, "{place}/{name}");
        }
    }

    // A run on text tokenizes it into each host's own cache.
    let run = "--data-path text --tokenizer words.json --split 9,1 --seq-length 8 --train-iters 5";
    let report = hosts.job(&[0, 1], run).finish().json(0);
    assert_eq!(report["validation"], folder.alone(run).json()["validation"]);
}

#[test]
#[ignore = "needs root"]
fn a_host_that_is_cut_off_is_named_within_the_deadline() {
    const TIMEOUT: Duration = Duration::from_secs(6);
    /// For the roll call, and for a busy machine.
    const MARGIN: Duration = Duration::from_secs(10);
    let hosts = Hosts::up(3);
    let flags = format!(
        "--data-path corpus --seq-length 8 --train-iters 100000 --step-time-ms 20 --trace t \
         --timeout {}",
        TIMEOUT.as_secs()
    );
    let job = hosts.job(&[2, 0, 1, 2], &flags).start();
    job.wait_for_file(&hosts.folder.path("t/rank-3.jsonl"));
    hosts.order("cut 2");
    let cut_at = Instant::now();
    job.wait_for_log("did not arrive");
    assert!(cut_at.elapsed() < TIMEOUT + MARGIN);

    // Open MPI's launcher waits to hear from every host before it exits itself.
    hosts.order("mend 2");
    let finished = job.finish();
    assert_ne!(finished.status, Some(0));
    let first_error = finished.stderr.lines().find(|line| line.contains("] error: ")).unwrap();
    assert_mentions(first_error, &["at step ", "rank 0 on host2, rank 3 on host2 did not arrive"]);
}
