//! The list of a job's shards and sources, read from their headers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::inputs::SourceInputs;
use super::shard::{Cut, Cutting};
use super::source::NamedSource;
use super::{Shard, Source, Survey, prepared, separators};
use crate::base::deadline::Deadline;
use crate::base::{Error, Result, message};
use crate::comm::{self, Comm};
use crate::format::Format;
use crate::settings::{Order, Packing, Phase, Settings, check_count};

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

impl Catalogue {
    /// Every rank must call this. It takes a [`Survey`].
    pub fn share(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let Survey { sources, shards, read_here } =
            Survey::take(settings, |phase| cutting(settings, phase), comm)?;
        let (mut named_sources, mut end) = ([Vec::new(), Vec::new()], 0);
        for SourceInputs { name, weight, phase, shards, .. } in &*sources {
            let start = end;
            end += shards.len();
            named_sources[*phase as usize].push(NamedSource {
                name: name.clone(),
                weight: *weight,
                shards: start..end,
            });
        }
        let [named_sources, named_valid_sources] = named_sources;
        let assemble = || {
            let mut catalogue = Self {
                shards: shards.into_iter().collect::<Result<_>>()?,
                named_sources: if settings.order == Order::Megatron {
                    as_megatron_datasets(named_sources)?
                } else {
                    named_sources
                },
                named_valid_sources,
                training: Vec::new(),
                validation: Vec::new(),
                read_here,
            };
            if read_here {
                catalogue.check_separators_fit(settings)?;
                catalogue.check_fields_alike()?;
                prepared::check_provenance(&catalogue.shards, settings)?;
                catalogue.warn_of_likely_slips();
            }
            catalogue.cut_sources(settings);
            Ok(catalogue)
        };
        comm::settle(comm, assemble())
    }

    /// Every rank must call this, with the same data. Where `needed_by` gives a setting that must
    /// know the documents of a shard with no index, they are found by their separators.
    pub fn find_documents(
        &mut self,
        settings: &Settings,
        needed_by: impl Fn(Phase) -> Option<&'static str>,
        comm: &dyn Comm,
    ) -> Result<()> {
        let first_valid = self.named_valid_sources.first().map_or(usize::MAX, |it| it.shards.start);
        let phase = |shard| if shard < first_valid { Phase::Training } else { Phase::Validation };
        let needs = [Phase::Training, Phase::Validation].map(needed_by);
        let lacking: Vec<_> = (self.shards.iter_mut().enumerate())
            .filter(|(_, shard)| shard.index.is_none())
            .filter_map(|(number, shard)| {
                Some((shard, phase(number), needs[phase(number) as usize]?))
            })
            .collect();
        let Some((first, first_phase, setting)) = lacking.first() else { return Ok(()) };
        let can_scan = settings.order != Order::Megatron || *first_phase == Phase::Validation;
        let Some(separators) = settings.separators().filter(|_| can_scan) else {
            let fix =
                if can_scan { "give --eod-token or --bos-token" } else { "use --order shuffle" };
            let path = first.name.display();
            let problem = format!(
                "{setting} needs to know where documents begin, but {path} has no index; {fix}"
            );
            return Err(Error::settings(problem).on_every_rank());
        };

        let shards = lacking.iter().map(|(shard, ..)| Shard::clone(shard)).collect();
        let found = separators::scan(shards, separators, Deadline::of(settings)?, comm)?;
        let mut all = lacking.into_iter().zip(found);
        all.try_for_each(|((shard, phase, _), starts)| {
            shard.set_scanned(starts, cutting(settings, phase))
        })
        .map_err(Error::on_every_rank)?;
        self.cut_sources(settings);
        Ok(())
    }

    /// Makes the sources from the shards' cuts, which a scan for documents can move.
    fn cut_sources(&mut self, settings: &Settings) {
        let sources = |named: &[NamedSource], of_items, part: fn(&Shard) -> Range<Cut>| {
            named.iter().map(|it| Arc::new(Source::new(it, &self.shards, of_items, part))).collect()
        };
        let of_items = settings.packing != Packing::Windows || settings.order == Order::Megatron;
        self.training = sources(&self.named_sources, of_items, |it| Cut::default()..it.cuts[0]);
        let of_items = settings.packing == Packing::Documents;
        self.validation = match self.named_valid_sources.is_empty() {
            true => sources(&self.named_sources, of_items, |it| it.cuts[0]..it.cuts[1]),
            false => sources(&self.named_valid_sources, of_items, |it| Cut::default()..it.end()),
        };
    }

    /// A separator that cannot occur would switch masks and resets off without a word.
    fn check_separators_fit(&self, settings: &Settings) -> Result<()> {
        for (flag, token) in settings.separator_flags() {
            let narrow: Vec<_> = self.shards.iter().filter(|it| !it.dtype.holds(token)).collect();
            if let Some(first) = narrow.first().filter(|_| narrow.len() == self.shards.len()) {
                return Err(Error::settings(format!(
                    "{flag} is {token}, which cannot occur in {}, a file of {}; give the id from \
                     the tokenizer that wrote the data",
                    first.name.display(),
                    first.dtype
                )));
            }
            warn_of(&format!("shards too narrow to hold {flag} {token}"), narrow.into_iter());
        }
        Ok(())
    }

    /// With no `--field`, each file's is chosen by itself.
    fn check_fields_alike(&self) -> Result<()> {
        for named in self.named_sources.iter().chain(&self.named_valid_sources) {
            let shards = self.shards[named.shards.clone()].iter();
            let mut fields = shards.filter_map(|it| Some((it.name.display(), it.field.as_ref()?)));
            let Some((first, field)) = fields.next() else { continue };
            let stem = |field: &str| field.split('.').next().map(str::to_owned);
            if let Some((other, other_field)) = fields.find(|(_, it)| stem(it) != stem(field)) {
                return Err(Error::settings(format!(
                    "{first} has its tokens in the field {field}, but {other} in {other_field}; give \
                     --field, or make them two sources"
                )));
            }
        }
        Ok(())
    }

    fn warn_of_likely_slips(&self) {
        let shards = |named: &NamedSource| &self.shards[named.shards.clone()];
        warn_of("shards with no tokens", self.shards.iter().filter(|shard| shard.tokens == 0));

        let skipped: u64 = self.shards.iter().map(|shard| shard.skipped).sum();
        if skipped > 0 {
            log::info!("leaving out {skipped} manifest line(s) that say _skipme");
        }

        let all = || self.named_sources.iter().chain(&self.named_valid_sources).map(shards);
        let with_indexes = all().filter(|shards| shards.iter().any(|shard| shard.index.is_some()));
        let bare = with_indexes.flatten().filter(|shard| shard.format == Format::Raw);
        warn_of("read as raw tokens, unlike others of their source (is an .idx missing?)", bare);

        let mut owners = HashMap::new();
        let training = self
            .named_sources
            .iter()
            .flat_map(|it| shards(it).iter().map(|shard| (shard, &it.name)));
        let again = training.filter(|&(shard, name)| {
            owners.insert(shard.file.device_and_inode(), name) == Some(name)
        });
        warn_of("read again under another name in the same source", again.map(|(shard, _)| shard));
        let valid = self.named_valid_sources.iter().flat_map(shards);
        let leaked = valid.filter(|shard| owners.contains_key(&shard.file.device_and_inode()));
        warn_of("validation data that is also training data", leaked);
    }
}

fn warn_of<'a>(what: &str, shards: impl Iterator<Item = &'a Shard>) {
    message::warn_of(what, shards.map(|shard| shard.name.display()));
}

fn cutting(settings: &Settings, phase: Phase) -> Cutting {
    let split = settings.split.filter(|_| phase == Phase::Training);
    Cutting { split, packing: settings.packing, group_size: settings.group_size }
}

/// To Megatron each prefix is a dataset of its own.
fn as_megatron_datasets(named_sources: Vec<NamedSource>) -> Result<Vec<NamedSource>> {
    match (&named_sources[..], named_sources.iter().find(|named| named.shards.len() > 1)) {
        (_, None) => Ok(named_sources),
        ([NamedSource { weight: None, shards, .. }], _) => {
            check_count(shards.len())?;
            let alone = |shard: usize| NamedSource {
                name: shard.to_string(),
                weight: None,
                shards: shard..shard + 1,
            };
            Ok(shards.clone().map(alone).collect())
        }
        (_, Some(NamedSource { name, shards, .. })) => Err(Error::settings(format!(
            "under --order megatron a weight belongs to one prefix, but source {name} has {}; give \
             each its own weight, or give no weights to blend them by size",
            shards.len()
        ))),
    }
}
