//! Loading spans into the processor's cache just ahead of their copying. Left alone it loads only
//! the span being copied, and gets up to speed anew in each.

use std::ops::Range;
use std::{ptr, slice};

use arrayvec::ArrayVec;

use super::guard::ReadGuard;
use crate::order::TokenSpan;
use crate::sys;

/// In bytes, how far the loading keeps ahead.
const LEAD: usize = 1024;

/// Goes through spans that are about to be copied, in their order.
pub struct Preloader<'a> {
    guard: &'a ReadGuard<'a>,
    later: slice::Iter<'a, TokenSpan>,
    /// What is left of the current span.
    left: Range<*const u8>,
}

impl<'a> Preloader<'a> {
    pub fn start(guard: &'a ReadGuard<'a>, spans: &'a [TokenSpan]) -> Self {
        load_ends(guard, spans);
        let mut preloader = Self { guard, later: spans.iter(), left: ptr::null()..ptr::null() };
        preloader.advance(LEAD);
        preloader
    }

    /// Says how much of `stored` to copy next, which is all of it or else whole cache lines, and
    /// from where to load as many bytes meanwhile. Each then fills the other's waits.
    #[inline]
    pub(super) fn next_turn(&mut self, stored: &[u8]) -> (usize, *const u8) {
        if self.left.is_empty() {
            match self.later.find_map(|span| self.guard.addresses_of(span)) {
                Some(next) => self.left = next,
                None => return (stored.len(), stored.as_ptr()),
            }
        }
        let Range { start, end } = self.left;
        let left = end.addr().wrapping_sub(start.addr());
        let len = left.clamp(1, stored.len()).next_multiple_of(sys::CACHE_LINE).min(stored.len());
        self.left.start = start.wrapping_add(len.min(left));
        if len > left {
            self.advance(len - left);
        }
        (len, start)
    }

    /// Starts to load the next `bytes`. Few loads can be in flight, so a long run would wait.
    #[inline]
    fn advance(&mut self, mut bytes: usize) {
        loop {
            let Range { start, end } = self.left;
            let len = end.addr().wrapping_sub(start.addr()).min(bytes);
            for offset in (0..len).step_by(sys::CACHE_LINE) {
                sys::prefetch(start.wrapping_add(offset));
            }
            self.left.start = start.wrapping_add(len);
            bytes -= len;
            if bytes == 0 {
                return;
            }
            match self.later.find_map(|span| self.guard.addresses_of(span)) {
                Some(next) => self.left = next,
                None => return,
            }
        }
    }
}

/// Has the processor look up the first and the last page of each span. A lookup is several reads from
/// memory in a row, and lookups overlap only if they are asked for with nothing else between them.
#[inline]
pub(super) fn load_ends(guard: &ReadGuard<'_>, spans: &[TokenSpan]) {
    const AT_ONCE: usize = 32;
    for spans in spans.chunks(AT_ONCE) {
        let all: ArrayVec<_, AT_ONCE> =
            spans.iter().filter_map(|span| guard.addresses_of(span)).collect();
        for bytes in &all {
            sys::prefetch(bytes.start);
            sys::prefetch(bytes.end.wrapping_sub(1));
        }
    }
}
