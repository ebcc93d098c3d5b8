//! The batches of an Arrow stream, which is what `datasets.save_to_disk` writes.
//!
//! The stream is cut into its messages here, so that no length is believed before it has been held
//! to the file's, and so that a file which was cut short between two batches is noticed.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::SchemaRef;

use super::memory::can_allocate;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

/// Each message begins with this, and then the length of its header.
pub const CONTINUATION: [u8; 4] = [0xff; 4];
/// The file format is a stream between this and a footer.
pub const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const PREFIX_LEN: u64 = 8;
const LONGEST_HEADER: u64 = 64 << 20;

pub struct ArrowStream {
    file: Blob,
    decoder: StreamDecoder,
    /// Of the next message.
    pub offset: u64,
}

pub struct StoredBatch {
    pub rows: RecordBatch,
    pub bytes: u64,
}

impl ArrowStream {
    /// Reads the schema.
    pub fn open(file: Blob) -> Result<(Self, SchemaRef)> {
        // Some writers pad the magic to 64 bytes.
        let head = file.head(72)?;
        let padding = |rest: &[u8]| rest.iter().take_while(|&&byte| byte == 0).count();
        let offset =
            head.strip_prefix(FILE_MAGIC).map_or(0, |rest| FILE_MAGIC.len() + padding(rest));
        let mut stream = Self { file, decoder: StreamDecoder::new(), offset: offset as u64 };
        if let Some(message) = stream.next_message()? {
            stream.decode(message)?;
        }
        let schema = stream.decoder.schema().ok_or_else(|| stream.damaged("it has no schema"))?;
        Ok((stream, schema))
    }

    /// The next that has rows.
    pub fn next_batch(&mut self) -> Result<Option<StoredBatch>> {
        while let Some(message) = self.next_message()? {
            let bytes = message.len() as u64;
            let Some(rows) = self.decode(message)? else { continue };
            // Only columns with no values take less than a bit a row.
            if rows.num_rows() as u64 > 8 * bytes {
                let problem = format!("a batch of {bytes} bytes claims {} rows", rows.num_rows());
                return Err(self.damaged(problem));
            }
            if rows.num_rows() > 0 {
                return Ok(Some(StoredBatch { rows, bytes }));
            }
        }
        Ok(None)
    }

    /// `None` is the mark that ends the stream.
    fn next_message(&mut self) -> Result<Option<Buffer>> {
        let prefix = self.read(PREFIX_LEN)?;
        let (continuation, header_len) = prefix.split_at(CONTINUATION.len());
        let header_len = u64::from(u32::from_le_bytes(header_len.try_into().expect("4 bytes")));
        if continuation != CONTINUATION || header_len > LONGEST_HEADER {
            return Err(self.damaged(format!("no message begins at byte {}", self.offset)));
        }
        if header_len == 0 {
            return Ok(None);
        }
        let header = self.read(PREFIX_LEN + header_len)?;
        let header = arrow_ipc::root_as_message(&header[PREFIX_LEN as usize..])
            .map_err(|_| self.damaged(format!("the header at byte {} is damaged", self.offset)))?;
        let len = (header.bodyLength() as u64).saturating_add(PREFIX_LEN + header_len);
        let message = self.read(len)?;
        self.offset += len;
        Ok(Some(Buffer::from_vec(message)))
    }

    /// The next `len` bytes.
    fn read(&self, len: u64) -> Result<Vec<u8>> {
        if len > self.file.len().saturating_sub(self.offset) {
            return Err(self.damaged(format!("it ends within the message at byte {}", self.offset)));
        }
        // The decoder copies what is not aligned.
        if !can_allocate(2 * len) {
            return Err(self.file.error(format!(
                "a batch of {} MiB needs more memory than this process can get; write the file \
                 with smaller batches",
                len >> 20
            )));
        }
        let mut bytes = vec![0; len as usize];
        self.file.read_into(self.offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The decoder panics on some kinds of damage.
    fn decode(&mut self, mut message: Buffer) -> Result<Option<RecordBatch>> {
        match catch_unwind(AssertUnwindSafe(|| self.decoder.decode(&mut message))) {
            Ok(decoded) => decoded.map_err(|cause| self.damaged(cause)),
            Err(_) => Err(self.damaged("it is damaged")),
        }
    }

    fn damaged(&self, problem: impl Display) -> Error {
        self.file.error(format!(
            "{problem}; expected a whole Arrow stream with no compression, as `save_to_disk` \
             writes; copy or save it again"
        ))
    }
}
