//! Where this process's maps of data files lie, in a form that a signal handler may read.
//!
//! A handler may neither lock nor allocate, and in a library that was loaded at run time, as
//! Python's is, even reading a thread-local can do both. So this is a fixed table of atomics.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// Linux's default limit on the maps of a process. Slots that are never used take no memory.
const SLOT_COUNT: usize = 1 << 16;

static SLOTS: [Slot; SLOT_COUNT] = [const { Slot::free() }; SLOT_COUNT];
/// Where the search for a free slot begins. It is only a guess.
static FIRST_FREE: AtomicUsize = AtomicUsize::new(0);

pub struct Slot {
    is_claimed: AtomicBool,
    /// Odd while the addresses are those of a live map. They change only while it is even.
    version: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    has_faulted: AtomicBool,
}

/// A map's entry in the table. It must be dropped before the map is.
pub struct Registration {
    slot: &'static Slot,
    number: usize,
}

impl Registration {
    /// `None` if the table is full.
    pub fn new(addresses: Range<usize>) -> Option<Self> {
        let first = FIRST_FREE.load(SeqCst);
        let mut numbers = (first..SLOT_COUNT).chain(0..first);
        let number = numbers.find(|&number| !SLOTS[number].is_claimed.swap(true, SeqCst))?;
        FIRST_FREE.store(number + 1, SeqCst);

        let slot = &SLOTS[number];
        slot.start.store(addresses.start, SeqCst);
        slot.end.store(addresses.end, SeqCst);
        slot.has_faulted.store(false, SeqCst);
        slot.version.fetch_add(1, SeqCst);
        Some(Self { slot, number })
    }

    #[inline(always)]
    pub fn has_faulted(&self) -> bool {
        self.slot.has_faulted.load(SeqCst)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.slot.version.fetch_add(1, SeqCst);
        self.slot.is_claimed.store(false, SeqCst);
        FIRST_FREE.fetch_min(self.number, SeqCst);
    }
}

/// If `address` is in one of the maps, marks that as having faulted, and gives all its addresses.
pub fn note_fault_at(address: usize) -> Option<Range<usize>> {
    SLOTS.iter().find_map(|slot| {
        let addresses = slot.addresses().filter(|addresses| addresses.contains(&address))?;
        slot.has_faulted.store(true, SeqCst);
        Some(addresses)
    })
}

impl Slot {
    const fn free() -> Self {
        Self {
            is_claimed: AtomicBool::new(false),
            version: AtomicUsize::new(0),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
        }
    }

    /// `None` if it has no map, or if another thread is giving it one or taking it away.
    fn addresses(&self) -> Option<Range<usize>> {
        let version = self.version.load(SeqCst);
        let addresses = self.start.load(SeqCst)..self.end.load(SeqCst);
        let is_live = version % 2 == 1 && self.version.load(SeqCst) == version;
        is_live.then_some(addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_marks_only_the_live_map_that_holds_it() {
        // No real map lies in the first page.
        let first = Registration::new(100..200).unwrap();
        let second = Registration::new(200..300).unwrap();
        assert_eq!(note_fault_at(200), Some(200..300));
        assert!(second.has_faulted() && !first.has_faulted());

        drop(second);
        assert_eq!(note_fault_at(200), None);
        assert!(!Registration::new(200..300).unwrap().has_faulted());
    }
}
