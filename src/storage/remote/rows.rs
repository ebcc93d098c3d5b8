//! The rows of one object that have been announced.
//!
//! Their pieces belong to whoever announced them. So rows that are never read cost nothing once
//! that loader has moved on, and the same bytes may be wanted by any number of rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::piece::{Origin, Piece};

#[derive(Default)]
pub struct Rows {
    /// By their start and end. They may overlap.
    pieces: BTreeMap<(u64, u64), Weak<Piece>>,
    longest: u64,
    /// How many there were after those that are gone had last been swept out.
    after_last_sweep: usize,
}

impl Rows {
    /// A piece that has all of `bytes`, which is asked for now unless it already has been.
    pub fn piece_with(&mut self, bytes: Range<u64>, origin: &Origin) -> Arc<Piece> {
        if let Some(piece) = self.find(&bytes) {
            return piece;
        }
        if self.pieces.len() > 2 * self.after_last_sweep {
            self.pieces.retain(|_, piece| piece.strong_count() > 0);
            self.after_last_sweep = self.pieces.len();
        }
        let piece = origin.fetch(bytes);
        self.longest = self.longest.max(piece.len());
        self.pieces.insert((piece.bytes.start, piece.bytes.end), Arc::downgrade(&piece));
        piece
    }

    fn find(&self, bytes: &Range<u64>) -> Option<Arc<Piece>> {
        let not_after = self.pieces.range(..=(bytes.start, u64::MAX)).rev();
        let near = not_after.take_while(|((start, _), _)| start + self.longest >= bytes.end);
        near.filter(|((_, end), _)| *end >= bytes.end).find_map(|(_, piece)| piece.upgrade())
    }
}
