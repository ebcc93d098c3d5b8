//! llm.c and modded-nanogpt: a header of 256 `i32` (magic, version, token count), then the tokens.

use super::header::Header;
use super::index::COPY_AGAIN;
use super::kind::Format;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser = Recogniser::new(&[], recognise);
const HEADER_LEN: u64 = 1024;

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    let Some([magic, version, tokens]) = file.words(0)? else { return Ok(None) };
    let (known_version, dtype) = match magic {
        20_240_520 => (1, Dtype::Uint16),
        20_240_801 => (7, Dtype::Uint32),
        _ => return Ok(None),
    };
    let described = HEADER_LEN + tokens * dtype.width();
    if version != known_version {
        let problem = format!("is an llm.c shard of version {version}; expected {known_version}");
        return Err(file.error(format!("{problem}; {COPY_AGAIN}")));
    }
    if described != file.len() {
        return Err(file.wrong_size("its llm.c header", described.into()));
    }
    Ok(Some(Header { offset: HEADER_LEN, ..Header::bare(Format::Llmc, dtype, tokens) }.into()))
}
