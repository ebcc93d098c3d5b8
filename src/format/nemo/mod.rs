//! NeMo's tarred datasets: tars of audio, and manifests with a line of JSON for each record.

mod lines_by_tar;
mod manifest;
mod mismatch;
mod records;
mod shard_ids;

pub use self::lines_by_tar::{LinesByTar, too_many_lines};
pub use self::manifest::{Line, read_lines};
pub use self::records::{Filter, write_index};
pub use self::shard_ids::{Pair, check_same_ids, pair, with_bracket_ranges};
