//! The members of a tar, found by walking its headers.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};

use tar::{Archive, EntryType, Header};

use super::foreign;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt, has_extension, is_fault_of_storage};

const BLOCK: u64 = 512;
/// All the headers of one member, with its long name and its pax records.
const LONGEST_HEADERS: u64 = 1 << 20;

pub struct Member {
    /// It is only ever compared and shown, and never used as a path.
    pub name: String,
    pub bytes: Range<u64>,
}

pub fn is_tar(file: &Blob) -> Result<bool> {
    let head = file.head(BLOCK)?;
    let is_named_so = has_extension(file.path(), "tar");
    Ok(head.get(257..262) == Some(b"ustar")
        || has_checksum(&head)
        || is_named_so && foreign::by_content(&head).is_none())
}

/// The oldest tars have no magic.
fn has_checksum(head: &[u8]) -> bool {
    if head.len() != BLOCK as usize {
        return false;
    }
    let mut header = Header::from_byte_slice(head).clone();
    let stored = header.cksum().ok();
    header.set_cksum();
    stored == header.cksum().ok()
}

/// The library holds a long name or pax records in memory, whatever size they claim. It seeks over
/// a member's own bytes, so all that it reads is headers.
struct Limited<'a, R> {
    tar: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_left.get() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let len = self.tar.by_ref().take(self.bytes_left.get()).read(buffer)?;
        self.bytes_left.update(|left| left - len as u64);
        Ok(len)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.tar.seek(to)
    }
}

/// Passes `each` the regular files in turn. A tar that ends early is an error, wherever it was cut.
pub fn walk(file: &Blob, mut each: impl FnMut(Member) -> Result<()>) -> Result<()> {
    walk_until(file, |member| each(member).map(ControlFlow::Continue))
}

/// The same, until `each` has had enough.
pub fn walk_until(
    file: &Blob,
    mut each: impl FnMut(Member) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let bytes_left = Cell::new(LONGEST_HEADERS);
    let mut archive =
        Archive::new(Limited { tar: file.stream(0..file.len()), bytes_left: &bytes_left });
    // Where the members so far end.
    let mut end = 0;
    let mut unreadable = None;
    let entries =
        archive.entries_with_seek().map_err(|cause| Error::io("read", file.path(), &cause))?;
    for entry in entries {
        let entry = match entry {
            Ok(entry) => entry,
            Err(cause) => {
                unreadable = Some(cause);
                break;
            }
        };
        bytes_left.set(LONGEST_HEADERS);
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        let start = entry.raw_file_position();
        let bytes = start..start.saturating_add(entry.size());
        if bytes.end > file.len() {
            return Err(truncated(file, &format!("but member {name} ends at {}", bytes.end)));
        }
        end = bytes.end.next_multiple_of(BLOCK);
        match entry.header().entry_type() {
            // GNU tar gives a sparse file this folder in the pax format.
            EntryType::Regular | EntryType::Continuous if !name.contains("GNUSparseFile.") => {
                if each(Member { name, bytes })?.is_break() {
                    return Ok(());
                }
            }
            EntryType::Directory | EntryType::XGlobalHeader => {}
            _ => {
                return Err(file.error(format!(
                    "member {name} is a link, a sparse file or a device, which cannot be read in \
                     place; write the tar with plain files (tar --dereference --hard-dereference)"
                )));
            }
        }
    }

    if let Some(cause) = unreadable {
        if is_fault_of_storage(&cause) {
            return Err(Error::io("read", file.path(), &cause));
        }
        if bytes_left.get() == 0 {
            return Err(file.error(format!(
                "the headers after byte {end}, with their long name or pax records, are over the \
                 limit of {} MiB; write the tar again",
                LONGEST_HEADERS >> 20
            )));
        }
        if archive.into_inner().stream_position().is_ok_and(|position| position >= file.len()) {
            return Err(truncated(file, &format!("in the header after byte {end}")));
        }
        let cause = cause.to_string().escape_debug().to_string();
        let problem =
            format!("expected a tar header after byte {end} ({cause:.80}); copy the tar again");
        return Err(file.error(problem));
    }
    if check_ending(file, end)? { Ok(()) } else { Err(truncated(file, "with no closing block")) }
}

fn truncated(file: &Blob, place: &str) -> Error {
    file.error(format!(
        "the tar is truncated: it ends at byte {}, {place}; copy it again",
        file.len()
    ))
}

/// Whether zeros close the tar at `end`. More members behind them, as `cat` leaves, would be lost;
/// and more zeros than pad it to a whole record are a download that broke off.
fn check_ending(file: &Blob, end: u64) -> Result<bool> {
    const USUAL_RECORD: u64 = 20 * BLOCK;
    const LARGEST_RECORD: u64 = 4 << 20;
    let len = file.len();
    let rest = len.saturating_sub(end);
    let record = (1 << len.trailing_zeros().min(63)).clamp(USUAL_RECORD, LARGEST_RECORD);
    let mut padding = vec![0; rest.min(record + 2 * BLOCK) as usize];
    file.read_into(end, &mut padding)?;
    if rest > padding.len() as u64 || padding.iter().any(|&byte| byte != 0) {
        return Err(file.error(format!(
            "the tar's members end at byte {end}, but it has {len}; its tail was never written, or \
             it is several joined, so copy each again"
        )));
    }
    Ok(rest >= BLOCK)
}
