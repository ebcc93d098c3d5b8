//! `pipe:` sources: a shell command whose output is a file.
//!
//! This is the only place that runs a command, and a [`Pipe`] is made only from the settings.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fmt, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::disk::PartialFile;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::threads::lock;
use crate::base::url::without_secrets;
use crate::base::{Error, ErrorKind, Result};

/// Before the second attempt and the third, which is the last.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const TICK: Duration = Duration::from_millis(20);
const STDERR_KEPT: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Pipe {
    command: String,
    folder: PathBuf,
}

impl Pipe {
    /// It will run in `folder`.
    pub fn new(command: String, folder: &Path) -> Result<Self> {
        if command.trim().is_empty() {
            return Err(Error::settings(
                "pipe: has no command; quote all of it, as in 'pipe:cat a.tar'",
            ));
        }
        let folder = path::absolute(Path::new(".").join(folder))
            .map_err(|cause| Error::io("find", folder, &cause))?;
        Ok(Self { command, folder: folder.to_string_lossy().into_owned().into() })
    }

    /// All that its output is taken to depend on. The same words give other data in another folder,
    /// or if a variable that they name differs.
    pub fn identity(&self) -> impl Serialize {
        let value = |rest: &str| {
            let mut words = rest
                .trim_start_matches('{')
                .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            env::var(words.next()?).ok()
        };
        let variables: Vec<_> = self.command.split('$').skip(1).map(value).collect();
        (&self.command, self.folder.components().as_path(), variables)
    }

    /// Writes the command's output to `file`, trying again if it fails, is silent for the
    /// `deadline`, or gives what `check` refuses.
    pub fn fetch(
        &self,
        file: &mut PartialFile,
        check: impl Fn(&Path) -> Result<()>,
        deadline: Deadline,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let Attempt { ending, bytes, stderr } = self.run(file, deadline, heartbeat)?;
            let problem = match ending {
                None => format!(
                    "hung: it was ended after {:.1} s of silence (see --timeout)",
                    deadline.0.as_secs_f64()
                ),
                Some(status) if !status.success() => format!("failed ({status})"),
                Some(status) if bytes == 0 => format!("gave nothing ({status})"),
                Some(status) => match check(file.path()) {
                    Ok(()) => return Ok(()),
                    Err(error) => format!(
                        "stopped short or gave something else ({status}): {}",
                        error.renaming(file.path(), "its output")
                    ),
                },
            };
            let stderr = if stderr.is_empty() { "nothing" } else { &stderr };
            let told = format!("{self} {problem}; it wrote {bytes} bytes, and to stderr: {stderr}");
            // The shell's own statuses for a program that it cannot find or start.
            let is_hopeless = matches!(ending.and_then(|status| status.code()), Some(126 | 127));
            let Some(pause) = pauses.next().filter(|_| !is_hopeless) else {
                let advice = "None of its output is used; try the command by hand, then run again";
                return Err(Error::new(ErrorKind::File, format!("{told}. {advice}")));
            };
            log::warn!("{}; trying again", without_secrets(&told));
            for _ in 0..pause.div_duration_f64(TICK) as u32 {
                heartbeat.beat()?;
                thread::sleep(TICK);
            }
        }
    }

    /// An error here is ours, not the command's.
    fn run(
        &self,
        file: &mut PartialFile,
        deadline: Deadline,
        heartbeat: &Heartbeat,
    ) -> Result<Attempt> {
        let path = file.path().to_owned();
        let cannot_write = |cause| {
            Error::file(&path, format!("cannot write ({cause}); the data must fit in --cache-dir"))
        };
        let file = file.file();
        file.set_len(0).and_then(|()| file.rewind()).map_err(cannot_write)?;

        let mut group = self
            .start()
            .map_err(|cause| Error::job(format!("cannot start bash for {self}: {cause}")))?;
        let output = chunks_of(group.shell.stdout.take().expect("it is piped"));
        let (stderr, stderr_closed) = tail_of(group.shell.stderr.take().expect("it is piped"));
        let mut bytes = 0;
        let mut watchdog = deadline.watchdog();
        let ending = loop {
            heartbeat.beat()?;
            match output.recv_timeout(TICK) {
                Ok(chunk) => {
                    file.write_all(&chunk).map_err(cannot_write)?;
                    bytes += chunk.len() as u64;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    if let Ok(Some(status)) = group.shell.try_wait() {
                        group.is_reaped = true;
                        break Some(status);
                    }
                    thread::sleep(TICK / 20);
                }
            }
            if watchdog.has_stalled(bytes) {
                break None;
            }
        };
        drop(group);
        let _ = stderr_closed.recv_timeout(10 * TICK);
        let one_line = String::from_utf8_lossy(&lock(&stderr)).replace(char::is_control, " ");
        Ok(Attempt { ending, bytes, stderr: one_line.trim().to_owned() })
    }

    fn start(&self) -> io::Result<ProcessGroup> {
        let mut shell = Command::new("bash");
        // Without `pipefail`, `curl … | gunzip` would hide curl's failure.
        shell.args(["-o", "pipefail", "-c", "--", &self.command]).current_dir(&self.folder);
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        shell.process_group(0).spawn().map(|shell| ProcessGroup { shell, is_reaped: false })
    }
}

impl fmt::Display for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pipe:{}", self.command)
    }
}

/// One run of the command.
struct Attempt {
    /// `None` if it hung.
    ending: Option<ExitStatus>,
    bytes: u64,
    stderr: String,
}

/// A shell, which is ended along with all that it has started.
struct ProcessGroup {
    shell: Child,
    /// After that its number may be another's.
    is_reaped: bool,
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = killpg(Pid::from_raw(self.shell.id() as i32), Signal::SIGKILL);
            let _ = self.shell.wait();
        }
    }
}

/// Reads on another thread, since a read cannot be given a deadline.
fn chunks_of(mut stream: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = crossbeam_channel::bounded(16);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let len = match stream.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(len) => len,
            };
            if sender.send(buffer[..len].to_vec()).is_err() {
                return;
            }
        }
    });
    receiver
}

/// The last bytes of `stream` so far, and a channel that closes at its end.
fn tail_of(stream: impl Read + Send + 'static) -> (Arc<Mutex<Vec<u8>>>, Receiver<()>) {
    let tail = Arc::new(Mutex::new(Vec::new()));
    let (open, closed) = crossbeam_channel::bounded(0);
    let kept = Arc::clone(&tail);
    thread::spawn(move || {
        for chunk in chunks_of(stream) {
            let mut kept = lock(&kept);
            kept.extend(chunk);
            let excess = kept.len().saturating_sub(STDERR_KEPT);
            kept.drain(..excess);
        }
        drop(open);
    });
    (tail, closed)
}

impl PartialFile {
    /// Gives it the name `path` in one step, in place of any file there, whose permissions it takes.
    pub fn put_at(self, path: &Path) -> io::Result<()> {
        if let Ok(old) = fs::metadata(path) {
            let _ = fs::set_permissions(self.path(), old.permissions());
        }
        fs::rename(self.path(), path)?;
        sync_folder_of(path)
    }

    /// The same, unless the name is taken. It says whether it did.
    pub fn put_at_if_free(&self, path: &Path) -> io::Result<bool> {
        match fs::hard_link(self.path(), path) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            // Some file systems have no links.
            Err(_) => fs::rename(self.path(), path)?,
        }
        sync_folder_of(path).map(|()| true)
    }
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name("."))?.sync_all()
}
