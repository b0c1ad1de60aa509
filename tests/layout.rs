//! Keeps the source free of import cycles, so that each module can be read, tested and changed after those below it.
//!
//! Every `use` and every path that starts with `crate`, `super` or `self` counts, except in `#[cfg(test)]` code. A
//! parent's re-export is no import of its own: a name that is reached through one counts for the child that has it.
#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path, from the crate's root.
type Path = Vec<String>;
/// For each child of one module, the siblings that it refers to.
type Graph = BTreeMap<String, BTreeSet<String>>;
/// Gives the text of a file under `src`, if there is one.
type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

struct Reference {
    /// The module in which it is written.
    from: Path,
    to: Path,
    /// The name that a `use` gives it there.
    imported_as: Option<String>,
}

#[derive(Default)]
struct Source {
    modules: BTreeSet<Path>,
    references: Vec<Reference>,
}

impl Source {
    fn read(read_file: ReadFile<'_>) -> Self {
        let mut source = Self::default();
        source.scan(read_file("lib.rs").unwrap().parse().unwrap(), &[], read_file);
        source
    }

    fn scan(&mut self, stream: TokenStream, module: &[String], read_file: ReadFile<'_>) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let mut rest = tokens.as_slice();
        while let [token, after @ ..] = rest {
            rest = match (token, after) {
                (TokenTree::Punct(_), [TokenTree::Group(attribute), item @ ..])
                    if is(token, "#") && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    skip_item(item)
                }
                (_, [TokenTree::Ident(name), body, after @ ..]) if is(token, "mod") => {
                    self.scan_module([module, &[name.to_string()]].concat(), body, read_file);
                    after
                }
                _ if is(token, "use") => self.scan_path(after, Vec::new(), module, true),
                _ if ["crate", "super", "self"].iter().any(|root| is(token, root)) => {
                    self.scan_path(rest, Vec::new(), module, false)
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module, read_file);
                    after
                }
                _ => after,
            };
        }
    }

    fn scan_module(&mut self, module: Path, body: &TokenTree, read_file: ReadFile<'_>) {
        let stream = match body {
            TokenTree::Group(inline) => inline.stream(),
            _ => {
                let stem = module.join("/");
                let text = read_file(&format!("{stem}.rs")).or_else(|| read_file(&format!("{stem}/mod.rs")));
                text.unwrap_or_else(|| panic!("module {stem} has no file")).parse().unwrap()
            }
        };
        self.scan(stream, &module, read_file);
        self.modules.insert(module);
    }

    /// Records the path, or the tree of paths, that `tokens` start with. Returns the tokens after it.
    fn scan_path<'t>(
        &mut self,
        mut tokens: &'t [TokenTree],
        mut written: Path,
        module: &[String],
        is_use: bool,
    ) -> &'t [TokenTree] {
        while let [TokenTree::Ident(segment), after @ ..] = tokens {
            written.push(segment.to_string());
            tokens = after;
            match after {
                [first, second, after @ ..] if is(first, ":") && is(second, ":") => tokens = after,
                _ => break,
            }
        }
        let name = match tokens {
            [TokenTree::Group(branches), after @ ..] if is_use => {
                let branches: Vec<TokenTree> = branches.stream().into_iter().collect();
                for branch in branches.split(|token| is(token, ",")).filter(|branch| !branch.is_empty()) {
                    self.scan_path(branch, written.clone(), module, true);
                }
                return after;
            }
            [keyword, alias, ..] if is(keyword, "as") => Some(alias.to_string()),
            _ => written.last().cloned(),
        };
        let imported_as = if is_use { name } else { None };
        self.references.push(Reference { from: module.to_vec(), to: absolute(module, written), imported_as });
        tokens
    }

    fn imports_among_children_of(&self, parent: &[&str]) -> Graph {
        let parent: Path = parent.iter().map(ToString::to_string).collect();
        let name_in = |path: &Path| path.strip_prefix(parent.as_slice())?.first().cloned();
        let mut graph: Graph = self.modules.iter().filter_map(name_in).map(|child| (child, BTreeSet::new())).collect();
        assert!(!graph.is_empty(), "{parent:?} has no modules");

        let mut child_with: BTreeMap<String, String> = graph.keys().map(|name| (name.clone(), name.clone())).collect();
        for reference in self.references.iter().filter(|reference| reference.from == parent) {
            if let (Some(name), Some(child)) = (&reference.imported_as, name_in(&reference.to))
                && graph.contains_key(&child)
            {
                child_with.entry(name.clone()).or_insert(child);
            }
        }
        for reference in &self.references {
            if let (Some(from), Some(name)) = (name_in(&reference.from), name_in(&reference.to))
                && let Some(to) = child_with.get(&name)
                && *to != from
            {
                graph.entry(from).or_default().insert(to.clone());
            }
        }
        graph
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// The tokens after the first item, which ends with a semicolon or a block.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_block =
        |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let end = tokens.iter().position(|token| is(token, ";") || is_block(token));
    end.map_or(&[], |end| &tokens[end + 1..])
}

/// A path into another crate comes out as one under `module`, where it names no module of ours.
fn absolute(module: &[String], written: Path) -> Path {
    let mut path = module.to_vec();
    for segment in written {
        match segment.as_str() {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            _ => path.push(segment),
        }
    }
    path
}

/// One cycle, as `a -> b -> a`.
fn find_cycle(graph: &Graph) -> Option<String> {
    // Once every module that leads nowhere is gone, any walk through the rest comes back on itself.
    let mut rest = graph.clone();
    while let Some(leaf) = rest.iter().find(|(_, imports)| imports.is_empty()).map(|(name, _)| name.clone()) {
        rest.remove(&leaf);
        for imports in rest.values_mut() {
            imports.remove(&leaf);
        }
    }
    let mut walk = vec![rest.keys().next()?.as_str()];
    loop {
        let next = rest[*walk.last()?].first()?.as_str();
        if let Some(start) = walk.iter().position(|name| *name == next) {
            return Some(format!("{} -> {next}", walk[start..].join(" -> ")));
        }
        walk.push(next);
    }
}

#[track_caller]
fn assert_no_cycle_in(parent: &[&str]) {
    let source = Source::read(&|file| fs::read_to_string(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR"))).ok());
    if let Some(cycle) = find_cycle(&source.imports_among_children_of(parent)) {
        panic!("an import cycle in src/{}: {cycle}; move what they share below them", parent.join("/"));
    }
}

#[test]
fn the_top_level_modules_have_no_cycle() {
    assert_no_cycle_in(&[]);
}

#[test]
fn cluster_has_no_cycle() {
    assert_no_cycle_in(&["cluster"]);
}

#[test]
fn policy_has_no_cycle() {
    assert_no_cycle_in(&["policy"]);
}

#[test]
fn convert_has_no_cycle() {
    assert_no_cycle_in(&["convert"]);
}

#[test]
fn controller_has_no_cycle() {
    assert_no_cycle_in(&["controller"]);
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    // `a` imports `b`, which imports `c`. Each case is the text of `c`.
    let cases = [
        ("", false),
        ("use super::a::A;", true),
        ("use crate::{other::X, top::{a::{self, A}, c::C}};", true),
        ("use super::Exported;", true),
        ("fn f() { println!(\"{}\", crate::top::a::f()); }", true),
        ("mod inner { use super::super::a; }", true),
        ("#[cfg(test)] mod tests; use super::a::A;", true),
        ("mod inner { use super::a; }", false),
        ("use super::OfParent;", false),
        ("use other::a::A;", false),
        ("#[cfg(test)] use super::a::A;", false),
        ("#[cfg(test)] mod tests { use crate::top::a::A; }", false),
        ("/// See [`super::a`].\nconst TEXT: &str = \"crate::top::a\";", false),
    ];
    for (text, has_cycle) in cases {
        let files = BTreeMap::from([
            ("lib.rs", "mod top;"),
            ("top/mod.rs", "mod a; mod b; mod c; pub use a::A as Exported; pub use c::C; struct OfParent;"),
            ("top/a.rs", "use super::b::B;"),
            ("top/b/mod.rs", "mod deep;"),
            ("top/b/deep.rs", "use crate::top::c::C;"),
            ("top/c.rs", text),
        ]);
        let source = Source::read(&|file| files.get(file).map(ToString::to_string));
        let cycle = find_cycle(&source.imports_among_children_of(&["top"]));
        assert_eq!(cycle.as_deref(), has_cycle.then_some("a -> b -> c -> a"), "{text}");
    }
}
