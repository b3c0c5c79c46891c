//! Reads nodes as maps, lists and scalars, and reports those of the wrong shape.

use super::{Loader, Node};
use crate::definition::model::Name;
use crate::expr::value::Value;
use crate::suggest::{choices, closest, did_you_mean};

/// The known entries of a map. A misspelt key stands in for the one that it resembles,
/// so that it is not reported a second time as missing, and the errors under it are found too.
pub(super) struct Fields<'a> {
    owner: &'a Node,
    entries: Vec<(&'static str, &'a Node)>,
}

impl<'a> Fields<'a> {
    /// The entry, even if it was left empty.
    pub fn entry(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entry(key).filter(|node| node.value != Value::Null)
    }
}

impl<'a> Loader<'a> {
    pub(super) fn wrong_type(&mut self, node: &Node, expected: &str) {
        let found = match &node.value {
            Value::Null => "empty".to_owned(),
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a map".to_owned(),
            scalar => format!("the {} {}", scalar.type_name(), scalar.preview()),
        };
        let help = match &node.value {
            Value::Number(_) | Value::Bool(_) if expected == "text" => Some("put it in quotes"),
            Value::Object(_) if expected == "a list" => Some("begin each item with `- `"),
            Value::Object(_) if expected == "text" => Some("text that contains `: ` or begins with `{` needs quotes"),
            _ => None,
        };
        self.error(node.span(), format!("{} must be {expected}, but is {found}", node.label()))
            .help(help.map(Into::into));
    }

    /// The entries of a map with any keys. An empty node is an empty map.
    pub(super) fn entries(&mut self, node: &'a Node) -> &'a [Node] {
        if node.is_map() || node.value == Value::Null {
            return &node.children;
        }
        self.wrong_type(node, "a map");
        &[]
    }

    pub(super) fn fields(&mut self, node: &'a Node, known: &[&'static str]) -> Fields<'a> {
        let mut entries = Vec::new();
        for entry in self.entries(node) {
            if let Some(key) = known.iter().find(|key| **key == &*entry.key) {
                entries.push((*key, entry));
                continue;
            }
            let diagnostic = self.error(entry.name_span(), format!("unknown key `{}`", entry.key));
            if &*entry.key == "description" && known.contains(&"summary") {
                diagnostic.help("a flow's description goes under `summary`".to_owned());
                continue;
            }
            if &*entry.key == "undo" && known.contains(&"metadata") && known.contains(&"then") {
                diagnostic.help("write it as `metadata: { penstock: { undo: FUNCTION } }`".to_owned());
                continue;
            }
            diagnostic.help(choices(&entry.key, known));
            let meant = closest(&entry.key, known.iter().copied()).filter(|meant| node.child(meant).is_none());
            entries.extend(meant.map(|meant| (meant, entry)));
        }
        Fields { owner: node, entries }
    }

    pub(super) fn need(&mut self, fields: &Fields<'a>, key: &str) -> Option<&'a Node> {
        let Fields { owner, .. } = fields;
        if fields.entry(key).is_none() && (owner.is_map() || owner.value == Value::Null) {
            let who = if owner.key.is_empty() { "the flow".to_owned() } else { owner.label() };
            self.error(owner.span(), format!("{who} needs the key `{key}`"));
        }
        fields.entry(key)
    }

    /// The only entry of a map that must have exactly one of `keys`.
    pub(super) fn one_of(&mut self, fields: &Fields<'a>, keys: &[&'static str]) -> Option<(&'static str, &'a Node)> {
        let mut given = fields.entries.iter().copied().filter(|entry| keys.contains(&entry.0));
        let first = given.next();
        let list = keys.join(", ");
        match given.next() {
            Some((_, second)) => _ = self.error(second.name_span(), format!("only one of these may be given: {list}")),
            None if first.is_some() => {}
            None => _ = self.error(fields.owner.span(), format!("{} needs one of: {list}", fields.owner.label())),
        }
        first
    }

    /// Refuses, by name, each of `keys` that is given.
    pub(super) fn refuse(&mut self, fields: &Fields<'a>, prefix: &str, keys: &[&str]) {
        for (key, node) in fields.entries.iter().filter(|entry| keys.contains(&entry.0)) {
            self.unsupported(node.name_span(), format_args!("`{prefix}{key}`"));
        }
    }

    pub(super) fn items(&mut self, node: &'a Node) -> &'a [Node] {
        if let Value::Array(_) = node.value {
            return &node.children;
        }
        self.wrong_type(node, "a list");
        &[]
    }

    /// The items of a list like `- name: {...}`, each under its name.
    pub(super) fn named_items(&mut self, node: &'a Node, what: &str) -> Vec<&'a Node> {
        let mut named = Vec::<&Node>::new();
        let mut seen = std::collections::HashSet::new();
        let a = if what.starts_with('e') { "an" } else { "a" };
        for item in self.items(node) {
            let Some(first) = item.children.first().filter(|_| item.is_map()) else {
                self.error(item.span(), format!("{a} {what} is written as `- itsName:`, with its keys indented below"));
                continue;
            };
            if let Some(second) = item.children.get(1) {
                let help = format!("indent it under `{}`, or begin a new {what} with `- `", first.key);
                self.error(second.name_span(), format!("`{}` is a second name in one item", second.key)).help(help);
                if !first.is_map() {
                    continue;
                }
            }
            if !seen.insert(&first.key) {
                self.error(
                    first.name_span(),
                    format!("there is already {a} {what} named `{}` in this list", first.key),
                );
            }
            named.push(first);
        }
        named
    }

    pub(super) fn text(&mut self, node: &'a Node) -> Option<&'a str> {
        if node.value.as_str().is_none() {
            self.wrong_type(node, "text");
        }
        node.value.as_str()
    }

    pub(super) fn flag(&mut self, node: Option<&Node>, default: bool) -> bool {
        match node {
            Some(Node { value: Value::Bool(flag), .. }) => return *flag,
            Some(node) => self.wrong_type(node, "true or false"),
            None => {}
        }
        default
    }

    pub(super) fn whole_number<T: TryFrom<i128>>(&mut self, node: &Node, range: &str) -> Option<T> {
        let number = node.value.as_number().and_then(|number| number.as_int()?.try_into().ok());
        if number.is_none() {
            self.wrong_type(node, &format!("a whole number {range}"));
        }
        number
    }

    /// One of a few words, in any letter case.
    pub(super) fn choice<T: Copy>(&mut self, node: &'a Node, options: &[(&str, T)]) -> Option<T> {
        let word = self.text(node)?;
        let chosen = options.iter().find(|option| option.0.eq_ignore_ascii_case(word.trim()));
        if chosen.is_none() {
            let names: Vec<_> = options.iter().map(|option| option.0).collect();
            self.error(node.span(), format!("{} cannot be `{word}`", node.label())).help(choices(word, &names));
        }
        chosen.map(|option| option.1)
    }

    /// The name of a variable that the flow introduces.
    pub(super) fn variable(&mut self, node: Option<&'a Node>, default: &str) -> Name {
        let Some((node, name)) = node.and_then(|node| Some((node, self.text(node)?))) else { return default.into() };
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            let help = "use letters, digits and `_`, with no `$` in front".to_owned();
            self.error(node.span(), format!("`{name}` cannot be the name of a variable")).help(help);
        }
        name.trim_start_matches('$').into()
    }

    /// What `node` names in `use.<section>`, or `node` itself if it is not a name.
    pub(super) fn resolve(&mut self, node: &'a Node, section: &str) -> Option<&'a Node> {
        let Some(name) = node.value.as_str() else { return Some(node) };
        let declared = self.declared.get(section).map_or(&[][..], |section| &section.children);
        let found = declared.iter().find(|entry| &*entry.key == name);
        if found.is_none() {
            let is_duration = section == "timeouts" && crate::time::parse_duration(name).is_ok();
            let help = did_you_mean(name, declared.iter().map(|entry| &*entry.key));
            let help =
                help.or_else(|| is_duration.then(|| format!("for a duration, write `timeout: {{after: {name}}}`")));
            self.error(node.span(), format!("`{name}` is not declared in `use.{section}`")).help(help);
        }
        found
    }
}
