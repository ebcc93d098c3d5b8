//! From the URLs among some names to the buckets that this process may read.

use std::collections::BTreeMap;

use super::braces;
use crate::base::url::{Secrets, Url};
use crate::base::{Error, Result};
use crate::settings::{DataPath, Settings};
use crate::storage::{self, Connection};

/// Of buckets and web servers. Each has connections of its own.
const MOST_ROOTS: usize = 1024;

/// Lets the URLs among `names` be opened.
pub fn connect<'a>(names: impl Iterator<Item = &'a DataPath>, settings: &Settings) -> Result<()> {
    let mut by_root = BTreeMap::<String, BTreeMap<String, Secrets>>::new();
    for name in names {
        let Some(url) = Url::parse(name.pattern.as_ref()) else { continue };
        let roots = braces::expand(url.root)
            .map_err(|problem| Error::settings(format!("the URL {name} {problem}")))?;
        for root in roots {
            let whole = format!("{root}/{}", url.key);
            let secrets = by_root.entry(root).or_default();
            if !name.secrets.is_empty() {
                secrets.insert(whole, name.secrets.clone());
            }
        }
        if by_root.len() > MOST_ROOTS {
            let problem = format!("the data lies in over {MOST_ROOTS} buckets; gather it in fewer");
            return Err(Error::settings(problem).context(name));
        }
    }
    for (root, secrets) in by_root {
        storage::connect(Connection {
            root,
            secrets,
            is_anonymous: settings.anonymous,
            max_requests: settings.max_requests,
            deadline: settings.deadline()?.0,
        })?;
    }
    Ok(())
}
