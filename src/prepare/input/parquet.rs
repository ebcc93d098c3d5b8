//! Chunks of Parquet files. Only the columns that the schema names are read, a page at a time.
//!
//! Strings are taken straight from their pages. Anything else is put together row by row.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::basic::Type;
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::FileReader;

use super::chunk::{
    Chunk, ChunkReader, LONG_RECORD, LONGEST_RECORD, LongRecordGuard, LongRecordLock, Problem,
    Record, Records, Texts, Visit, too_long,
};
use super::parquet_file::{Table, open_table};
use super::parquet_rows::{RowReader, is_nested};
use super::parser::Parser;
use super::position::Position;
use super::schema::{Layout, Schema};
use super::schema_choice::{Found, SchemaChoice};
use super::split::Split;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

pub const MAGIC: &[u8] = b"PAR1";
/// Few, since a row may be a whole book.
const ROWS_AT_A_TIME: usize = 16;

/// What a file's footer says.
pub struct Footer {
    pub groups: usize,
    /// Those of all its columns.
    pub names: Vec<String>,
    /// `None` if there are no rows.
    pub schema: Option<Schema>,
}

pub fn probe(file: &Blob, choice: &SchemaChoice) -> Result<Footer> {
    let path = file.path();
    let table = guarded(path, || open_table(file))?;
    let footer = table.metadata().file_metadata();
    let columns = footer.schema().get_fields();
    let names: Vec<_> = columns.iter().map(|column| column.name().to_owned()).collect();
    let is_nested = |name: &str| columns.iter().any(|one| one.name() == name && is_nested(one));
    let schema = choice.among(&Found { names: &names, is_nested: &is_nested });
    let schema = schema.map_err(|problem| Error::file(path, problem))?;
    columns_of(&table, &schema, path)?;
    let has_rows = footer.num_rows() > 0;
    Ok(Footer { groups: table.num_row_groups(), names, schema: has_rows.then_some(schema) })
}

/// The number of the column under each of the schema's keys, if those hold texts.
fn columns_of(table: &Table, schema: &Schema, path: &Path) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    for key in schema.keys.iter().filter(|_| schema.layout == Layout::Texts) {
        numbers.push(column_of_strings(table, key).map_err(|found| {
            let fix = "expected strings; name a column of them in --field";
            Error::file(path, format!("the column {key:?} holds {found}; {fix}"))
        })?);
    }
    Ok(numbers)
}

/// The error is what the column holds instead.
fn column_of_strings(table: &Table, key: &String) -> Result<usize, String> {
    let columns = table.metadata().file_metadata().schema_descr().columns();
    let number = columns.iter().position(|column| column.path().parts().first() == Some(key));
    let number = number.ok_or("nothing")?;
    let column = &columns[number];
    if column.path().parts().len() > 1 || column.max_rep_level() > 0 {
        return Err("lists or structures".to_owned());
    }
    if column.physical_type() != Type::BYTE_ARRAY {
        return Err(column.physical_type().to_string());
    }
    Ok(number)
}

/// Rows are counted from the start of the file.
pub struct RowGroupReader<'a> {
    split: &'a Split<'a>,
    schema: &'a Schema,
    long_records: &'a LongRecordLock,
    table: Table,
    columns: Vec<usize>,
    unopened_groups: Range<usize>,
    /// One for each of `columns`, in the group that is open.
    readers: Vec<ColumnReaderImpl<ByteArrayType>>,
    /// In their place, if the schema reads more than texts.
    row_reader: Option<RowReader>,
    rows: Range<u64>,
    next_row: u64,
    end_of_group: u64,
}

impl<'a> RowGroupReader<'a> {
    pub fn open(
        split: &'a Split<'a>,
        schema: &'a Schema,
        long_records: &'a LongRecordLock,
    ) -> Result<Self> {
        let file = split.input.open()?;
        let table = guarded(file.path(), || open_table(&file))?;
        let groups = split.range.start as usize..split.range.end as usize;
        let rows_before = |end| {
            let earlier = table.metadata().row_groups().iter().take(end);
            earlier.map(|group| group.num_rows() as u64).fold(0, u64::saturating_add)
        };
        let rows = rows_before(groups.start)..rows_before(groups.end);
        let columns = if rows.is_empty() {
            Vec::new()
        } else {
            columns_of(&table, schema, &split.input.path)?
        };
        Ok(Self {
            split,
            schema,
            long_records,
            table,
            columns,
            unopened_groups: groups,
            readers: Vec::new(),
            row_reader: None,
            next_row: rows.start,
            end_of_group: rows.start,
            rows,
        })
    }

    fn open_next_group(&mut self) -> ParquetResult<()> {
        let number = self.unopened_groups.next().ok_or_else(too_few_rows)?;
        let group = self.table.get_row_group(number)?;
        self.readers.clear();
        for &column in &self.columns {
            self.readers.push(get_typed_column_reader(group.get_column_reader(column)?));
        }
        if self.schema.layout != Layout::Texts && group.metadata().num_rows() > 0 {
            self.row_reader = Some(RowReader::open(&*group, self.schema)?);
        }
        self.end_of_group += u64::try_from(group.metadata().num_rows())?;
        Ok(())
    }

    /// Adds the next few rows to `chunk`, and gives their size.
    fn read_into(&mut self, chunk: &mut Rows<'a>) -> ParquetResult<usize> {
        while self.next_row == self.end_of_group {
            self.open_next_group()?;
        }
        let rows = (self.end_of_group - self.next_row).min(ROWS_AT_A_TIME as u64) as usize;
        let mut size = 0;
        for (reader, column) in self.readers.iter_mut().zip(&mut chunk.columns) {
            let mut levels = Vec::new();
            let mut values = Vec::new();
            let (found, ..) = reader.read_records(rows, Some(&mut levels), None, &mut values)?;
            if found < rows {
                return Err(too_few_rows());
            }
            size += values.iter().map(ByteArray::len).sum::<usize>();
            size += rows * size_of::<ByteArray>();
            // A null has level 0 and no value. A column that can have none has no levels.
            let mut values = values.into_iter();
            for row in 0..rows {
                column.push(if levels.get(row) == Some(&0) { None } else { values.next() });
            }
        }
        if let Some(reader) = &mut self.row_reader {
            for _ in 0..rows {
                let json = reader.next()?.ok_or_else(too_few_rows)?;
                size += size_of_val(&json) + json.as_ref().map_or_else(String::len, String::len);
                chunk.as_json.push(json);
            }
        }
        if size > LONG_RECORD {
            chunk.guard.get_or_insert_with(|| self.long_records.wait());
        }
        self.next_row += rows as u64;
        chunk.rows.end = self.next_row;
        Ok(size)
    }
}

impl<'a> ChunkReader<'a> for RowGroupReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        let Split { input, chunk_len, input_bytes, .. } = *self.split;
        let mut chunk = Rows {
            schema: self.schema,
            rows: self.next_row..self.next_row,
            columns: vec![Vec::new(); self.columns.len()],
            as_json: Vec::new(),
            guard: None,
        };
        let mut size = 0;
        while size < chunk_len && self.next_row < self.rows.end {
            size += guarded(&input.path, || self.read_into(&mut chunk))? as u64;
        }
        let rows_left = u128::from(self.rows.end.saturating_sub(self.next_row));
        let all_rows = u128::from(self.rows.end - self.rows.start).max(1);
        let read_so_far = input_bytes - (u128::from(input_bytes) * rows_left / all_rows) as u64;
        Ok(Chunk { records: Box::new(chunk), read_so_far, is_last: rows_left == 0 })
    }
}

struct Rows<'a> {
    schema: &'a Schema,
    rows: Range<u64>,
    columns: Vec<Vec<Option<ByteArray>>>,
    /// In their place, if the schema reads more than texts: each row, or what is wrong with it.
    as_json: Vec<Result<String, String>>,
    guard: Option<LongRecordGuard<'a>>,
}

impl Rows<'_> {
    fn texts_of(&self, nth: usize) -> Result<Texts<'_>, String> {
        let mut texts = Texts::new();
        for (column, key) in self.columns.iter().zip(&self.schema.keys) {
            let unusable = |found| format!("{key:?} is {found}; expected a string");
            let cell = column[nth].as_ref().ok_or_else(|| unusable("null"))?;
            if cell.len() > LONGEST_RECORD {
                return Err(too_long());
            }
            texts.push(str::from_utf8(cell.data()).map_err(|_| unusable("not UTF-8"))?);
        }
        Ok(texts)
    }
}

impl Records for Rows<'_> {
    fn for_each(&self, visit: Visit<'_>) -> Result<()> {
        let mut parser = Parser::new(self.schema);
        for (nth, row) in self.rows.clone().enumerate() {
            let record = match self.as_json.get(nth) {
                Some(Ok(json)) => parser.parse(json),
                Some(Err(problem)) => Err(Problem::Skippable(problem.clone())),
                None => self.texts_of(nth).map(Record::Texts).map_err(Problem::Skippable),
            };
            visit(Position::Row(row), record)?;
        }
        Ok(())
    }
}

fn too_few_rows() -> ParquetError {
    ParquetError::General("it has fewer rows than its footer says".into())
}

/// The decoder panics on some kinds of damage.
fn guarded<T>(path: &Path, read: impl FnOnce() -> ParquetResult<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read));
    let result = result.unwrap_or_else(|_| Err(ParquetError::General("it is damaged".into())));
    result.map_err(|cause| {
        if let ParquetError::External(inner) = &cause
            && let Some(inner) = inner.downcast_ref::<io::Error>()
            && inner.kind() == io::ErrorKind::OutOfMemory
        {
            return Error::file(path, inner);
        }
        let expected =
            "expected a whole Parquet file, with Snappy, zstd, gzip, LZ4 or no compression";
        Error::file(path, format!("{cause}; {expected}"))
    })
}
