//! The list of a job's shards and sources, read from their headers.

use std::collections::HashMap;

use super::inputs::SourceInputs;
use super::shard::{Cut, Cutting};
use super::source::Listing;
use super::{Shard, Source, Survey, prepared, separators};
use crate::comm::{self, Comm};
use crate::deadline::Deadline;
use crate::message;
use crate::settings::{Phase, check_count};
use crate::{Error, Format, Order, Packing, Result, Settings};

#[derive(Debug)]
pub struct Catalogue {
    /// Source by source, with those of `--valid-data-path` last.
    pub shards: Vec<Shard>,
    pub(super) listed: Vec<Listing>,
    pub(super) valid_listed: Vec<Listing>,
    /// Whether training and validation samples are made of whole items.
    of_items: [bool; 2],
    /// Whether this rank read the headers, rather than being sent them.
    pub read_here: bool,
}

impl Catalogue {
    /// Every rank must call this. It takes a [`Survey`].
    pub fn share(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let Survey { sources, shards, read_here } =
            Survey::take(settings, |phase| cutting(settings, phase), comm)?;
        let (mut listed, mut end) = ([Vec::new(), Vec::new()], 0);
        for SourceInputs { name, weight, phase, shards, .. } in &*sources {
            let start = end;
            end += shards.len();
            listed[*phase as usize].push(Listing {
                name: name.clone(),
                weight: *weight,
                shards: start..end,
            });
        }
        let [listed, valid_listed] = listed;
        let assemble = || {
            let catalogue = Self {
                shards: shards.into_iter().collect::<Result<_>>()?,
                listed: if settings.order == Order::Megatron {
                    as_megatron_datasets(listed)?
                } else {
                    listed
                },
                valid_listed,
                of_items: [
                    settings.packing != Packing::Windows || settings.order == Order::Megatron,
                    settings.packing == Packing::Documents,
                ],
                read_here,
            };
            if read_here {
                catalogue.check_separators_fit(settings)?;
                catalogue.check_fields_alike()?;
                prepared::check_records(&catalogue.shards, settings)?;
                catalogue.warn_of_likely_slips();
            }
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
        let first_valid = self.valid_listed.first().map_or(usize::MAX, |it| it.shards.start);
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
        let found =
            separators::scan(shards, separators, Deadline::within(settings.deadline()?), comm)?;
        let mut all = lacking.into_iter().zip(found);
        all.try_for_each(|((shard, phase, _), starts)| {
            shard.set_scanned(starts, cutting(settings, phase))
        })
        .map_err(Error::on_every_rank)
    }

    pub fn training(&self) -> Vec<Source> {
        let part = |shard: &Shard| Cut::default()..shard.cuts[0];
        self.listed.iter().map(|it| Source::new(it, &self.shards, self.of_items[0], part)).collect()
    }

    pub fn validation(&self) -> Vec<Source> {
        let (listed, part): (_, fn(&Shard) -> _) = match self.valid_listed.is_empty() {
            true => (&self.listed, |shard| shard.cuts[0]..shard.cuts[1]),
            false => (&self.valid_listed, |shard| Cut::default()..shard.end()),
        };
        listed.iter().map(|it| Source::new(it, &self.shards, self.of_items[1], part)).collect()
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
        for listing in self.listed.iter().chain(&self.valid_listed) {
            let shards = self.shards[listing.shards.clone()].iter();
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
        let shards = |listing: &Listing| &self.shards[listing.shards.clone()];
        warn_of("shards with no tokens", self.shards.iter().filter(|shard| shard.tokens == 0));

        let skipped: u64 = self.shards.iter().map(|shard| shard.skipped).sum();
        if skipped > 0 {
            log::info!("leaving out {skipped} manifest line(s) that say _skipme");
        }

        let all = || self.listed.iter().chain(&self.valid_listed).map(shards);
        let with_indexes = all().filter(|shards| shards.iter().any(|shard| shard.index.is_some()));
        let bare = with_indexes.flatten().filter(|shard| shard.format == Format::Raw);
        warn_of("read as raw tokens, unlike others of their source (is an .idx missing?)", bare);

        let mut owners = HashMap::new();
        let training =
            self.listed.iter().flat_map(|it| shards(it).iter().map(|shard| (shard, &it.name)));
        let again = training.filter(|&(shard, name)| {
            owners.insert(shard.file.device_and_inode(), name) == Some(name)
        });
        warn_of("read again under another name in the same source", again.map(|(shard, _)| shard));
        let valid = self.valid_listed.iter().flat_map(shards);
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
fn as_megatron_datasets(listed: Vec<Listing>) -> Result<Vec<Listing>> {
    match (&listed[..], listed.iter().find(|listing| listing.shards.len() > 1)) {
        (_, None) => Ok(listed),
        ([Listing { weight: None, shards, .. }], _) => {
            check_count(shards.len())?;
            let alone = |shard: usize| Listing {
                name: shard.to_string(),
                weight: None,
                shards: shard..shard + 1,
            };
            Ok(shards.clone().map(alone).collect())
        }
        (_, Some(Listing { name, shards, .. })) => Err(Error::settings(format!(
            "under --order megatron a weight belongs to one prefix, but source {name} has {}; give \
             each its own weight, or give no weights to blend them by size",
            shards.len()
        ))),
    }
}
