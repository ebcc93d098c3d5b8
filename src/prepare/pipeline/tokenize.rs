//! Sharing the pieces among ranks and threads, and turning each into a part.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::Scope;
use std::sync::Mutex;

use super::Launch;
use super::encoder::Documents;
use super::journal::{Journal, Label, Parts, Sealed, Stored};
use super::stream::{Piece, Reader, Stream};
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};

/// Makes this rank's share of the parts that are not `known`.
pub fn missing_parts(launch: &Launch, known: &Parts, heartbeat: &Heartbeat) -> Result<Vec<Stored>> {
    let mut streams = launch.job.streams();
    streams.retain(|stream| !known.has_all_of(stream));
    let seats = Seat::all(streams.iter().map(Stream::weight), launch.folder_group.size);
    let journal = heartbeat.on(launch.workshop.name(), || launch.workshop.start_journal())?;
    let (made, failure) = (Mutex::new((journal, Vec::new())), OnceLock::new());

    let work = Work { launch, known, heartbeat, made, failure };
    // From outside the pool, so that its threads go on with open streams before they open others.
    launch.pool.in_place_scope(|scope| {
        for (stream, seat) in streams.iter().zip(seats) {
            if seat.ranks().contains(&launch.folder_group.place) {
                work.spawn(scope, Cursor { stream, seat, reader: None, nth: 0, read_so_far: 0 });
            }
        }
    });
    work.failure.into_inner().map_or(
        Ok(work.made.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner).1),
        Err,
    )
}

/// The streams are laid end to end by weight, and the line is cut evenly among the ranks. Those
/// that share a stream each read all of it, and tokenize only their own pieces. So many files are
/// each decompressed about once, and a single one still keeps all ranks busy.
#[derive(Clone, Copy)]
struct Seat {
    start: u64,
    weight: u64,
    line: u64,
    ranks: usize,
}

impl Seat {
    fn all(weights: impl Iterator<Item = u64> + Clone, ranks: usize) -> impl Iterator<Item = Self> {
        let line = weights.clone().sum();
        weights.scan(0, move |end, weight| {
            *end += weight;
            Some(Self { start: *end - weight, weight, line, ranks })
        })
    }

    fn ranks(self) -> Range<usize> {
        self.rank_at(0)..self.rank_at(self.weight - 1) + 1
    }

    /// How many pieces there are is not known, but multiples of the golden ratio spread any number
    /// of them evenly.
    fn rank_of(self, piece: u64) -> usize {
        let fraction = piece.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.rank_at(((u128::from(fraction) * u128::from(self.weight)) >> 64) as u64)
    }

    fn rank_at(self, offset: u64) -> usize {
        (u128::from(self.start + offset) * self.ranks as u128 / u128::from(self.line)) as usize
    }
}

struct Cursor<'a> {
    stream: &'a Stream<'a>,
    seat: Seat,
    reader: Option<Box<dyn Reader<'a> + 'a>>,
    nth: u64,
    read_so_far: u64,
}

struct Work<'a> {
    launch: &'a Launch,
    known: &'a Parts,
    heartbeat: &'a Heartbeat,
    made: Mutex<(Journal, Vec<Stored>)>,
    failure: OnceLock<Error>,
}

impl Work<'_> {
    fn spawn<'a>(&'a self, scope: &Scope<'a>, cursor: Cursor<'a>) {
        scope.spawn(move |scope| {
            if let Err(error) = self.advance(scope, cursor) {
                let _ = self.failure.set(error);
            }
        });
    }

    /// A thread reads one piece, and hands the stream on before it tokenizes that. So there are
    /// never more pieces in memory than threads.
    fn advance<'a>(&'a self, scope: &Scope<'a>, mut cursor: Cursor<'a>) -> Result<()> {
        let read = self.heartbeat.on(cursor.stream.input.name(), || self.next_own(&mut cursor))?;
        let Some((label, piece)) = read else { return Ok(()) };
        if !piece.is_last {
            self.spawn(scope, cursor);
        }

        let mut documents = Documents::new(&self.launch.encoder, self.heartbeat);
        piece.records.add_to(&mut documents)?;
        drop(piece);
        let part = Sealed::new(label, documents.finish());
        let workshop = &self.launch.workshop;
        self.heartbeat.on(workshop.name(), || {
            let (journal, made) = &mut *crate::base::threads::lock(&self.made);
            made.push(journal.append(&part).map_err(|cause| workshop.cannot_write(&cause))?);
            self.heartbeat.advance(label.input_bytes)
        })
    }

    fn next_own<'a>(&'a self, cursor: &mut Cursor<'a>) -> Result<Option<(Label, Piece<'a>)>> {
        let Cursor { stream, seat, reader, nth, read_so_far } = cursor;
        while self.failure.get().is_none() {
            self.heartbeat.beat()?;
            let piece = match reader {
                Some(reader) => reader.next()?,
                None => reader.insert(stream.open(&self.launch.job.shape)?).next()?,
            };
            let input_bytes = piece.read_so_far - std::mem::replace(read_so_far, piece.read_so_far);
            let label =
                Label { stream: stream.key, nth: *nth, is_last: piece.is_last, input_bytes };
            *nth += 1;
            let is_own = seat.rank_of(label.nth) == self.launch.folder_group.place;
            if is_own && self.known.get(stream, label.nth).is_none() {
                return Ok(Some((label, piece)));
            }
            if piece.is_last {
                break;
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_even_shares_and_seldom_read_the_same_stream() {
        for (weights, ranks) in [(vec![1000], 7), (vec![10; 100], 3), (vec![900, 1, 99], 5)] {
            let (mut pieces, mut readings) = (vec![0_u64; ranks], 0);
            for seat in Seat::all(weights.iter().copied(), ranks) {
                readings += seat.ranks().len();
                for rank in (0..seat.weight).map(|piece| seat.rank_of(piece)) {
                    assert!(seat.ranks().contains(&rank));
                    pieces[rank] += 1;
                }
            }
            assert!(pieces.iter().all(|it| it.abs_diff(1000 / ranks as u64) <= 3), "{pieces:?}");
            assert!(readings < weights.len() + ranks);
        }
    }
}
