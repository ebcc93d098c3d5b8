//! The one error type. It is a finished sentence rather than a tree of causes, because it has to
//! travel between ranks and be read in a job's log.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::printable::printable;
use super::url::without_secrets;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    on_every_rank: bool,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The settings are invalid, or do not fit the data, the ranks or the saved state.
    Settings,
    /// A file is missing, damaged or unusable.
    File,
    /// A rank or a thread failed or did not answer in time.
    Job,
}

impl Error {
    /// An error that only this rank knows of. Its message is made one [`printable`] line, and any
    /// URL in it loses its password and its query.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: safe_line(&message.to_string()), on_every_rank: false }
    }

    /// The same, for a `message` that is laid out in lines, as a parser's is. Those after the first
    /// are indented, so that none can pass for a line of the log.
    pub fn from_lines(kind: ErrorKind, message: &str) -> Self {
        const MOST_LINES: usize = 40;
        let lines: Vec<_> = message.trim_end().lines().take(MOST_LINES).map(safe_line).collect();
        Self { kind, message: lines.join("\n  "), on_every_rank: false }
    }

    /// The failure to `action` ("read", "create") the file at `path`.
    pub(crate) fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        Self::new(ErrorKind::File, format!("cannot {action} {}: {cause}", path.display()))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The status to exit with: 2 for bad settings, otherwise 1.
    pub fn exit_status(&self) -> u8 {
        if self.kind == ErrorKind::Settings { 2 } else { 1 }
    }

    /// Whether every rank was handed this same error, so that all can leave in good order.
    /// Otherwise the others may be waiting for this rank, and the job has to be aborted.
    pub fn is_on_every_rank(&self) -> bool {
        self.on_every_rank
    }

    /// Puts `context` in front of the message.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{}: {}", safe_line(&context.to_string()), self.message), ..self }
    }

    pub(crate) fn settings(message: impl Display) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::new(ErrorKind::File, problem).context(path.display())
    }

    pub(crate) fn job(message: impl Display) -> Self {
        Self::new(ErrorKind::Job, message)
    }

    /// Makes the message say `name` for `path`.
    pub(crate) fn renaming(self, path: &Path, name: &str) -> Self {
        let message = self.message.replace(&*printable(&path.to_string_lossy()), &printable(name));
        Self { message, ..self }
    }

    pub(crate) fn on_every_rank(self) -> Self {
        Self { on_every_rank: true, ..self }
    }
}

fn safe_line(text: &str) -> String {
    printable(&without_secrets(text)).into_owned()
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
