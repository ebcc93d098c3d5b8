//! The rules of the floor plan, and the search for what breaks them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::resolve::{Resolver, Target};
use super::scan::{Mention, MethodCall, Scan, Sources};

/// A folder under `src/` may import only the folders on earlier lines.
const LAYERS: &[&[&str]] = &[
    &["base", "sys"],
    &["order", "storage"],
    &["settings", "comm", "format"],
    &["plan", "discovery"],
    &["layout", "prepare"],
    &["catalogue"],
    &["read"],
    &["loader"],
    &["tools", "session"],
];

/// The plan is a pure function of settings and lengths.
const NOT_FOR_THE_PLAN: &[&str] = &["comm", "storage", "format", "catalogue", "read"];

const MAY_USE_MPI: &[&str] = &["src/comm/", "src/sys/"];

const MAY_USE_FILES: &[&str] = &[
    "src/storage/",
    "src/sys/",
    // It writes `--trace`.
    "src/bin/pretrain_loader/trace.rs",
    // It writes `plan`'s picture.
    "src/bin/pretrain_loader/plan/chart.rs",
    // It reads its own use of memory and disk from /proc.
    "src/bin/pretrain_loader/bench.rs",
];

/// These, and all that is in them, reach files or the network.
const FILE_ACCESS: &[&str] = &[
    "std::fs",
    "std::net",
    "std::os::unix::fs",
    "std::os::unix::net",
    "std::process::Command",
    "atomic_write_file",
    "csv::Reader::from_path",
    "csv::ReaderBuilder::from_path",
    "csv::Writer::from_path",
    "csv::WriterBuilder::from_path",
    "glob::glob",
    "glob::glob_with",
    "memmap2",
    "nix::dir",
    "nix::fcntl",
    "nix::sys::stat",
    "nix::sys::statfs",
    "nix::sys::statvfs",
    "object_store",
    "reqwest",
    "tempfile",
    "tokio",
    "ureq",
    "walkdir",
];

/// The methods of `Path` that ask the file system. Types are not known here, so any method that has
/// one of these names and no argument counts.
const PATH_QUERIES: &[&str] = &[
    "canonicalize",
    "exists",
    "is_dir",
    "is_file",
    "is_symlink",
    "metadata",
    "read_dir",
    "read_link",
    "symlink_metadata",
    "try_exists",
];

const ONLY_STORAGE: &str = "only storage/ and sys/ may touch files or the network";

/// For each file, the files whose items it uses, each with the first such use.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<String, &'a Mention>>;

/// A line for each broken rule, which begins `file:line:`.
pub fn faults(sources: &Sources) -> BTreeSet<String> {
    let scan = Scan::of(sources);
    let mut resolver = Resolver::new(&scan);
    let mut faults = BTreeSet::new();
    let mut graph = Graph::new();

    for mention in &scan.mentions {
        let mut reasons = Vec::new();
        let targets = resolver.targets(mention);
        for target in &targets {
            match target {
                Target::Module(_) => {}
                Target::Item(home) => {
                    reasons.extend(against_the_layers(&mention.file, home));
                    if !mention.is_reexport && *home != mention.file {
                        let edges = graph.entry(&mention.file).or_default();
                        edges.entry(home.clone()).or_insert(mention);
                    }
                }
                Target::Foreign(path) => reasons.extend(out_of_bounds(&mention.file, path)),
            }
        }
        if let Some(module) = resolver.named_module(mention) {
            reasons.extend(against_the_layers(&mention.file, &scan.modules[&module].file));
        }
        faults.extend(reasons.iter().map(|reason| format!("{}: {reason}", described(mention))));
    }

    for call in &scan.method_calls {
        if touches_files(call) && !is_in(&call.file, MAY_USE_FILES) {
            faults.insert(format!("{}:{}: .{}(): {ONLY_STORAGE}", call.file, call.line, call.name));
        }
    }
    for (file, line) in &scan.hidden {
        faults.insert(format!("{file}:{line}: doc(hidden): make it public or private"));
    }
    for module in scan.modules.values() {
        if let Some(folder) = folder_of(&module.file)
            && layer_of(folder).is_none()
        {
            faults.insert(format!("{}:1: give {folder} a place in LAYERS", module.file));
        }
    }
    faults.extend(circles(&graph));
    faults
}

fn described(mention: &Mention) -> String {
    format!("{}:{}: {}", mention.file, mention.line, mention.path.join("::"))
}

fn is_in(file: &str, places: &[&str]) -> bool {
    places.iter().any(|place| file.starts_with(place))
}

/// `None` for the library's root, the binary and the Python binding, which may import any layer.
fn folder_of(file: &str) -> Option<&str> {
    let folder = file.strip_prefix("src/")?.split(['/', '.']).next()?;
    (folder != "lib" && folder != "bin").then_some(folder)
}

fn layer_of(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

fn against_the_layers(file: &str, imported_file: &str) -> Option<String> {
    let user = folder_of(file)?;
    let used = folder_of(imported_file)?;
    if user == "plan" && NOT_FOR_THE_PLAN.contains(&used) {
        return Some(format!("the plan is pure, and may not import {used}/"));
    }
    if user != used && layer_of(used)? >= layer_of(user)? {
        return Some(format!("{user}/ may not import {used}/, which is not on an earlier layer"));
    }
    None
}

fn out_of_bounds(file: &str, path: &[String]) -> Option<String> {
    let names: Vec<_> = path.iter().map(String::as_str).collect();
    let is_file_access = match names[..] {
        // A name on its own is a variable.
        [_] => false,
        ["mpi", ..] if !is_in(file, MAY_USE_MPI) => {
            return Some("only comm/ and sys/ may use the mpi crate".to_owned());
        }
        ["std", "path", _, method] => PATH_QUERIES.contains(&method),
        _ => {
            FILE_ACCESS.iter().any(|prefix| names.starts_with(&Vec::from_iter(prefix.split("::"))))
        }
    };
    (is_file_access && !is_in(file, MAY_USE_FILES)).then(|| ONLY_STORAGE.to_owned())
}

fn touches_files(call: &MethodCall) -> bool {
    match call.name.as_str() {
        "from_path" => true,
        // Many types have a `metadata`, but only that of a path or a file can fail.
        "metadata" if !call.may_give_a_result => false,
        name => !call.has_arguments && PATH_QUERIES.contains(&name),
    }
}

/// The shortest circle through each file that is on one.
fn circles(graph: &Graph) -> Vec<String> {
    let mut circles = Vec::new();
    for start in graph.keys() {
        let Some(mut circle) = shortest_circle(graph, start) else { continue };
        // So that the same circle reads the same from whichever file it was found.
        let first = (0..circle.len()).min_by_key(|&place| &circle[place].file).unwrap();
        circle.rotate_left(first);
        let steps: Vec<_> = circle.into_iter().map(described).collect();
        circles.push(format!("{}: a circle of imports", steps.join(" -> ")));
    }
    circles
}

fn shortest_circle<'a>(graph: &Graph<'a>, start: &str) -> Option<Vec<&'a Mention>> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(start, Vec::new())]);
    while let Some((file, route)) = queue.pop_front() {
        for (next, &mention) in graph.get(file).into_iter().flatten() {
            let longer = [&route[..], &[mention]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                queue.push_back((next, longer));
            }
        }
    }
    None
}
