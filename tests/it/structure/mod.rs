//! The sources keep to the floor plan in `docs/design.md`. The rules are in `rules.rs`.

mod resolve;
mod rules;
mod scan;

use std::collections::BTreeSet;
use std::fs;

use self::rules::faults;
use self::scan::Sources;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn sources() -> Sources {
    let mut sources = Sources::new();
    for folder in ["src", "python/src"] {
        let pattern = format!("{}/{folder}/**/*.rs", glob::Pattern::escape(ROOT));
        for path in glob::glob(&pattern).unwrap().map(Result::unwrap) {
            let name = path.strip_prefix(ROOT).unwrap().display().to_string();
            sources.insert(name, fs::read_to_string(path).unwrap());
        }
    }
    sources
}

/// Adds `code` as the last line of `file`, and gives its place as a fault would.
fn plant(sources: &mut Sources, file: &str, code: &str) -> String {
    let text = sources.get_mut(file).unwrap_or_else(|| panic!("{file} has moved"));
    *text += &format!("{code}\n");
    format!("{file}:{}:", text.lines().count())
}

/// Plants each line of code in its file, and gives the faults that name each.
fn faults_of(lines: &[(&str, &str)]) -> Vec<String> {
    let mut sources = sources();
    let places: Vec<_> = lines.iter().map(|(file, code)| plant(&mut sources, file, code)).collect();
    let faults = faults(&sources);
    let naming =
        |place: &String| faults.iter().filter(|fault| fault.contains(place)).cloned().collect();
    places.iter().map(naming).collect()
}

#[track_caller]
fn assert_named(faults: &BTreeSet<String>, parts: &[&str]) {
    let has_every_part = |fault: &String| parts.iter().all(|part| fault.contains(part));
    assert!(faults.iter().any(has_every_part), "no fault has all of {parts:?}");
}

#[track_caller]
fn assert_rejected(reason: &str, lines: &[(&str, &str)]) {
    for (line, faults) in lines.iter().zip(faults_of(lines)) {
        assert!(faults.contains(reason), "{line:?} gave {faults:?}");
    }
}

#[test]
fn the_sources_keep_to_the_floor_plan() {
    let faults = Vec::from_iter(faults(&sources()));
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn an_import_against_the_layers_is_rejected_however_it_is_written() {
    assert_rejected(
        "not on an earlier layer",
        &[
            ("src/format/mod.rs", "use crate::loader::Loader;"),
            ("src/format/mod.rs", "use crate::{base::Error as _, loader::{Batch as Alias}};"),
            ("src/format/mod.rs", "pub use crate::loader::Step;"),
            ("src/format/mod.rs", "fn inline(_: super::loader::Validation) {}"),
            ("src/format/mod.rs", "fn by_the_root(_: Vec<crate::Loader>) {}"),
            ("src/format/mod.rs", "fn in_a_macro() { assert!(true, \"{}\", crate::Loader::X); }"),
            ("src/format/mod.rs", "#[serde(with = \"crate::loader::Loader\")] struct Quoted;"),
            ("src/format/mod.rs", "mod inner { use super::super::loader::*; }"),
            ("src/base/mod.rs", "use crate::sys::trap_bus_errors;"),
            ("src/comm/mod.rs", "use crate::settings::Settings;"),
        ],
    );
}

#[test]
fn a_plan_that_is_not_pure_is_rejected() {
    assert_rejected(
        "the plan is pure",
        &[
            ("src/plan/mod.rs", "use crate::comm::Comm;"),
            ("src/plan/mod.rs", "use crate::storage;"),
            ("src/plan/mod.rs", "use crate::Format;"),
            ("src/plan/mod.rs", "use crate::catalogue::DataSummary;"),
            ("src/plan/mod.rs", "use crate::read::*;"),
        ],
    );
}

#[test]
fn a_circle_between_two_files_is_rejected_however_it_is_written() {
    let spellings = [
        "use super::permutation::Permutation;",
        "use crate::order::{permutation::{Permutation as Alias}};",
        "use super::permutation::*; fn by_a_glob(_: Permutation) {}",
        "use super::permutation as alias; fn by_a_module(_: alias::Permutation) {}",
        "fn inline(_: self::super::permutation::Permutation) {}",
        "fn in_a_macro() { vec![super::permutation::Permutation::new(); 2]; }",
        "use super::Reexported;",
    ];
    let mut sources = sources();
    plant(&mut sources, "src/order/mod.rs", "pub use permutation::Permutation as Reexported;");
    // `permutation.rs` uses `Key` already.
    let mut places = vec![plant(&mut sources, "src/order/key.rs", spellings[0])];
    for (nth, code) in spellings.iter().enumerate() {
        let file = format!("src/order/planted_{nth}.rs");
        sources.insert(file.clone(), "pub struct Back;\n".into());
        places.push(plant(&mut sources, &file, code));
        plant(&mut sources, "src/order/mod.rs", &format!("mod planted_{nth};"));
        let way_back = format!("use super::planted_{nth}::Back as _;");
        plant(&mut sources, "src/order/permutation.rs", &way_back);
    }

    let faults = faults(&sources);
    for place in places {
        assert_named(&faults, &[&place, "src/order/permutation.rs", "a circle"]);
    }
}

#[test]
fn a_longer_circle_is_rejected_in_each_crate() {
    let mut sources = sources();
    let parents = ["src/read/mod.rs", "src/bin/pretrain_loader/main.rs", "python/src/lib.rs"];
    let mut places = Vec::new();
    for parent in parents {
        let (folder, _) = parent.rsplit_once('/').unwrap();
        places.push(plant(&mut sources, parent, "mod one; mod two; struct Zero(one::One);"));
        sources.insert(format!("{folder}/one.rs"), "pub struct One(super::two::Two);".into());
        sources.insert(format!("{folder}/two.rs"), "pub struct Two(super::Zero);".into());
    }
    let faults = faults(&sources);
    for place in places {
        assert_named(&faults, &[&place, "one.rs:1", "two.rs:1", "a circle"]);
    }
}

#[test]
fn a_file_read_outside_storage_is_rejected() {
    assert_rejected(
        "only storage/ and sys/",
        &[
            ("src/format/mod.rs", "fn read() { std::fs::read(\"a\"); }"),
            ("src/format/mod.rs", "use std::{fs::File as Handle, io};"),
            ("src/format/mod.rs", "fn open() { Handle::open(\"a\"); }"),
            ("src/format/mod.rs", "mod inner { use std::*; type Options = fs::OpenOptions; }"),
            ("src/format/mod.rs", "fn ask(path: &Path) -> bool { path.exists() }"),
            ("src/format/mod.rs", "fn ask(path: &Path) { assert!(path.is_file(), \"none\"); }"),
            ("src/format/mod.rs", "fn ask(paths: Paths) { paths.any(std::path::Path::is_dir); }"),
            ("src/format/mod.rs", "fn table() { csv::ReaderBuilder::new().from_path(\"a\"); }"),
            ("src/format/mod.rs", "fn table() { csv::Reader::from_path(\"a\"); }"),
            ("src/format/mod.rs", "fn glob() { glob::glob(\"*\"); }"),
            ("src/discovery/mod.rs", "fn list() { ::glob::glob(\"*\"); }"),
            ("src/discovery/mod.rs", "fn list(path: &Path) { path.read_dir(); }"),
            ("src/comm/mod.rs", "use std::net::TcpStream;"),
            ("src/prepare/mod.rs", "fn get() { ureq::get(\"a\"); }"),
            ("src/catalogue/mod.rs", "use std::process::{self, Command};"),
            ("src/catalogue/mod.rs", "use tempfile::NamedTempFile;"),
            ("src/loader/mod.rs", "use atomic_write_file::AtomicWriteFile;"),
            ("src/read/mod.rs", "struct Mapped(::memmap2::Mmap);"),
            ("src/bin/pretrain_loader/main.rs", "fn size(path: &Path) { path.metadata(); }"),
            ("python/src/lib.rs", "use std::fs;"),
            ("python/src/lib.rs", "fn ask(path: &Path) { path.metadata().is_ok_and(is_empty); }"),
        ],
    );
}

#[test]
fn mpi_outside_comm_is_rejected() {
    assert_rejected(
        "the mpi crate",
        &[
            ("src/loader/mod.rs", "use mpi::traits::*;"),
            ("src/bin/pretrain_loader/main.rs", "fn start() { mpi::initialize(); }"),
        ],
    );
}

#[test]
fn a_hidden_item_is_rejected() {
    assert_rejected(
        "doc(hidden)",
        &[
            ("src/lib.rs", "#[doc(hidden)] pub mod secrets {}"),
            ("src/lib.rs", "#[doc(hidden)] pub use crate::order::dispatch as deal;"),
            ("src/loader/mod.rs", "impl Loader { #[doc(hidden)] pub fn secret() {} }"),
            ("src/settings/mod.rs", "struct Fields { #[cfg_attr(unix, doc(hidden))] secret: u8 }"),
        ],
    );
}

#[test]
fn a_folder_with_no_layer_is_rejected() {
    let mut sources = sources();
    plant(&mut sources, "src/lib.rs", "mod stray;");
    sources.insert("src/stray.rs".into(), String::new());
    assert!(faults(&sources).contains("src/stray.rs:1: give stray a place in LAYERS"));
}

#[test]
fn tests_comments_and_reexports_break_no_rule() {
    let lines = [
        ("src/order/key.rs", "#[cfg(test)] mod more { use crate::Loader; use std::fs; }"),
        ("src/order/key.rs", "/// [`crate::Loader`] calls `std::fs::read`.\nstruct Documented;"),
        ("src/order/key.rs", "const TEXT: &str = \"crate::Loader, path.exists()\";"),
        ("src/order/key.rs", "pub use super::permutation::Permutation;"),
        ("src/order/key.rs", "fn rows(table: Table) { table.metadata().rows(); }"),
        ("src/loader/mod.rs", "fn down(mpi: crate::comm::Solo) { drop(mpi); }"),
        ("src/storage/mod.rs", "fn allowed(path: &Path) { path.exists(); std::fs::read(path); }"),
    ];
    assert_eq!(faults_of(&lines).concat(), "");
}
