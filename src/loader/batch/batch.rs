//! A micro-batch, as the caller gets it.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::buffer_pool::Pooled;
use super::buffers::{Arrays, BatchBuffers, RawArrays};
use super::raw_batch::{RawBatch, RowFacts};
use super::row::{Record, Row, RowInfo};
use super::spec::BatchSpec;
use crate::base::Result;
use crate::base::tokens::with_token_type;
use crate::base::tokens::{Dtype, Token};
use crate::layout::BatchPosition;
use crate::loader::rank_spec::uncounted_targets;
use crate::settings::RowKind;

/// Exactly `micro_batch_size` rows, or as many as a budget holds. Keep it as long as you like: its
/// memory is reused only after it is dropped.
pub struct Batch {
    info: BatchInfo,
    /// For [`rows`](Self::rows) under another `output_dtype`.
    widened: OnceLock<Box<BatchBuffers>>,
}

impl Batch {
    pub(crate) fn finish(
        raw: Pooled<RawBatch>,
        spec: BatchSpec,
        mut buffers: Pooled<BatchBuffers>,
        position: BatchPosition,
        global_targets: Option<u64>,
    ) -> Self {
        with_token_type!(spec.output, T => buffers.write::<T>(&raw, spec));
        let info = BatchInfo {
            spec,
            raw,
            buffers,
            position,
            global_targets,
            validation_id: None,
            was_added: AtomicBool::new(false),
        };
        Self { info, widened: OnceLock::new() }
    }

    /// The rows, padding included. Each run of `group_size` is one group, or all padding. Under a
    /// token budget each is one document's part of the [joined row](Self::joined_row).
    ///
    /// If the batch's [`dtype`](Self::dtype) is not `int64`, the first call makes a wider copy.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows_of(self.arrays().unwrap_or_else(|| self.widened_arrays()))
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

    /// Under `max_tokens_per_micro_batch`, the one row to give the model: all its documents end to
    /// end, and then any padding. It has no `sample` of its own.
    pub fn joined_row(&self) -> Option<Row<'_>> {
        let BatchInfo { spec, raw, .. } = &self.info;
        spec.joins_rows().then(|| {
            let arrays = self.arrays().unwrap_or_else(|| self.widened_arrays());
            Row {
                tokens: arrays.tokens.row(0),
                labels: arrays.labels.row(0),
                position_ids: arrays.position_ids.map(|ids| ids.row(0)),
                targets: raw.targets() as usize,
                truncated: raw.facts.iter().map(|row| row.truncated).sum(),
                excluded: raw.facts.iter().map(|row| row.excluded).sum(),
                is_repetitive: raw.facts.iter().any(|row| row.is_repetitive),
                sample: None,
                dropped: None,
                record: None,
            }
        })
    }

    /// The type of its tokens and labels. It is the same for all of a loader's batches.
    pub fn dtype(&self) -> Dtype {
        self.info.spec.output
    }

    /// Whether its rows are tokens or records.
    pub fn row_kind(&self) -> RowKind {
        self.info.spec.kind
    }

    /// The length of each row, or under a token budget the most. It is 0 for records.
    pub fn seq_length(&self) -> usize {
        self.info.spec.seq_length
    }

    /// The number of targets in this micro-batch. With none, there is no need to run the model.
    pub fn targets(&self) -> u64 {
        self.info.targets()
    }

    /// Where each segment begins in the flattened micro-batch, and then where the last one ends, as
    /// variable-length attention kernels take them. A segment is a document, or a row's padding,
    /// under `reset_position_ids`, `best-fit` or a token budget; and a whole row under
    /// `eod_mask_loss` alone.
    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.info.spec.is_document_aware().then_some(&self.info.raw.cu_seqlens)
    }

    /// The length of the longest segment in [`cu_seqlens`](Self::cu_seqlens).
    pub fn max_seqlen(&self) -> Option<i32> {
        self.cu_seqlens()?.windows(2).map(|segment| segment[1] - segment[0]).max()
    }

    /// The step that it belongs to. Each validation counts its own from 0.
    pub fn step(&self) -> u64 {
        self.info.step()
    }

    /// The number of targets in the whole step, over all replicas.
    ///
    /// A [`Session`](crate::session::Session) that cannot reach the other replicas may not know it.
    /// It is then 0 here, and an error in [`BatchInfo::global_targets`].
    pub fn global_targets(&self) -> u64 {
        self.info.global_targets.unwrap_or(0)
    }

    /// Whether this is the last micro-batch of its step.
    pub fn ends_step(&self) -> bool {
        self.info.ends_step()
    }

    /// All that is known of it besides its arrays.
    pub fn info(&self) -> &BatchInfo {
        &self.info
    }

    /// Hands its arrays over to other code, such as NumPy, without a copy.
    ///
    /// The pointers are valid for reads and writes until the [`BatchInfo`] is dropped, wherever
    /// that is moved. Until then this crate neither reads nor writes the arrays, nor forms a
    /// reference to them. Any values may be left in them.
    pub fn export(self) -> (BatchInfo, RawArrays) {
        let mut info = self.info;
        let spec = info.spec;
        let arrays =
            with_token_type!(spec.output, T => info.buffers.export::<T>(&mut info.raw, spec));
        (info, arrays)
    }

    pub(crate) fn set_validation_id(&mut self, id: u64) {
        self.info.validation_id = Some(id);
    }

    fn arrays<T: Token>(&self) -> Option<Arrays<'_, T>> {
        let BatchInfo { spec, raw, buffers, .. } = &self.info;
        (T::DTYPE == spec.output).then(|| buffers.arrays(raw, *spec))
    }

    fn widened_arrays(&self) -> Arrays<'_, i64> {
        let BatchInfo { spec, raw, .. } = &self.info;
        let widened = self.widened.get_or_init(|| {
            let mut buffers = Box::<BatchBuffers>::default();
            buffers.write::<i64>(raw, *spec);
            buffers
        });
        widened.arrays(raw, *spec)
    }

    fn rows_of<'a, T>(
        &'a self,
        arrays: Arrays<'a, T>,
    ) -> impl ExactSizeIterator<Item = Row<'a, T>> {
        (0..self.info.raw.facts.len()).map(move |row| {
            let info = self.info.row(row);
            let Arrays { tokens, labels, position_ids } = &arrays;
            if self.info.spec.joins_rows() {
                let own = || info.first_input..info.first_input + info.inputs;
                let position_ids = position_ids.map(|ids| ids.part(own()));
                return info.with_arrays(tokens.part(own()), labels.part(own()), position_ids);
            }
            info.with_arrays(tokens.row(row), labels.row(row), position_ids.map(|ids| ids.row(row)))
        })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.describe("Batch", f)
    }
}

/// All that is known of a [`Batch`] besides its arrays.
///
/// It owns their memory but gives no way to it, so it can be used while other code writes to the
/// arrays of an [exported](Batch::export) batch.
pub struct BatchInfo {
    spec: BatchSpec,
    /// No method of this type may touch its `windows`, `labels` or `cu_seqlens`: they may be exported.
    raw: Pooled<RawBatch>,
    /// Nor any of these.
    buffers: Pooled<BatchBuffers>,
    position: BatchPosition,
    global_targets: Option<u64>,
    /// The validation pass that handed it out, if one did.
    validation_id: Option<u64>,
    /// To that pass's sum.
    was_added: AtomicBool,
}

impl BatchInfo {
    /// The rows, padding included.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = RowInfo<'_>> {
        (0..self.raw.facts.len()).map(|row| self.row(row))
    }

    /// The number of inputs, padding included. It is 0 for records.
    pub fn tokens(&self) -> u64 {
        self.raw.inputs as u64
    }

    /// Whether its rows are [joined](Batch::joined_row) into one.
    pub fn is_joined(&self) -> bool {
        self.spec.joins_rows()
    }

    /// Whether the model must keep its documents apart, by [`Batch::cu_seqlens`], though
    /// `reset_position_ids` may not be set. That is so under `best-fit` and a token budget.
    pub fn is_packed(&self) -> bool {
        self.spec.is_packed
    }

    /// As [`Batch::targets`].
    pub fn targets(&self) -> u64 {
        self.raw.targets()
    }

    /// The number of targets in the whole step, over all replicas. It is an error if that depends
    /// on the data and the other replicas are out of reach.
    pub fn global_targets(&self) -> Result<u64> {
        self.global_targets.ok_or_else(uncounted_targets)
    }

    /// [`Token::IGNORE_LABEL`] of the labels' type.
    pub fn ignore_label(&self) -> i64 {
        fn of<T: Token>() -> i64 {
            T::IGNORE_LABEL.into()
        }
        with_token_type!(self.spec.output, T => of::<T>())
    }

    /// As [`Batch::step`].
    pub fn step(&self) -> u64 {
        self.position.step
    }

    /// As [`Batch::ends_step`].
    pub fn ends_step(&self) -> bool {
        self.position.ends_step()
    }

    pub(crate) fn validation_id(&self) -> Option<u64> {
        self.validation_id
    }

    /// Gives false if it was marked already.
    pub(crate) fn mark_added(&self) -> bool {
        !self.was_added.swap(true, Relaxed)
    }

    #[inline]
    fn row(&self, row: usize) -> RowInfo<'_> {
        let RowFacts {
            sample,
            is_dropped,
            len,
            targets,
            truncated,
            excluded,
            is_repetitive,
            first_input,
        } = self.raw.facts[row];
        let (sample, dropped) = if is_dropped { (None, sample) } else { (sample, None) };
        let record = sample.and(self.raw.records.get(row)).map(|stored| {
            let (member, entry) = stored.member_and_entry();
            Record { member, bytes: &stored.bytes, entry }
        });
        let inputs = self.spec.inputs_of(len);
        let length = len.min(inputs);
        RowInfo {
            first_input,
            inputs,
            length,
            targets,
            truncated,
            excluded,
            is_repetitive,
            sample,
            dropped,
            record,
        }
    }

    fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples: Vec<_> = self.rows().map(|row| row.sample).collect();
        f.debug_struct(name).field("step", &self.step()).field("samples", &samples).finish()
    }
}

impl fmt::Debug for BatchInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("BatchInfo", f)
    }
}
