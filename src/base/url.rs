//! The URLs of objects as text, and keeping their secrets out of all that is printed or stored.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    S3,
    Google,
    Azure,
    /// With TLS or without.
    Http,
}

/// One that has no secrets in it.
#[derive(Clone, Copy)]
pub struct Url<'a> {
    pub scheme: Scheme,
    /// The scheme with the bucket or host, such as `s3://corpora`.
    pub root: &'a str,
    /// The rest, with no slash in front.
    pub key: &'a str,
}

impl<'a> Url<'a> {
    /// `None` for a path, and for a URL of any other scheme.
    pub fn parse(name: &'a Path) -> Option<Self> {
        let name = name.to_str()?;
        let (scheme, rest) = name.split_once("://")?;
        let scheme = match scheme {
            "s3" => Scheme::S3,
            "gs" => Scheme::Google,
            "az" => Scheme::Azure,
            "http" | "https" => Scheme::Http,
            _ => return None,
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        Some(Self { scheme, root: &name[..name.len() - rest.len() + bucket.len()], key })
    }
}

pub fn is_url(name: &Path) -> bool {
    Url::parse(name).is_some()
}

/// The parts of a URL that let its holder in.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    /// `user:password`
    pub login: Option<String>,
    /// Without its question mark.
    pub query: Option<String>,
}

impl Secrets {
    /// Gives `name` without them, and them. Anything but a URL has none.
    pub fn split_from(name: &str) -> (String, Self) {
        // Of any scheme, since one that is refused is quoted.
        let is_scheme = |word: &str| word.chars().all(|letter| letter.is_ascii_alphanumeric());
        let Some((scheme, rest)) = name.split_once("://").filter(|(word, _)| is_scheme(word))
        else {
            return (name.into(), Self::default());
        };
        let is_http = matches!(&*scheme.to_ascii_lowercase(), "http" | "https");

        // In a bucket, a question mark may also be part of a glob.
        let (rest, query) = match rest.split_once('?') {
            Some((rest, query)) if is_http || is_query(query) => (rest, Some(query.into())),
            _ => (rest, None),
        };
        // No bucket has a colon in its name, and a secret key may have slashes in it.
        let host = rest.split('/').next().unwrap_or_default();
        let end_of_login =
            if is_http { host.rfind('@') } else { rest.find('@').filter(|_| host.contains(':')) };
        let (login, rest) = match end_of_login {
            Some(end) => (Some(rest[..end].into()), &rest[end + 1..]),
            None => (None, rest),
        };
        (format!("{scheme}://{rest}"), Self { login, query })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether it begins `name=`, unlike the rest of a glob such as `v?/lang=en`.
fn is_query(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(char::is_alphabetic) && !name.contains(['/', '*', '?', '[', '.'])
    };
    text.split_once('=').is_some_and(|(name, _)| is_name(name))
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_empty() { "none" } else { "hidden" })
    }
}

/// `text` without the secrets of any URL in it.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return text.into();
    }
    let ends_url = |letter: char| letter.is_whitespace() || "'\"`".contains(letter);
    let mut clean = String::new();
    for piece in text.split_inclusive(ends_url) {
        let word = piece.trim_end_matches(ends_url);
        let before_scheme = word.split_once("://").map_or(word, |(start, _)| {
            start.trim_end_matches(|letter: char| letter.is_ascii_alphanumeric())
        });
        clean += before_scheme;
        clean += &Secrets::split_from(&word[before_scheme.len()..]).0;
        clean += &piece[word.len()..];
    }
    clean.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_taken_out_and_globs_are_left_alone() {
        for (given, clean) in [
            ("https://me:pw@host:8/a@b.bin?sig=1&x=2", "https://host:8/a@b.bin"),
            ("s3://KEY:se/cret@bucket/a.bin", "s3://bucket/a.bin"),
            ("abfss://box@host/web?sv=1&sig=2", "abfss://box@host/web"),
            ("az://box/web?sv=1&sig=2", "az://box/web"),
            ("path = 'http://h/a?token' (--x=gs://b/a?sig=1", "path = 'http://h/a' (--x=gs://b/a"),
        ] {
            assert_eq!(without_secrets(given), clean);
        }
        for kept in
            ["s3://b/part_?.bin", "s3://b/v?/lang=en", "gs://b/a:1@2", "a?b=c", "s3://b/w_?_l=en"]
        {
            assert_eq!(without_secrets(kept), kept);
        }
    }
}
