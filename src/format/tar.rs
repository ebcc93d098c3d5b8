//! The members of a tar, found by walking its headers.

use std::io::Seek;
use std::ops::Range;

use tar::{Archive, EntryType, Header};

use crate::base::Result;
use crate::storage::{Blob, ReadAt};

const BLOCK: u64 = 512;

pub struct Member {
    /// It is only ever compared and shown, and never used as a path.
    pub name: String,
    pub bytes: Range<u64>,
}

pub fn is_tar(file: &Blob) -> Result<bool> {
    let head = file.head(BLOCK)?;
    let is_named_so = file.path.extension().is_some_and(|suffix| suffix == "tar");
    Ok(head.get(257..262) == Some(b"ustar")
        || has_checksum(&head)
        || is_named_so && super::foreign::by_content(&head).is_none())
}

/// The oldest tars have no magic.
fn has_checksum(head: &[u8]) -> bool {
    head.len() == BLOCK as usize && {
        let mut header = Header::from_byte_slice(head).clone();
        let stored = header.cksum().ok();
        header.set_cksum();
        stored == header.cksum().ok()
    }
}

/// Passes `each` the regular files in turn. A tar that ends early is an error, wherever it was cut.
pub fn walk(file: &Blob, mut each: impl FnMut(Member) -> Result<()>) -> Result<()> {
    let truncated = |place: String| {
        file.error(format!(
            "the tar is truncated: it ends at byte {}, {place}; copy it again",
            file.len()
        ))
    };
    let mut reader = &file.file;
    reader.rewind().map_err(|cause| crate::Error::io("read", &file.path, &cause))?;
    let (mut archive, mut end) = (Archive::new(reader), 0);
    let damaged = |end: u64| {
        move |cause: std::io::Error| {
            let mut reader = &file.file;
            if reader.stream_position().is_ok_and(|at| at >= file.len()) {
                return truncated(format!("in the header after byte {end}"));
            }
            let cause = cause.to_string().escape_debug().to_string();
            file.error(format!(
                "expected a tar header after byte {end} ({cause:.80}); copy the tar again"
            ))
        }
    };
    for entry in archive.entries_with_seek().map_err(damaged(0))? {
        let entry = entry.map_err(damaged(end))?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        let bytes =
            entry.raw_file_position()..entry.raw_file_position().saturating_add(entry.size());
        if bytes.end > file.len() {
            return Err(truncated(format!("but member {name} ends at {}", bytes.end)));
        }
        end = bytes.end.next_multiple_of(BLOCK);
        match entry.header().entry_type() {
            // GNU tar gives a sparse file this folder in the pax format.
            EntryType::Regular | EntryType::Continuous if !name.contains("GNUSparseFile.") => {
                each(Member { name, bytes })?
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
    check_ending(file, end).and_then(|is_closed| {
        is_closed.then_some(()).ok_or_else(|| truncated("with no closing block".into()))
    })
}

/// Whether zeros close the tar at `end`. More members behind them, as `cat` leaves, would be lost;
/// and more zeros than pad it to a whole record are a download that broke off.
fn check_ending(file: &Blob, end: u64) -> Result<bool> {
    const USUAL_RECORD: u64 = 20 * BLOCK;
    const LARGEST_RECORD: u64 = 4 << 20;
    let (len, rest) = (file.len(), file.len().saturating_sub(end));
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
