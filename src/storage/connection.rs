//! What the settings say about reading from one bucket or web server.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::url::Secrets;

/// The pages of indexes that a process is sure to keep. It holds up to twice as much.
pub const CACHED_INDEX_BYTES: u64 = 128 << 20;

/// The most that one request asks for, when an object is read from front to back.
pub const LONGEST_PIECE: u64 = 2 << 20;

#[cfg_attr(not(feature = "object-store"), expect(dead_code))]
pub struct Connection {
    /// Such as `s3://corpora`.
    pub root: String,
    /// By the URL that had them.
    pub secrets: BTreeMap<String, Secrets>,
    pub is_anonymous: bool,
    /// For the whole process.
    pub max_requests: usize,
    /// How long a read may keep its caller waiting.
    pub deadline: Duration,
}
