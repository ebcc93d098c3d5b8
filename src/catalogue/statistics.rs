//! The targets and the documents' lengths of some shards, at a cost that does not grow with them.
//!
//! What `prepare` recorded is used. Anything else is read in at most a few hundred places, evenly
//! spread, which for small data is all of it.

use std::ops::Range;
use std::path::Path;

use super::shard::Shard;
use crate::base::Result;
use crate::base::progress::Heartbeat;
use crate::order::Unit;
use crate::prepare::{LengthCounts, Lengths, Preparation, Statistics};
use crate::storage::{Access, ReadAt};

const PLACES: u64 = 256;
const DOCUMENTS_IN_A_PLACE: u64 = 256;
const MASK_IN_A_PLACE: u64 = 16 << 10;

pub type Described = (Shard, Option<Preparation>);

pub fn statistics_of(shards: &[Described], heartbeat: &Heartbeat) -> Result<Statistics> {
    if shards.iter().any(|(shard, _)| shard.file.is_remote()) {
        heartbeat.expect_round_trips();
    }
    let recorded = |(_, preparation): &Described| preparation.as_ref()?.contents;
    let mut targets = 0;
    let mut unknown = Vec::new();
    for described @ (shard, _) in shards {
        match (recorded(described), &shard.mask) {
            (_, None) => targets += shard.tokens,
            (Some(contents), _) => targets += contents.targets,
            (None, Some(_)) => unknown.push(shard),
        }
    }
    let (estimate, masks_are_sampled) = count_targets(&unknown, heartbeat)?;

    let all: Vec<_> = shards.iter().map(|(shard, _)| shard).collect();
    let recorded: Vec<_> = shards.iter().filter_map(recorded).collect();
    let (lengths, lengths_are_sampled) = match recorded[..] {
        [only] if shards.len() == 1 => (Some(only.lengths), false),
        _ => {
            let longest = recorded.iter().map(|contents| contents.lengths.longest).max();
            measure_lengths(&all, longest.unwrap_or(0), heartbeat)?
        }
    };
    let tokens = all.iter().map(|shard| shard.tokens).sum();
    Ok(Statistics::new(
        targets + estimate,
        tokens,
        lengths,
        masks_are_sampled || lengths_are_sampled,
    ))
}

/// Also says whether that is an estimate.
fn count_targets(masked: &[&Shard], heartbeat: &Heartbeat) -> Result<(u64, bool)> {
    let sizes: Vec<_> = masked.iter().map(|shard| shard.tokens).collect();
    let places = spread(&sizes, MASK_IN_A_PLACE);
    let name = |place: &Place| masked[place.shard].name.display().to_string();
    let counts = heartbeat.map(&places, name, |Place { shard, items }| {
        let shard = masked[*shard];
        let file =
            shard.mask.as_ref().expect("it is masked").open(Path::new(""), Access::Header)?;
        let bytes = shard.mask_bytes_of(items).expect("it is masked");
        let mut stored = vec![0; (bytes.end - bytes.start) as usize];
        file.read_into(bytes.start, &mut stored)?;
        let mut mask = Vec::new();
        shard.mask_entry.decode(&stored, &mut mask);
        Ok(mask.iter().filter(|&&entry| entry != 0).count() as u128)
    })?;
    let all: u64 = sizes.iter().sum();
    let seen = items_in(&places);
    let estimate = counts.iter().sum::<u128>() * u128::from(all) / u128::from(seen.max(1));
    Ok((estimate as u64, seen < all))
}

/// Also says whether they are of a sample. One document is known to have `at_least` tokens.
fn measure_lengths(
    shards: &[&Shard],
    at_least: u64,
    heartbeat: &Heartbeat,
) -> Result<(Option<Lengths>, bool)> {
    let count = |shard: &&Shard| shard.index.as_ref().and(shard.count(Unit::Document));
    let Some(sizes) = shards.iter().map(count).collect::<Option<Vec<_>>>() else {
        return Ok((None, false));
    };
    let places = spread(&sizes, DOCUMENTS_IN_A_PLACE);
    let name = |place: &Place| shards[place.shard].name.display().to_string();
    let found =
        heartbeat.map(&places, name, |place| lengths_in(shards[place.shard], &place.items))?;
    let mut counts = LengthCounts::default();
    found.iter().flatten().for_each(|&length| counts.add(length));
    let longest = found.iter().flatten().max();
    let lengths = longest.map(|&longest| counts.summary(longest.max(at_least)));
    Ok((lengths, items_in(&places) < sizes.iter().sum()))
}

fn lengths_in(shard: &Shard, documents: &Range<u64>) -> Result<Vec<u64>> {
    let (file, index) = shard.index.as_ref().expect("it has documents");
    let file = file.open(Path::new(""), Access::Index)?;
    let edges = (documents.start..=documents.end).map(|nth| index.document_start(&file, nth));
    let edges = edges.collect::<Result<Vec<_>>>()?;
    let lengths = edges.windows(2).map(|pair| pair[1].checked_sub(pair[0]));
    lengths.collect::<Option<_>>().ok_or_else(|| shard.out_of_order(documents.clone()))
}

/// A run of documents or tokens in one shard.
struct Place {
    shard: usize,
    items: Range<u64>,
}

fn items_in(places: &[Place]) -> u64 {
    places.iter().map(|place| place.items.end - place.items.start).sum()
}

/// Runs of up to `len` items, in shards of these `sizes`: all there are, if they are few.
fn spread(sizes: &[u64], len: u64) -> Vec<Place> {
    let runs_in = |size: u64| size.div_ceil(len);
    let all: u64 = sizes.iter().map(|&size| runs_in(size)).sum();
    let taken = all.min(PLACES);
    let mut chosen = (0..taken)
        .map(|nth| (u128::from(nth) * u128::from(all) / u128::from(taken)) as u64)
        .peekable();
    let mut places = Vec::new();
    let mut first = 0;
    for (shard, &size) in sizes.iter().enumerate() {
        while let Some(run) = chosen.next_if(|&run| run < first + runs_in(size)) {
            let start = (run - first) * len;
            places.push(Place { shard, items: start..size.min(start + len) });
        }
        first += runs_in(size);
    }
    places
}
