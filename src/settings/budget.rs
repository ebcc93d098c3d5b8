//! What bounds a micro-batch, in place of a number of rows.

use super::{Order, RowKind, Settings};
use crate::base::message::name_of;
use crate::base::{Error, Result};

const TOKENS_FLAG: &str = "--max-tokens-per-micro-batch";
const DURATION_FLAG: &str = "--batch-duration";

/// The most that one micro-batch may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// Its documents' inputs, end to end and padded to a `multiple`, of which `most` is one.
    Tokens { most: u64, multiple: u64 },
    /// Its records' number, times the longest of them.
    Duration { nanoseconds: u64 },
}

impl Budget {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Tokens { .. } => TOKENS_FLAG,
            Self::Duration { .. } => DURATION_FLAG,
        }
    }
}

pub fn nanoseconds_in(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

impl Settings {
    /// Whether micro-batches keep within a budget, rather than have `micro_batch_size` rows.
    pub fn has_budget(&self) -> bool {
        self.budget().is_some()
    }

    pub(crate) fn budget(&self) -> Option<Budget> {
        let multiple = self.pad_to_multiple_of.unwrap_or(1).max(1) as u64;
        let of_tokens = |most| Budget::Tokens { most: most as u64 / multiple * multiple, multiple };
        let of_duration = |seconds| Budget::Duration { nanoseconds: nanoseconds_in(seconds) };
        self.max_tokens_per_micro_batch.map(of_tokens).or(self.batch_duration.map(of_duration))
    }

    pub(super) fn check_budget(&self) -> Result<()> {
        match self.fault_in_budget() {
            Some(problem) => Err(Error::settings(problem)),
            None => Ok(()),
        }
    }

    fn fault_in_budget(&self) -> Option<String> {
        let is_of_records = self.row_kind() == RowKind::Records;
        match (self.max_tokens_per_micro_batch, self.pad_to_multiple_of) {
            (None, Some(_)) => {
                return Some(format!(
                    "--pad-to-multiple-of needs {TOKENS_FLAG}; add that, or drop it"
                ));
            }
            (Some(most), Some(multiple)) if multiple > most => {
                return Some(format!(
                    "--pad-to-multiple-of {multiple} is over {TOKENS_FLAG} {most}; lower it"
                ));
            }
            (Some(_), _) if is_of_records => {
                return Some(format!(
                    "{TOKENS_FLAG} is for tokens; for records give {DURATION_FLAG}"
                ));
            }
            _ => {}
        }
        if let Some(seconds) = self.batch_duration {
            if !is_of_records {
                return Some(format!(
                    "{DURATION_FLAG} is for records; for tokens give {TOKENS_FLAG}"
                ));
            }
            if !(1e-6..=1e9).contains(&seconds) {
                return Some(format!(
                    "{DURATION_FLAG} is {seconds}; give seconds above 0, up to 1e9"
                ));
            }
        }

        let flag = self.budget()?.flag();
        if !self.packing.rules().has_row_per_document {
            Some(format!("{flag} packs whole documents, so it needs --packing documents"))
        } else if self.micro_batch_size != 1 {
            Some(format!("{flag} takes the place of --micro-batch-size; give only one"))
        } else if matches!(self.order, Order::Torch | Order::Megatron) {
            let order = name_of(&self.order);
            Some(format!(
                "--order {order} deals samples as its peer does; drop {flag}, or use --order shuffle"
            ))
        } else {
            None
        }
    }

    /// Refuses at the start a budget that some group could outgrow at any step.
    pub(crate) fn check_budget_holds_any_group(&self) -> Result<()> {
        let Some(Budget::Tokens { most, multiple }) = self.budget() else { return Ok(()) };
        let seq_length = self.longest_seq_length();
        let group_size = self.group_size;
        let longest = seq_length as u64 * group_size;
        if longest <= most {
            return Ok(());
        }
        let what = match group_size {
            1 => format!("a document of --seq-length {seq_length}"),
            _ => format!("a group of --group-size {group_size} × --seq-length {seq_length}"),
        };
        Err(Error::settings(format!(
            "{TOKENS_FLAG} leaves room for {most} tokens, too few for {what}; raise it to {}, or \
             lower --seq-length to {}",
            longest.next_multiple_of(multiple),
            most / group_size
        )))
    }
}
