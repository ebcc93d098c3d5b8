//! From a sample's number to the pieces of shards that it is made of, and back.

use std::ops::Range;

use crate::base::{Error, Result};
use crate::catalogue::{Part, Source, TokenSpan, Unit};
use crate::comm::Section;
use crate::order::peers::Gpt;
use crate::order::{DocumentIndex, DocumentShuffle, Key, Windows};
use crate::read::ReadGuard;
use crate::settings::Settings;

#[derive(Clone, Debug)]
pub enum Packer {
    Windows(Windows),
    ShuffledDocuments(Windows, Key),
    /// One a sample, cut at this length.
    Documents(u64),
    /// `order` is the sequence at each place, and `cuts` each sample's first place and offset.
    Megatron {
        gpt: Gpt,
        order: Section<u32>,
        cuts: Section<[u32; 2]>,
    },
}

/// What a packer works on.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub source: &'a Source,
    pub pass: u64,
    /// L + 1.
    pub window: u64,
    pub reading: &'a ReadGuard<'a>,
}

impl Packer {
    /// A record is never cut.
    pub fn documents(settings: &Settings) -> Self {
        Self::Documents(if settings.has_records() {
            u64::MAX
        } else {
            settings.seq_length as u64 + 1
        })
    }

    /// Appends the pieces of `sample`, none of them empty. Gives the tokens that were cut off it.
    pub fn pieces(&self, of: Packed<'_>, sample: u64, pieces: &mut Vec<TokenSpan>) -> Result<u64> {
        let Packed { source, pass, window, reading } = of;
        match self {
            Self::Windows(windows) => pieces.extend(source.pieces(windows.span(sample))),
            Self::ShuffledDocuments(windows, key) => {
                DocumentShuffle::new(&of, key.with(pass)).cover(
                    windows.span(sample),
                    |placed| {
                        pieces.push(TokenSpan {
                            shard: source.parts[placed.part].shard,
                            tokens: placed.tokens,
                        });
                    },
                )?;
            }
            Self::Documents(longest) => {
                let (&Part { shard, .. }, document) = source.item(sample);
                let Range { start, end } = reading.span(shard, Unit::Document, document)?;
                let kept = start..end.min(start.saturating_add(*longest));
                pieces.extend((start < end).then(|| TokenSpan { shard, tokens: kept.clone() }));
                return Ok(end - kept.end);
            }
            Self::Megatron { order, cuts, .. } => {
                let (Part { shard, items, .. }, [place, offset]) =
                    (&source.parts[0], cuts[sample as usize]);
                let (mut passed_over, mut wanted) = (u64::from(offset), window);
                for &sequence in &order[place as usize..] {
                    let span =
                        reading.span(*shard, Unit::Sequence, items.start + u64::from(sequence))?;
                    let start = span.end.min(span.start + std::mem::take(&mut passed_over));
                    let tokens = start..span.end.min(start + wanted);
                    wanted -= tokens.end - tokens.start;
                    pieces.extend(
                        (!tokens.is_empty()).then_some(TokenSpan { shard: *shard, tokens }),
                    );
                    if wanted == 0 {
                        return Ok(0);
                    }
                }
                return Err(reading.shard(*shard).out_of_order(items.clone()));
            }
        }
        Ok(0)
    }

    /// Appends the places in `pieces`, after the first, at which a document or a shard begins.
    pub fn document_starts(
        &self,
        pieces: &[TokenSpan],
        reading: &ReadGuard<'_>,
        starts: &mut Vec<usize>,
    ) -> Result<()> {
        let mut at = 0;
        let mut note = |tokens: Range<u64>| {
            starts.extend((at > 0).then_some(at));
            at += (tokens.end - tokens.start) as usize;
            Ok(())
        };
        for piece in pieces {
            match self {
                Self::Windows(_) => {
                    reading.within(piece, Unit::Document, |_, tokens| note(tokens))?
                }
                _ => note(piece.tokens.clone())?,
            }
        }
        Ok(())
    }

    /// The samples that hold any of a `document` of the source's `nth_part`. They may include the
    /// short one at the end.
    pub fn samples_holding(
        &self,
        of: Packed<'_>,
        nth_part: usize,
        document: u64,
    ) -> Result<Vec<u64>> {
        let (part, reading) = (&of.source.parts[nth_part], of.reading);
        let span = reading.span(part.shard, Unit::Document, document)?;
        let clamp = |token: u64| token.clamp(part.tokens.start, part.tokens.end);
        let piece = TokenSpan { shard: part.shard, tokens: clamp(span.start)..clamp(span.end) };
        let mut items = Vec::new();
        reading.within(&piece, reading.shard(part.shard).unit, |item, _| {
            items.push(item);
            Ok(())
        })?;
        items.retain(|item| part.items.contains(item));

        let mut samples = Vec::new();
        match self {
            Self::Windows(windows) => {
                let in_source = |token| part.before.token + (token - part.tokens.start);
                samples.extend(
                    windows.touching(in_source(piece.tokens.start)..in_source(piece.tokens.end)),
                );
            }
            Self::ShuffledDocuments(windows, key) => {
                let shuffle = DocumentShuffle::new(&of, key.with(of.pass));
                for item in items {
                    samples.extend(windows.touching(shuffle.span_of(nth_part, item)?));
                }
            }
            Self::Documents(_) if part.items.contains(&document) => {
                samples.push(part.before.item + (document - part.items.start));
            }
            Self::Documents(_) => {}
            Self::Megatron { order, cuts, .. } => {
                let is_wanted = |sequence: u32| {
                    items.binary_search(&(part.items.start + u64::from(sequence))).is_ok()
                };
                for (place, _) in
                    (0..).zip(order.iter()).filter(|&(_, &sequence)| is_wanted(sequence))
                {
                    let begun_before = |place| cuts.partition_point(|cut| cut[0] < place) as u64;
                    samples.extend(begun_before(place).saturating_sub(1)..begun_before(place + 1));
                }
            }
        }
        samples.sort_unstable();
        samples.dedup();
        Ok(samples)
    }
}

impl DocumentIndex for Packed<'_> {
    fn parts(&self) -> usize {
        self.source.parts.len()
    }

    fn tokens_before(&self, part: usize) -> u64 {
        self.source.parts.get(part).map_or(self.source.tokens(), |part| part.before.token)
    }

    fn documents(&self, part: usize) -> Range<u64> {
        self.source.parts[part].items.clone()
    }

    fn start(&self, part: usize, document: u64) -> Result<u64> {
        let Part { shard, tokens, items, .. } = &self.source.parts[part];
        match document {
            _ if document == items.start => Ok(tokens.start),
            _ if document == items.end => Ok(tokens.end),
            _ => self.reading.start(*shard, self.reading.shard(*shard).unit, document),
        }
    }

    fn span(&self, part: usize, document: u64) -> Result<Range<u64>> {
        let shard = self.source.parts[part].shard;
        self.reading.span(shard, self.reading.shard(shard).unit, document)
    }

    fn out_of_order(&self, part: usize, documents: Range<u64>) -> Error {
        self.reading.shard(self.source.parts[part].shard).out_of_order(documents)
    }
}
