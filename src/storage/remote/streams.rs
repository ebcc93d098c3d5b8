//! Reading ahead in an object that is gone through from front to back.
//!
//! A reader may do that in several places by turns, as with the columns of a Parquet file. Each is
//! a **stream**, which asks for more at a time the further it has come.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::piece::{Origin, Piece};
use crate::storage::connection::LONGEST_PIECE;

const SHORTEST_PIECE: u64 = 64 << 10;
/// In pieces. One connection gives about 90 MB/s.
const AHEAD: usize = 4;
const MOST_STREAMS: usize = 4;

/// The one that was read last is first.
#[derive(Default)]
pub struct Streams(Vec<Stream>);

struct Stream {
    /// End to end, and never empty.
    pieces: VecDeque<Arc<Piece>>,
    piece_len: u64,
    /// Nothing beyond it is asked for before it is read.
    end: u64,
}

impl Streams {
    /// Begins a stream over `bytes` at full speed.
    pub fn expect(&mut self, bytes: Range<u64>, origin: &Origin) {
        let first = origin.fetch(bytes.start..bytes.end.min(bytes.start + LONGEST_PIECE));
        self.add(Stream { pieces: [first].into(), piece_len: LONGEST_PIECE, end: bytes.end });
    }

    /// The piece that has the byte at `offset`.
    pub fn piece_at(&mut self, offset: u64, origin: &Origin) -> Arc<Piece> {
        let within = |slack| {
            self.0.iter().position(|stream| {
                (stream.pieces[0].bytes.start..stream.requested() + slack).contains(&offset)
            })
        };
        // To pass over a member of a tar is still to go on.
        let Some(place) = within(1).or_else(|| within(LONGEST_PIECE)) else {
            let first = origin.fetch(offset..offset + SHORTEST_PIECE);
            let pieces = [Arc::clone(&first)].into();
            self.add(Stream { pieces, piece_len: SHORTEST_PIECE, end: origin.version.len });
            return first;
        };
        self.0[..=place].rotate_right(1);
        self.0[0].advance_to(offset, origin)
    }

    fn add(&mut self, stream: Stream) {
        self.0.truncate(MOST_STREAMS - 1);
        self.0.insert(0, stream);
    }
}

impl Stream {
    fn requested(&self) -> u64 {
        self.pieces[self.pieces.len() - 1].bytes.end
    }

    fn advance_to(&mut self, offset: u64, origin: &Origin) -> Arc<Piece> {
        // To read through a short gap takes less time than a round trip after each.
        if offset >= self.requested() {
            self.pieces.push_back(origin.fetch(self.requested()..offset + SHORTEST_PIECE));
        }
        // Some are kept behind, as readers go back, for example to an earlier member of a sample.
        while self.pieces[0].bytes.end + LONGEST_PIECE <= offset {
            self.pieces.pop_front();
        }
        let current = self.pieces.partition_point(|piece| piece.bytes.end <= offset);
        // Until it leaves its first piece, it may be a mere look at a header.
        let is_under_way = current > 0 || self.piece_len > SHORTEST_PIECE;
        while is_under_way && self.pieces.len() <= current + AHEAD && self.requested() < self.end {
            self.piece_len = (2 * self.piece_len).min(LONGEST_PIECE);
            let start = self.requested();
            self.pieces.push_back(origin.fetch(start..self.end.min(start + self.piece_len)));
        }
        Arc::clone(&self.pieces[current])
    }
}
