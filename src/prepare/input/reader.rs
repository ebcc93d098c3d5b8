//! Which reader a split needs.

use super::chunk::ChunkReader;
use super::file::SeekPoints;
use super::lines::{RangeReader, StreamReader};
use super::parquet::RowGroupReader;
use super::schema::Schema;
use super::split::Split;
use crate::base::Result;

pub fn open_split<'a>(
    split: &'a Split<'a>,
    schema: &'a Schema,
) -> Result<Box<dyn ChunkReader<'a> + 'a>> {
    Ok(match split.input.seek_points {
        SeekPoints::Anywhere => Box::new(RangeReader { split, schema }),
        SeekPoints::OnlyTheStart => Box::new(StreamReader::open(split, schema)?),
        SeekPoints::RowGroups(_) => Box::new(RowGroupReader::open(split, schema)?),
    })
}
