//! What the user should hear about a shard that can be read.

use serde::{Deserialize, Serialize};

use crate::base::tokens::Dtype;

/// It is kept in a cached index, so that every job says it and not only the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remarks {
    /// Why the shard delivers something else than it did in 0.1.0, as one clause.
    pub correction: Option<String>,
    /// What its tokens look like, if that is not what `--dtype` says.
    pub likely_dtype: Option<Dtype>,
    /// Fields or files that are named like masks, but whose meaning is not known.
    pub unapplied_masks: Vec<String>,
    /// Samples whose last label is a token that is not among their inputs.
    pub lost_labels: u64,
    /// Records that `--min-duration` or `--max-duration` leave out.
    pub outside_durations: u64,
    /// Members of a tar that no line of its manifest names.
    pub unlisted_members: u64,
}

impl Remarks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The correction for a shard that has the mask `name`.
pub fn mask_is_applied(name: impl std::fmt::Display) -> String {
    format!("its mask {name} is now applied")
}
