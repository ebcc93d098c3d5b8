//! Pieces of Parquet files. Only the columns that hold the text are read, a page at a time.

use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::basic::Type;
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::encoder::Documents;
use super::input::Entries;
use super::shape::Shape;
use super::stream::{Piece, Reader, Records, Stream};
use crate::base::{Error, Result};

pub const MAGIC: &[u8] = b"PAR1";
/// Few, since a row may be a whole book.
const ROWS_AT_A_TIME: usize = 16;

type Table = SerializedFileReader<File>;

pub fn survey(path: &Path, field: Option<&str>) -> Result<(Entries, Option<Shape>)> {
    let file = File::open(path).map_err(|cause| Error::io("open", path, &cause))?;
    let table = guarded(path, || Table::new(file))?;
    let fields = table.metadata().file_metadata().schema().get_fields();
    let names: Vec<_> = fields.iter().map(|field| field.name().to_owned()).collect();
    let shape = Shape::among(&names, field).map_err(|problem| Error::file(path, problem))?;
    columns_of(&table, &shape, path)?;
    let has_rows = table.metadata().file_metadata().num_rows() > 0;
    Ok((Entries::RowGroups(table.num_row_groups()), has_rows.then_some(shape)))
}

fn columns_of(table: &Table, shape: &Shape, path: &Path) -> Result<Vec<usize>> {
    let columns = table.metadata().file_metadata().schema_descr().columns();
    let find = |key: &String| {
        let place = columns.iter().position(|column| column.path().parts().first() == Some(key));
        let found = match place.map(|place| (place, &columns[place])) {
            None => "nothing".to_owned(),
            Some((_, it)) if it.path().parts().len() > 1 || it.max_rep_level() > 0 => {
                "lists or structures".to_owned()
            }
            Some((place, it)) if it.physical_type() == Type::BYTE_ARRAY => return Ok(place),
            Some((_, it)) => it.physical_type().to_string(),
        };
        let fix = "expected strings; name a column of them in --field";
        Err(Error::file(path, format!("the column {key:?} holds {found}; {fix}")))
    };
    shape.keys.iter().map(find).collect()
}

pub struct RowGroups<'a> {
    stream: &'a Stream<'a>,
    table: Table,
    columns: Vec<usize>,
    unopened: Range<usize>,
    readers: Vec<ColumnReaderImpl<ByteArrayType>>,
    /// These count rows from the start of the file.
    rows: Range<u64>,
    next_row: u64,
    end_of_group: u64,
}

impl<'a> RowGroups<'a> {
    pub fn open(stream: &'a Stream<'a>, shape: &Shape) -> Result<Self> {
        let (path, file) = (&stream.input.path, stream.input.open()?);
        let table = guarded(path, || Table::new(file))?;
        let unopened = stream.range.start as usize..stream.range.end as usize;
        let rows_before = |end| {
            let groups = table.metadata().row_groups().iter().take(end);
            groups.fold(0, |sum: u64, group| sum.saturating_add(group.num_rows() as u64))
        };
        let rows = rows_before(unopened.start)..rows_before(unopened.end);
        let columns = if rows.is_empty() { Vec::new() } else { columns_of(&table, shape, path)? };
        let (readers, next_row, end_of_group) = (Vec::new(), rows.start, rows.start);
        Ok(Self { stream, table, columns, unopened, readers, rows, next_row, end_of_group })
    }

    /// Adds the next few rows to `piece`, and gives their size.
    fn read_into(&mut self, piece: &mut Rows<'_>) -> ParquetResult<usize> {
        let short = || ParquetError::General("it has fewer rows than its footer says".into());
        while self.next_row == self.end_of_group {
            let group = self.table.get_row_group(self.unopened.next().ok_or_else(short)?)?;
            let open = |&column| group.get_column_reader(column).map(get_typed_column_reader);
            self.readers = self.columns.iter().map(open).collect::<ParquetResult<_>>()?;
            self.end_of_group += u64::try_from(group.metadata().num_rows())?;
        }
        let rows = (self.end_of_group - self.next_row).min(ROWS_AT_A_TIME as u64) as usize;
        let (mut levels, mut values, mut size) = (Vec::new(), Vec::new(), 0);
        for (reader, column) in self.readers.iter_mut().zip(&mut piece.columns) {
            levels.clear();
            if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 < rows {
                return Err(short());
            }
            size +=
                values.iter().map(ByteArray::len).sum::<usize>() + rows * size_of::<ByteArray>();
            // A null has level 0 and no value. A column that can have none has no levels.
            let mut values = values.drain(..);
            let cell = |row| if levels.get(row) == Some(&0) { None } else { values.next() };
            column.extend((0..rows).map(cell));
        }
        self.next_row += rows as u64;
        piece.rows.end = self.next_row;
        Ok(size)
    }
}

impl<'a> Reader<'a> for RowGroups<'a> {
    fn next(&mut self) -> Result<Piece<'a>> {
        let Stream { input, piece_len, input_bytes, .. } = *self.stream;
        let (path, columns) = (&*input.path, vec![Vec::new(); self.columns.len()]);
        let (mut piece, mut size) = (Rows { path, rows: self.next_row..self.next_row, columns }, 0);
        while size < piece_len && self.next_row < self.rows.end {
            size += guarded(path, || self.read_into(&mut piece))? as u64;
        }
        let rows_left = u128::from(self.rows.end.saturating_sub(self.next_row));
        let all_rows = u128::from(self.rows.end - self.rows.start).max(1);
        let read_so_far = input_bytes - (u128::from(input_bytes) * rows_left / all_rows) as u64;
        Ok(Piece { records: Box::new(piece), read_so_far, is_last: rows_left == 0 })
    }
}

struct Rows<'a> {
    path: &'a Path,
    rows: Range<u64>,
    columns: Vec<Vec<Option<ByteArray>>>,
}

impl Records for Rows<'_> {
    fn add_to(&self, documents: &mut Documents<'_>) -> Result<()> {
        let mut texts = Vec::new();
        for (nth, row) in self.rows.clone().enumerate() {
            let bad_row = |problem: &dyn Display| {
                Error::file(self.path, format!("row {row}, counting from 0: {problem}"))
            };
            texts.clear();
            for (column, key) in self.columns.iter().zip(&documents.shape().keys) {
                let text = column[nth].as_ref().map(|cell| str::from_utf8(cell.data()));
                let Some(Ok(text)) = text else {
                    let found = if text.is_none() { "null" } else { "not UTF-8" };
                    let fix = "expected a string; correct or remove the row, and run again";
                    return Err(bad_row(&format!("{key:?} is {found}; {fix}")));
                };
                texts.push(text);
            }
            documents.add(&texts).map_err(|problem| bad_row(&problem))?;
            documents.beat()?;
        }
        Ok(())
    }
}

/// The decoder panics on some kinds of damage.
fn guarded<T>(path: &Path, read: impl FnOnce() -> ParquetResult<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read));
    result.unwrap_or_else(|_| Err(ParquetError::General("it is damaged".into()))).map_err(|cause| {
        let expected =
            "expected a whole Parquet file, with Snappy, zstd, gzip, LZ4 or no compression";
        Error::file(path, format!("{cause}; {expected}"))
    })
}
