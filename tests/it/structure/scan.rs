//! Reads the crates' sources into what each module defines, imports and mentions.
//!
//! Code under `#[cfg(test)]` is left out. A `use` inside a function counts for its whole module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, LineColumn, Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Ident, ImplItem, Item, ItemMod, Meta, UseTree, Visibility};

/// Each file's text, by its path from the repository's root.
pub type Sources = BTreeMap<String, String>;

/// The names in a path. A module's path begins with the root file of its crate, and a path that is
/// written with a leading `::` begins with an empty name.
pub type Segments = Vec<String>;

const CRATE_ROOTS: [&str; 3] =
    ["src/lib.rs", "src/bin/pretrain_loader/main.rs", "python/src/lib.rs"];

/// How their names begin.
const METHODS_OF_RESULT: &[&str] =
    &["and", "err", "expect", "into_iter", "is_err", "is_ok", "map", "ok", "or", "unwrap"];

#[derive(Default)]
pub struct Module {
    pub file: String,
    /// Each item's name, and the file that defines it.
    pub items: Vec<(String, String)>,
    /// Each name that a `use` binds, and the path that it stands for.
    pub imports: Vec<(String, Segments)>,
    pub globs: Vec<Segments>,
}

/// A path as it is written.
pub struct Mention {
    pub file: String,
    pub line: usize,
    pub module: Segments,
    pub path: Segments,
    pub is_reexport: bool,
}

pub struct MethodCall {
    pub file: String,
    pub line: usize,
    pub name: String,
    pub has_arguments: bool,
    /// False if it is used as a `Result` would not be: for a field, say, or as an argument.
    pub may_give_a_result: bool,
}

#[derive(Default)]
pub struct Scan {
    pub modules: BTreeMap<Segments, Module>,
    pub mentions: Vec<Mention>,
    pub method_calls: Vec<MethodCall>,
    /// The file and line of each `doc(hidden)`.
    pub hidden: Vec<(String, usize)>,
}

impl Scan {
    pub fn of(sources: &Sources) -> Self {
        let mut scan = Self::default();
        for root in CRATE_ROOTS {
            scan.add_file(sources, root, vec![root.to_owned()]);
        }
        scan
    }

    fn add_file(&mut self, sources: &Sources, file: &str, module: Segments) {
        let syntax =
            syn::parse_file(&sources[file]).unwrap_or_else(|cause| panic!("{file}: {cause}"));
        if is_for_tests(&syntax.attrs) {
            return;
        }
        let mut scanner =
            Scanner { scan: self, sources, file, module, plain_calls: BTreeSet::new() };
        scanner.module().file = file.to_owned();
        scanner.visit_file(&syntax);
    }
}

struct Scanner<'a> {
    scan: &'a mut Scan,
    sources: &'a Sources,
    file: &'a str,
    module: Segments,
    /// The method calls that give no `Result`, to judge by their use.
    plain_calls: BTreeSet<LineColumn>,
}

impl Scanner<'_> {
    fn module(&mut self) -> &mut Module {
        self.scan.modules.entry(self.module.clone()).or_default()
    }

    fn define(&mut self, name: &Ident) {
        let item = (name.to_string(), self.file.to_owned());
        self.module().items.push(item);
    }

    fn mention(&mut self, path: Segments, line: usize, is_reexport: bool) {
        let file = self.file.to_owned();
        let module = self.module.clone();
        self.scan.mentions.push(Mention { file, line, module, path, is_reexport });
    }

    fn call(&mut self, method: &Ident, has_arguments: bool) {
        self.scan.method_calls.push(MethodCall {
            file: self.file.to_owned(),
            line: line_of(method),
            name: method.to_string(),
            has_arguments,
            may_give_a_result: !self.plain_calls.contains(&method.span().start()),
        });
    }

    fn note_plain_value(&mut self, value: &Expr) {
        if let Expr::MethodCall(call) = value {
            self.plain_calls.insert(call.method.span().start());
        }
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.import(path.clone(), branch, is_reexport);
                }
                return;
            }
            UseTree::Glob(glob) => {
                self.module().globs.push(path.clone());
                return self.mention(path, glob.star_token.spans[0].start().line, is_reexport);
            }
        };
        if name != "self" {
            path.push(name.to_string());
        }
        let bound = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        // To re-export one function of `std` is as good as to wrap it. A type brings its methods.
        let is_function = path.len() > 2 && name.to_string().starts_with(char::is_lowercase);
        if is_reexport && is_function && path.starts_with(&["std".into(), "fs".into()]) {
            let item = (bound, self.file.to_owned());
            self.module().items.push(item);
        } else {
            self.module().imports.push((bound, path.clone()));
        }
        self.mention(path, line_of(name), is_reexport);
    }

    fn add_module(&mut self, declaration: &ItemMod) {
        let mut child = self.module.clone();
        child.push(declaration.ident.to_string());
        if declaration.content.is_some() {
            let parent = std::mem::replace(&mut self.module, child);
            self.module().file = self.file.to_owned();
            visit::visit_item_mod(self, declaration);
            self.module = parent;
            return;
        }
        visit::visit_item_mod(self, declaration);
        for file in self.files_of(declaration) {
            self.scan.add_file(self.sources, &file, child.clone());
        }
    }

    /// There are two where a feature chooses between them with `path`.
    fn files_of(&self, declaration: &ItemMod) -> Vec<String> {
        let root_folder = Path::new(&self.module[0]).parent().unwrap();
        let usual =
            root_folder.join(self.module[1..].join("/")).join(declaration.ident.to_string());
        let mut paths = vec![usual.with_extension("rs"), usual.join("mod.rs")];
        for attribute in &declaration.attrs {
            let strings = strings_in(attribute);
            paths.extend(strings.iter().map(|name| Path::new(self.file).with_file_name(name)));
        }

        let mut files: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        files.retain(|file| self.sources.contains_key(file));
        assert!(!files.is_empty(), "{}: no file for `mod {}`", self.file, declaration.ident);
        files
    }

    /// Finds paths and calls in a macro's or an attribute's tokens, which need not be Rust.
    fn scan_tokens(&mut self, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut at = 0;
        while at < tokens.len() {
            at += match &tokens[at..] {
                [TokenTree::Ident(name), TokenTree::Group(group), ..] if name == "doc" => {
                    self.note_if_hidden(name, group.stream());
                    2
                }
                [TokenTree::Punct(dot), TokenTree::Punct(_), ..]
                    if dot.spacing() == Spacing::Joint =>
                {
                    2
                }
                [TokenTree::Punct(dot), TokenTree::Ident(member), rest @ ..]
                    if dot.as_char() == '.' =>
                {
                    if let [TokenTree::Group(arguments), ..] = rest
                        && arguments.delimiter() == Delimiter::Parenthesis
                    {
                        self.call(member, !arguments.stream().is_empty());
                    }
                    2
                }
                [TokenTree::Ident(first), rest @ ..] => {
                    let path = path_from(first, rest);
                    let token_count = 3 * path.len() - 2;
                    self.mention(path, line_of(first), false);
                    token_count
                }
                [TokenTree::Group(group), ..] => {
                    self.scan_tokens(group.stream());
                    1
                }
                _ => 1,
            };
        }
    }

    fn note_if_hidden(&mut self, doc: &Ident, arguments: TokenStream) {
        if arguments.into_iter().any(|token| token.to_string() == "hidden") {
            self.scan.hidden.push((self.file.to_owned(), line_of(doc)));
        }
    }
}

impl Visit<'_> for Scanner<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = attributes_and_name(item);
        if is_for_tests(attributes) {
            return;
        }
        if let Some(name) = name {
            self.define(name);
        }
        match item {
            Item::Mod(declaration) => return self.add_module(declaration),
            Item::Use(import) => {
                let is_reexport = !matches!(import.vis, Visibility::Inherited);
                let start = Vec::from_iter(import.leading_colon.as_ref().map(|_| String::new()));
                self.import(start, &import.tree, is_reexport);
            }
            Item::ExternCrate(import) => {
                let path = vec![import.ident.to_string()];
                self.mention(path, line_of(&import.ident), false);
            }
            _ => {}
        }
        // An exported macro lives at the crate's root, wherever it is written.
        if attributes.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            let root = self.scan.modules.get_mut(&self.module[..1]).unwrap();
            root.items.push((name.unwrap().to_string(), self.file.to_owned()));
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    /// The path in `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let mut names = Vec::from_iter(path.leading_colon.as_ref().map(|_| String::new()));
        names.extend(path.segments.iter().map(|segment| segment.ident.to_string()));
        self.mention(names, line_of(&path.segments[0].ident), false);
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.call(&call.method, !call.args.is_empty());
        let method = call.method.to_string();
        if !METHODS_OF_RESULT.iter().any(|start| method.starts_with(start)) {
            self.note_plain_value(&call.receiver);
        }
        for argument in &call.args {
            self.note_plain_value(argument);
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_expr_field(&mut self, field: &syn::ExprField) {
        self.note_plain_value(&field.base);
        visit::visit_expr_field(self, field);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        match call.parse_body_with(syn::Block::parse_within) {
            Ok(statements) => statements.iter().for_each(|statement| self.visit_stmt(statement)),
            Err(_) => self.scan_tokens(call.tokens.clone()),
        }
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        let Meta::List(list) = &attribute.meta else { return };
        let name = &list.path.segments[0].ident;
        if name == "doc" {
            return self.note_if_hidden(name, list.tokens.clone());
        }
        // A feature's name or a lint's is no path.
        if name == "cfg" || name == "allow" || name == "expect" {
            return;
        }
        self.scan_tokens(list.tokens.clone());
        // Serde takes its paths as strings.
        if name == "serde" {
            for string in strings_in(attribute) {
                self.mention(string.split("::").map(str::to_owned).collect(), line_of(name), false);
            }
        }
    }
}

fn line_of(name: &Ident) -> usize {
    name.span().start().line
}

/// The path that begins with `first`, and goes on for as long as `rest` has `::name`.
fn path_from(first: &Ident, mut rest: &[TokenTree]) -> Segments {
    let mut path = vec![first.to_string()];
    while let [TokenTree::Punct(left), TokenTree::Punct(right), TokenTree::Ident(name), after @ ..] =
        rest
        && [left.as_char(), right.as_char()] == [':', ':']
    {
        path.push(name.to_string());
        rest = after;
    }
    path
}

fn strings_in(attribute: &Attribute) -> Vec<String> {
    match &attribute.meta {
        Meta::List(list) => {
            let tokens = list.tokens.clone().into_iter();
            let strings = tokens.filter_map(|token| syn::parse2::<syn::LitStr>(token.into()).ok());
            strings.map(|string| string.value()).collect()
        }
        Meta::NameValue(pair) if pair.path.is_ident("path") => match &pair.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(string), .. }) => vec![string.value()],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let Meta::List(list) = &attribute.meta else { return false };
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}
