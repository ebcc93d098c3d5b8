//! The library's imports point one way.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// A module may use only those on the lines below its own.
const LAYERS: &[&[&str]] = &[
    &["checkpoint", "preview", "verify"],
    &["batch_sampler", "loader"],
    &["outline"],
    &["schedule"],
    &["layout", "state", "terms", "validation"],
    &["plan", "row"],
    &["dataset"],
    &["prepare"],
    &["cores", "paths"],
    &["comm", "order"],
    &["deadline"],
    &["settings"],
    &["format"],
    &["interrupt", "sys", "text"],
    &["error", "message", "testing"],
];

fn layer_of(module: &str) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module));
    layer.unwrap_or_else(|| panic!("give the module {module} a place in LAYERS"))
}

/// Without comments, whose links may point anywhere, and without the unit tests at its end.
fn code_in(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that follows `prefix`: `a` and `c`, for `prefix{a::b, c}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
    };
    let mut names = Vec::new();
    for (at, _) in code.match_indices(prefix) {
        let rest = &code[at + prefix.len()..];
        names.push(first_name(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(first_name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn imports_point_down_the_layers() {
    let (root, mut homes) = (code_in(&Path::new(SRC).join("lib.rs")), HashMap::new());
    for &module in LAYERS.iter().copied().flatten() {
        let exported = names_after(&format!("pub use crate::{module}::"), &root);
        homes.extend(exported.into_iter().chain([module]).map(|name| (name, module)));
    }
    // A macro is exported at the root, wherever it is written.
    homes.insert("with_token_type", "format");

    let (mut imports, mut upward) = (0, Vec::new());
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(SRC));
    for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let path = file.strip_prefix(SRC).unwrap().with_extension("");
        let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).collect();
        if matches!(parts[..], ["lib"] | ["bin", ..] | [.., "tests"]) {
            continue;
        }
        // In a macro, `$crate` is resolved where that is used.
        let (module, code) = (parts[0], code_in(&file).replace("$crate", ""));
        let mut names = names_after("crate::", &code);
        if matches!(parts[..], [_] | [_, "mod"]) {
            names.extend(names_after("super::", &code));
        }
        imports += names.len();
        for name in names {
            let home = homes.get(name).copied().unwrap_or(name);
            if home != module && layer_of(home) <= layer_of(module) {
                upward.push(format!("{} uses {name}, of {home}", path.display()));
            }
        }
    }
    assert!(imports > 300, "only {imports} imports were found");
    assert!(upward.is_empty(), "these do not point down: {upward:#?}");
}
