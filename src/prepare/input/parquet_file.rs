//! A file of any back end as the `parquet` crate reads it, with a guard against pages that would
//! exhaust the memory. The crate allocates whatever a page's header says, and a failure aborts.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};

use super::memory::can_allocate;
use crate::storage::Blob;

/// Pages usually have 1 MiB.
const LARGE_PAGE: u64 = 16 << 20;
/// No gzip unpacks to more than this many times its size.
const GZIP_RATIO: u64 = 1032;

pub type Table = SerializedFileReader<ParquetFile>;

pub fn open_table(blob: &Blob) -> Result<Table> {
    let has_gzip = Arc::new(AtomicBool::new(false));
    let file = ParquetFile { blob: blob.clone(), page_len: 0.into(), has_gzip: has_gzip.clone() };
    let table = Table::new(file)?;
    let mut columns = table.metadata().row_groups().iter().flat_map(|group| group.columns());
    let is_gzip = |compression| matches!(compression, Compression::GZIP(_));
    has_gzip.store(columns.any(|column| is_gzip(column.compression())), Relaxed);
    Ok(table)
}

/// The crate reads a page's header through `get_read`, and then its contents through `get_bytes`.
pub struct ParquetFile {
    blob: Blob,
    /// The unpacked size that the last header gave.
    page_len: AtomicU64,
    has_gzip: Arc<AtomicBool>,
}

impl Length for ParquetFile {
    fn len(&self) -> u64 {
        self.blob.len()
    }
}

impl ChunkReader for ParquetFile {
    type T = BufReader<Box<dyn Read>>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader: Self::T = BufReader::new(Box::new(self.blob.stream(start..self.len())));
        // The file's last 8 bytes are read this way too, and are no page.
        let is_page = self.len().saturating_sub(start) > 8;
        let page_len = unpacked_len(reader.fill_buf()?).filter(|_| is_page);
        self.page_len.store(page_len.unwrap_or(0), Relaxed);
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes> {
        if len as u64 > self.len().saturating_sub(start) {
            return Err(ParquetError::EOF(format!("there are no {len} bytes at {start}")));
        }
        let page_len = self.page_len.load(Relaxed);
        let needed = page_len + len as u64;
        // Its tokens need room as well.
        if needed > LARGE_PAGE && !can_allocate(3 * needed) {
            return Err(ParquetError::External(Box::new(io::Error::new(
                io::ErrorKind::OutOfMemory,
                format!(
                    "a page of {} MiB needs more memory than this process can get; write the file \
                     with smaller pages or row groups",
                    page_len.max(len as u64) >> 20
                ),
            ))));
        }
        let mut bytes = vec![0; len];
        self.blob.stream(start..self.len()).read_exact(&mut bytes)?;
        if self.has_gzip.load(Relaxed) && len as u64 * GZIP_RATIO > LARGE_PAGE {
            check_gzip(&bytes, page_len)?;
        }
        Ok(bytes.into())
    }
}

/// A page's header begins with its type and its unpacked size, as Thrift's compact protocol has
/// them: a byte that announces the next field as an i32, and then a zigzag varint.
fn unpacked_len(header: &[u8]) -> Option<u64> {
    const NEXT_I32: u8 = 0x15;
    let [NEXT_I32, _, NEXT_I32, varint @ ..] = header else { return None };
    let mut zigzag = 0;
    for (nth, &byte) in varint.iter().take(5).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * nth);
        if byte < 0x80 {
            return Some(zigzag >> 1);
        }
    }
    None
}

/// Of the crate's codecs, this one does not stop at the size that the header gives.
fn check_gzip(page: &[u8], stated_len: u64) -> Result<()> {
    // Levels may come first, unpacked.
    let Some(start) = memchr::memmem::find(page, &[0x1f, 0x8b, 8]) else { return Ok(()) };
    let most = stated_len.max(LARGE_PAGE);
    let mut unpacked = MultiGzDecoder::new(&page[start..]).take(most + 1);
    // Any other damage is the crate's to name.
    if io::copy(&mut unpacked, &mut io::sink()).is_ok_and(|len| len > most) {
        return Err(ParquetError::General("a page unpacks to more than its header says".into()));
    }
    Ok(())
}
