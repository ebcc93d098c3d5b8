//! Which bytes of a text each of its tokens stands for. The engine gives no offsets, so the tokens
//! are spelled out, and laid along the text.

use std::collections::HashMap;
use std::ops::Range;

use tokenizers::pipeline::{PipelineToken, PipelineTokenizer};
use tokenizers::utils::byte_level::BYTES_CHAR_LOOKUP;

pub struct Spelling {
    bytes: Vec<u8>,
    /// By id.
    pieces: Vec<Piece>,
}

#[derive(Clone, Default)]
struct Piece {
    bytes: Range<usize>,
    takes_whitespace_after: bool,
}

impl Spelling {
    pub fn of(engine: &PipelineTokenizer, vocab_size: u64, is_byte_level: bool) -> Self {
        /// Ids beyond this are not spelled. No vocabulary is so large, but its ids may have gaps.
        const MOST_IDS: u64 = 1 << 22;
        let byte_of: HashMap<char, u8> =
            (0..=255).map(|byte| (BYTES_CHAR_LOOKUP[usize::from(byte)], byte)).collect();
        let added = engine.get_added_vocabulary().get_added_tokens_decoder();
        let mut spelling = Self { bytes: Vec::new(), pieces: Vec::new() };
        for id in 0..vocab_size.min(MOST_IDS) as u32 {
            let start = spelling.bytes.len();
            let added = added.get(&id);
            let token = engine.get_model().id_to_token(id).unwrap_or_default();
            if let Some(added) = added {
                let space = if added.normalized { " " } else { "▁" };
                spelling.bytes.extend(added.content.replace('▁', space).bytes());
            } else if is_byte_level {
                spelling.bytes.extend(token.chars().filter_map(|letter| byte_of.get(&letter)));
            } else if let Some(byte) = fallback_byte(&token) {
                spelling.bytes.push(byte);
            } else {
                spelling.bytes.extend(token.replace('▁', " ").bytes());
            }
            spelling.pieces.push(Piece {
                bytes: start..spelling.bytes.len(),
                takes_whitespace_after: added.is_some_and(|added| added.rstrip),
            });
        }
        spelling
    }

    /// For each of `tokens`, whether it has a byte in one of the `ranges` of `text`, which are in
    /// order. `None` if they do not spell that text, as when the tokenizer has normalized it.
    pub fn mask(
        &self,
        text: &str,
        tokens: &[PipelineToken],
        ranges: &[Range<usize>],
    ) -> Option<Vec<u8>> {
        let text = text.as_bytes();
        let mut ranges = ranges.iter().filter(|range| !range.is_empty()).peekable();
        let mut mask = Vec::with_capacity(tokens.len());
        let mut place = 0;
        for token in tokens {
            let piece = self.pieces.get(token.id() as usize)?;
            let own = place_of(&self.bytes[piece.bytes.clone()], text, place)?;
            while ranges.next_if(|range| range.end <= own.start).is_some() {}
            // A space that the tokenizer has added goes with what follows it.
            let last = own.end.max(own.start + 1);
            mask.push(ranges.peek().is_some_and(|range| range.start < last).into());
            place = own.end;
            if piece.takes_whitespace_after {
                place = after_whitespace(text, place);
            }
        }
        (after_whitespace(text, place) == text.len()).then_some(mask)
    }
}

/// Where `piece` is, if it comes next. A tokenizer may add a space before a word, and may drop
/// whitespace.
fn place_of(piece: &[u8], text: &[u8], from: usize) -> Option<Range<usize>> {
    let at = |start: usize| {
        let bare = piece.strip_prefix(b" ").unwrap_or(piece);
        let found = [piece, bare].into_iter().find(|piece| text[start..].starts_with(piece))?;
        Some(start..start + found.len())
    };
    at(from).or_else(|| at(after_whitespace(text, from)))
}

fn after_whitespace(text: &[u8], place: usize) -> usize {
    text.len() - text[place..].trim_ascii_start().len()
}

/// SentencePiece spells a byte that it has no piece for as `<0x0A>`.
fn fallback_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
