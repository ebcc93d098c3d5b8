//! Fitting some documents into a fixed number of rows, and cutting as few as it can.
//!
//! A document that is longer than a row gives whole rows, and then a rest. The rests and the other
//! documents go longest first, each into the row with the least room that holds it. If that leaves
//! any out, it starts again with the uncut documents first, and what still finds no row is cut into
//! the widest gaps. So all fits, if the rows have room for all the tokens.

use std::ops::Range;

use multiversion::multiversion;

/// The low bits of a [`Gaps`] entry.
const ROW_BITS: u32 = 6;
pub const MOST_ROWS: usize = 1 << ROW_BITS;
/// So that a row's room fits in the other bits.
pub const LONGEST_BEST_FIT_ROW: usize = 1 << 25;

/// Tokens of one document that lie in one row.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    start: u64,
    /// The room that it takes.
    inputs: u32,
    /// Whether its document goes on. It then ends its row, whose last label is the next token.
    is_continued: bool,
    /// Whether its document began in another piece.
    is_rest: bool,
}

impl Piece {
    /// Its inputs, and any label after them.
    pub fn tokens(self) -> Range<u64> {
        self.start..self.start + u64::from(self.inputs) + u64::from(self.is_continued)
    }

    /// Its first `inputs`, and the rest. A rest of one token has no target, and is left out.
    fn cut_at(self, inputs: u32) -> (Self, Option<Self>) {
        let front = Self { inputs, is_continued: true, ..self };
        let start = self.start + u64::from(inputs);
        let rest = Self { start, inputs: self.inputs - inputs, is_rest: true, ..self };
        (front, Some(rest).filter(|rest| rest.inputs > 1))
    }
}

#[derive(Default)]
pub struct RowFiller {
    rows: usize,
    seq_length: u32,
    /// Each piece with its row. Those that are a whole row come first.
    placed: Vec<(u8, Piece)>,
    /// The pieces that are shorter than a row.
    short: Vec<Piece>,
    /// Their turns: the longest first, with its place in `short` in the low half.
    turns: Vec<u64>,
    left_out: Vec<Piece>,
}

impl RowFiller {
    pub fn begin(&mut self, rows: usize, seq_length: u32) {
        self.rows = rows;
        self.seq_length = seq_length;
        self.placed.clear();
        self.short.clear();
    }

    /// Adds some `tokens` of a `document`. They begin a whole number of rows into it, and end
    /// either so or with it.
    pub fn add(&mut self, tokens: Range<u64>, document: &Range<u64>) {
        let seq_length = u64::from(self.seq_length);
        let mut start = tokens.start;
        while start < tokens.end {
            let end = tokens.end.min(start + seq_length);
            let piece = Piece {
                start,
                inputs: (end - start) as u32,
                is_continued: end < document.end,
                is_rest: start > document.start,
            };
            if piece.inputs == self.seq_length {
                self.placed.push((self.placed.len() as u8, piece));
            } else if piece.inputs > 1 || !piece.is_rest {
                self.short.push(piece);
            }
            start = end;
        }
    }

    /// Gives each piece with its row. Those of one row are in order.
    pub fn fill(&mut self) -> &[(u8, Piece)] {
        self.turns.clear();
        let numbered = (0..).zip(&self.short);
        self.turns.extend(numbered.map(|(nth, piece)| u64::from(!piece.inputs) << 32 | nth));
        self.turns.sort_unstable();

        let whole_rows = self.placed.len();
        let mut gaps = self.start_over(whole_rows);
        self.place_where(&mut gaps, |_| true);
        if self.left_out.is_empty() {
            self.use_empty_rows(&gaps);
            return &self.placed;
        }

        gaps = self.start_over(whole_rows);
        self.place_where(&mut gaps, |piece| !piece.is_rest);
        self.place_where(&mut gaps, |piece| piece.is_rest);
        for &piece in &self.left_out {
            cut_into_gaps(piece, &mut gaps, &mut self.placed);
        }
        &self.placed
    }

    fn start_over(&mut self, whole_rows: usize) -> Gaps {
        self.placed.truncate(whole_rows);
        self.left_out.clear();
        Gaps::new(whole_rows..self.rows, self.seq_length)
    }

    fn place_where(&mut self, gaps: &mut Gaps, is_wanted: fn(&Piece) -> bool) {
        for &turn in &self.turns {
            let piece = self.short[turn as u32 as usize];
            if !is_wanted(&piece) {
                continue;
            }
            match gaps.take_tightest(piece.inputs) {
                Some(row) => self.placed.push((row, piece)),
                None => self.left_out.push(piece),
            }
        }
    }

    /// A row with nothing in it could make a step with no targets. Each gets the longest piece that
    /// shares its row.
    fn use_empty_rows(&mut self, gaps: &Gaps) {
        let mut empty_rows = gaps.rows_with(self.seq_length).peekable();
        let mut is_in_use = [false; MOST_ROWS];
        for (row, _) in &mut self.placed {
            if empty_rows.peek().is_none() {
                return;
            }
            if is_in_use[usize::from(*row)] {
                *row = empty_rows.next().expect("it was just seen");
            }
            is_in_use[usize::from(*row)] = true;
        }
    }
}

fn cut_into_gaps(piece: Piece, gaps: &mut Gaps, placed: &mut Vec<(u8, Piece)>) {
    let mut left = Some(piece);
    while let Some(piece) = left {
        if let Some(row) = gaps.take_tightest(piece.inputs) {
            return placed.push((row, piece));
        }
        let widest = gaps.widest();
        assert!(widest > 0, "the rows have room for all the tokens");
        let (front, rest) = piece.cut_at(widest);
        placed.push((gaps.take_tightest(widest).expect("that gap is there"), front));
        left = rest;
    }
}

/// Each row's room and then its number, in one word, so that one minimum finds the best row.
struct Gaps([u32; MOST_ROWS]);

impl Gaps {
    fn new(empty_rows: Range<usize>, seq_length: u32) -> Self {
        Self(std::array::from_fn(|row| {
            let room = if empty_rows.contains(&row) { seq_length } else { 0 };
            room << ROW_BITS | row as u32
        }))
    }

    /// Takes room for `inputs` from the row that has least to spare, or the first of those.
    fn take_tightest(&mut self, inputs: u32) -> Option<u8> {
        let wanted = inputs << ROW_BITS;
        let left = least_after_taking(&self.0, wanted);
        // It has wrapped if no row has the room.
        left.checked_add(wanted)?;
        let row = left as usize % MOST_ROWS;
        self.0[row] = left;
        Some(row as u8)
    }

    fn widest(&self) -> u32 {
        self.0.into_iter().max().unwrap_or(0) >> ROW_BITS
    }

    fn rows_with(&self, room: u32) -> impl Iterator<Item = u8> {
        (0..).zip(self.0).filter_map(move |(row, gap)| (gap >> ROW_BITS == room).then_some(row))
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn least_after_taking(gaps: &[u32; MOST_ROWS], wanted: u32) -> u32 {
    gaps.iter().fold(u32::MAX, |least, gap| least.min(gap.wrapping_sub(wanted)))
}
