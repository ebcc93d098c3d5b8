//! `pipe:` sources.

use std::path::Path;

use nix::sys::signal::Signal;
use pretrain_loader::Dtype;

use crate::support::*;

fn plan(folder: &Folder, command: &str) {
    let settings = "dtype = 'uint16'\nseq_length = 4\nglobal_batch_size = 6\ncache_dir = 'cache'";
    folder.write("sub/plan.toml", format!("{settings}\ndata_path = '''pipe:{command}'''"));
}

fn count_lines(folder: &Folder, name: &str) -> usize {
    folder.read(name).iter().filter(|&&byte| byte == b'\n').count()
}

#[test]
fn each_file_is_fetched_once_for_each_cache_folder() {
    let folder = Folder::new();
    (0..5).for_each(|nth| {
        folder.raw(&format!("sub/{nth}.bin"), Dtype::Uint16, 50 * nth..50 * (nth + 1))
    });
    plan(&folder, "echo >> log; cat {0,{0..4}}.bin");
    folder.on_ranks(3, "--config sub/plan.toml --trace piped").json();
    folder.on_ranks(2, "--config sub/plan.toml").json();
    assert_eq!((count_lines(&folder, "sub/log"), folder.list("sub/cache").len()), (5, 5));
    folder.alone("--config sub/plan.toml --data-path sub/{0..4}.bin --trace plain").json();
    assert_eq!(folder.trace("piped").steps("train"), folder.trace("plain").steps("train"));

    if cfg!(feature = "mpi") {
        let [a, b] = ["a", "b"].map(|cache| format!("--config sub/plan.toml --cache-dir {cache}"));
        folder.mpirun(2, &a).and(1, &b).json();
        assert_eq!(count_lines(&folder, "sub/log"), 15);
    }
}

#[test]
fn the_same_words_with_another_variable_are_another_file() {
    let folder = Folder::new();
    folder.raw("sub/a", Dtype::Uint16, 0..10);
    folder.raw("sub/b", Dtype::Uint16, 0..20);
    plan(&folder, "cat ${PART}");
    let tokens = |part| {
        folder.alone("inspect --config sub/plan.toml").after(&format!("export PART={part}")).json()
            ["tokens"]
            .take()
    };
    assert_eq!(["a", "b"].map(tokens), [10, 20]);
}

#[test]
fn a_fetch_may_outlast_the_timeout_and_fail_at_first() {
    let folder = Folder::new();
    folder.raw("sub/a", Dtype::Uint16, 0..10);
    plan(
        &folder,
        "mkdir tried && { cat a; exit 3; }; for n in $(seq 30); do cat a; sleep 0.2; done",
    );
    let finished = folder.on_ranks(3, "--config sub/plan.toml --timeout 5 --json").finish();
    assert_eq!(finished.json(0)["steps"], 299 / 4 / 6);
    assert_mentions(finished.stderr, &["exit status: 3", "trying again", "fetching: 0 of 1"]);
}

#[test]
fn a_signal_ends_a_long_fetch() {
    let folder = Folder::new();
    plan(&folder, "echo > begun; while sleep 0.1; do printf ab; done");
    let job = folder.on_ranks(3, "--config sub/plan.toml").start();
    job.wait_for_file(&folder.path("sub/begun"));
    job.signal(if cfg!(feature = "mpi") { 2 } else { 0 }, Signal::SIGTERM);
    assert_eq!(job.finish().status, Some(75));
    assert_eq!(folder.list("sub/cache"), [""; 0]);
}

#[test]
fn the_output_of_a_bad_command_is_never_kept() {
    let cases: [(&str, &[&str]); 8] = [
        ("head -c 200 a.tar", &["stopped short", "truncated"]),
        (
            "cat a.tar; echo no such key >&2; exit 7",
            &["pipe:cat a.tar", "status: 7", "no such key"],
        ),
        ("false | cat - a.tar", &["status: 1"]),
        ("no-such-program", &["status: 127", "not found"]),
        ("true", &["gave nothing"]),
        ("head -c 1024 a.tar", &["stopped short", "status: 0", "truncated"]),
        ("head -c 130 a.npy", &["stopped short", "NumPy header describes"]),
        ("cat a.tar; sleep 100 & echo $! > pid", &["hung", "--timeout"]),
    ];
    std::thread::scope(|scope| {
        for (command, parts) in cases {
            scope.spawn(move || {
                let folder = Folder::new();
                folder.webdataset("sub/a.tar", "npy", &[vec![1; 100]], npy_of);
                folder.write("sub/a.npy", npy_of(&[1; 100]));
                plan(&folder, command);
                folder.alone("inspect --config sub/plan.toml --timeout 3").finish().fails(1, parts);
                assert_eq!(folder.list("sub/cache"), [""; 0]);
                if let Ok(pid) = std::fs::read_to_string(folder.path("sub/pid")) {
                    // A process that has ended has no folder, even before it is reaped.
                    let is_gone = || !Path::new(&format!("/proc/{}/cwd", pid.trim())).exists();
                    wait_until(is_gone, || "the hung command lives on".into());
                }
            });
        }
    });
}

#[test]
fn a_manifest_that_was_cut_between_lines_is_fetched_again() {
    let folder = Folder::new();
    folder.nemo(2);
    folder.write(
        "plan.toml",
        "data_path = 'audio_{0,1}.tar'\nmanifest = 'pipe:head -n $(cat n) all.json'",
    );
    folder.write("n", "7");
    folder.alone("inspect --config plan.toml").finish().fails(1, &["pipe:head", "lacks 1 member"]);
    folder.write("n", "8");
    assert_eq!(folder.alone("inspect --config plan.toml").json()["documents"], 8);
}

#[test]
fn a_file_whose_name_is_a_command_is_only_a_file() {
    let folder = Folder::new();
    folder.raw("pipe:touch ran.bin", Dtype::Uint16, 0..10);
    assert_eq!(folder.alone("inspect --data-path *.bin --dtype uint16").json()["tokens"], 10);
    folder.write("index.json", r#"{"shards": [{"raw_data": {"basename": "pipe:touch ran.bin"}}]}"#);
    assert_eq!(folder.alone("inspect --data-path . --dtype uint16").json()["tokens"], 10);
    assert!(!folder.path("ran.bin").exists());
}
