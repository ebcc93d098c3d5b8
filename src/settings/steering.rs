//! The settings that change a run's course: lengths, weights by size, caps, shares and masks.

use super::{Named, Order, RowKind, Settings};
use crate::base::message::name_of;
use crate::base::{Error, Result};

const GREATEST_EXPONENT: f64 = 8.0;

impl Settings {
    /// The most inputs that a row has, in any stage or in validation.
    pub(crate) fn longest_seq_length(&self) -> usize {
        self.stage.iter().filter_map(|stage| stage.seq_length).fold(self.seq_length, usize::max)
    }

    pub(crate) fn max_epochs_of(&self, source: &str) -> Option<f64> {
        self.source.get(source).and_then(|source| source.max_epochs).or(self.max_epochs)
    }

    /// `None` for the whole source.
    pub(crate) fn fraction_of(&self, source: &str) -> Option<f64> {
        self.source.get(source)?.fraction.filter(|&fraction| fraction < 1.0)
    }

    pub(super) fn is_steered(&self) -> bool {
        self.setting_that_reorders().or(self.setting_that_masks()).is_some()
    }

    /// The first that is set of those which need a row's tokens.
    pub(crate) fn setting_for_tokens(&self) -> Option<&'static str> {
        self.has_stage_of_length().then_some("seq_length in a stage").or(self.setting_that_masks())
    }

    pub(super) fn check_steering(&self, sources: &Named) -> Result<()> {
        match self.fault_in_steering(sources) {
            Some(problem) => Err(Error::settings(problem)),
            None => Ok(()),
        }
    }

    fn fault_in_steering(&self, sources: &Named) -> Option<String> {
        if !(-GREATEST_EXPONENT..=GREATEST_EXPONENT).contains(&self.size_exponent) {
            return Some(format!(
                "--size-exponent is {}; it must be from -{GREATEST_EXPONENT} to \
                 {GREATEST_EXPONENT}, and is usually from 0 to 1",
                self.size_exponent
            ));
        }
        if let Some(fault) = fault_in_cap("--max-epochs", self.max_epochs) {
            return Some(fault);
        }
        if let Some(fault) = sources.iter().find_map(|(name, _)| self.fault_in_source(name)) {
            return Some(fault);
        }
        if self.exclude.as_ref().is_some_and(|path| path.as_os_str().is_empty()) {
            return Some("--exclude is empty; give it a path".to_owned());
        }
        if let Some(setting) = self.setting_that_reorders()
            && matches!(self.order, Order::Torch | Order::Megatron)
        {
            let order = name_of(&self.order);
            return Some(format!(
                "--order {order} takes samples as its peer does; drop {setting}, or use --order \
                 shuffle"
            ));
        }
        let setting = self.setting_for_tokens().filter(|_| self.row_kind() == RowKind::Records)?;
        Some(format!("{setting} is for tokens, but this data gives records; drop it"))
    }

    fn fault_in_source(&self, name: &str) -> Option<String> {
        let fraction = self.source.get(name).and_then(|source| source.fraction);
        if let Some(fraction) = fraction.filter(|&fraction| !(fraction > 0.0 && fraction <= 1.0)) {
            return Some(format!(
                "source {name} has fraction = {fraction}; give a share above 0, up to 1"
            ));
        }
        let cap = self.max_epochs_of(name)?;
        let epochs = self.epochs.unwrap_or(1);
        if !self.is_stream() && cap > 0.0 && cap < epochs as f64 {
            return Some(format!(
                "--epochs is {epochs}, but the only source may give {cap} passes, by --max-epochs; \
                 make them agree, or give --train-iters"
            ));
        }
        fault_in_cap(&format!("the max_epochs of source {name}"), Some(cap))
    }

    fn setting_that_reorders(&self) -> Option<&'static str> {
        let tables = || self.source.values();
        let has_cap = self.max_epochs.is_some() || tables().any(|table| table.max_epochs.is_some());
        let settings = [
            (self.has_stage_of_length(), "seq_length in a stage"),
            (self.size_exponent != 0.0, "--size-exponent"),
            (has_cap, "--max-epochs"),
            (tables().any(|table| table.fraction.is_some()), "fraction"),
        ];
        settings.into_iter().find_map(|(is_set, name)| is_set.then_some(name))
    }

    pub(crate) fn setting_that_masks(&self) -> Option<&'static str> {
        let excludes = self.exclude.is_some().then_some("--exclude");
        excludes.or(self.mask_repeats.then_some("--mask-repeats"))
    }

    fn has_stage_of_length(&self) -> bool {
        self.stage.iter().any(|stage| stage.seq_length.is_some())
    }
}

fn fault_in_cap(name: &str, cap: Option<f64>) -> Option<String> {
    let cap = cap.filter(|&cap| cap.is_nan() || cap <= 0.0)?;
    Some(format!("{name} is {cap}; give a number of passes above 0"))
}
