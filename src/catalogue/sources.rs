//! The list of a job's shards, and the sources that are strung together from them.

use std::hash::Hasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::shard::Shard;
use crate::base::message::first_few;
use crate::order::{Cut, TokenStream, Unit};
use crate::plan::{Identity, Source};
use crate::settings::{Phase, Settings};

#[derive(Debug)]
pub struct Catalogue {
    /// Source by source, with those of `--valid-data-path` last.
    pub shards: Vec<Shard>,
    pub(super) named_sources: Vec<NamedSource>,
    pub(super) named_valid_sources: Vec<NamedSource>,
    /// What training and validation take from the shards.
    pub training: Vec<Arc<Source>>,
    pub validation: Vec<Arc<Source>>,
    /// Whether this rank read the headers, rather than being sent them.
    pub read_here: bool,
}

/// A source as the settings name it.
#[derive(Clone, Debug)]
pub struct NamedSource {
    pub name: String,
    pub weight: Option<f64>,
    /// Its shards' places in the catalogue.
    pub shards: Range<usize>,
    /// What its folders and globs hold that only looks like tokens, and is not read.
    pub not_tokens: Arc<[PathBuf]>,
}

impl Catalogue {
    /// The number, within `source`, of each of its shards' first documents, and then their total.
    /// The list ends at a shard whose documents are not known.
    pub fn first_documents(&self, source: &Source) -> Vec<u64> {
        let ends = self.shards[source.shards.clone()].iter().scan(0, |sum, shard| {
            *sum += shard.count(Unit::Document)?;
            Some(*sum)
        });
        [0].into_iter().chain(ends).collect()
    }

    pub(super) fn shards_of(&self, source: &NamedSource) -> &[Shard] {
        &self.shards[source.shards.clone()]
    }

    pub(super) fn all_named_sources(&self) -> impl Iterator<Item = &NamedSource> {
        self.named_sources.iter().chain(&self.named_valid_sources)
    }

    /// Makes the sources from the shards' cuts, which a scan for documents can move.
    pub(super) fn cut_sources(&mut self, settings: &Settings) {
        let sources = |named: &[NamedSource], phase, part: fn(&Shard) -> Range<Cut>| {
            let is_made_of_items = settings.packing_rules(phase).items.is_some();
            let numbers_documents = is_made_of_items || settings.exclude.is_some();
            let source_of = |named| self.source(named, is_made_of_items, numbers_documents, part);
            named.iter().map(source_of).collect::<Vec<_>>()
        };
        let whole = |shard: &Shard| Cut::default()..shard.end();
        let part_of_split = |phase| match (settings.random_split(), phase) {
            (Some(split), _) => {
                let mut sources = sources(&self.named_sources, phase, whole);
                for source in &mut sources {
                    source.select_randomly(split, phase, settings.group_size);
                }
                sources
            }
            (None, Phase::Training) => {
                sources(&self.named_sources, phase, |shard| Cut::default()..shard.cuts[0])
            }
            (None, Phase::Validation) => {
                sources(&self.named_sources, phase, |shard| shard.cuts[0]..shard.cuts[1])
            }
        };
        let training = part_of_split(Phase::Training);
        let validation = if self.named_valid_sources.is_empty() {
            part_of_split(Phase::Validation)
        } else {
            sources(&self.named_valid_sources, Phase::Validation, whole)
        };
        self.training = training.into_iter().map(Arc::new).collect();
        self.validation = validation.into_iter().map(Arc::new).collect();
    }

    /// What `part` picks from each of its shards. If samples are made of items, then where those
    /// begin is part of the source's identity. Saved states depend on how that is computed.
    fn source(
        &self,
        named: &NamedSource,
        is_made_of_items: bool,
        numbers_documents: bool,
        part: fn(&Shard) -> Range<Cut>,
    ) -> Source {
        let mut stream = TokenStream::default();
        let mut facts = Vec::new();
        let mut scans = None::<XxHash3_64>;
        for (number, shard) in named.shards.clone().zip(self.shards_of(named)) {
            let Range { start, end } = part(shard);
            let has_items = is_made_of_items && start.item < end.item;
            if start.token >= end.token && !has_items {
                continue;
            }
            let mut numbers = vec![shard.tokens, shard.tokens_hash, start.token, end.token];
            if is_made_of_items {
                numbers.extend([shard.index_hash, start.item, end.item]);
            }
            if let Some(starts) = shard.scanned.as_ref().filter(|_| numbers_documents) {
                scans.get_or_insert_default().write(bytemuck::cast_slice(starts));
            }
            facts.extend(shard.dtype.to_string().bytes());
            facts.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
            stream.push(number, shard.unit, start..end);
        }
        let identity = Identity {
            tokens: stream.tokens(),
            shards: stream.parts().len(),
            fingerprint: format!("{:016x}", XxHash3_64::oneshot(&facts)),
        };
        Source {
            name: named.name.clone(),
            weight: named.weight,
            shards: named.shards.clone(),
            stream,
            identity,
            scanned_documents: scans.map(|hasher| format!("{:016x}", hasher.finish())),
            corrections: self.corrections_of(named),
        }
    }

    fn corrections_of(&self, named: &NamedSource) -> Vec<String> {
        let mut corrections = Vec::new();
        if !named.not_tokens.is_empty() {
            corrections.push(format!(
                "{} is no longer read as tokens, unless it is named exactly",
                first_few(named.not_tokens.iter().map(|name| name.display()))
            ));
        }
        let mut shards = self.shards_of(named).iter();
        // One is enough to say why, and there may be a million.
        corrections.extend(shards.find_map(|shard| {
            Some(format!("in {}, {}", shard.name.display(), shard.correction.as_ref()?))
        }));
        corrections
    }
}
