//! The version number of a stored format.

use serde::{Deserialize, Deserializer, de};

/// Reads a version number, and refuses any but `KNOWN`.
pub fn known_version<'de, const KNOWN: u32, D: Deserializer<'de>>(
    input: D,
) -> Result<u32, D::Error> {
    let found = u32::deserialize(input)?;
    if found == KNOWN {
        return Ok(found);
    }
    Err(de::Error::custom(format!(
        "it has format version {found}, but this release reads version {KNOWN}; if a newer \
         pretrain_loader wrote it, upgrade"
    )))
}
