//! A micro-batch, as the caller gets it.

use std::fmt;
use std::sync::OnceLock;

use super::buffer_pool::Pooled;
use super::buffers::{Arrays, BatchBuffers};
use super::raw_batch::{RawBatch, RowFacts};
use super::row::{Record, Row};
use super::spec::BatchSpec;
use crate::base::tokens::{Dtype, Token};
use crate::layout::BatchPosition;
use crate::with_token_type;

/// Exactly `micro_batch_size` rows. Keep it as long as you like: its memory is reused only after
/// it is dropped.
pub struct Batch {
    form: BatchSpec,
    draft: Pooled<RawBatch>,
    sheets: Pooled<BatchBuffers>,
    /// For [`rows`](Self::rows) under another `output_dtype`.
    widened: OnceLock<Box<BatchBuffers>>,
    stop: BatchPosition,
    global_targets: u64,
}

impl Batch {
    pub(crate) fn finish(
        draft: Pooled<RawBatch>,
        form: BatchSpec,
        mut sheets: Pooled<BatchBuffers>,
        stop: BatchPosition,
        global_targets: u64,
    ) -> Self {
        with_token_type!(form.output, T => sheets.write::<T>(&draft, form));
        Self { form, draft, sheets, widened: OnceLock::new(), stop, global_targets }
    }

    /// The rows, padding included. Each run of `group_size` is one group, or all padding.
    ///
    /// If the batch's [`dtype`](Self::dtype) is not `int64`, the first call makes a wider copy.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        let widen = || {
            let mut sheets = Box::<BatchBuffers>::default();
            sheets.write::<i64>(&self.draft, self.form);
            sheets
        };
        let widened = || self.widened.get_or_init(widen).arrays(&self.draft, self.form);
        self.rows_of(self.arrays().unwrap_or_else(widened))
    }

    /// The rows in the type that `output_dtype` chose, or `None` if that is not `T`.
    ///
    /// ```
    /// use pretrain_loader::{Loader, OutputDtype, Settings, comm::Solo};
    ///
    /// let mut settings = Settings::default();
    /// settings.output_dtype = OutputDtype::Int32;
    /// settings.use_generated_corpus()?;
    /// let mut loader = Loader::new(&settings, &Solo)?;
    /// let batch = loader.next_step(&Solo)?.and_then(|mut step| step.next()).expect("a batch")?;
    /// for row in batch.rows_as::<i32>().expect("that was asked for") {
    ///     assert_eq!(size_of_val(row.tokens), 4 * 2048);
    /// }
    /// # Ok::<(), pretrain_loader::Error>(())
    /// ```
    pub fn rows_as<T: Token>(&self) -> Option<impl ExactSizeIterator<Item = Row<'_, T>>> {
        self.arrays().map(|arrays| self.rows_of(arrays))
    }

    /// The type of its tokens and labels. It is the same for all of a loader's batches.
    pub fn dtype(&self) -> Dtype {
        self.form.output
    }

    /// The same numbers as [`rows_as`](Self::rows_as), as whole arrays.
    #[doc(hidden)]
    pub fn arrays<T: Token>(&self) -> Option<Arrays<'_, T>> {
        (T::DTYPE == self.dtype()).then(|| self.sheets.arrays(&self.draft, self.form))
    }

    /// The rows without their numbers, for a caller that does not know their type.
    #[doc(hidden)]
    pub fn bare_rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.draft.facts.len()).map(|row| self.bare_row(row))
    }

    /// The length of each row. It is 0 for records.
    pub fn seq_length(&self) -> usize {
        self.form.seq_length
    }

    /// The number of targets in this micro-batch. With none, there is no need to run the model.
    pub fn targets(&self) -> u64 {
        self.draft.targets()
    }

    /// Where each segment begins in the flattened micro-batch, and then where the last one ends, as
    /// variable-length attention kernels take them. A segment is a document, or a row's padding,
    /// under `reset_position_ids`; and a whole row under `eod_mask_loss` alone.
    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.form.is_document_aware().then_some(&self.draft.cu_seqlens)
    }

    /// The length of the longest segment in [`cu_seqlens`](Self::cu_seqlens).
    pub fn max_seqlen(&self) -> Option<i32> {
        self.cu_seqlens()?.windows(2).map(|segment| segment[1] - segment[0]).max()
    }

    /// The step that it belongs to. Each validation counts its own from 0.
    pub fn step(&self) -> u64 {
        self.stop.step
    }

    /// The number of targets in the whole step, over all replicas.
    pub fn global_targets(&self) -> u64 {
        self.global_targets
    }

    /// Whether this is the last micro-batch of its step.
    pub fn ends_step(&self) -> bool {
        self.stop.ends_step()
    }

    fn rows_of<'a, T>(
        &'a self,
        arrays: Arrays<'a, T>,
    ) -> impl ExactSizeIterator<Item = Row<'a, T>> {
        (0..self.draft.facts.len()).map(move |row| Row {
            tokens: arrays.tokens.row(row),
            labels: arrays.labels.row(row),
            position_ids: arrays.position_ids.map(|ids| ids.row(row)),
            ..self.bare_row(row)
        })
    }

    fn bare_row<T>(&self, row: usize) -> Row<'_, T> {
        let RowFacts { sample, targets, truncated, .. } = self.draft.facts[row];
        let record = sample.and(self.draft.records.get(row)).map(|stored| {
            let (member, entry) = stored.member_and_entry();
            Record { member, bytes: &stored.bytes, entry }
        });
        Row { tokens: &[], labels: &[], position_ids: None, targets, truncated, sample, record }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples: Vec<_> = self.bare_rows().map(|row| row.sample).collect();
        f.debug_struct("Batch").field("step", &self.step()).field("samples", &samples).finish()
    }
}
