//! Sets of namespaces, and the flows that an event or a runner may reach.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Each is a term of the SQL that tests for them.
const MAX_NAMESPACES: usize = 100;

/// That of the flow `namespace/name`, in lower case. Namespaces that differ only in letter case are one team's.
pub fn namespace_of(flow: &str) -> String {
    flow.split('/').next().unwrap_or_default().to_ascii_lowercase()
}

/// It is kept as it is stored: `,billing,shop,`, in order and in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Namespaces(Arc<str>);

impl Namespaces {
    pub fn new(names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, String> {
        let names = BTreeSet::from_iter(names.into_iter().map(|name| name.as_ref().trim().to_ascii_lowercase()));
        let is_fit = |name: &&String| {
            let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
            is_plain && (1..=63).contains(&name.len()) && name.trim_matches('-') == *name
        };
        match names.iter().find(|name| !is_fit(name)) {
            _ if names.len() > MAX_NAMESPACES => {
                Err(format!("there may be at most {MAX_NAMESPACES} namespaces together"))
            }
            Some(name) => {
                Err(format!("`{name}` cannot be a namespace; use up to 63 ASCII letters, digits and inner hyphens"))
            }
            None => Ok(Self::of_checked(names.iter().map(String::as_str))),
        }
    }

    fn of_checked<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(String::from_iter([","].into_iter().chain(names.flat_map(|name| [name, ","]))).into())
    }

    pub fn none() -> Self {
        Self(",".into())
    }

    /// The one of the flow `namespace/name`.
    pub fn of_flow(flow: &str) -> Self {
        Self::new([namespace_of(flow)]).unwrap_or_else(|_| Self::none())
    }

    /// Text that is damaged stands for no namespace, and so grants nothing.
    pub(crate) fn from_stored(text: &str) -> Self {
        Self::new(text.split(',').filter(|name| !name.is_empty())).unwrap_or_else(|_| Self::none())
    }

    pub(crate) fn as_stored(&self) -> &str {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.split(',').filter(|name| !name.is_empty())
    }

    /// It takes a namespace, or the name of a flow.
    pub fn contains(&self, flow: &str) -> bool {
        let namespace = flow.split('/').next().unwrap_or_default();
        self.iter().any(|own| own.eq_ignore_ascii_case(namespace))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|name| other.contains(name))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::of_checked(self.iter().filter(|name| other.contains(name)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// A name can stand in SQL as it is, since [`Self::new`] lets through no quote and no wildcard.
    fn any(&self, condition: impl Fn(&str) -> String) -> String {
        format!("(false{})", String::from_iter(self.iter().map(|name| format!(" OR {}", condition(name)))))
    }
}

/// Conditions in SQL, for both databases. Each is true without namespaces.
pub(crate) mod sql {
    use super::Namespaces;

    /// The column has the name of a flow in these namespaces.
    pub(crate) fn flow_in(column: &str, namespaces: Option<&Namespaces>) -> String {
        namespaces.map_or("true".to_owned(), |all| all.any(|name| format!("lower({column}) LIKE '{name}/%'")))
    }

    /// The row's `definition` is of such a flow.
    pub(crate) fn definition_in(namespaces: Option<&Namespaces>) -> String {
        let ids = |_| format!("definition IN (SELECT id FROM ps_definitions WHERE {})", flow_in("flow", namespaces));
        namespaces.map_or("true".to_owned(), ids)
    }

    /// The row's `needs` are those of such a flow.
    pub(crate) fn needs_in(namespaces: Option<&Namespaces>) -> String {
        let ids = |all: &Namespaces| all.any(|name| format!("namespace = '{name}'"));
        namespaces.map_or("true".to_owned(), |all| format!("needs IN (SELECT id FROM ps_needs WHERE {})", ids(all)))
    }

    /// The column has a stored set with any of these.
    pub(crate) fn has_any_of(column: &str, namespaces: Option<&Namespaces>) -> String {
        namespaces.map_or("true".to_owned(), |all| all.any(|name| format!("{column} LIKE '%,{name},%'")))
    }

    /// The column has a stored set with some of these and no others.
    pub(crate) fn has_only(column: &str, namespaces: Option<&Namespaces>) -> String {
        let Some(all) = namespaces else { return "true".to_owned() };
        let rest = all.iter().fold(column.to_owned(), |rest, name| format!("replace({rest}, ',{name},', ',')"));
        format!("{column} <> ',' AND {rest} = ','")
    }
}

impl std::fmt::Display for Namespaces {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.iter()).join(", "))
    }
}

impl TryFrom<Vec<String>> for Namespaces {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        Self::new(names)
    }
}

impl From<Namespaces> for Vec<String> {
    fn from(namespaces: Namespaces) -> Self {
        namespaces.iter().map(str::to_owned).collect()
    }
}

/// The flows that a published event may reach.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Audience {
    #[default]
    Everyone,
    /// The flows of these namespaces, and all those that are not confined.
    Unconfined(Namespaces),
    /// The flows of these namespaces. Such an event is a duplicate only of another that has the same ones.
    Only(Namespaces),
}

impl Audience {
    pub fn includes(&self, flow: &str, is_confined: bool) -> bool {
        match self {
            Self::Everyone => true,
            Self::Unconfined(namespaces) => !is_confined || namespaces.contains(flow),
            Self::Only(namespaces) => namespaces.contains(flow),
        }
    }

    /// Those within which an event's source and id tell it from others.
    pub fn owners(&self) -> Option<&Namespaces> {
        if let Self::Only(namespaces) = self { Some(namespaces) } else { None }
    }

    pub(crate) fn to_stored(&self) -> Option<String> {
        match self {
            Self::Everyone => None,
            Self::Unconfined(namespaces) => Some(format!("*{}", namespaces.as_stored())),
            Self::Only(namespaces) => Some(namespaces.as_stored().to_owned()),
        }
    }

    pub(crate) fn from_stored(text: Option<&str>) -> Self {
        match text.map(|text| text.strip_prefix('*').ok_or(text)) {
            None => Self::Everyone,
            Some(Ok(rest)) => Self::Unconfined(Namespaces::from_stored(rest)),
            Some(Err(all)) => Self::Only(Namespaces::from_stored(all)),
        }
    }
}

/// Whether a runner, whose token may have namespaces, is given a call. So teams may use the same name for their pools, and a
/// confined flow reaches no runner unless that runner's token names the flow's namespace.
///
/// `namespace` is empty for a call that no team may be given.
pub fn serves(runner: Option<&Namespaces>, namespace: &str, is_confined: bool) -> bool {
    runner.map_or(!is_confined, |namespaces| namespaces.contains(namespace))
}
