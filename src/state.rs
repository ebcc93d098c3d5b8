//! The small value that resumes a run: a step number, and enough of the plan to recognise its past.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::dataset::{Identity, Source};
use crate::plan::{Plan, Remainder, SOURCE_NAME};
use crate::settings::name_of;
use crate::{Error, Order, Packing, Result, Settings, order};

const VERSION: u32 = 1;

/// Where a run stands. Store it with any `serde` format; as JSON it is some 300 bytes.
///
/// It names no rank, path or micro-batch size, so it resumes on any layout and after the data has
/// been moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    #[serde(deserialize_with = "known_version::<VERSION, _>")]
    version: u32,
    #[serde(deserialize_with = "known_version::<{ order::VERSION }, _>")]
    order_version: u32,
    step: u64,
    seed: u64,
    seq_length: usize,
    global_batch_size: u64,
    order: Order,
    packing: Packing,
    remainder: Remainder,
    sources: BTreeMap<String, Identity>,
}

impl State {
    pub(crate) fn new(
        step: u64,
        seed: u64,
        settings: &Settings,
        plan: &Plan,
        data: &Source,
    ) -> Self {
        Self {
            version: VERSION,
            order_version: order::VERSION,
            step,
            seed,
            seq_length: settings.seq_length,
            global_batch_size: settings.global_batch_size,
            order: settings.order,
            packing: settings.packing,
            remainder: plan.remainder,
            sources: [(SOURCE_NAME.to_owned(), data.identity.clone())].into(),
        }
    }

    /// The step that a resumed run takes first.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Checks that the plan that would have made `ours` holds the same samples in every step before
    /// this state's. What it does from there on is free.
    pub(crate) fn check_same_past(&self, ours: &Self) -> Result<()> {
        let mut differences = Vec::new();
        let mut compare = |name: &str, saved: &dyn Display, ours: &dyn Display| {
            let (saved, ours) = (saved.to_string(), ours.to_string());
            if saved != ours {
                differences.push(format!("{name} was {saved} and is now {ours}"));
            }
        };
        compare("--seq-length", &self.seq_length, &ours.seq_length);
        compare("--global-batch-size", &self.global_batch_size, &ours.global_batch_size);
        compare("--order", &name_of(&self.order), &name_of(&ours.order));
        compare("--packing", &name_of(&self.packing), &name_of(&ours.packing));
        if ours.order != Order::Sequential {
            compare("--seed", &self.seed, &ours.seed);
        }
        if ours.has_met_a_remainder() {
            compare("the end of a pass", &describe(self.remainder), &describe(ours.remainder));
        }
        let data = "the training data (--data-path, --split, --dtype)";
        compare(data, &self.describe_sources(), &ours.describe_sources());

        if differences.is_empty() || self.step == 0 {
            return Ok(());
        }
        Err(Error::settings(format!(
            "cannot resume at step {}, since the steps before it would have held other samples: \
             {}; use the saved settings and data, or start afresh",
            self.step,
            differences.join("; ")
        )))
    }

    /// Until a pass fails to fill a step, epochs and an unbroken stream are the same.
    fn has_met_a_remainder(&self) -> bool {
        self.sources.values().any(|source| {
            let samples = order::Windows::new(source.tokens, self.seq_length).whole();
            let size = self.global_batch_size;
            !samples.is_multiple_of(size) && self.step > samples / size
        })
    }

    fn describe_sources(&self) -> String {
        let describe = |(name, identity)| format!("source {name} of {identity}");
        self.sources.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

fn describe(remainder: Remainder) -> &'static str {
    match remainder {
        Remainder::Drop => "dropped (--epochs)",
        Remainder::Pad => "padded (--no-drop-last)",
        Remainder::Carry => "carried on (--train-iters)",
    }
}

/// Reads a version number, and refuses any but `KNOWN`.
pub(crate) fn known_version<'de, const KNOWN: u32, D: Deserializer<'de>>(
    input: D,
) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        found if found == KNOWN => Ok(found),
        found => Err(de::Error::custom(format!(
            "it has format version {found}, but this release reads version {KNOWN}; if a newer \
             pretrain_loader wrote it, upgrade"
        ))),
    }
}
