//! lit-gpt, lit-llama and TinyLlama: `LITPKDS`, a version (u64), a type code (u8) and the number of
//! tokens (u64), and then the tokens.

use super::header::Header;
use super::index::COPY_AGAIN;
use super::kind::Format;
use super::megatron;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser = Recogniser::new(&[], recognise);
const MAGIC: &[u8] = b"LITPKDS";
const HEADER_LEN: u64 = 24;

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    let head = file.head(HEADER_LEN)?;
    if !head.starts_with(MAGIC) {
        return Ok(None);
    }
    if file.len() < HEADER_LEN {
        return Err(file.wrong_size("its lit-gpt header", HEADER_LEN.into()));
    }
    let number_at = |at: usize| u64::from_le(bytemuck::pod_read_unaligned(&head[at..at + 8]));
    let version = number_at(7);
    let code = head[15];
    let tokens = number_at(16);
    if version != 1 {
        let problem = format!("is a lit-gpt chunk of version {version}; expected 1");
        return Err(file.error(format!("{problem}; {COPY_AGAIN}")));
    }
    let dtype = megatron::dtype_of(file, code)?;
    let described = u128::from(HEADER_LEN) + u128::from(tokens) * u128::from(dtype.width());
    if described != file.len().into() {
        return Err(file.wrong_size("its lit-gpt header", described));
    }
    let mut header = Header { offset: HEADER_LEN, ..Header::bare(Format::Litgpt, dtype, tokens) };
    header.remarks.correction = Some("its lit-gpt header is no longer read as tokens".to_owned());
    Ok(Some(header.into()))
}
