//! The manual's table of operators, against the declarations in the source.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use syn::{FnArg, ImplItem, Item, Signature, Type, Visibility};
use walkdir::WalkDir;

use crate::support::*;

const CRATES: [&str; 6] = ["topology", "vbm", "bvh", "network", "surface", "volume"];

/// A function that is declared `pub`, after its crate or its type.
struct Function {
    owner: String,
    signature: Signature,
}

/// The last word of a type's path, behind any reference.
fn name_of(of: &Type) -> String {
    match of {
        Type::Reference(reference) => name_of(&reference.elem),
        Type::Path(path) => path.path.segments.last().unwrap().ident.to_string(),
        _ => String::new(),
    }
}

impl Function {
    fn name(&self) -> String {
        self.signature.ident.to_string()
    }

    fn takes(&self, name: &str) -> bool {
        let is_it =
            |input: &FnArg| matches!(input, FnArg::Typed(typed) if name_of(&typed.ty) == name);
        self.signature.inputs.iter().any(is_it)
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn functions_of(folder: &str) -> Result<Vec<Function>> {
    let mut found = Vec::new();
    let mut add = |owner: &str, visibility: Visibility, signature| {
        if matches!(visibility, Visibility::Public(_)) {
            found.push(Function { owner: owner.to_owned(), signature });
        }
    };
    for entry in WalkDir::new(root().join(folder).join("src")) {
        let path = entry?.into_path();
        if path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        for item in syn::parse_file(&fs::read_to_string(path)?)?.items {
            match item {
                Item::Fn(function) => add(folder, function.vis, function.sig),
                Item::Impl(block) => {
                    for item in block.items {
                        if let ImplItem::Fn(method) = item {
                            add(&name_of(&block.self_ty), method.vis, method.sig);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

/// A row of the table. Each name is after its owner.
struct Row {
    names: Vec<(String, String)>,
    takes_fixed: bool,
}

fn table() -> Vec<Row> {
    let page = include_str!("../../docs/operators.md");
    let row = |line: &'static str| {
        let cells = Vec::from_iter(line.split('|').skip(1).map(str::trim));
        let quoted = |cell: &'static str| cell.split('`').skip(1).step_by(2);
        let mut owner = "";
        let on_buffers = quoted(cells[0]).map(|name| {
            let own;
            (owner, own) = name.split_once("::").unwrap_or((owner, name));
            (owner.to_owned(), own.to_owned())
        });
        let on_tensors = quoted(cells[1]).map(|name| ("Ops".to_owned(), name.to_owned()));
        Row { names: on_buffers.chain(on_tensors).collect(), takes_fixed: cells[4] != "No" }
    };
    page.lines().filter(|line| line.starts_with("| `")).map(row).collect()
}

#[test]
fn the_table_names_every_operator_and_no_other() -> Result<()> {
    let mut functions = functions_of("torch-bridge")?;
    for folder in CRATES {
        functions.extend(functions_of(folder)?);
    }

    let mut listed = BTreeSet::new();
    for Row { names, takes_fixed } in table() {
        for (owner, name) in names {
            let function =
                functions.iter().find(|known| known.owner == owner && known.name() == name);
            let function = function.unwrap_or_else(|| panic!("there is no `{owner}::{name}`"));
            if function.takes("Grids") || function.takes("AnyGrids") {
                assert_eq!(function.takes("AnyGrids"), takes_fixed, "`{owner}::{name}`");
            }
            listed.insert((owner, name));
        }
    }

    for function in &functions {
        let name = function.name();
        let is_operator = match function.owner.as_str() {
            "Ops" => name != "new" && !name.starts_with("with_"),
            owner => {
                CRATES.contains(&owner) && function.takes("Context") && !name.contains("_backward")
            }
        };
        let key = (function.owner.clone(), name);
        assert!(!is_operator || listed.contains(&key), "the table lacks {key:?}");
    }
    Ok(())
}
