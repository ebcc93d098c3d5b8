//! Which reader a split needs.

use super::arrow::BatchReader;
use super::chunk::{ChunkReader, LongRecordLock};
use super::file::SeekPoints;
use super::parquet::RowGroupReader;
use super::schema::Schema;
use super::split::Split;
use super::text::{RangeReader, StreamReader};
use crate::base::Result;
use crate::prepare::syntax::Syntax;

pub fn open_split<'a>(
    split: &'a Split<'a>,
    schema: &'a Schema,
    long_records: &'a LongRecordLock,
) -> Result<Box<dyn ChunkReader<'a> + 'a>> {
    Ok(match split.input.seek_points {
        SeekPoints::Anywhere => Box::new(RangeReader { split, schema, long_records }),
        SeekPoints::OnlyTheStart if split.input.syntax == Syntax::Arrow => {
            Box::new(BatchReader::open(split, schema)?)
        }
        SeekPoints::OnlyTheStart => Box::new(StreamReader::open(split, schema, long_records)?),
        SeekPoints::RowGroups(_) => Box::new(RowGroupReader::open(split, schema, long_records)?),
    })
}
