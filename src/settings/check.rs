//! Refusing settings that are wrong whatever the data and the ranks.

use std::collections::HashSet;

use super::sources::check_weight;
use super::{Budget, Named, Order, Packing, RowKind, Settings, SplitBy, TooLong};
use crate::base::message::{first_few, name_of};
use crate::base::{Error, Result};
use crate::order::packing::LONGEST_BEST_FIT_ROW;
use crate::storage::refuse_url;

const LONGEST_ROW: usize = 1 << 26;
const MOST_SAMPLES_IN_A_STEP: u64 = 1 << 30;
const MOST_SAMPLES_BALANCED: u64 = 1 << 22;

/// Returns an error with the formatted message if the condition holds.
macro_rules! refuse_if {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
            return Err(Error::settings(format!($($message)+)));
        }
    };
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        self.checked_timeout()?;
        self.check_length()?;
        let sources = self.training_sources()?;
        self.check_records(&sources)?;
        self.check_data(&sources)?;
        self.check_stages(&sources)?;
        self.check_steering(&sources)?;
        self.check_budget()?;
        self.check_packing()?;
        self.check_groups()?;
        self.check_order(&sources)
    }

    /// The upper limits keep a slip of the keyboard from becoming an overflow or an allocation.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        let size = |value: usize| Some(value as u64);
        let rows_in_2_gib = (1 << 28) / self.longest_seq_length().clamp(1, LONGEST_ROW) as u64;
        let ranges = [
            ("seq-length", size(self.seq_length), 1..=LONGEST_ROW as u64),
            ("micro-batch-size", size(self.micro_batch_size), 1..=rows_in_2_gib.min(1 << 20)),
            ("global-batch-size", Some(self.global_batch_size), 1..=MOST_SAMPLES_IN_A_STEP),
            (
                "max-tokens-per-micro-batch",
                self.max_tokens_per_micro_batch.and_then(size),
                1..=1 << 28,
            ),
            ("pad-to-multiple-of", self.pad_to_multiple_of.and_then(size), 1..=1 << 28),
            ("group-size", Some(self.group_size), 1..=1 << 20),
            ("epochs", self.epochs, 1..=u64::MAX),
            ("eval-samples", self.eval_samples, 1..=u64::MAX),
            ("vocab-size", self.vocab_size, 1..=1 << 62),
            ("tensor-model-parallel-size", size(self.tensor_model_parallel_size), 1..=1 << 20),
            ("context-parallel-size", size(self.context_parallel_size), 1..=1 << 20),
            ("pipeline-model-parallel-size", size(self.pipeline_model_parallel_size), 1..=1 << 20),
            ("threads", self.threads.and_then(size), 0..=256),
            ("prefetch", self.prefetch.and_then(size), 1..=1 << 16),
            ("map-budget-mib", Some(self.map_budget_mib), 16..=1 << 30),
            ("max-requests", size(self.max_requests), 1..=4096),
        ];
        for (flag, value, range) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let expected = match range.into_inner() {
                    (least, u64::MAX) => format!("at least {least}"),
                    (least, most) => format!("from {least} to {most}"),
                };
                return Err(Error::settings(format!("--{flag} is {value}; it must be {expected}")));
            }
        }
        for (flag, path) in [("--cache-dir", &self.cache_dir), ("--exclude", &self.exclude)] {
            path.iter().try_for_each(|path| refuse_url(flag, path))?;
        }
        let vocab_size = self.vocab_size.unwrap_or(u64::MAX);
        for (flag, token) in self.separator_flags() {
            refuse_if!(
                u64::from(token) >= vocab_size,
                "{flag} is {token}, outside the vocabulary of {vocab_size}; correct it or \
                 --vocab-size"
            );
        }
        self.check_record_filters()
    }

    fn check_record_filters(&self) -> Result<()> {
        let durations =
            [("--min-duration", self.min_duration), ("--max-duration", self.max_duration)];
        for (flag, seconds) in durations {
            let Some(seconds) = seconds else { continue };
            refuse_if!(
                !seconds.is_finite(),
                "{flag} is {seconds}; give a number of seconds, or leave it out"
            );
            refuse_if!(
                !self.has_manifest(),
                "{flag} is for records in tars; give --manifest, or drop it"
            );
        }
        if let (Some(least), Some(most)) = (self.min_duration, self.max_duration) {
            refuse_if!(
                least > most,
                "--min-duration {least} is over --max-duration {most}; swap them"
            );
        }
        refuse_if!(
            self.skip_missing_manifest_entries && !self.has_manifest(),
            "--skip-missing-manifest-entries is for records in tars; give --manifest, or drop it"
        );
        Ok(())
    }

    /// It comes before any file of arguments is read.
    pub(crate) fn check_data_is_named_once(&self) -> Result<()> {
        let flags = self.flags_naming_training_data();
        refuse_if!(
            flags.len() > 1 && flags != ["--data-path", "[source.NAME] tables"],
            "{} each name the data; give only one",
            flags.join(" and ")
        );
        let is_per_split = self.per_split_data_args_path.is_some();
        refuse_if!(
            self.split.is_some() && (is_per_split || !self.train_data_path.is_empty()),
            "{} names data that is already split; drop --split, or use --data-path",
            flags[0]
        );
        refuse_if!(
            is_per_split && !self.valid_data_path.is_empty(),
            "--per-split-data-args-path and --valid-data-path both name validation data; give only one"
        );
        let has_valid_data = is_per_split || !self.valid_data_path.is_empty();
        refuse_if!(
            !self.manifest.is_empty() && flags.is_empty() && !has_valid_data,
            "--manifest describes tars, but none are named; give --data-path too"
        );
        refuse_if!(
            !self.valid_manifest.is_empty() && !has_valid_data,
            "--valid-manifest describes tars, but none are named; give --valid-data-path too"
        );
        Ok(())
    }

    fn check_length(&self) -> Result<()> {
        let lengths = [
            self.epochs.map(|_| "--epochs"),
            self.train_iters.map(|_| "--train-iters"),
            self.train_samples.map(|_| "--train-samples"),
        ];
        let given: Vec<_> = lengths.into_iter().flatten().collect();
        refuse_if!(
            given.len() > 1,
            "{} each set the run's length; give only one",
            given.join(" and ")
        );
        let start = self.start_step;
        let stop = self.stop_step.unwrap_or(u64::MAX);
        refuse_if!(stop < start, "--stop-step {stop} is before --start-step {start}; raise it");
        refuse_if!(
            start > 0 && self.consumed_samples.is_some(),
            "--start-step and --consumed-samples both say where to begin; give only one"
        );
        Ok(())
    }

    fn check_records(&self, sources: &Named) -> Result<()> {
        if self.row_kind() == RowKind::Tokens {
            return Ok(());
        }
        refuse_if!(
            self.as_records && self.has_manifest(),
            "--as-records reads the data itself as records, so it takes no manifest; drop one"
        );
        let flags = [("--manifest", sources), ("--valid-manifest", &self.validation_sources()?)];
        for (flag, sources) in flags {
            for (name, source) in sources {
                refuse_if!(
                    source.manifest.is_empty() && !self.as_records,
                    "source {name} ({}) has no manifest, but others do, and records do not mix with \
                 tokens; give it one, with {flag} or in its table",
                    first_few(&source.path)
                );
            }
        }
        let for_tokens = [
            (self.packing != Packing::Documents, self.packing.rules().flag),
            (self.order == Order::Megatron, "--order megatron"),
            (self.balance.is_some(), "--balance"),
            (self.reset_position_ids, "--reset-position-ids"),
            (self.eod_mask_loss, "--eod-mask-loss"),
            (self.separators().is_some(), "--eod-token or --bos-token"),
            (self.tokenizer.is_some(), "--tokenizer"),
            (self.too_long != TooLong::Truncate, "--too-long"),
        ];
        let cause = if self.as_records { "--as-records" } else { "a manifest" };
        for (is_set, flag) in for_tokens {
            refuse_if!(is_set, "{flag} is for tokens, but {cause} gives records; drop it");
        }
        Ok(())
    }

    fn check_data(&self, sources: &Named) -> Result<()> {
        let valid_sources = self.validation_sources()?;
        refuse_if!(
            sources.is_empty() && (valid_sources.is_empty() || self.train_iters != Some(0)),
            "there is no training data; give --data-path, or --train-iters 0 with \
             --valid-data-path to validate only"
        );
        refuse_if!(
            sources.len() > 1 && !self.is_stream(),
            "a mixture of {} sources has no epochs; give its length with --train-iters",
            sources.len()
        );
        self.check_validation_source()?;
        refuse_if!(
            self.eval_samples.is_some() && !self.has_validation(),
            "--eval-samples needs validation data; add --split or --valid-data-path"
        );
        Ok(())
    }

    pub(crate) fn check_validation_source(&self) -> Result<()> {
        refuse_if!(
            self.split.is_some_and(|split| split.has_validation())
                && !self.valid_data_path.is_empty(),
            "--split and --valid-data-path both name validation data; give only one"
        );
        Ok(())
    }

    fn check_stages(&self, sources: &Named) -> Result<()> {
        let names: HashSet<_> = sources.iter().map(|(name, _)| name).collect();
        let mut starts = HashSet::new();
        for stage in &self.stage {
            let step = stage.from_step;
            refuse_if!(
                !self.is_stream(),
                "stages need --train-iters, since epochs do not fit them"
            );
            refuse_if!(!starts.insert(step), "two stages have from_step = {step}; merge them");
            for (name, &weight) in &stage.weights {
                refuse_if!(
                    !names.contains(name),
                    "the stage from step {step} weighs a source {name}, but the sources are {}",
                    first_few(sources.iter().map(|(name, _)| name))
                );
                check_weight(name, weight)
                    .map_err(|error| error.context(format!("from step {step}")))?;
            }
            let length = stage.seq_length.unwrap_or(1);
            refuse_if!(
                !(1..=LONGEST_ROW).contains(&length),
                "the stage from step {step} has seq_length = {length}; it must be from 1 to \
                 {LONGEST_ROW}"
            );
            let size = stage.global_batch_size.unwrap_or(1);
            refuse_if!(
                !(1..=MOST_SAMPLES_IN_A_STEP).contains(&size),
                "the stage from step {step} has global_batch_size = {size}; it must be from 1 to \
                 {MOST_SAMPLES_IN_A_STEP}"
            );
        }
        Ok(())
    }

    fn check_packing(&self) -> Result<()> {
        let for_documents = [
            (self.too_long != TooLong::Truncate, "--too-long"),
            (self.split_by == SplitBy::Random, "--split-by random"),
        ];
        for (is_set, flag) in for_documents {
            refuse_if!(
                is_set && !self.packing.rules().has_row_per_document,
                "{flag} is for one document a row, so it needs --packing documents"
            );
        }
        refuse_if!(
            self.split_by == SplitBy::Random && self.split.is_none(),
            "--split-by random needs the shares; give --split, such as --split 99,1"
        );
        refuse_if!(
            self.packing == Packing::BestFit && self.longest_seq_length() > LONGEST_BEST_FIT_ROW,
            "--seq-length is {}; under --packing best-fit it must be at most {LONGEST_BEST_FIT_ROW}",
            self.longest_seq_length()
        );
        Ok(())
    }

    fn check_groups(&self) -> Result<()> {
        let group = self.group_size;
        refuse_if!(
            group > 1 && !self.packing.rules().has_row_per_document,
            "--group-size keeps documents together, so it needs --packing documents"
        );
        refuse_if!(
            self.eval_samples.is_some_and(|cap| cap < group),
            "--eval-samples is less than one group of --group-size {group}; raise it"
        );
        let rows = if self.has_budget() { group } else { self.micro_batch_size as u64 };
        let deals_by_cost = self.budget().map(Budget::flag).or(self.balance.map(|_| "--balance"));
        let flags = [
            ("--micro-batch-size".to_owned(), rows),
            ("--global-batch-size".to_owned(), self.global_batch_size),
        ];
        let of_stages = self.stage.iter().filter_map(|stage| {
            let key = format!("from step {}, global_batch_size", stage.from_step);
            Some((key, stage.global_batch_size?))
        });
        for (flag, size) in flags.into_iter().chain(of_stages) {
            refuse_if!(
                !size.is_multiple_of(group),
                "{flag} {size} is not a multiple of --group-size {group}; try {}",
                size.next_multiple_of(group)
            );
            refuse_if!(
                deals_by_cost.is_some() && size > MOST_SAMPLES_BALANCED,
                "{flag} is {size}; with {} every rank weighs the whole step, so it must be at most \
                 {MOST_SAMPLES_BALANCED}",
                deals_by_cost.unwrap_or_default()
            );
        }
        Ok(())
    }

    /// The peers' orders keep the peers' limits.
    fn check_order(&self, sources: &Named) -> Result<()> {
        let order = name_of(&self.order);
        refuse_if!(
            self.order != Order::Megatron && self.train_samples.or(self.consumed_samples).is_some(),
            "--train-samples and --consumed-samples are for --order megatron; under --order \
             {order}, use --train-iters and --start-step"
        );
        if let Some(surplus) = self.mid_level_dataset_surplus {
            refuse_if!(
                self.order != Order::Megatron,
                "--mid-level-dataset-surplus is for --order megatron; drop it"
            );
            refuse_if!(
                !(0.0..=1000.0).contains(&surplus),
                "--mid-level-dataset-surplus is {surplus}; it must be from 0 to 1000"
            );
        }
        if matches!(self.order, Order::Torch | Order::Megatron) {
            refuse_if!(
                self.balance.is_some(),
                "--order {order} deals samples as its peer does; drop --balance, or use --order \
                 shuffle"
            );
            refuse_if!(
                self.stage.iter().any(|stage| !stage.weights.is_empty()),
                "--order {order} cannot change weights in a stage; use --order shuffle"
            );
        }
        refuse_if!(
            self.order == Order::Torch && sources.len() > 1,
            "--order torch samples one dataset, not a mixture; use --order shuffle"
        );
        if self.order == Order::Megatron {
            refuse_if!(
                self.packing != Packing::Windows,
                "--order megatron shuffles and packs in its own way; drop --packing"
            );
            refuse_if!(
                self.consumed_samples.is_some() && !self.is_stream(),
                "--consumed-samples needs the length of the run; give --train-samples or \
                 --train-iters"
            );
            refuse_if!(
                sources.iter().any(|(_, source)| source.weight == Some(0.0)),
                "--order megatron takes no weight of 0, as Megatron does not; leave that source out"
            );
            refuse_if!(
                self.epochs > Some(1)
                    || (!self.is_stream()
                        && sources.iter().any(|(_, source)| source.weight.is_some())),
                "--order megatron needs --train-iters or --train-samples for weights or several \
                 epochs, since the length of the run decides its order"
            );
        }
        Ok(())
    }
}
