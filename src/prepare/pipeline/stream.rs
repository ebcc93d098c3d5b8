//! A stretch of an input that can be read without what comes before it, and the pieces it gives.

use std::ops::Range;

use super::encoder::Documents;
use super::input::{Entries, Input};
use super::job::hash_of;
use super::shape::Shape;
use super::{lines, parquet};
use crate::base::Result;

/// Opening Parquet reads its whole footer, so small row groups are taken together.
const PIECES_IN_ROW_GROUPS: u64 = 8;
/// Roughly what compression does to text. Only the balance among ranks depends on it.
const SHRINKAGE: u64 = 3;

pub struct Stream<'a> {
    pub input: &'a Input,
    /// Bytes of the file, or row groups.
    pub range: Range<u64>,
    /// Its share of the file's size.
    pub input_bytes: u64,
    pub piece_len: u64,
    /// The same for two streams only if their parts are.
    pub key: u64,
}

impl<'a> Stream<'a> {
    pub fn all_of(input: &'a Input, recipe: u128, piece_len: u64) -> impl Iterator<Item = Self> {
        let (units, count) = match input.entries {
            Entries::Anywhere => (input.len, input.len.div_ceil(piece_len)),
            Entries::OnlyTheStart => (input.len, 1),
            Entries::RowGroups(groups) => {
                let wanted = input.len.div_ceil(PIECES_IN_ROW_GROUPS * piece_len);
                (groups as u64, wanted.min(groups as u64))
            }
        };
        (0..count).map(move |nth| {
            let cut = |all, nth| (u128::from(all) * u128::from(nth) / u128::from(count)) as u64;
            let range = cut(units, nth)..cut(units, nth + 1);
            let input_bytes = cut(input.len, nth + 1) - cut(input.len, nth);
            let key = hash_of(&(recipe, input.identity, &range, piece_len)) as u64;
            Self { input, range, input_bytes, piece_len, key }
        })
    }

    /// An estimate of its text, above 0.
    pub fn weight(&self) -> u64 {
        let is_plain = matches!(self.input.entries, Entries::Anywhere);
        self.input_bytes.max(1) * if is_plain { 1 } else { SHRINKAGE }
    }

    pub fn open(&'a self, shape: &'a Shape) -> Result<Box<dyn Reader<'a> + 'a>> {
        Ok(match self.input.entries {
            Entries::Anywhere => Box::new(lines::Plain(self)),
            Entries::OnlyTheStart => Box::new(lines::Compressed::open(self)?),
            Entries::RowGroups(_) => Box::new(parquet::RowGroups::open(self, shape)?),
        })
    }
}

pub trait Reader<'a>: Send {
    /// Every stream has a first piece, though it may be empty. None is asked for after the last.
    fn next(&mut self) -> Result<Piece<'a>>;
}

pub struct Piece<'a> {
    pub records: Box<dyn Records + 'a>,
    /// How much of the stream's `input_bytes` has been read, with this piece.
    pub read_so_far: u64,
    pub is_last: bool,
}

/// Whole records that have been read, but not yet parsed.
pub trait Records {
    fn add_to(&self, documents: &mut Documents<'_>) -> Result<()>;
}
