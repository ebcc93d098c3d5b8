//! The pages of indexes and headers that a process keeps.
//!
//! There are two generations. A page that is used moves to the young one, and when that is full it
//! becomes the old one. So what has not been used for a generation is dropped, with no list to keep.

use std::collections::HashMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::piece::{Origin, Piece};
use crate::storage::connection::CACHED_INDEX_BYTES;

/// It takes hardly longer to come than a single byte, and holds 2,048 of Megatron's starts.
pub const PAGE: u64 = 16 << 10;
/// An object up to this size is fetched whole, as that takes fewer round trips than its pages.
const SMALL: u64 = 256 << 10;

/// By the hash of the object and the number of the page. A piece may be several pages.
type Generation = HashMap<(u128, u64), Arc<Piece>>;

#[derive(Default)]
pub struct Pages {
    young: Generation,
    old: Generation,
}

impl Pages {
    /// Asks for the missing pages of `bytes`, those side by side in one request, and gives the piece
    /// that has the first byte.
    pub fn request(&mut self, bytes: Range<u64>, origin: &Origin) -> Arc<Piece> {
        let len = origin.version.len;
        let end = if len <= SMALL { len } else { bytes.end.min(len) }.div_ceil(PAGE);
        let first = self.run_from(bytes.start / PAGE, end, origin);
        let mut done = first.bytes.end;
        while done < bytes.end.min(len) {
            done = self.run_from(done / PAGE, end, origin).bytes.end;
        }
        first
    }

    /// The piece that has `page`. If that is missing, so many as are missing beside it come too.
    fn run_from(&mut self, page: u64, end: u64, origin: &Origin) -> Arc<Piece> {
        if let Some(piece) = usable(&self.young, origin, page) {
            return Arc::clone(piece);
        }
        let piece = usable(&self.old, origin, page).cloned().unwrap_or_else(|| {
            let is_missing = |page: &u64| {
                usable(&self.young, origin, *page).or(usable(&self.old, origin, *page)).is_none()
            };
            let earliest = if origin.version.len <= SMALL { 0 } else { page };
            let first = (earliest..page).rev().take_while(is_missing).last().unwrap_or(page);
            let last = (page..end).take_while(is_missing).last().unwrap_or(page);
            origin.fetch(first * PAGE..(last + 1) * PAGE)
        });
        self.keep(&piece, origin);
        piece
    }

    /// It must begin with a page.
    pub fn keep(&mut self, piece: &Arc<Piece>, origin: &Origin) {
        if self.young.len() as u64 * PAGE >= CACHED_INDEX_BYTES {
            self.old = mem::take(&mut self.young);
        }
        for page in piece.bytes.start / PAGE..piece.bytes.end.div_ceil(PAGE) {
            self.young.insert((origin.hash, page), Arc::clone(piece));
        }
    }
}

/// A failure is not kept, since a later loader may find the store up again.
fn usable<'a>(pages: &'a Generation, origin: &Origin, page: u64) -> Option<&'a Arc<Piece>> {
    pages.get(&(origin.hash, page)).filter(|piece| !piece.has_failed())
}
