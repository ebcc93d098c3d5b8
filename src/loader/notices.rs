//! Telling the user, once for each loader, that rows are being lost to their length.

use std::sync::Once;

use super::batch::raw_batch::RawBatch;

pub struct Notices {
    of_dropped: Once,
    of_cut: Once,
}

impl Notices {
    pub fn new() -> Self {
        Self { of_dropped: Once::new(), of_cut: Once::new() }
    }

    #[cold]
    pub fn warn_of_lost_rows(&self, batch: &RawBatch, step: u64) {
        if batch.facts.iter().any(|row| row.is_dropped) {
            self.of_dropped.call_once(|| {
                log::warn!(
                    "step {step} drops a document that is longer than --seq-length; it and any \
                     later ones are counted, and `plan` says how many to expect"
                );
            });
        }
        if batch.facts.iter().any(|row| row.was_cut_before_targets()) {
            self.of_cut.call_once(|| {
                log::warn!("a document was cut before its first target; raise --seq-length");
            });
        }
    }
}
