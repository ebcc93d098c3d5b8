//! What some names have turned out to stand for.

use std::path::PathBuf;

use crate::base::message::first_few;
use crate::format;

/// The token files that some names stand for.
#[derive(Default)]
pub struct Found {
    pub files: Vec<PathBuf>,
    pub passed_over: PassedOver,
}

/// What folders and globs held besides the wanted files.
#[derive(Default)]
pub struct PassedOver {
    /// For the log.
    pub names: Vec<PathBuf>,
    /// Those among them that could be taken for tokens, as they were before these rules.
    pub like_tokens: Vec<PathBuf>,
}

impl PassedOver {
    pub fn extend(&mut self, more: Self) {
        self.names.extend(more.names);
        self.like_tokens.extend(more.like_tokens);
    }

    pub fn log(&self) {
        if !self.names.is_empty() {
            log::info!("passing over {}", first_few(self.names.iter().map(|name| name.display())));
        }
    }

    pub(super) fn add(&mut self, name: PathBuf) {
        if format::is_token_file(&name) {
            self.like_tokens.push(name.clone());
        }
        self.names.push(name);
    }

    /// Links to folders whose files were found under other names.
    pub(super) fn add_links(&mut self, links: Vec<PathBuf>) {
        self.names.extend_from_slice(&links);
        self.like_tokens.extend(links);
    }
}
