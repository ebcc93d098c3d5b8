//! The name of a model on the hub: `owner/name`, and perhaps `@revision`.

use std::fmt;
use std::path::PathBuf;

const MAIN: &str = "main";

#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub name: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
}

impl<'a> Model<'a> {
    /// `None` if `text` cannot be a name. One that can is safe in a path and in a URL.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, MAIN));
        let is_name = name.splitn(2, '/').all(is_word) && !name.ends_with(".json");
        (is_name && revision.split('/').all(is_word)).then_some(Self { name, revision })
    }

    pub fn url_of(self, file: &str, endpoint: &str) -> String {
        format!("{endpoint}/{}/resolve/{}/{file}", self.name, self.escaped_revision())
    }

    /// Within our own cache.
    pub fn folder(self) -> PathBuf {
        if self.revision == MAIN {
            return self.name.into();
        }
        format!("{}@{}", self.name, self.escaped_revision()).into()
    }

    fn escaped_revision(self) -> String {
        self.revision.replace('/', "%2F")
    }
}

impl fmt::Display for Model<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        if self.revision == MAIN { Ok(()) } else { write!(f, "@{}", self.revision) }
    }
}

fn is_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}
