//! Running a program alone or under `mpirun`, always with a deadline.
//!
//! `MPIRUN` names another launcher, such as MPICH's, and `TEST_BINARY` another build of the binary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{Folder, assert_mentions};

pub const BINARY: &str = env!("CARGO_BIN_EXE_pretrain_loader");
const DEADLINE: Duration = Duration::from_secs(150);
const TIME_TO_END: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Open MPI refuses root, and more ranks than cores, unless it is told not to.
const PERMISSIONS: [(&str, &str); 4] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];

/// Without these, Open MPI takes longer to start and to end than most tests take to run.
const SHORT_CUTS: [(&str, &str); 5] = [
    // Look for no network card, and no GPU.
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("HWLOC_PLUGINS_PATH", "/nonexistent"),
    // Start no daemon for a process that has no launcher.
    ("OMPI_MCA_ess_singleton_isolated", "1"),
    // Do not pause before killing the ranks of a job that has failed.
    ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
];

/// Runs in each rank, to note its process id and then become the program.
const NOTE_PID: &str = r#"echo $$ >"$TMPDIR/pid-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}""#;

/// The binary under test.
pub fn binary() -> String {
    std::env::var("TEST_BINARY").unwrap_or(BINARY.into())
}

/// A launch that has not begun. Flags are split at spaces, and paths start from the folder.
pub struct Job {
    folder: PathBuf,
    program: PathBuf,
    /// Each group's number of ranks, or `None` for no launcher, and its flags.
    groups: Vec<(Option<usize>, String)>,
    shell_prelude: String,
    takes_short_cuts: bool,
}

impl Folder {
    pub fn alone(&self, flags: &str) -> Job {
        Job {
            folder: self.root().to_owned(),
            program: binary().into(),
            groups: vec![(None, flags.to_owned())],
            shell_prelude: String::new(),
            takes_short_cuts: true,
        }
    }

    /// Under `mpirun`, or alone in a build without MPI.
    pub fn on_ranks(&self, ranks: usize, flags: &str) -> Job {
        if cfg!(feature = "mpi") { self.mpirun(ranks, flags) } else { self.alone(flags) }
    }

    pub fn mpirun(&self, ranks: usize, flags: &str) -> Job {
        Job { groups: Vec::new(), ..self.alone("") }.and(ranks, flags)
    }
}

impl Job {
    /// Adds ranks with flags of their own.
    pub fn and(mut self, ranks: usize, flags: &str) -> Self {
        self.groups.push((Some(ranks), flags.to_owned()));
        self
    }

    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Leaves Open MPI as a user has it.
    pub fn on_mpis_defaults(self) -> Self {
        Self { takes_short_cuts: false, ..self }
    }

    /// Runs a shell command, such as `ulimit` or `export`, in each rank first.
    pub fn after(mut self, command: &str) -> Self {
        self.shell_prelude += &format!("{command}; ");
        self
    }

    /// Makes system calls fail as `faults.c` describes, given its `VARIABLE=value`.
    pub fn with_fault(self, fault: &str) -> Self {
        let library = self.folder.join("faults.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/faults.c");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library);
        assert!(compile.status().unwrap().success());
        self.after(&format!("export LD_PRELOAD=\"$PWD/faults.so\" {fault}"))
    }

    fn command_line(&self) -> Vec<String> {
        let script = format!("{NOTE_PID}; {}exec \"$@\"", self.shell_prelude);
        let mut words = Vec::new();
        for (ranks, flags) in &self.groups {
            if let Some(ranks) = ranks {
                let launcher = std::env::var("MPIRUN").unwrap_or("mpirun".into());
                let joiner = if words.is_empty() { launcher } else { ":".into() };
                words.extend([joiner, "-n".into(), ranks.to_string()]);
            }
            words.extend(
                ["sh", "-c", &script, "sh", self.program.to_str().unwrap()].map(Into::into),
            );
            words.extend(flags.split_whitespace().map(Into::into));
        }
        words
    }

    pub fn start(self) -> Running {
        let words = self.command_line();
        let short_cuts = if self.takes_short_cuts { &SHORT_CUTS[..] } else { &[] };
        // Open MPI's files go here too, so that jobs side by side do not race to create them.
        let scratch = tempfile::tempdir().unwrap();
        let output = |name| File::create(scratch.path().join(name)).unwrap();
        let child = Command::new(&words[0])
            .args(&words[1..])
            .current_dir(&self.folder)
            .env("TMPDIR", scratch.path())
            .env("XDG_CACHE_HOME", self.folder.join(".cache"))
            .env_remove("RUST_LOG")
            .envs(PERMISSIONS)
            .envs(short_cuts.iter().copied())
            .stdin(Stdio::null())
            .stdout(output("stdout"))
            .stderr(output("stderr"))
            .spawn()
            .unwrap_or_else(|cause| panic!("cannot start {}: {cause}; run ./setup.sh", words[0]));
        Running { child, scratch }
    }

    pub fn finish(self) -> Finished {
        self.start().finish()
    }

    /// Runs it with `--json`, which must succeed.
    #[track_caller]
    pub fn json(mut self) -> Value {
        for (_, flags) in &mut self.groups {
            *flags += " --json";
        }
        self.finish().json(0)
    }
}

pub struct Running {
    child: Child,
    scratch: TempDir,
}

impl Running {
    pub fn wait_for_log(&self, text: &str) {
        wait_until(|| self.read("stderr").contains(text), || self.read("stderr"));
    }

    /// Waits until the file has something in it.
    pub fn wait_for_file(&self, path: &Path) {
        wait_until(|| path.metadata().is_ok_and(|file| file.len() > 0), || self.read("stderr"));
    }

    pub fn pid(&self, rank: usize) -> Pid {
        Pid::from_raw(self.read(&format!("pid-{rank}")).trim().parse().unwrap())
    }

    pub fn signal(&self, rank: usize, signal: Signal) {
        kill(self.pid(rank), signal).unwrap();
    }

    pub fn signal_launcher(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        let stderr = self.scratch.path().join("stderr");
        wait_until(|| self.has_ended(), || fs::read_to_string(stderr).unwrap());
        let status = self.child.wait().unwrap().code();
        Finished { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        // A launcher passes this on to its ranks, which a SIGKILL would leave running.
        self.signal_launcher(Signal::SIGTERM);
        let start = Instant::now();
        while !self.has_ended() && start.elapsed() < TIME_TO_END {
            std::thread::sleep(POLL_INTERVAL);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool, log: impl FnOnce() -> String) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < DEADLINE, "timed out:\n{}", log());
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The object on the last line that has one; a launcher may add lines of its own.
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        let last_object = self.stdout.lines().rfind(|line| line.starts_with('{')).unwrap();
        serde_json::from_str(last_object).unwrap()
    }

    /// Checks for the status, and for exactly one error message, which has all these parts.
    #[track_caller]
    pub fn fails(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.has_one_error(parts);
    }

    #[track_caller]
    pub fn has_one_error(&self, parts: &[&str]) {
        assert_ne!(self.status, Some(0), "{}", self.stderr);
        let messages: Vec<_> = self.stderr.split("] error: ").skip(1).collect();
        assert_eq!(messages.len(), 1, "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        assert_mentions(messages[0], parts);
    }
}
