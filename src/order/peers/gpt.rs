//! Megatron's `GPTDataset`: all epochs' sequences shuffled together, cut into windows, and the
//! windows shuffled.

use rand_mt::Mt;

use super::twister::numpy_shuffle;
use crate::sys;

/// The sizes that Megatron chooses for one dataset.
#[derive(Clone, Copy, Debug)]
pub struct Gpt {
    seq_length: u64,
    sequences: u64,
    epochs: u64,
    pub samples_per_epoch: u64,
    /// The labels after the last sample.
    pub tail: u64,
    /// Its length, which is usually more than was asked for.
    pub samples: u64,
    /// If little of the last epoch is needed it is shuffled apart, after this many samples.
    before_last_epoch: Option<u64>,
}

impl Gpt {
    /// `tokens` is positive. With no number of samples `asked` for, it is one epoch.
    pub fn new(tokens: u64, sequences: u64, seq_length: u64, asked: Option<u64>) -> Self {
        let tokens = u128::from(tokens);
        let length = u128::from(seq_length);
        let narrow = |number: u128| u64::try_from(number).unwrap_or(u64::MAX);
        let samples_in = |epochs: u128| narrow((epochs * tokens - 1) / length);
        let epochs = asked.map_or(1, |asked| (u128::from(asked) * length + 1).div_ceil(tokens));
        let before_last_epoch = asked.filter(|_| epochs > 1).and_then(|asked| {
            let before = samples_in(epochs - 1);
            (asked - before < (0.8 * samples_in(1) as f64) as u64).then_some(before)
        });
        Self {
            seq_length,
            sequences,
            epochs: narrow(epochs),
            samples_per_epoch: samples_in(1),
            tail: narrow((epochs * tokens - 1) % length),
            samples: samples_in(epochs),
            before_last_epoch,
        }
    }

    /// The samples that come before any token can come again.
    pub fn before_repeats(&self) -> u64 {
        match (self.epochs, self.before_last_epoch) {
            (1, _) => self.samples,
            (2, Some(first_epoch)) => first_epoch,
            _ => 0,
        }
    }

    /// The length of the list of sequences.
    pub fn places(&self) -> u64 {
        self.epochs.saturating_mul(self.sequences)
    }

    /// One where each sample begins, and one where the last ends.
    pub fn cuts(&self) -> u64 {
        self.samples + 1
    }

    /// From the sequences' `lengths`, fills `order` with the sequence at each place, `cuts` with
    /// the place and the offset where each sample begins, and `shuffle` with the order of samples.
    pub fn build(
        &self,
        seed: u32,
        lengths: Vec<u32>,
        order: &mut [u32],
        cuts: &mut [[u32; 2]],
        shuffle: &mut [u32],
    ) {
        let mut twister = Mt::new(seed);
        let mut shuffle_apart = |items: &mut [u32], period: u64, last_epoch_from: Option<u64>| {
            for epoch in items.chunks_mut(period.max(1) as usize) {
                for (item, number) in epoch.iter_mut().zip(0..) {
                    *item = number;
                }
            }
            let (early, last) = items.split_at_mut(last_epoch_from.unwrap_or(0) as usize);
            numpy_shuffle(early, &mut twister);
            numpy_shuffle(last, &mut twister);
        };
        let last_epoch = self.before_last_epoch.map(|_| self.places() - self.sequences);
        shuffle_apart(order, self.sequences, last_epoch);
        self.cut(&lengths, order, cuts);
        // Freed before the last table is touched, which lowers the peak.
        drop(lengths);
        shuffle_apart(shuffle, self.samples, self.before_last_epoch);
    }

    fn cut(&self, lengths: &[u32], order: &[u32], cuts: &mut [[u32; 2]]) {
        const AHEAD: usize = 32;
        let mut cuts = cuts.iter_mut();
        let mut to_next_cut = 0;
        for (place, &sequence) in order.iter().enumerate() {
            let later = order.get(place + AHEAD).copied().unwrap_or(0);
            sys::prefetch(lengths.as_ptr().wrapping_add(later as usize).cast());
            let length = u64::from(lengths[sequence as usize]);
            while to_next_cut < length {
                let Some(cut) = cuts.next() else { return };
                *cut = [place as u32, to_next_cut as u32];
                to_next_cut += self.seq_length;
            }
            to_next_cut -= length;
        }
    }
}
