//! The endings of names.

use std::path::{Path, PathBuf};

/// `name` with `suffix` appended. A Megatron prefix may hold dots, so nothing is replaced.
pub fn with_suffix(name: &Path, suffix: &str) -> PathBuf {
    let mut longer = name.as_os_str().to_owned();
    longer.push(suffix);
    longer.into()
}

pub fn without_suffix(name: &Path, suffix: &str) -> Option<PathBuf> {
    name.to_str()?.strip_suffix(suffix).map(Into::into)
}

/// Whether what follows the last dot of `name` is `extension`.
pub fn has_extension(name: &Path, extension: &str) -> bool {
    name.extension().is_some_and(|found| found == extension)
}
