//! The variables through which the hub and the stores are set up.

use std::env;

/// `None` if it is empty, too.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
