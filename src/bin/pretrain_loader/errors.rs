//! The errors that the commands make themselves.

use std::fmt::Display;
use std::io;
use std::path::Path;

use pretrain_loader::{Error, ErrorKind};

pub fn bad_settings(message: impl Display) -> Error {
    Error::new(ErrorKind::Settings, message)
}

/// The failure to `action` ("write", "create the trace") the file at `path`.
pub fn file_error(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(ErrorKind::File, format!("cannot {action} {}: {cause}", path.display()))
}
