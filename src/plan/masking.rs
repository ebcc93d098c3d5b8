//! From which steps exclusions and `--mask-repeats` have applied. Neither moves a token, so either
//! may begin at any resume.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Masking {
    /// Oldest first. Each holds the one before it.
    pub exclusions: Vec<ExclusionList>,
    /// The first of the latest steps, without a break, that have masked repeats.
    pub repeats_from_step: Option<u64>,
}

/// Enough of a list to recognise it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExclusionList {
    pub from_step: u64,
    pub documents: u64,
    /// Of the set, so the lines may be in any order.
    pub hash: String,
    /// A few of its sources and documents, which a longer list must have too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<(String, u64)>,
}

impl Masking {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// What the steps before `step` have had.
    pub fn before(&self, step: u64) -> Self {
        let used = self.exclusions.iter().filter(|list| list.from_step < step);
        Self {
            exclusions: used.cloned().collect(),
            repeats_from_step: self.repeats_from_step.filter(|&from_step| from_step < step),
        }
    }

    /// This past, followed from `step` on by the `launch`'s own.
    pub fn followed_by(&self, launch: &Self, step: u64) -> Self {
        let Self { mut exclusions, repeats_from_step } = self.before(step);
        if let Some(list) = launch.exclusions.last()
            && exclusions.last().is_none_or(|last| last.hash != list.hash)
        {
            // The latest list's sample stays, for a state that is taken before the next step.
            for earlier in exclusions.iter_mut().rev().skip(1) {
                earlier.sample.clear();
            }
            exclusions.push(ExclusionList { from_step: step, ..list.clone() });
        }
        let repeats_from_step = launch.repeats_from_step.map(|_| repeats_from_step.unwrap_or(step));
        Self { exclusions, repeats_from_step }
    }

    /// Whether the latest list applies. What the earlier ones held is not known.
    pub fn excludes_at(&self, step: u64) -> bool {
        self.exclusions.last().is_some_and(|latest| latest.from_step <= step)
    }

    pub fn masks_repeats_at(&self, step: u64) -> bool {
        self.repeats_from_step.is_some_and(|from_step| from_step <= step)
    }
}
