//! Whole rows of a Parquet file, with their lists and structures, as JSON.

use std::sync::Arc;

use chrono::DateTime;
use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::RowGroupReader;
use parquet::record::reader::{ReaderIter, TreeBuilder};
use parquet::record::{Field, Row};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::row_writer::{RowWriter, Written};
use super::schema::Schema;

/// The values that each column decodes at a time.
const VALUES_AT_A_TIME: usize = 64;

/// Reads one row group.
pub struct RowReader {
    /// The columns that are read.
    columns: TypePtr,
    rows: ReaderIter,
    writer: RowWriter,
}

impl RowReader {
    pub fn open(group: &dyn RowGroupReader, schema: &Schema) -> ParquetResult<Self> {
        let all = group.metadata().schema_descr().root_schema();
        let read = all.get_fields().iter().filter(|column| schema.reads(column.name()));
        let columns = Type::group_type_builder(all.name()).with_fields(read.cloned().collect());
        let columns = Arc::new(columns.build()?);
        // A row with no columns takes no bytes, so nothing would bound their number.
        if columns.get_fields().is_empty() {
            return Err(ParquetError::General("it has no columns".into()));
        }
        let descriptor = Arc::new(SchemaDescriptor::new(Arc::clone(&columns)));
        let rows =
            TreeBuilder::new().with_batch_size(VALUES_AT_A_TIME).as_iter(descriptor, group)?;
        Ok(Self { columns, rows, writer: RowWriter::new(schema) })
    }

    /// The JSON of the next row, or what is wrong with it. `None` is the end of the group.
    pub fn next(&mut self) -> ParquetResult<Option<Result<String, String>>> {
        let Some(row) = self.rows.next().transpose()? else { return Ok(None) };
        let cells = members_of(&row, &self.columns).map(|(name, _, cell)| (name, cell));
        let json = self.writer.row(cells, |writer, (cell, kind)| write_cell(writer, cell, kind));
        Ok(Some(json.map(String::from)))
    }
}

pub fn is_nested(column: &Type) -> bool {
    column.is_group() || is_repeated(column) || is_json(column)
}

/// `datasets` keeps values of mixed shapes so.
fn is_json(kind: &Type) -> bool {
    kind.get_basic_info().converted_type() == ConvertedType::JSON
}

fn is_repeated(kind: &Type) -> bool {
    let info = kind.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

fn members_of<'a>(
    row: &'a Row,
    kind: &'a Type,
) -> impl Iterator<Item = (&'a str, bool, (&'a Field, &'a Type))> {
    let kinds = if kind.is_group() { kind.get_fields() } else { &[] };
    row.get_column_iter().enumerate().map(move |(nth, (name, cell))| {
        let own_kind = kinds.get(nth).map_or(kind, |own| own);
        (name.as_str(), *cell == Field::Null, (cell, own_kind))
    })
}

/// The type of a list's items. A list is a group around a repeated group around its item, but old
/// writers leave out either group.
fn item_of(list: &Type) -> &Type {
    let only_member = |kind| match Type::is_group(kind).then(|| Type::get_fields(kind)) {
        Some([member]) => Some(&**member),
        _ => None,
    };
    let Some(repeated) = only_member(list).filter(|_| !is_repeated(list)) else { return list };
    let is_item = repeated.name() == "array" || repeated.name().ends_with("_tuple");
    only_member(repeated).filter(|_| !is_item).unwrap_or(repeated)
}

fn write_cell(writer: &mut RowWriter, cell: &Field, kind: &Type) -> Written {
    const SECONDS_IN_A_DAY: i64 = 24 * 60 * 60;
    let naive = |time: Option<DateTime<_>>| time.map(|time| time.naive_utc());
    match cell {
        Field::Str(json) if is_json(kind) => writer.json(json),
        Field::Str(text) => writer.string(text),
        Field::Bytes(bytes) => writer.bytes(bytes.data()),
        Field::Float16(number) => writer.float((*number).into()),
        Field::Float(number) => writer.float((*number).into()),
        Field::Double(number) => writer.float(*number),
        Field::Date(days) => {
            writer.time(naive(DateTime::from_timestamp(i64::from(*days) * SECONDS_IN_A_DAY, 0)))
        }
        Field::TimestampMillis(time) => writer.time(naive(DateTime::from_timestamp_millis(*time))),
        Field::TimestampMicros(time) => writer.time(naive(DateTime::from_timestamp_micros(*time))),
        Field::TimeMillis(_) | Field::TimeMicros(_) | Field::Decimal(_) => {
            writer.string(&cell.to_string())
        }
        Field::Group(row) => writer
            .object(members_of(row, kind), |writer, (cell, kind)| write_cell(writer, cell, kind)),
        Field::ListInternal(list) => {
            let item = item_of(kind);
            writer.list(list.elements().iter(), |writer, cell| write_cell(writer, cell, item))
        }
        Field::MapInternal(map) => writer.list(map.entries().iter(), |writer, (key, value)| {
            let entry = [("key", false, key), ("value", false, value)].into_iter();
            writer.object(entry, |writer, cell| write_cell(writer, cell, kind))
        }),
        Field::Null
        | Field::Bool(_)
        | Field::Byte(_)
        | Field::Short(_)
        | Field::Int(_)
        | Field::Long(_)
        | Field::UByte(_)
        | Field::UShort(_)
        | Field::UInt(_)
        | Field::ULong(_) => writer.literal(cell),
    }
}
