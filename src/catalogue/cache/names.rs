//! The names of the files in the cache.

use serde::Serialize;
use twox_hash::XxHash3_128;

use crate::storage::Pipe;

/// The name, within the cache folder, of the file that depends on `facts`.
pub fn hashed_name(facts: &impl Serialize, extension: &str) -> String {
    let facts = serde_json::to_vec(facts).expect("the paths are UTF-8");
    format!("{:032x}.{extension}", XxHash3_128::oneshot(&facts))
}

pub fn fetched_name(pipe: &Pipe) -> String {
    hashed_name(&pipe.identity(), "fetched")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// Under another name, all that earlier releases have fetched would be fetched again.
    #[test]
    fn a_fetched_file_keeps_its_released_name() {
        let pipe = Pipe::new("cat $NO_SUCH_VARIABLE/a.tar".into(), Path::new("/data/")).unwrap();
        assert_eq!(fetched_name(&pipe), "3cb8bd11072fb7bfbc5b3e4e7f474049.fetched");
    }
}
