//! What a search looks for.
//!
//! A text has no one spelling in tokens: its first and last words join with whatever lies around
//! them. So the search is for the tokens of its inner words, and each hit is then read as text.

use std::fmt;

use crate::base::{Error, Result};
use crate::prepare::Tokenizer;

const MOST_TOKENS: usize = 1 << 16;
/// Fewer inner tokens than this are found too often to read each hit.
const LEAST_INNER_TOKENS: usize = 2;

/// Some tokens, or a text, for [`Preview::search`](crate::Preview::search).
pub struct Phrase {
    /// A hit is any of these. None is empty.
    pub(super) spellings: Vec<Vec<u32>>,
    pub(super) context: Option<Context>,
    /// Of the tokenizer that spelled a text.
    pub(super) fingerprint: Option<u64>,
}

/// What must lie around a hit.
pub(super) struct Context {
    /// As it was given, and as it comes back from a tokenizer that normalises it.
    texts: [String; 2],
    tokenizer: Tokenizer,
    /// The most tokens that the text can have on either side of the hit.
    pub margin: u64,
}

impl Phrase {
    /// Exactly these, of which there must be from 1 to 65,536.
    pub fn of_tokens(tokens: &[u32]) -> Result<Self> {
        check_length("--tokens", tokens.len())?;
        Ok(Self { spellings: vec![tokens.to_vec()], context: None, fingerprint: None })
    }

    /// Exactly this text, in data that `tokenizer` made. One with fewer than three lone spaces may be
    /// found only where its ends are those of tokens: alone, or after a space or a line break.
    pub fn of_text(text: &str, tokenizer: Tokenizer) -> Result<Self> {
        let tokens = tokenizer.ids_of(text).unwrap_or_default();
        check_length("--text", tokens.len())?;
        let fingerprint = Some(tokenizer.fingerprint());
        if let Some((inner, margin)) = inner_tokens(text, &tokenizer) {
            let normal =
                tokenizer.decode(&tokens.iter().map(|&id| id.into()).collect::<Vec<_>>())?;
            let context = Context { texts: [text.to_owned(), normal], tokenizer, margin };
            return Ok(Self { spellings: vec![inner], context: Some(context), fingerprint });
        }
        log::warn!(
            "--text has too few words between spaces, so it is missed wherever its first or last \
             token joins with a neighbour; give a longer text to be sure"
        );
        let mut spellings = vec![tokens];
        spellings.extend(tokens_after("a", &format!("a {text}"), &tokenizer));
        spellings.extend(tokens_after("a\n", &format!("a\n{text}"), &tokenizer));
        spellings.sort_unstable();
        spellings.dedup();
        Ok(Self { spellings, context: None, fingerprint })
    }
}

impl Context {
    pub fn is_in(&self, tokens: &[i64]) -> Result<bool> {
        let around = self.tokenizer.decode(tokens)?;
        Ok(self.texts.iter().any(|text| around.contains(text)))
    }
}

impl fmt::Debug for Phrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Phrase").field("spellings", &self.spellings).finish_non_exhaustive()
    }
}

fn check_length(flag: &str, tokens: usize) -> Result<()> {
    if (1..=MOST_TOKENS).contains(&tokens) {
        return Ok(());
    }
    Err(Error::settings(format!("{flag} has {tokens} tokens; give from 1 to {MOST_TOKENS}")))
}

/// Those from the first lone space to the last, and the most bytes that lie outside on one side.
fn inner_tokens(text: &str, tokenizer: &Tokenizer) -> Option<(Vec<u32>, u64)> {
    let is_word = |letter: Option<char>| letter.is_some_and(|letter| !letter.is_whitespace());
    let is_lone = |&space: &usize| {
        is_word(text[..space].chars().next_back()) && is_word(text[space + 1..].chars().next())
    };
    let mut spaces = text.match_indices(' ').map(|(space, _)| space).filter(is_lone);
    let (first, last) = (spaces.next()?, spaces.next_back()?);
    let inner = tokens_after(&text[..first], &text[..last], tokenizer)?;
    let margin = first.max(text.len() - last) as u64;
    (inner.len() >= LEAST_INNER_TOKENS).then_some((inner, margin))
}

/// What the `whole` has after the tokens of its `start`, if it begins with those and has more.
fn tokens_after(start: &str, whole: &str, tokenizer: &Tokenizer) -> Option<Vec<u32>> {
    let whole = tokenizer.ids_of(whole)?;
    let rest = whole.strip_prefix(&*tokenizer.ids_of(start)?)?;
    (!rest.is_empty()).then(|| rest.to_vec())
}
