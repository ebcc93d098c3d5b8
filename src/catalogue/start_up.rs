//! Making the catalogue, together with the other ranks.

use super::cache::copies;
use super::headers::{Headers, read_headers};
use super::inputs::SourceInputs;
use super::shard::{CutRules, Shard};
use super::sources::{Catalogue, NamedSource};
use super::{checks, document_scan, prepared};
use crate::base::{Error, Result};
use crate::comm::{self, Comm};
use crate::order::packing::Items;
use crate::settings::{Phase, Settings, check_count};

impl Catalogue {
    /// Every rank must call this. It [reads the headers](read_headers).
    pub fn share(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let headers = read_headers(settings, |phase| CutRules::of(settings, phase), comm)?;
        let catalogue = comm::settle(comm, Self::new(headers, settings))?;
        prepared::check_provenance(&catalogue, settings, comm)?;
        if catalogue.read_here {
            checks::warn_of_likely_slips(&catalogue);
        }
        Ok(catalogue)
    }

    fn new(headers: Headers, settings: &Settings) -> Result<Self> {
        let shards = headers.shards.into_iter().collect::<Result<_>>()?;
        let mut named_sources = named_for(Phase::Training, &headers.sources);
        if settings.order.rules().has_source_per_shard {
            named_sources = with_source_per_shard(named_sources)?;
        }
        let mut catalogue = Self {
            shards,
            named_sources,
            named_valid_sources: named_for(Phase::Validation, &headers.sources),
            training: Vec::new(),
            validation: Vec::new(),
            read_here: headers.read_here,
        };
        if catalogue.read_here {
            checks::check_separators_fit(&catalogue.shards, settings)?;
            checks::check_fields_alike(&catalogue)?;
            checks::check_bad_records(&catalogue.shards, settings)?;
        }
        catalogue.cut_sources(settings);
        Ok(catalogue)
    }

    /// Every rank must call this. It does nothing but under `--fetch whole`.
    pub fn copy_objects(&mut self, settings: &Settings, comm: &dyn Comm) -> Result<()> {
        copies::copy_objects(&mut self.shards, settings, comm)
    }

    /// Every rank must call this, with the same data. Where `needed_by` gives a setting that must
    /// know the documents of a shard with no index, they are found by their separators.
    pub fn find_documents(
        &mut self,
        settings: &Settings,
        needed_by: impl Fn(Phase) -> Option<&'static str>,
        comm: &dyn Comm,
    ) -> Result<()> {
        let mut to_scan = Vec::new();
        let phases = [
            (Phase::Training, &self.named_sources),
            (Phase::Validation, &self.named_valid_sources),
        ];
        for (phase, sources) in phases {
            let Some(setting) = needed_by(phase) else { continue };
            for number in sources.iter().flat_map(|source| source.shards.clone()) {
                if self.shards[number].index.is_none() {
                    check_can_scan(&self.shards[number], setting, phase, settings)?;
                    to_scan.push((number, phase));
                }
            }
        }
        let Some(separators) = settings.separators().filter(|_| !to_scan.is_empty()) else {
            return Ok(());
        };

        let shards = to_scan.iter().map(|&(number, _)| self.shards[number].clone()).collect();
        let found = document_scan::scan(shards, separators, settings, comm)?;
        for ((number, phase), starts) in to_scan.into_iter().zip(found) {
            let rules = CutRules::of(settings, phase);
            self.shards[number].set_scanned(starts, rules).map_err(Error::on_every_rank)?;
        }
        self.cut_sources(settings);
        Ok(())
    }
}

fn named_for(phase: Phase, sources: &[SourceInputs]) -> Vec<NamedSource> {
    let mut named = Vec::new();
    let mut first_shard = 0;
    for source in sources {
        let shards = first_shard..first_shard + source.shards.len();
        first_shard = shards.end;
        if source.phase == phase {
            let not_tokens = source.not_tokens.clone().into();
            named.push(NamedSource {
                name: source.name.clone(),
                weight: source.weight,
                shards,
                not_tokens,
            });
        }
    }
    named
}

/// To Megatron each prefix is a dataset of its own.
fn with_source_per_shard(sources: Vec<NamedSource>) -> Result<Vec<NamedSource>> {
    let Some(several) = sources.iter().find(|source| source.shards.len() > 1) else {
        return Ok(sources);
    };
    if sources.len() > 1 || several.weight.is_some() {
        return Err(Error::settings(format!(
            "under --order megatron a weight belongs to one prefix, but source {} has {}; give \
             each its own weight, or give no weights to blend them by size",
            several.name,
            several.shards.len()
        )));
    }
    check_count(several.shards.len())?;
    let alone = |shard: usize| NamedSource {
        name: shard.to_string(),
        weight: None,
        shards: shard..shard + 1,
        not_tokens: several.not_tokens.clone(),
    };
    Ok(several.shards.clone().map(alone).collect())
}

/// Checks that the documents of `shard`, which `setting` needs, can be found by reading it.
fn check_can_scan(shard: &Shard, setting: &str, phase: Phase, settings: &Settings) -> Result<()> {
    let fix = if settings.packing_rules(phase).items == Some(Items::StoredSequences) {
        "use --order shuffle"
    } else if settings.separators().is_none() {
        "give --eod-token or --bos-token"
    } else {
        return Ok(());
    };
    let path = shard.name.display();
    let problem =
        format!("{setting} needs to know where documents begin, but {path} has no index; {fix}");
    Err(Error::settings(problem).on_every_rank())
}
