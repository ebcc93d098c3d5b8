//! Where each answer lies in a rendered conversation.
//!
//! Marks say where each message's own text is, whatever the template has done to earlier turns, and
//! the frame says what must stand around an answer. That takes one more rendering, however many
//! turns there are. Only where those do not settle an edge is the conversation rendered up to that
//! answer. An edge that nothing settles is an error.

use std::ops::Range;

use super::conversation::Message;
use super::frame::Frame;
use super::marks::Located;
use super::template::{Context, Template};

pub struct Answers<'a> {
    template: &'a Template,
    messages: &'a [Message],
    context: Context<'a>,
    located: Located,
}

impl<'a> Answers<'a> {
    /// `text` is what the template makes of the messages.
    pub fn new(
        template: &'a Template,
        messages: &'a [Message],
        context: Context<'a>,
        text: &str,
    ) -> Self {
        // A template may ask how a text begins, so only those starts are marked that are needed.
        let has_first_mark = |nth: usize| match nth.checked_sub(1).map(|nth| &messages[nth]) {
            Some(before) => before.is_answer() && (messages[nth].is_answer() || !is_plain(before)),
            None => messages[0].is_answer(),
        };
        let located = template.locate(messages, context, has_first_mark).ok();
        let located = located.filter(|located| located.text == text);
        let located = located.unwrap_or_else(|| Located::without_marks(text.to_owned()));
        Self { template, messages, context, located }
    }

    /// The wanted ones, by what the template puts around an answer. The error is the number of one
    /// that cannot be found.
    pub fn by_frame(&self, frame: &Frame) -> Result<Vec<Range<usize>>, usize> {
        let others = (0..self.messages.len()).filter(|&nth| !self.messages[nth].is_answer());
        let mut ends_of_others: Vec<_> =
            others.filter_map(|nth| self.located.end_of(nth)).collect();
        ends_of_others.sort_unstable();

        let mut answers: Vec<Range<usize>> = Vec::new();
        for (nth, message) in self.messages.iter().enumerate() {
            if !message.is_answer() || !message.is_wanted {
                continue;
            }
            let start = self.start_of(nth, frame).ok_or(nth)?;
            let end = self.end_of(nth, start, frame).ok_or(nth)?;
            let next_other = ends_of_others.get(ends_of_others.partition_point(|&at| at <= start));
            let is_sound = (answers.last().map_or(0, |last| last.end)..=end).contains(&start)
                && next_other.is_none_or(|&at| at >= end)
                && self.located.end_of(nth).is_none_or(|own| (start..=end).contains(&own));
            if !is_sound {
                return Err(nth);
            }
            answers.push(start..end);
        }
        Ok(answers)
    }

    /// The wanted ones, by the template's `{% generation %}` blocks. A block belongs to the answers
    /// between the two other messages that it lies between.
    pub fn by_tags(&self) -> Result<Vec<Range<usize>>, usize> {
        let mut answers = Vec::new();
        let mut end = 0;
        for run in self.messages.chunk_by(|one, next| one.is_answer() == next.is_answer()) {
            let first = end;
            end += run.len();
            if !run[0].is_answer() || run.iter().all(|answer| !answer.is_wanted) {
                continue;
            }
            if run.iter().any(|answer| !answer.is_wanted) {
                return Err(first);
            }
            let after = first.checked_sub(1).map_or(Some(0), |nth| self.located.end_of(nth));
            let is_last = end == self.messages.len();
            let before = if is_last { Some(usize::MAX) } else { self.located.end_of(end) };
            let region = after.ok_or(first)?..before.ok_or(first)?;
            let blocks = &self.located.tagged;
            let [from, to] = [region.start, region.end]
                .map(|edge| blocks.partition_point(|block| block.start < edge));
            answers.extend_from_slice(blocks.get(from..to).ok_or(first)?);
        }
        Ok(answers)
    }

    fn start_of(&self, nth: usize, frame: &Frame) -> Option<usize> {
        let Self { template, messages, located, .. } = self;
        let Some(before) = nth.checked_sub(1) else { return located.start_of(nth) };
        let anchor = located.end_of(before);
        let by_role = || {
            let rest = &located.text[anchor?..];
            Some(anchor? + frame.start_after(messages[before].role(), rest)?)
        };
        let prompting = Context { add_generation_prompt: true, ..self.context };
        let by_whole_prompt =
            || frame.start_by(&template.render(&messages[..nth], prompting).ok()?, &located.text);
        let by_end_of_prompt = || {
            let rest = &located.text[anchor?..];
            let prompt = template.locate(&messages[..nth], prompting, |_| false).ok()?;
            Some(anchor? + frame.start_by(prompt.after(before)?, rest)?)
        };
        by_role().or_else(by_end_of_prompt).or_else(by_whole_prompt)
    }

    fn end_of(&self, nth: usize, start: usize, frame: &Frame) -> Option<usize> {
        let message = &self.messages[nth];
        let is_plain = is_plain(message) || message.has_calls() && frame.call_endings.is_none();
        let after_text = || self.end_after_text(nth, frame).filter(|_| is_plain);
        let by_token = || self.end_by_last_token(nth, start, frame);
        let by_rendering = || {
            let so_far = self.template.render(&self.messages[..=nth], self.context).ok()?;
            let closed = so_far.strip_suffix(&frame.epilogue)?;
            self.located.text.starts_with(closed).then_some(closed.len())
        };
        after_text().or_else(by_token).or_else(by_rendering)
    }

    /// An ending must follow the answer's text, with at most that text's own whitespace between.
    fn end_after_text(&self, nth: usize, frame: &Frame) -> Option<usize> {
        let rest = self.located.after(nth)?;
        let text = self.messages[nth].text();
        let text = text.as_str()?;
        let own_space = &text[text.trim_end().len()..];
        let after_ending = frame.endings.iter().find_map(|ending| match ending.trim_start() {
            "" => rest.strip_prefix(own_space).unwrap_or(rest).strip_prefix(ending.as_str()),
            ending => rest.trim_start().strip_prefix(ending),
        })?;
        Some(self.located.text.len() - after_ending.len())
    }

    /// The last ending before the text of the next message.
    fn end_by_last_token(&self, nth: usize, start: usize, frame: &Frame) -> Option<usize> {
        let Self { messages, located, .. } = self;
        let is_last = nth + 1 == messages.len();
        let limit = if is_last { located.text.len() } else { located.start_of(nth + 1)? };
        let gap = located.text.get(start..limit)?;
        let of_calls = frame.call_endings.as_ref().filter(|_| messages[nth].has_calls());
        let endings = of_calls.into_iter().flatten().chain(&frame.endings);
        let tokens = endings.map(|ending| ending.trim()).filter(|token| !token.is_empty());
        let len = tokens.filter_map(|token| Some(gap.rfind(token)? + token.len())).max()?;
        let call = of_calls.and_then(|_| messages[nth].last_call());
        call.is_none_or(|name| gap[..len].contains(&name)).then_some(start + len)
    }
}

/// Whether an answer ends with its text.
fn is_plain(answer: &Message) -> bool {
    !answer.has_calls() && !answer.is_blank()
}
