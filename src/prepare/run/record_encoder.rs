//! From one record, in any layout, to the tokens and the mask of each of its documents.

use tokenizers::pipeline::PipelineToken;

use crate::prepare::chat::{Chat, Conversation, Rendered};
use crate::prepare::input::{Prompt, Record, Schema, Tokens};
use crate::prepare::output::Oddities;
use crate::prepare::tokenizer::Tokenizer;

pub struct RecordEncoder {
    pub schema: Schema,
    pub chat: Option<Chat>,
    pub bos_token: Option<u32>,
    pub eod_token: Option<u32>,
    /// Whether every token is a target, whatever the record says.
    pub trains_on_all: bool,
}

/// The documents of one record. They are kept from record to record, so as to allocate once.
#[derive(Default)]
pub struct Encoded {
    pub documents: Vec<Document>,
    pub oddities: Oddities,
}

#[derive(Default)]
pub struct Document {
    pub tokens: Vec<PipelineToken>,
    /// If the schema has masks: for each token, 1 if it is a target.
    pub mask: Vec<u8>,
}

impl RecordEncoder {
    /// Only records that are tokens may lack a `tokenizer`. The error is what is wrong with the
    /// record.
    pub fn encode(
        &self,
        record: &Record<'_>,
        tokenizer: Option<&Tokenizer>,
        into: &mut Encoded,
    ) -> Result<(), String> {
        into.oddities = Oddities::default();
        into.documents.resize_with(1 + usize::from(self.schema.has_pairs()), Document::default);
        for document in &mut into.documents {
            document.tokens.clear();
            document.mask.clear();
        }
        let tokenizer = || tokenizer.expect("the job has checked that text has one");
        match record {
            Record::Texts(texts) => self.encode_texts(texts, tokenizer(), into)?,
            Record::Conversations(all) => self.encode_conversations(all, tokenizer(), into)?,
            Record::Tokens(tokens) => self.copy_tokens(tokens, &mut into.documents[0]),
            Record::Entry(_) => unreachable!("no job has that schema"),
        }
        if self.trains_on_all {
            into.documents.iter_mut().for_each(|document| document.mask.fill(1));
        }
        Ok(())
    }

    /// A prompt is tokenized by itself, so that no token lies across the mask's edge and both
    /// responses of a pair follow the same tokens.
    fn encode_texts(
        &self,
        texts: &[&str],
        tokenizer: &Tokenizer,
        Encoded { documents, oddities }: &mut Encoded,
    ) -> Result<(), String> {
        let (prompt, responses, shared_len) = match (self.schema.prompt, texts) {
            (Prompt::UnderFirstKey, [prompt, responses @ ..]) => (*prompt, responses, 0),
            (Prompt::Shared, [chosen, rejected]) => {
                let shared = shared_words(chosen, rejected);
                (shared, texts, shared.len())
            }
            _ => ("", texts, 0),
        };
        let (first, others) = documents.split_first_mut().expect("there is at least one");
        first.tokens.extend(self.bos_token.map(PipelineToken::from));
        let start_of_text = first.tokens.len();
        if !prompt.is_empty() {
            oddities.dropped_bytes += tokenizer.encode(prompt, &mut first.tokens)?;
        }
        let masked = first.tokens.len();
        others.iter_mut().for_each(|other| other.tokens.extend_from_slice(&first.tokens));

        for (text, Document { tokens, mask }) in responses.iter().zip(documents) {
            let text = &text[shared_len..];
            oddities.dropped_bytes += if masked > start_of_text {
                tokenizer.encode_after(prompt, text, tokens)?
            } else {
                tokenizer.encode(text, tokens)?
            };
            oddities.doubled_starts +=
                u64::from(is_token(tokens.get(start_of_text), self.bos_token));
            oddities.doubled_ends += u64::from(is_token(tokens[masked..].last(), self.eod_token));
            if self.schema.is_masked() {
                tokens.extend(self.eod_token.map(PipelineToken::from));
                mask.extend((0..tokens.len()).map(|place| u8::from(place >= masked)));
            } else if tokens.len() > masked {
                tokens.extend(self.eod_token.map(PipelineToken::from));
            } else {
                // Megatron keeps an empty text as a document, and gives it no separator.
                tokens.clear();
            }
        }
        Ok(())
    }

    /// The whole text is tokenized at once, as transformers does it.
    fn encode_conversations(
        &self,
        conversations: &[Conversation],
        tokenizer: &Tokenizer,
        Encoded { documents, oddities }: &mut Encoded,
    ) -> Result<(), String> {
        let chat = self.chat.as_ref().expect("conversations have a template");
        for (conversation, document) in conversations.iter().zip(documents) {
            let Rendered { text, targets, has_lost_calls } = chat.render(conversation)?;
            oddities.lost_calls += u64::from(has_lost_calls);
            oddities.dropped_bytes += tokenizer.encode(&text, &mut document.tokens)?;
            document.mask = tokenizer.mask(&text, &document.tokens, &targets)?;
            if !document.mask.contains(&1) {
                return Err("the chat template writes nothing of it that is trained on".to_owned());
            }
            self.begin(document);
            if let Some(eod) = self.eod_token
                && !text.trim_end().ends_with(&tokenizer.text_of(eod))
            {
                // It is a target if nothing else ends the last answer.
                let rest = targets.last().map_or("", |last| &text[last.end..]);
                let last_target = document.mask.iter().rposition(|&is_target| is_target == 1);
                let is_ended =
                    last_target.is_some_and(|at| tokenizer.is_added(document.tokens[at].id()));
                document.tokens.push(eod.into());
                document.mask.push(u8::from(rest.trim().is_empty() && !is_ended));
            }
        }
        Ok(())
    }

    fn copy_tokens(&self, Tokens { ids, mask }: &Tokens, document: &mut Document) {
        if ids.is_empty() {
            return;
        }
        document.tokens.extend(ids.iter().copied().map(PipelineToken::from));
        document.mask.extend(mask);
        self.begin(document);
        if let Some(eod) = self.eod_token.filter(|eod| ids.last() != Some(eod)) {
            document.tokens.push(eod.into());
            document.mask.extend(mask.last());
        }
    }

    /// Puts the first token in front, unless it is there.
    fn begin(&self, document: &mut Document) {
        if let Some(bos) = self.bos_token
            && !is_token(document.tokens.first(), self.bos_token)
        {
            document.tokens.insert(0, bos.into());
            document.mask.insert(0, 0);
        }
    }
}

/// What both begin with, less the start of an English word in which they differ, and its space.
fn shared_words<'a>(chosen: &'a str, rejected: &str) -> &'a str {
    let same = chosen.chars().zip(rejected.chars()).take_while(|(one, other)| one == other);
    let shared = &chosen[..same.map(|(letter, _)| letter.len_utf8()).sum()];
    shared.trim_end_matches(|letter: char| letter.is_ascii_alphanumeric()).trim_end_matches(' ')
}

fn is_token(found: Option<&PipelineToken>, wanted: Option<u32>) -> bool {
    found.is_some_and(|found| Some(found.id()) == wanted)
}
