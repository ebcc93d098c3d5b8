//! The data behind a FUSE mount on which every open and read takes 5 ms. It needs root and libfuse.

use std::process::{Child, Command};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pretrain_loader::Loader;
use pretrain_loader::comm::Solo;

use crate::support::*;

const SHARDS: usize = 200;
const RUN: &str = "--seq-length 2048 --global-batch-size 8 --threads 1";

/// Serves the folder's `data` as its `slow`.
struct SlowMount<'a> {
    folder: &'a Folder,
    server: Child,
}

impl<'a> SlowMount<'a> {
    fn over(folder: &'a Folder) -> Self {
        for shard in 0..SHARDS {
            folder.documents(&format!("data/{shard}"), 0, &[1000; 40]);
        }
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/slow_mount.c");
        let compile = r#"cc "$0" $(pkg-config --cflags --libs fuse3) -o slow_mount && mkdir slow"#;
        let compiled =
            Command::new("sh").args(["-c", compile, source]).current_dir(folder.root()).status();
        assert!(compiled.unwrap().success(), "it needs libfuse3-dev");

        let mut server = Command::new(folder.path("slow_mount"));
        let mut server =
            server.args(["data", ".", "slow"]).current_dir(folder.root()).spawn().unwrap();
        let is_up = || {
            assert!(
                server.try_wait().unwrap().is_none(),
                "cannot mount; it needs root and /dev/fuse"
            );
            folder.path("slow/0.bin").exists()
        };
        wait_until(is_up, String::new);
        Self { folder, server }
    }

    /// The most requests that have waited at once since the last call.
    fn take_overlap(&self) -> u32 {
        let overlap = fs::read_to_string(self.folder.path("overlap")).unwrap();
        fs::remove_file(self.folder.path("overlap")).unwrap();
        overlap.trim().parse().unwrap()
    }
}

impl Drop for SlowMount<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.path("stall"));
        let _ = kill(Pid::from_raw(self.server.id() as i32), Signal::SIGTERM);
        let _ = self.server.wait();
        // It does not always get to unmount.
        let _ = Command::new("fusermount3").arg("-quz").arg(self.folder.path("slow")).status();
    }
}

#[test]
#[ignore = "needs root and libfuse"]
fn one_thread_keeps_many_requests_under_way_and_gets_the_same_steps() {
    for flags in ["--io mmap", "--io read", "--packing shuffled-documents"] {
        let folder = Folder::new();
        let mount = SlowMount::over(&folder);
        let run = format!("{RUN} {flags} --data-path slow --train-iters 1000000 --step-time-ms 5");

        // Headers are read many at a time anyway, so counting begins after them.
        let endless = folder.alone(&run).start();
        endless.wait_for_log("layout:");
        let _ = fs::remove_file(folder.path("overlap"));
        endless.wait_for_log("tokens/s");
        let overlap = mount.take_overlap();
        assert!(overlap >= 8, "{flags}: only {overlap} at once");
        drop(endless);

        let trace_of = |data: &str| {
            let flags = format!("{RUN} {flags} --train-iters 20 --data-path {data} --trace trace");
            folder.alone(&flags).json();
            folder.read("trace/rank-0.jsonl")
        };
        assert!(trace_of("slow") == trace_of("data"), "{flags}");
    }
}

#[test]
#[ignore = "needs root and libfuse"]
fn a_mount_that_stops_answering_ends_the_job_and_names_a_file() {
    for flags in ["--io mmap", "--io read", "--threads 0"] {
        let folder = Folder::new();
        let _mount = SlowMount::over(&folder);
        let run = format!(
            "{RUN} {flags} --data-path slow --train-iters 1000000 --step-time-ms 50 --timeout 3"
        );
        let running = folder.alone(&run).start();
        running.wait_for_log("layout:");
        folder.write("stall", "");
        running.wait_for_log("stalled");
        // The kernel lets no process end while one of its requests is unanswered.
        fs::remove_file(folder.path("stall")).unwrap();
        running.finish().fails(1, &["slow/", ".bin: stalled"]);
    }
}

#[test]
#[ignore = "needs root and libfuse"]
fn a_caller_that_comes_back_to_evicted_rows_does_not_wait_for_the_mount_itself() {
    let folder = Folder::new();
    let mount = SlowMount::over(&folder);
    let mut settings = folder.settings();
    settings.data_path = folder.names(&["slow/0"]);
    settings.seq_length = 2048;
    settings.train_iters = Some(1000);
    settings.threads = Some(1);
    settings.timeout = 3.0;
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    loader.next_step(&Solo).unwrap().unwrap().next().unwrap().unwrap();
    thread::sleep(Duration::from_millis(300));
    folder.write("evict", "");
    drop(fs::File::open(folder.path("slow/0.bin")).unwrap());
    folder.write("stall", "");

    let (sender, ended) = mpsc::channel();
    let caller = thread::spawn(move || sender.send(training_batches(&mut loader, &Solo).map(drop)));
    let result = ended.recv_timeout(Duration::from_secs(30));
    fs::remove_file(folder.path("stall")).unwrap();
    caller.join().unwrap().unwrap();
    // A worker that was still reading would get a SIGBUS from the unmounting.
    let shard = folder.path("slow/0.bin").display().to_string();
    wait_until(|| !fs::read_to_string("/proc/self/maps").unwrap().contains(&shard), String::new);
    drop(mount);
    assert_mentions(result.expect("the caller was stuck").unwrap_err(), &["0.bin: stalled"]);
}
