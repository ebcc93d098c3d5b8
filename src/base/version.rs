//! The version number of a stored format.

use serde::{Deserialize, Deserializer, de};

/// Reads a version number, and refuses any but 1 to `NEWEST`.
pub fn known_version<'de, const NEWEST: u32, D: Deserializer<'de>>(
    input: D,
) -> Result<u32, D::Error> {
    let found = u32::deserialize(input)?;
    if (1..=NEWEST).contains(&found) {
        return Ok(found);
    }
    let known =
        if NEWEST == 1 { "version 1".to_owned() } else { format!("versions 1 to {NEWEST}") };
    Err(de::Error::custom(format!(
        "it has format version {found}, but this release reads {known}; if a newer \
         pretrain_loader wrote it, upgrade"
    )))
}
