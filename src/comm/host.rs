//! The machine that a rank runs on.

/// The name of this machine, as messages about ranks give it.
pub fn host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
