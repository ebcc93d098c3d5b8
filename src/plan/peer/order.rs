//! Whose order a plan follows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::order::peers::{Blend, DEFAULT_SURPLUS, Gpt};

#[derive(Clone, Debug)]
pub enum PlanOrder {
    /// Ours, which is computed and needs no tables.
    Native,
    /// PyTorch's, whose tables are built for some passes at a time.
    Torch { ready_steps: Range<u64> },
    /// Megatron's, whose tables are built once for the whole run.
    Megatron(Box<MegatronOrder>),
}

/// The sizes that Megatron's dataset builder chooses.
#[derive(Clone, Debug)]
pub struct MegatronOrder {
    pub run: MegatronRun,
    /// By source.
    pub datasets: Vec<Gpt>,
    /// How to blend them, and the number of draws; `None` for one dataset with no weight.
    pub blend: Option<(Blend, u64)>,
    pub has_tables: bool,
}

/// What, besides the seed and the data, a Megatron order depends on. It is saved in the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MegatronRun {
    /// The samples in the run, or `None` for one epoch.
    pub samples: Option<u64>,
    pub has_weights: bool,
    /// How far into a step `--consumed-samples` fell. Every step begins that much later.
    pub shift: u64,
    /// The bits of `--mid-level-dataset-surplus`, unless it is the default. Version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surplus_bits: Option<u64>,
}

impl PlanOrder {
    pub fn ready_steps(&self) -> Range<u64> {
        match self {
            Self::Torch { ready_steps } => ready_steps.clone(),
            Self::Megatron(megatron) if !megatron.has_tables => 0..0,
            Self::Native | Self::Megatron(_) => 0..u64::MAX,
        }
    }

    pub fn megatron_run(&self) -> Option<MegatronRun> {
        match self {
            Self::Megatron(megatron) => Some(megatron.run),
            Self::Native | Self::Torch { .. } => None,
        }
    }
}

impl MegatronRun {
    /// How much more than its share a blend asks of each dataset.
    pub fn surplus(self) -> f64 {
        self.surplus_bits.map_or(DEFAULT_SURPLUS, f64::from_bits)
    }

    /// What a resumed run must not change, each with its name in a message.
    pub fn past(self) -> [(&'static str, String); 3] {
        let length = match self.samples {
            Some(samples) => format!("{samples} samples (--train-iters, --train-samples)"),
            None => "one epoch".to_owned(),
        };
        let blend = if self.has_weights { "by weight" } else { "by size" };
        [
            ("the length of the run, on which Megatron's order depends,", length),
            ("the blend", blend.to_owned()),
            ("--mid-level-dataset-surplus", self.surplus().to_string()),
        ]
    }
}
