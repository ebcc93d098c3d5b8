//! Reading the file of `--exclude`.

use std::collections::HashMap;
use std::path::Path;

use crate::base::Result;
use crate::base::message::first_few;
use crate::base::progress::Heartbeat;
use crate::base::text::bad_line;
use crate::catalogue::Catalogue;
use crate::storage::Lines;

pub const MOST_DOCUMENTS: usize = 10_000_000;

/// A source's place among the training sources, and a document's number in it.
pub type Entry = [u64; 2];

/// The documents that the file names, in order and each once.
pub fn read(path: &Path, catalogue: &Catalogue, heartbeat: &Heartbeat) -> Result<Vec<Entry>> {
    let mut sources = HashMap::new();
    for (number, source) in (0..).zip(&catalogue.training) {
        let documents = catalogue.first_documents(source).pop().unwrap_or(0);
        sources.insert(source.name.as_str(), (number, documents));
    }
    let entry_of = |line: &str| {
        let parts = line.rsplit_once(char::is_whitespace);
        let parsed = parts.and_then(|(name, number)| Some((name.trim_end(), number.parse().ok()?)));
        let Some((name, document)) = parsed else {
            return Err(format!(
                "found {line:.80?}; expected a source and a document's number, such as \"{} 12\"",
                catalogue.training.first().map_or("web", |source| &source.name)
            ));
        };
        match sources.get(name) {
            Some(&(source, documents)) if document < documents => Ok([source, document]),
            Some((_, documents)) => Err(format!(
                "there is no document {document}, as source {name} has {documents}, counted from \
                 0; number them as `show` and `find` do"
            )),
            None => Err(format!(
                "there is no source {name:.80?}; name one of the training sources: {}",
                first_few(catalogue.training.iter().map(|source| &source.name))
            )),
        }
    };

    let mut entries = Vec::new();
    let mut lines = Lines::open(path)?;
    while let Some((number, line)) = lines.next()? {
        heartbeat.beat()?;
        if line.trim().contains('\r') {
            let problem = "it has a lone carriage return; save the file with LF or CRLF line ends";
            return Err(bad_line(path, number, problem));
        }
        let line = without_comment(line).trim();
        if line.is_empty() {
            continue;
        }
        if entries.len() == MOST_DOCUMENTS {
            let problem = format!("the limit is {MOST_DOCUMENTS} documents; remove any repeats");
            return Err(bad_line(path, number, problem));
        }
        entries.push(entry_of(line).map_err(|problem| bad_line(path, number, problem))?);
    }
    heartbeat.while_computing(|| entries.sort_unstable());
    entries.dedup();
    Ok(entries)
}

/// A comment is from a `#` that follows a number or nothing, since a source's name may have one.
fn without_comment(line: &str) -> &str {
    let mut heads = line.match_indices('#').map(|(place, _)| &line[..place]);
    let is_entry = |head: &&str| {
        let last = head.split_whitespace().next_back();
        last.is_none_or(|word| word.bytes().all(|byte| byte.is_ascii_digit()))
    };
    heads.find(is_entry).unwrap_or(line)
}
