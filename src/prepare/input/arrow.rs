//! Chunks of Arrow streams.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Float16Type, Float32Type, Float64Type, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
};
use arrow_array::{Array, RecordBatch, downcast_dictionary_array, downcast_integer_array};
use arrow_schema::{DataType, Field, TimeUnit};

use super::arrow_stream::{ArrowStream, StoredBatch};
use super::chunk::{Chunk, ChunkReader, Problem, Records, Visit};
use super::parser::Parser;
use super::position::Position;
use super::row_writer::{RowWriter, Written};
use super::schema::Schema;
use super::schema_choice::{Found, SchemaChoice};
use super::split::Split;
use crate::base::Result;
use crate::storage::{Blob, ReadAt};

/// The names of a file's columns, and their schema.
pub fn probe(file: &Blob, choice: &SchemaChoice) -> Result<(Vec<String>, Schema)> {
    let (_, columns) = ArrowStream::open(file.clone())?;
    let names: Vec<_> = columns.fields().iter().map(|column| column.name().clone()).collect();
    let is_nested = |name: &str| {
        let column = columns.field_with_name(name);
        column.is_ok_and(|column| column.data_type().is_nested() || is_json(column))
    };
    let schema = choice.among(&Found { names: &names, is_nested: &is_nested });
    Ok((names, schema.map_err(|problem| file.error(problem))?))
}

pub struct BatchReader<'a> {
    split: &'a Split<'a>,
    schema: &'a Schema,
    stream: ArrowStream,
    /// The one that the next row is in, and that row's place in it.
    open_batch: Option<(StoredBatch, usize)>,
    next_row: u64,
}

impl<'a> BatchReader<'a> {
    pub fn open(split: &'a Split<'a>, schema: &'a Schema) -> Result<Self> {
        let (mut stream, _) = ArrowStream::open(split.input.open()?)?;
        let open_batch = stream.next_batch()?.map(|batch| (batch, 0));
        Ok(Self { split, schema, stream, open_batch, next_row: 0 })
    }
}

impl<'a> ChunkReader<'a> for BatchReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        let mut chunk =
            Slices { schema: self.schema, first_row: self.next_row, slices: Vec::new() };
        let mut room = self.split.chunk_len;
        while room > 0
            && let Some((batch, start)) = &mut self.open_batch
        {
            let rows = batch.rows.num_rows();
            let row_len = batch.bytes.div_ceil(rows as u64);
            let taken = (rows - *start).min(room.div_ceil(row_len) as usize);
            chunk.slices.push((batch.rows.clone(), *start..*start + taken));
            room = room.saturating_sub(taken as u64 * row_len);
            self.next_row += taken as u64;
            *start += taken;
            if *start == rows {
                self.open_batch = self.stream.next_batch()?.map(|batch| (batch, 0));
            }
        }
        let is_last = self.open_batch.is_none();
        let read_so_far = if is_last { self.split.input_bytes } else { self.stream.offset };
        Ok(Chunk { records: Box::new(chunk), read_so_far, is_last })
    }
}

struct Slices<'a> {
    schema: &'a Schema,
    first_row: u64,
    slices: Vec<(RecordBatch, Range<usize>)>,
}

impl Records for Slices<'_> {
    fn for_each(&self, visit: Visit<'_>) -> Result<()> {
        let mut writer = RowWriter::new(self.schema);
        let mut parser = Parser::new(self.schema);
        let mut number = self.first_row;
        for (batch, rows) in &self.slices {
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let read: Vec<_> =
                columns.filter(|(field, _)| self.schema.reads(field.name())).collect();
            for row in rows.clone() {
                let cells = read.iter().map(|column| (column.0.name().as_str(), column));
                let json = writer.row(cells, |writer, (field, array)| {
                    write_cell(writer, field, array.as_ref(), row)
                });
                let record = json.map_err(Problem::Skippable).and_then(|json| parser.parse(json));
                visit(Position::Row(number), record)?;
                number += 1;
            }
        }
        Ok(())
    }
}

/// `datasets` keeps values of mixed shapes so.
fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.json")
}

fn is_null(array: &dyn Array, row: usize) -> bool {
    array.is_null(row) || *array.data_type() == DataType::Null
}

fn write_cell(writer: &mut RowWriter, field: &Field, array: &dyn Array, row: usize) -> Written {
    if is_null(array, row) {
        return writer.literal("null");
    }
    let mut text = |text| if is_json(field) { writer.json(text) } else { writer.string(text) };
    match array.data_type() {
        DataType::Utf8 => text(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => text(array.as_string::<i64>().value(row)),
        DataType::Utf8View => text(array.as_string_view().value(row)),
        DataType::Binary => writer.bytes(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => writer.bytes(array.as_binary::<i64>().value(row)),
        DataType::Boolean => writer.literal(array.as_boolean().value(row)),
        DataType::Float16 => writer.float(array.as_primitive::<Float16Type>().value(row).into()),
        DataType::Float32 => writer.float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => writer.float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
            writer.time(time_in(array, row))
        }
        DataType::List(item) => write_list(writer, item, &array.as_list::<i32>().value(row)),
        DataType::LargeList(item) => write_list(writer, item, &array.as_list::<i64>().value(row)),
        DataType::FixedSizeList(item, _) => {
            write_list(writer, item, &array.as_fixed_size_list().value(row))
        }
        DataType::Map(entry, _) => write_list(writer, entry, &array.as_map().value(row)),
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let named = members.map(|member| (&**member.0.name(), is_null(member.1, row), member));
            writer.object(named, |writer, (field, array)| write_cell(writer, field, array, row))
        }
        DataType::Dictionary(..) => downcast_dictionary_array! {
            array => write_cell(writer, field, array.values(), array.key(row).expect("not null")),
            _ => unreachable!("it is a dictionary"),
        },
        _ => downcast_integer_array! {
            array => writer.literal(array.value(row)),
            other => Err(format!("found {other}, which JSON cannot hold")),
        },
    }
}

fn write_list(writer: &mut RowWriter, item: &Field, items: &dyn Array) -> Written {
    writer.list(0..items.len(), |writer, nth| write_cell(writer, item, items, nth))
}

fn time_in(array: &dyn Array, row: usize) -> Option<chrono::NaiveDateTime> {
    match array.data_type() {
        DataType::Date32 => array.as_primitive::<Date32Type>().value_as_datetime(row),
        DataType::Date64 => array.as_primitive::<Date64Type>().value_as_datetime(row),
        DataType::Timestamp(TimeUnit::Second, _) => {
            array.as_primitive::<TimestampSecondType>().value_as_datetime(row)
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            array.as_primitive::<TimestampMillisecondType>().value_as_datetime(row)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            array.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row)
        }
        _ => array.as_primitive_opt::<TimestampNanosecondType>()?.value_as_datetime(row),
    }
}
