//! Follows a path through imports, globs and re-exports to what it names.

use super::scan::{Mention, Scan, Segments};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Module(Segments),
    /// An item of the same crate, by the file that defines it.
    Item(String),
    /// A path in another crate, or a local name.
    Foreign(Segments),
}

pub struct Resolver<'a> {
    scan: &'a Scan,
    /// The names that are being looked up, since globs may import each other.
    under_way: Vec<(Segments, String)>,
}

impl<'a> Resolver<'a> {
    pub fn new(scan: &'a Scan) -> Self {
        Self { scan, under_way: Vec::new() }
    }

    /// There may be several, since features choose between items, and a function may have the name
    /// of a module.
    pub fn targets(&mut self, mention: &Mention) -> Vec<Target> {
        self.resolve(&mention.module, &mention.path)
    }

    /// The module from which `mention` takes its item, be it only a re-export there.
    pub fn named_module(&mut self, mention: &Mention) -> Option<Segments> {
        for len in (1..=mention.path.len()).rev() {
            for target in self.resolve(&mention.module, &mention.path[..len]) {
                if let Target::Module(module) = target {
                    return Some(module);
                }
            }
        }
        None
    }

    fn resolve(&mut self, module: &Segments, path: &[String]) -> Vec<Target> {
        let mut targets = self.resolve_first(module, &path[0]);
        for name in &path[1..] {
            // Only a module has members that are defined elsewhere.
            if targets.iter().any(|target| matches!(target, Target::Module(_))) {
                targets.retain(|target| matches!(target, Target::Module(_)));
            }
            targets = targets.into_iter().flat_map(|target| self.member(target, name)).collect();
        }
        targets
    }

    fn resolve_first(&mut self, module: &Segments, name: &str) -> Vec<Target> {
        match name {
            "" => return vec![Target::Foreign(Vec::new())],
            "crate" => return vec![Target::Module(module[..1].to_vec())],
            "self" => return vec![Target::Module(module.clone())],
            _ => {}
        }
        let mut targets = self.look_up(module, name);
        // A module hides a crate of the same name, but a function does not.
        if !targets.iter().any(|target| matches!(target, Target::Module(_))) {
            targets.push(Target::Foreign(vec![name.to_owned()]));
        }
        targets
    }

    fn member(&mut self, owner: Target, name: &str) -> Vec<Target> {
        match owner {
            Target::Item(_) => vec![owner],
            Target::Foreign(path) => vec![Target::Foreign(joined(&path, name))],
            Target::Module(module) => {
                let targets = self.look_up(&module, name);
                if targets.is_empty() {
                    // A macro must have defined it.
                    return vec![Target::Item(self.scan.modules[&module].file.clone())];
                }
                targets
            }
        }
    }

    fn look_up(&mut self, module: &Segments, name: &str) -> Vec<Target> {
        if name == "super" {
            return vec![Target::Module(module[..module.len() - 1].to_vec())];
        }
        let mut targets = Vec::new();
        let child = joined(module, name);
        if self.scan.modules.contains_key(&child) {
            targets.push(Target::Module(child));
        }
        let items = self.scan.modules[module].items.iter().filter(|(item, _)| item == name);
        targets.extend(items.map(|(_, file)| Target::Item(file.clone())));

        let question = (module.clone(), name.to_owned());
        if !self.under_way.contains(&question) {
            self.under_way.push(question);
            targets.extend(self.imported(module, name));
            if targets.is_empty() {
                targets = self.imported_by_globs(module, name);
            }
            self.under_way.pop();
        }
        targets
    }

    fn imported(&mut self, module: &Segments, name: &str) -> Vec<Target> {
        let imports = self.scan.modules[module].imports.iter().filter(|(bound, _)| bound == name);
        imports.flat_map(|(_, path)| self.resolve(module, path)).collect()
    }

    fn imported_by_globs(&mut self, module: &Segments, name: &str) -> Vec<Target> {
        let mut targets = Vec::new();
        for glob in &self.scan.modules[module].globs {
            for source in self.resolve(module, glob) {
                match source {
                    Target::Module(source) => targets.extend(self.look_up(&source, name)),
                    Target::Foreign(source) => targets.push(Target::Foreign(joined(&source, name))),
                    Target::Item(_) => {}
                }
            }
        }
        targets
    }
}

fn joined(path: &[String], name: &str) -> Segments {
    [path, &[name.to_owned()]].concat()
}
