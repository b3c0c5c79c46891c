//! A host's settings: their names, their defaults, and which values make sense.

mod computed;
mod hooks;
mod limits;
mod max;
mod namespaces;
mod oidc;
mod persistence;
mod postgres;
mod vars;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use penstock_flow::Value;
use penstock_flow::lint::advice::Code;
use penstock_flow::suggest::did_you_mean;
use penstock_flow::time::{format_duration, parse_duration};
use penstock_store::{PostgresOptions, Priority, Rule};

pub use self::hooks::{Hook, Scheme};
pub use self::limits::{format_rate, parse_concurrency, parse_rate};
pub use self::max::Max;
use self::namespaces::Namespace;
pub use self::oidc::{Oidc, Person, check_provider_url};
pub(crate) use self::persistence::{LockedAction, Persistence, Policy};
pub use self::vars::{var_name, var_value};
use crate::error::Error;
use crate::net::reach::Reach;

#[derive(Debug, Clone)]
pub struct Settings {
    pub(crate) queue: Queue,
    pub(crate) persistence: Persistence,
    pub postgres: PostgresOptions,
    pub max: Max,
    pub(crate) http_timeout: Duration,
    pub(crate) http_allow: Reach,
    pub shutdown_grace: Duration,
    pub(crate) runner_lease: Duration,
    pub(crate) secrets_dir: Option<PathBuf>,
    pub(crate) vars: Value,
    pub(crate) limits: BTreeMap<String, Rule>,
    pub(crate) namespaces: BTreeMap<String, Namespace>,
    pub hooks: BTreeMap<String, Hook>,
    pub oidc: Option<Oidc>,
    pub silenced: BTreeSet<Code>,
    /// Every setting by name, as it now stands.
    pub listing: Vec<(String, String)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Queue {
    pub workers: usize,
    pub background_workers: usize,
    /// By priority, as a number.
    pub weights: [u64; 3],
    pub high_reserve: usize,
    /// How many foreground workers high work may use beside the background ones.
    pub high_borrow: usize,
    pub preempt: Preempt,
    pub keep_priority: bool,
    pub delegate_after: Duration,
    /// Whether it takes other hosts' work oldest first, whatever its level.
    pub takes_oldest: bool,
    pub max_quick: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Preempt {
    pub enabled: bool,
    /// The lowest level whose waiting pauses others.
    pub down_to: Priority,
    pub after: Duration,
    pub quiet: Duration,
    pub backlog: usize,
}

const MAX_COUNT: usize = 1_000_000;
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

impl Settings {
    /// Lays the given values over the defaults of their profile.
    pub fn resolve(given: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut reader = Reader { given, listing: Vec::new() };
        let vars = reader.vars("vars.", Value::empty_object())?;
        let settings = Self {
            queue: reader.queue()?,
            persistence: reader.persistence()?,
            postgres: reader.postgres()?,
            max: reader.max()?,
            http_timeout: reader.duration("http.timeout", "30s", 1)?,
            http_allow: reader.read("http.allow", "*", Reach::parse)?,
            shutdown_grace: reader.duration("shutdown_grace", "30s", 0)?,
            runner_lease: reader.duration("runners.lease", "10s", 100)?,
            secrets_dir: reader.read("secrets_dir", "", |path| Ok((!path.is_empty()).then(|| path.into())))?,
            limits: reader.limits()?,
            namespaces: reader.namespaces(&vars)?,
            vars,
            hooks: reader.hooks()?,
            oidc: reader.oidc()?,
            silenced: reader.read("advice.silence", "", |list| {
                list.split(',').map(str::trim).filter(|code| !code.is_empty()).map(Code::parse).collect()
            })?,
            listing: reader.listing,
        };
        let known = || settings.listing.iter().map(|setting| setting.0.as_str());
        match given.keys().find(|name| known().all(|known| known != *name)) {
            None => Ok(settings),
            Some(name) => Err(Error::Setting { name: name.clone(), problem: unknown(name, known().collect()) }),
        }
    }

    pub fn timeouts(&self) -> penstock_flow::action::timeouts::Timeouts {
        penstock_flow::action::timeouts::Timeouts {
            http: self.http_timeout,
            transaction: self.persistence.transaction_timeout,
        }
    }

    /// Every name, but for those with a part that the user chooses.
    pub fn names() -> Vec<String> {
        let listing = Self::resolve(&BTreeMap::new()).map(|defaults| defaults.listing).unwrap_or_default();
        listing.into_iter().map(|setting| setting.0).collect()
    }

    /// Letter case counts only in the name of a variable.
    pub fn normal_name(name: &str) -> String {
        let (name, own) = (name.trim(), var_name(name.trim()).unwrap_or_default());
        name[..name.len() - own.len()].to_ascii_lowercase() + own
    }
}

fn unknown(name: &str, known: Vec<&str>) -> String {
    if name.starts_with("secrets.") {
        return "a secret is no setting; give it in a PENSTOCK_SECRET_* variable, or a file in `secrets_dir`"
            .to_owned();
    }
    let in_section = known.iter().find(|known| known.ends_with(&format!(".{name}")));
    let help = in_section.map(|known| format!("did you mean `{known}`?")).or_else(|| did_you_mean(name, known.clone()));
    format!("there is no such setting{}", help.map(|help| format!("; {help}")).unwrap_or_default())
}

struct Reader<'a> {
    given: &'a BTreeMap<String, String>,
    listing: Vec<(String, String)>,
}

impl Reader<'_> {
    fn queue(&mut self) -> Result<Queue, Error> {
        let is_classic = self.word("queue.profile", "responsive", &[("responsive", false), ("classic", true)])?;
        let by_profile = |responsive, classic| if is_classic { classic } else { responsive };
        let workers = self.count("queue.workers", 256, 0..=MAX_COUNT)?;
        let share = self.read("queue.background_share", "0.5", |text| {
            let share = text.parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
            share.ok_or_else(|| format!("`{text}` is not a number from 0 to 1"))
        })?;
        // The nudge keeps 100 × 0.29 from rounding down to 28.
        let background_workers = ((workers as f64 * share + 1e-9) as usize).max((share > 0.0).into()).min(workers);
        let reserve = if is_classic || background_workers < 4 { 0 } else { (background_workers / 16).max(1) };
        let lendable = if background_workers > 0 { workers - background_workers } else { 0 };
        let mut weight = |name, default| self.count(name, default, 1..=1000).map(|weight| weight as u64);
        Ok(Queue {
            workers,
            background_workers,
            weights: [
                weight("queue.weights.high", 16)?,
                weight("queue.weights.medium", 4)?,
                weight("queue.weights.low", 1)?,
            ],
            // Medium and low must keep a worker.
            high_reserve: self.count("queue.high_reserve", reserve, 0..=background_workers.saturating_sub(1))?,
            high_borrow: self.count("queue.high_borrow", if is_classic { 0 } else { lendable / 2 }, 0..=lendable)?,
            preempt: Preempt {
                enabled: self.flag("queue.preempt.enabled", "true")?,
                down_to: self.word(
                    "queue.preempt.for",
                    by_profile("medium", "high"),
                    &[("high", Priority::High), ("medium", Priority::Medium)],
                )?,
                after: self.duration("queue.preempt.after", by_profile("50ms", "2m"), 0)?,
                quiet: self.duration("queue.preempt.quiet", by_profile("0s", "5m"), 0)?,
                backlog: self.count("queue.preempt.backlog", if is_classic { 100 } else { 1 }, 1..=10_000)?,
            },
            keep_priority: self.flag("queue.keep_priority", by_profile("true", "false"))?,
            delegate_after: self.duration("queue.delegate_after", by_profile("100ms", "1m"), 0)?,
            takes_oldest: self.word(
                "queue.delegated_order",
                by_profile("priority", "oldest"),
                &[("priority", false), ("oldest", true)],
            )?,
            max_quick: self.count("queue.max_quick", 10_000, 0..=MAX_COUNT)?,
        })
    }

    /// The names that the user has chosen in a section such as `[limits.NAME]`, whose members have these keys.
    fn members(&self, section: &str, keys: &[&str]) -> Result<BTreeSet<String>, Error> {
        let member = |name: &String| match Vec::from_iter(name.split('.'))[..] {
            [_, member, key] if keys.contains(&key) => Ok(member.to_owned()),
            _ => {
                let problem = format!("there is no such setting; `[{section}.NAME]` has {}", keys.join(", "));
                Err(Error::Setting { name: name.clone(), problem })
            }
        };
        self.given.keys().filter(|name| name.split('.').next() == Some(section)).map(member).collect()
    }

    fn read<T>(&mut self, name: &str, default: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        let text = self.given.get(name).map_or(default, |given| given.trim());
        self.listing.push((name.to_owned(), text.to_owned()));
        parse(text).map_err(|problem| Error::Setting { name: name.to_owned(), problem })
    }

    fn word<T: Copy>(&mut self, name: &str, default: &str, words: &[(&str, T)]) -> Result<T, Error> {
        self.read(name, default, |text| {
            let found = words.iter().find(|word| word.0.eq_ignore_ascii_case(text)).map(|word| word.1);
            found.ok_or_else(|| {
                format!("`{text}` is not one of: {}", Vec::from_iter(words.iter().map(|it| it.0)).join(", "))
            })
        })
    }

    fn flag(&mut self, name: &'static str, default: &str) -> Result<bool, Error> {
        self.word(name, default, &[("true", true), ("false", false)])
    }

    fn count(
        &mut self,
        name: &'static str,
        default: usize,
        range: std::ops::RangeInclusive<usize>,
    ) -> Result<usize, Error> {
        self.read(name, &default.to_string(), |text| {
            let count = text.parse().ok().filter(|count| range.contains(count));
            count.ok_or_else(|| format!("`{text}` is not a whole number from {} to {}", range.start(), range.end()))
        })
    }

    fn duration(&mut self, name: &'static str, default: &str, least_millis: u64) -> Result<Duration, Error> {
        self.read(name, default, |text| duration(text, least_millis))
    }
}

fn duration(text: &str, least_millis: u64) -> Result<Duration, String> {
    let range = Duration::from_millis(least_millis)..=MAX_DURATION;
    match parse_duration(text)? {
        duration if range.contains(&duration) => Ok(duration),
        _ => Err(format!("it must be from {} to {}", format_duration(*range.start()), format_duration(*range.end()))),
    }
}
