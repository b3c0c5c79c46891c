//! The public items of the `penstock` crate, read from the source: a stable toolchain gives no other listing.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use penstock::{Builder, Engine, Error, Handle, Priority, Start, Status};
use quote::ToTokens;
use syn::{Attribute, Fields, FnArg, ImplItem, Item, ItemImpl, UseTree, Visibility};

use super::Facts;
use crate::support::root;

/// What the source does not spell out: automatic traits, and what a macro gives.
const _: fn() = || {
    fn is_shared<T: Send + Sync + 'static>() {}
    fn is_word<T: Copy + Eq + std::hash::Hash + Display + FromStr + serde::Serialize>(_: fn(T) -> &'static str) {}
    (is_shared::<(Builder, Engine, Error, Handle, Start)>(), is_word(Priority::as_str), is_word(Status::as_str)).0
};

fn text(tokens: impl ToTokens) -> String {
    let tight = [(" :: ", "::"), (" < ", "<"), (" >", ">"), (" ,", ","), ("& ", "&"), (" : ", ": "), (",)", ")")];
    tight.iter().fold(tokens.to_token_stream().to_string(), |text, (from, to)| text.replace(from, to))
}

fn parse(path: &Path) -> Vec<Item> {
    syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items
}

fn all_items(directory: &Path) -> Vec<Item> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let items = paths.flat_map(|path| match path.extension() {
        None => all_items(&path),
        Some(extension) if extension == "rs" => parse(&path),
        Some(_) => Vec::new(),
    });
    items.collect()
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn names(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => names(&path.tree),
        UseTree::Group(group) => group.items.iter().flat_map(names).collect(),
        UseTree::Name(name) => vec![name.ident.to_string()],
        _ => panic!("cannot follow `{}`", text(tree)),
    }
}

/// Adding to a list that is `closed` breaks whoever builds or matches it, so that is one fact.
fn members(of: &str, members: Vec<String>, is_closed: bool) -> Vec<String> {
    match is_closed {
        true => vec![format!("{of} has only {}", members.join(", "))],
        false => members.iter().map(|member| format!("{of} has {member}")).collect(),
    }
}

fn is_exhaustive(attributes: &[Attribute]) -> bool {
    !attributes.iter().any(|it| it.path().is_ident("non_exhaustive"))
}

fn fields(fields: &Fields, all_are_public: bool) -> Vec<String> {
    let shown = fields.iter().filter(|field| all_are_public || is_public(&field.vis));
    shown.map(|it| it.ident.iter().map(|name| format!("{name}: ")).chain([text(&it.ty)]).collect()).collect()
}

fn derived(name: &str, attributes: &[Attribute]) -> Vec<String> {
    let lists = attributes.iter().filter(|it| it.path().is_ident("derive"));
    let lists = Vec::from_iter(lists.map(|it| text(&it.meta.require_list().unwrap().tokens)));
    lists.iter().flat_map(|list| list.split(", ")).map(|derived| format!("{name} is {derived}")).collect()
}

/// The name of a parameter, and whether it is `mut`, are nothing to a caller.
fn methods(name: &str, block: &ItemImpl) -> Vec<String> {
    let method = |item: &ImplItem| match item {
        ImplItem::Fn(it) if is_public(&it.vis) => {
            let parameters = it.sig.inputs.iter().map(|parameter| match parameter {
                FnArg::Receiver(own) => text(&own.ty),
                FnArg::Typed(typed) => text(&typed.ty),
            });
            let (signature, parameters) = (&it.sig, Vec::from_iter(parameters).join(", "));
            let [kind, generics, output, bounds] = [
                text(signature.asyncness),
                text(&signature.generics),
                text(&signature.output),
                text(&signature.generics.where_clause),
            ];
            Some(format!("{name}::{}{generics}({parameters}) {output} {bounds} {kind}", signature.ident))
        }
        ImplItem::Const(it) if is_public(&it.vis) => Some(format!("{name}::{}: {}", it.ident, text(&it.ty))),
        ImplItem::Type(it) => Some(format!("{name}::{} = {}", it.ident, text(&it.ty))),
        _ => None,
    };
    let implemented = block.trait_.iter().map(|it| format!("{name} is {}", text(&it.1)));
    block.items.iter().filter_map(method).chain(implemented).collect()
}

fn describe(item: &Item, name: &str) -> Vec<String> {
    match item {
        Item::Struct(it) if it.ident == name && is_public(&it.vis) => {
            let is_closed = is_exhaustive(&it.attrs) && it.fields.iter().all(|field| is_public(&field.vis));
            [members(name, fields(&it.fields, false), is_closed), derived(name, &it.attrs)].concat()
        }
        Item::Enum(it) if it.ident == name && is_public(&it.vis) => {
            let open = |attributes| if is_exhaustive(attributes) { "" } else { ", .." };
            let variants = it
                .variants
                .iter()
                .map(|it| format!("{}({}{})", it.ident, fields(&it.fields, true).join(", "), open(&it.attrs)));
            [members(name, variants.collect(), is_exhaustive(&it.attrs)), derived(name, &it.attrs)].concat()
        }
        Item::Type(it) if it.ident == name && is_public(&it.vis) => vec![format!("{name} = {}", text(&it.ty))],
        Item::Impl(it) if text(&it.self_ty).split('<').next() == Some(name) => methods(name, it),
        _ => Vec::new(),
    }
}

pub fn facts() -> Facts {
    let source = |name: &str| root().join("crates").join(name.replace('_', "-")).join("src");
    let crates = ["penstock", "penstock_flow", "penstock_store"].map(|name| (name, all_items(&source(name))));
    let mut facts = BTreeSet::from([
        format!("Priority has only {:?}", Priority::ALL),
        format!("Status has only {:?}", Status::ALL),
    ]);
    for item in parse(&source("penstock").join("lib.rs")) {
        let Item::Use(export) = item else { continue };
        let UseTree::Path(path) = &export.tree else { continue };
        let (_, items) = crates.iter().find(|it| path.ident == it.0).unwrap_or(&crates[0]);
        for name in names(&export.tree).into_iter().filter(|_| is_public(&export.vis)) {
            facts.extend(items.iter().flat_map(|item| describe(item, &name)));
            facts.insert(name);
        }
    }
    // Conversions from the store's records cannot be named from outside.
    facts.retain(|fact| !(fact.contains(" is From<") && (fact.contains("Record") || fact.contains("StoreError"))));
    facts.iter().map(|fact| format!("rust {}", Vec::from_iter(fact.split_whitespace()).join(" "))).collect()
}
