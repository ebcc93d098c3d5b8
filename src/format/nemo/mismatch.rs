//! Tars and manifests that do not belong together.

use crate::base::message::first_few;
use crate::base::{Error, ErrorKind, Result};

/// An error, unless the tars and the manifests, in that order, each lack nothing.
pub fn check_none_lacking(what: &str, names: [&str; 2], lacking: [Vec<String>; 2]) -> Result<()> {
    let mut found = Vec::new();
    for (name, lacking) in names.iter().zip(lacking).filter(|(_, lacking)| !lacking.is_empty()) {
        let plural = if lacking.len() == 1 { "" } else { "s" };
        found.push(format!(
            "{name} lacks {} {what}{plural}: {}",
            lacking.len(),
            first_few(&lacking)
        ));
    }
    if found.is_empty() {
        return Ok(());
    }
    let [tars, manifests] = names;
    let problem = format!(
        "the tars ({tars}) and the manifests ({manifests}) disagree: {}; give tars and manifests \
         that were written together, and all of both",
        found.join("; ")
    );
    Err(Error::new(ErrorKind::File, problem))
}
