//! What to say of a damaged file.

use crate::base::Error;
use crate::storage::ReadAt;

pub const COPY_AGAIN: &str = "copy or prepare the data again";

pub fn bad_entry(file: &impl ReadAt, offset: u64, found: &str, expected: &str) -> Error {
    file.error(format!("at byte {offset}: {found}; expected {expected}; {COPY_AGAIN}"))
}
