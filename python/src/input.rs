//! What Python hands over as JSON, read by the core's own declarations.

use pretrain_loader::session::RankSpec;
use pretrain_loader::{Result, State};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::calls::bad_settings;

/// An error names the keyword at fault.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    let mut input = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut input).map_err(|error| {
        // The user wrote no JSON, so a place in it would mislead.
        let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let message = error.to_string();
        bad_settings(message.strip_suffix(&place).unwrap_or(&message))
    })
}

pub fn state(json: &str) -> Result<State> {
    parse(json).map_err(|error| error.context("cannot read the state"))
}

/// From what `Ranks` in `_ranks.py` has found.
pub fn rank_spec(json: &str) -> Result<RankSpec> {
    #[derive(Deserialize)]
    struct Known {
        rank: Option<usize>,
        world_size: Option<usize>,
        world: Option<(usize, usize)>,
    }

    let known: Known = parse(json)?;
    match (known.rank, known.world_size, known.world) {
        (Some(rank), Some(world_size), _) => Ok(RankSpec::DataParallel { rank, world_size }),
        (None, None, Some((rank, world_size))) => Ok(RankSpec::InWorld { rank, world_size }),
        (None, None, None) => RankSpec::from_launcher(),
        _ => Err(bad_settings("only one of rank and world_size is given; give both, or neither")),
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its maps have text for keys")
}
