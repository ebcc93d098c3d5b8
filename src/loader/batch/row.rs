//! One row of a micro-batch.

/// One sample, or padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<'a, T = i64> {
    /// `seq_length` inputs, of which padding is 0; or under a token budget only the real ones.
    pub tokens: &'a [T],
    /// The token that follows each input, or [`IGNORE_LABEL`](crate::IGNORE_LABEL).
    pub labels: &'a [T],
    /// Each input's position, if the batch has [segments](crate::Batch::cu_seqlens).
    pub position_ids: Option<&'a [i64]>,
    /// How many of the labels count.
    pub targets: usize,
    /// How many tokens were cut off the end of its document, under the `documents` packing.
    pub truncated: u64,
    /// How many of its `seq_length + 1` tokens are of documents that `exclude` names.
    pub excluded: usize,
    /// Whether `mask_repeats` took its targets.
    pub is_repetitive: bool,
    /// Which sample it is, or `None` for a padding row.
    pub sample: Option<SampleId>,
    /// The sample that this padding stands for, under `too_long = "drop"`.
    pub dropped: Option<SampleId>,
    /// With a `manifest` or `as_records`, what it holds in place of tokens and labels. It counts as
    /// one target.
    pub record: Option<Record<'a>>,
}

/// All of a [`Row`] but its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowInfo<'a> {
    /// Where its inputs begin in the flattened batch.
    pub first_input: usize,
    /// How many they are, with any padding.
    pub inputs: usize,
    /// How many of those are real. The padding follows them.
    pub length: usize,
    /// As [`Row::targets`].
    pub targets: usize,
    /// As [`Row::truncated`].
    pub truncated: u64,
    /// As [`Row::excluded`].
    pub excluded: usize,
    /// As [`Row::is_repetitive`].
    pub is_repetitive: bool,
    /// As [`Row::sample`].
    pub sample: Option<SampleId>,
    /// As [`Row::dropped`].
    pub dropped: Option<SampleId>,
    /// As [`Row::record`].
    pub record: Option<Record<'a>>,
}

impl<'a> RowInfo<'a> {
    pub(crate) fn with_arrays<T>(
        self,
        tokens: &'a [T],
        labels: &'a [T],
        position_ids: Option<&'a [i64]>,
    ) -> Row<'a, T> {
        let Self { targets, truncated, excluded, is_repetitive, sample, dropped, record, .. } =
            self;
        Row {
            tokens,
            labels,
            position_ids,
            targets,
            truncated,
            excluded,
            is_repetitive,
            sample,
            dropped,
            record,
        }
    }
}

/// A member of a tar, with a line of its manifest; or, under `as_records`, a line or row of the
/// data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The member's name. Under `as_records` it is empty.
    pub member: &'a str,
    /// Its contents, undecoded. Under `as_records` they are the bytes of the entry.
    pub bytes: &'a [u8],
    /// The line, which is a JSON object.
    pub entry: &'a str,
}

/// Which sample a row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SampleId {
    /// Its place in the whole step. Sorting by this undoes the assignment to the ranks.
    pub slot: u64,
    /// Its source's place in [`Loader::sources`](crate::Loader::sources), or in
    /// [`validation_sources`](crate::Loader::validation_sources).
    pub source: usize,
    /// The pass over that source, from 0.
    pub pass: u64,
    /// Its number among that source's samples.
    pub number: u64,
}
