//! The layers of `src/`, as docs/architecture.md describes them.

use std::{collections::BTreeSet, fs, path::Path};

use syn::{UseTree, visit::Visit};

/// From the lowest to the highest. A module may import only from lower layers, so there is no
/// cycle.
const LAYERS: &[&[&str]] = &[
    &["digest", "intern", "text", "time"],
    &["api"],
    &["policy"],
    &["ledger", "settings"],
    &["model"],
    &["decode", "state"],
    &["index"],
    &["staleness"],
    &["planner"],
    &["status"],
    &["controller"],
    &["client"],
    &["executor"],
    &["operator", "plugin"],
];

/// The lowest layer that may use [`IO_PATHS`].
const FIRST_IO_MODULE: &str = "client";
const IO_PATHS: &[&str] = &[
    "tokio",
    "http",
    "kube::Api",
    "kube::Client",
    "kube::api",
    "kube::client",
    "kube::runtime",
    "std::fs",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::time::Instant",
    "std::time::SystemTime",
    "Timestamp::now",
];

/// Collects every path in a file, with the groups of `use` declarations expanded.
struct PathCollector {
    /// How many `super::` lead from the current module to the crate's root.
    depth: usize,
    paths: BTreeSet<String>,
}

impl PathCollector {
    fn add_path(&mut self, path: &str) {
        let root_prefix = "super::".repeat(self.depth);
        self.paths.insert(match path.strip_prefix(&root_prefix) {
            Some(rest) => format!("crate::{rest}"),
            None => path.to_owned(),
        });
    }

    fn add_use_tree(&mut self, prefix: &str, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => {
                self.add_use_tree(&format!("{prefix}{}::", path.ident), &path.tree)
            }
            UseTree::Name(name) => self.add_path(&format!("{prefix}{}", name.ident)),
            UseTree::Rename(rename) => self.add_path(&format!("{prefix}{}", rename.ident)),
            UseTree::Glob(_) => self.add_path(&format!("{prefix}*")),
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use_tree(prefix, item);
                }
            }
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree("", &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        self.add_path(&segments.join("::"));
        syn::visit::visit_path(self, path);
    }

    /// Unit tests may use any layer.
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            self.depth += 1;
            syn::visit::visit_item_mod(self, module);
            self.depth -= 1;
        }
    }
}

/// The paths in the module at `location`, which is a file or a directory at `depth` below the root.
fn collect_paths(location: &Path, depth: usize) -> BTreeSet<String> {
    let mut collector = PathCollector {
        depth,
        paths: BTreeSet::new(),
    };
    if location.is_file() {
        collector.visit_file(&syn::parse_file(&fs::read_to_string(location).unwrap()).unwrap());
        return collector.paths;
    }
    for entry in fs::read_dir(location).unwrap() {
        let child = entry.unwrap().path();
        match child.file_stem().unwrap().to_str().unwrap() {
            "tests" => {}
            "mod" => collector.paths.extend(collect_paths(&child, depth)),
            _ => collector.paths.extend(collect_paths(&child, depth + 1)),
        }
    }
    collector.paths
}

fn find_layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn list_violations(module: &str, paths: &BTreeSet<String>) -> Vec<String> {
    let layer = find_layer(module).unwrap_or_else(|| panic!("add the module {module} to LAYERS"));
    let mut violations = Vec::new();
    for path in paths {
        let imported_module = path
            .strip_prefix("crate::")
            .and_then(|rest| rest.split("::").next());
        if let Some(imported) = imported_module
            && imported != module
            && find_layer(imported).is_none_or(|imported_layer| imported_layer >= layer)
        {
            violations.push(format!(
                "{module} uses {path}, which is not in a lower layer"
            ));
        }
        let is_io = IO_PATHS
            .iter()
            .any(|io_path| format!("{path}::").starts_with(&format!("{io_path}::")));
        if is_io && Some(layer) < find_layer(FIRST_IO_MODULE) {
            violations.push(format!(
                "{module} uses {path}, but must have no I/O and no clock"
            ));
        }
    }
    violations
}

#[test]
fn modules_import_only_lower_layers_and_the_core_has_no_io() {
    let mut violations = Vec::new();
    let mut module_count = 0;
    for entry in fs::read_dir("src").unwrap() {
        let location = entry.unwrap().path();
        let module = location.file_stem().unwrap().to_str().unwrap();
        if !["lib", "bin", "test_support"].contains(&module) {
            violations.extend(list_violations(module, &collect_paths(&location, 1)));
            module_count += 1;
        }
    }
    assert_eq!(violations, Vec::<String>::new());
    assert_eq!(
        module_count,
        LAYERS.concat().len(),
        "LAYERS names a module that does not exist"
    );
}

#[test]
fn each_form_of_a_forbidden_import_is_detected() {
    for (source, violation_count) in [
        ("use crate::{model::pod::Pod, index::Source};", 0),
        (
            "use crate::{model::pod::Pod, planner::{Plan, Reason as Cause}};",
            2,
        ),
        ("use super::super::planner::Plan;", 1),
        ("fn check(plans: Vec<crate::planner::Plan>) {}", 1),
        ("use std::time::{Duration, Instant};", 1),
        ("fn wait() { tokio::task::yield_now(); }", 1),
        ("mod tests { use crate::planner::Plan; }", 0),
    ] {
        let mut collector = PathCollector {
            depth: 2,
            paths: BTreeSet::new(),
        };
        collector.visit_file(&syn::parse_file(source).unwrap());
        assert_eq!(
            list_violations("index", &collector.paths).len(),
            violation_count,
            "{source}"
        );
    }
}
