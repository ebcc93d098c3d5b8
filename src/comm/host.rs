//! The machine that a rank runs on.

/// The name of this machine, as `hostname` prints it and as messages about ranks give it. It is
/// empty if the system will not say.
pub fn host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
