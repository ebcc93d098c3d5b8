//! The library's public items, as rustdoc sees them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use public_api::PublicItem;
use serde_json::Value;

use super::assert_nothing_is_lost;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const NOT_PROMISED: &[&str] = &[
    // The lack of a trait.
    "impl !",
    "> !core::",
    // Traits that stable Rust cannot name.
    "core::marker::Freeze",
    "core::marker::UnsafeUnpin",
    // These are there for the binary.
    "clap_builder::",
    "::value_variants",
];

#[test]
#[ignore = "needs a rustdoc whose unstable JSON the public-api crate can read"]
fn every_released_item_has_its_signature_and_traits() {
    let json = rustdoc_json();
    let api = public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build();
    let rustdoc: Value = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();

    let mut today = BTreeSet::new();
    for item in api.unwrap().items() {
        let line = without_private_parts(&item.to_string());
        if NOT_PROMISED.iter().any(|part| line.contains(part)) {
            continue;
        }
        if let Some(members) = closed_members(item, &rustdoc["index"]) {
            today.insert(format!("{line} has exactly [{}]", members.join(", ")));
        }
        today.insert(line);
    }
    assert_nothing_is_lost("rust-items.txt", &today);
}

fn rustdoc_json() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["doc", "--locked", "--no-deps", "--lib"]).current_dir(ROOT);
    cargo.env("RUSTDOC", format!("{ROOT}/.ci/rustdoc-json"));
    // Cargo set these for this test. Build scripts watch them, so all would be built again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    assert!(cargo.status().unwrap().success());
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("doc/pretrain_loader.json")
}

/// Leaves out a tuple struct's private fields, and the private home of a sealing trait.
fn without_private_parts(line: &str) -> String {
    let mut line = line;
    if let Some((name, fields)) = line.split_once('(')
        && line.contains("pub struct ")
        && !fields.contains("pub ")
    {
        line = name;
    }
    let words =
        line.split(' ').map(|word| if word.contains("::sealed::") { "Sealed" } else { word });
    Vec::from_iter(words).join(" ")
}

/// The members of `item`, if a new one would break its users: those who match on all of an enum,
/// write out a struct, or implement a trait.
fn closed_members(item: &PublicItem, index: &Value) -> Option<Vec<String>> {
    let item = &index[item.id().0.to_string()];
    if item["attrs"].as_array()?.contains(&"non_exhaustive".into()) {
        return None;
    }
    let (kind, details) = item["inner"].as_object()?.iter().next()?;
    let ids = match kind.as_str() {
        "enum" => &details["variants"],
        "struct" if details["kind"]["plain"]["has_stripped_fields"] == false => {
            &details["kind"]["plain"]["fields"]
        }
        "struct" if details["kind"] == "unit" => return Some(Vec::new()),
        "trait" => &details["items"],
        _ => return None,
    };

    let mut names = Vec::new();
    for id in ids.as_array()? {
        let member = &index[id.to_string()];
        if member["inner"]["function"]["has_body"] != true {
            names.push(member["name"].as_str()?.to_owned());
        }
    }
    names.sort();
    Some(names)
}
