//! The peers' own files and answers. `PRETRAIN_LOADER_FIXTURES` names the folder that holds them,
//! by default `../shared/fixtures`.

use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn fixtures() -> PathBuf {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/fixtures");
    std::path::absolute(std::env::var("PRETRAIN_LOADER_FIXTURES").unwrap_or(default.into()))
        .unwrap()
}

pub fn fixture_json(name: &str) -> Value {
    serde_json::from_slice(
        &std::fs::read(fixtures().join(name))
            .expect("the fixtures are missing; set PRETRAIN_LOADER_FIXTURES"),
    )
    .unwrap()
}

/// How the fixtures sum up a long list.
pub fn sha256_u32(numbers: impl IntoIterator<Item = i64>) -> String {
    let numbers: Vec<_> = numbers.into_iter().map(|number| (number as u32).to_le_bytes()).collect();
    format!("{:x}", Sha256::digest(numbers.as_flattened()))
}
