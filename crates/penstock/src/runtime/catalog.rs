//! Deploys flows, and finds their compiled definitions by name or by content.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use penstock_flow::events::{is_correlated, only_type};
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::suggest::did_you_mean;
use penstock_flow::{Flow, InvalidFlow, Need, Timestamp};
use penstock_store::{
    Definition, Deployed, Digest, EarlierEvents, InterestAdded, LifecycleEvent, Listing, MAX_ADDED_PATTERNS,
    NewInterest, Plan, Store, Version, format,
};
use quick_cache::sync::Cache;

use super::router::Router;
use crate::actor::{self, Change};
use crate::clock::Clock;
use crate::core::plan::type_of;
use crate::core::versions::followable;
use crate::error::Error;

/// How many compiled flows are kept, beside those that loaded instances hold.
const MAX_COMPILED: usize = 1024;

/// The definition that a start runs.
#[derive(Clone)]
pub(crate) struct Chosen {
    pub flow: Arc<Flow>,
    pub digest: Digest,
    /// The revision of the catalog that gave it.
    pub catalog: Option<i64>,
}

pub(crate) struct Catalog {
    store: Arc<dyn Store>,
    clock: Clock,
    compiled: Cache<Digest, Arc<Flow>>,
    /// The store refuses a start that a stale entry chose, so an entry may be used without asking. Children and
    /// quick runs are not checked so, and [refresh](Self::refresh) the entries first.
    by_name: Mutex<HashMap<String, Chosen>>,
    /// Starts that miss a name take turns, so that a burst of them keeps its order.
    finding: tokio::sync::Mutex<()>,
    /// By `namespace/name@version`, the version that its instances follow, if any, and the revision that gave it.
    followed: Mutex<HashMap<String, (Option<Chosen>, i64)>>,
    /// The types and patterns of flows as code that the store is known to have.
    interests: Cache<(String, Option<String>), ()>,
    /// The definitions and patterns by which the earlier events are known to have been routed.
    routed: Cache<(Digest, String), ()>,
    /// How many refreshes have begun. Callers that come during one share the next.
    refreshes: AtomicU64,
    refreshing: tokio::sync::Mutex<()>,
}

/// A need, or an offer, as the store compares them.
pub(crate) fn need_name(need: &Need) -> String {
    match need {
        Need::Shell => "shell".to_owned(),
        Need::Script => "script".to_owned(),
        Need::Sql => "sql".to_owned(),
        Need::Function(name) => format!("function:{name}"),
    }
}

pub(crate) fn name_of(flow: &Flow) -> String {
    format!("{}/{}", flow.namespace, flow.name)
}

pub(crate) fn missing() -> Error {
    Error::FlowNotFound("the definition is missing from the store".to_owned())
}

fn its_versions(versions: &[Version]) -> String {
    format!("its versions are {}", Vec::from_iter(versions.iter().map(|it| it.version.as_str())).join(", "))
}

impl Catalog {
    pub fn new(store: Arc<dyn Store>, clock: Clock) -> Self {
        let (by_name, finding, followed, refreshes, refreshing) = Default::default();
        let (compiled, interests) = (Cache::new(MAX_COMPILED), Cache::new(MAX_ADDED_PATTERNS));
        let routed = Cache::new(MAX_COMPILED);
        Self { store, clock, compiled, by_name, finding, followed, interests, routed, refreshes, refreshing }
    }

    /// Compiling a large flow takes too long for an async thread. But under a virtual clock, another thread would make the
    /// order of what follows depend on the machine's load.
    pub async fn compile(
        &self,
        load: impl FnOnce() -> Result<Flow, InvalidFlow> + Send + 'static,
        bounds: Bounds,
    ) -> Result<Flow, Error> {
        let compiled = match self.clock {
            Clock::System => tokio::task::spawn_blocking(move || bounds.during(load)).await,
            Clock::Virtual { .. } => Ok(bounds.during(load)),
        };
        Ok(compiled.map_err(|error| Error::InvalidRequest(format!("the flow could not be compiled: {error}")))??)
    }

    /// Has the store publish and route the events that a flow as code is about to listen for.
    pub async fn add_interest(&self, kind: &str, pattern: Option<&str>, now: Timestamp) -> Result<(), Error> {
        let add = async {
            let with_router = |pattern: &str| (pattern.to_owned(), Router::of_pattern(pattern, None));
            let lifecycle_event = LifecycleEvent::ALL.into_iter().find(|event| type_of(*event) == kind);
            let interest = NewInterest { kind: kind.to_owned(), lifecycle_event, pattern: pattern.map(with_router) };
            loop {
                match self.store.add_interest(interest.clone(), now.as_micros()).await? {
                    InterestAdded::Wholly => return Ok(()),
                    InterestAdded::Partly => {}
                    InterestAdded::TooMany => {
                        return Err(Error::InvalidRequest(format!(
                            "flows as code have listened with {MAX_ADDED_PATTERNS} different pairs of a type and the \
                             expressions of `correlate`; put what varies, such as an id, in the values of `correlate`"
                        )));
                    }
                }
            }
        };
        self.interests.get_or_insert_async(&(kind.to_owned(), pattern.map(str::to_owned)), add).await
    }

    /// Comes before a migration. The events from before the new version was deployed were not routed by its patterns,
    /// and its correlated listeners would miss them.
    pub async fn route_earlier_events(&self, old: &Flow, new: &Chosen) -> Result<(), Error> {
        for pattern in new.flow.patterns.difference(&old.patterns) {
            let route = async {
                let team = new.flow.is_confined().then(|| new.flow.namespace.to_string());
                let (kind, router) = (only_type(pattern), Router::of_pattern(pattern, team));
                let mut left = is_correlated(pattern).then_some(i64::MAX);
                while let Some(upto) = left {
                    let events = EarlierEvents { kind: kind.clone(), router: router.clone(), after: 0, upto };
                    left = self
                        .store
                        .route_earlier(new.digest, pattern.clone(), events, self.clock.now().as_micros())
                        .await?;
                }
                Ok::<_, Error>(())
            };
            self.routed.get_or_insert_async(&(new.digest, pattern.clone()), route).await?;
        }
        Ok(())
    }

    /// Also tells whether anything has changed.
    pub async fn deploy(
        &self,
        flow: Flow,
        source: &str,
        listing: Listing,
        directory: Option<&str>,
        now: Timestamp,
    ) -> Result<(Chosen, bool), Error> {
        let (digest, name, version) = (flow.digest(), name_of(&flow), flow.version.clone());
        let needs = flow.needs.iter().map(need_name).collect();
        let (source, confined_to) = (source.to_owned(), actor::confinement(&flow));
        let definition = Definition {
            digest,
            flow: name.clone(),
            version: version.clone(),
            source,
            needs,
            confined_to,
            format: format(),
        };
        let (reference, content) = (format!("{name}@{version}"), flow.content_digest());
        let detail = Some(format!("digest {}", hex::encode(digest)));
        let change = Change {
            action: if listing == Listing::Unlisted { "define" } else { "deploy" },
            target: &reference,
            flow: Some(&name),
            detail,
            namespaces: None,
        };
        let audit = change.audited(now);
        let plan = Plan { directory: directory.map(str::to_owned), audit, ..crate::core::plan::plan(&flow, now) };
        let deployed = self.store.deploy(definition, listing, plan, now.as_micros()).await?;
        if deployed == Deployed::Conflict {
            // The same content may be listed with another confinement, or in a store of format 1 under the digest of its
            // rounded numbers.
            let listed = self.find(&reference).await?.1.digest;
            let stored = self.by_digest(listed).await?;
            if stored.content_digest() != content {
                return Err(Error::VersionConflict(reference));
            }
            return Ok((Chosen { flow: stored, digest: listed, catalog: None }, false));
        }
        self.forget_before(i64::MAX);
        let flow = Arc::new(flow);
        self.compiled.insert(digest, flow.clone());
        Ok((Chosen { flow, digest, catalog: None }, deployed != Deployed::Unchanged))
    }

    /// Drops the names that an older revision of the catalog gave.
    pub fn forget_before(&self, revision: i64) {
        self.by_name.lock().retain(|_, chosen| chosen.catalog >= Some(revision));
        self.followed.lock().retain(|_, (_, given_by)| *given_by >= revision);
    }

    /// Drops the names that the store has changed by now. If the store cannot be read, they stay.
    pub async fn refresh(&self) {
        let begun = self.refreshes.load(Ordering::SeqCst);
        let _turn = self.refreshing.lock().await;
        if self.refreshes.compare_exchange(begun, begun + 1, Ordering::SeqCst, Ordering::SeqCst).is_ok()
            && let Ok(revision) = self.store.catalog_revision().await
        {
            self.forget_before(revision);
        }
    }

    /// The version that instances of this one move to when they wake. The `follow` of the later version counts, or if that
    /// has none, their own.
    pub async fn followed(&self, flow: &Flow) -> Option<Chosen> {
        let reference = format!("{}/{}@{}", flow.namespace, flow.name, flow.version);
        if let Some((known, _)) = self.followed.lock().get(&reference) {
            return known.clone();
        }
        let find = async {
            let (versions, revision) = self.list(Some(&name_of(flow))).await?;
            for (version, needed) in followable(&versions, &flow.version) {
                let later = self.by_digest(version.digest).await?;
                if later.follow.or(flow.follow) >= Some(needed) {
                    return Ok((Some(Chosen { flow: later, digest: version.digest, catalog: None }), revision));
                }
            }
            Ok::<_, Error>((None, revision))
        };
        let found = Box::pin(find).await.ok()?;
        self.followed.lock().insert(reference, found.clone());
        found.0
    }

    pub async fn definition(&self, digest: Digest) -> Result<Definition, Error> {
        self.store.definition(digest).await?.ok_or_else(missing)
    }

    pub async fn by_digest(&self, digest: Digest) -> Result<Arc<Flow>, Error> {
        let read = async {
            let definition = self.definition(digest).await?;
            let source = definition.source.clone();
            let flow = self.compile(move || penstock_flow::load_stored(&source), Bounds::HIGHEST).await;
            let flow = flow.map_err(|error| if definition.format > format() { Error::NewerFormat } else { error })?;
            let flow = flow.confined(definition.confined_to.clone().map(Vec::from).unwrap_or_default());
            // A store of format 1 has the patterns of such a flow only with their numbers rounded.
            if flow.digest() != digest && !flow.patterns.is_empty() {
                let plan = Plan { patterns: flow.patterns.iter().cloned().collect(), ..Plan::default() };
                self.store.deploy(definition, Listing::Unlisted, plan, 0).await?;
            }
            Ok(Arc::new(flow))
        };
        self.compiled.get_or_insert_async(&digest, read).await
    }

    /// Those that the actor sees: by flow, and then from the lowest version to the highest. Also gives the catalog's revision.
    pub async fn list(&self, flow: Option<&str>) -> Result<(Vec<Version>, i64), Error> {
        let (mut versions, revision) = self.list_with_withdrawn(flow).await?;
        versions.retain(|version| !version.is_withdrawn);
        Ok((versions, revision))
    }

    pub async fn list_with_withdrawn(&self, flow: Option<&str>) -> Result<(Vec<Version>, i64), Error> {
        let mut catalog = self.store.catalog(flow.map(str::to_owned)).await?;
        catalog.versions.retain(|version| actor::sees(&version.flow));
        catalog.versions.sort_by_cached_key(|it| (it.flow.clone(), semver::Version::parse(&it.version).ok()));
        Ok((catalog.versions, catalog.revision))
    }

    /// `namespace/name@version`, or without a version the promoted one, for a start.
    pub async fn by_name(&self, reference: &str) -> Result<Chosen, Error> {
        let known = || self.by_name.lock().get(reference).filter(|_| actor::sees(reference)).cloned();
        let _turn = if known().is_none() { Some(self.finding.lock().await) } else { None };
        if let Some(chosen) = known() {
            return Ok(chosen);
        }
        let (versions, found, revision) = self.find(reference).await?;
        if found.is_disabled {
            return Err(Error::FlowDisabled(found.flow));
        } else if !found.is_promoted && !reference.contains('@') {
            let help = format!("name one, or promote one; {}", its_versions(&versions));
            return Err(Error::FlowNotFound(format!("no version of `{reference}` is promoted, so {help}")));
        }
        let chosen =
            Chosen { flow: self.by_digest(found.digest).await?, digest: found.digest, catalog: Some(revision) };
        self.by_name.lock().insert(reference.to_owned(), chosen.clone());
        Ok(chosen)
    }

    /// As [`Self::list`], for a flow that must be deployed.
    pub async fn versions_of(&self, flow: &str) -> Result<(Vec<Version>, i64), Error> {
        if let Some((name, _)) = flow.split_once('@') {
            let detail = format!("this cannot be done to one version; `{name}` would name all versions of the flow");
            return Err(Error::InvalidRequest(detail));
        }
        let (versions, revision) = self.list(Some(flow)).await?;
        if versions.is_empty() { Err(self.not_found(flow, flow, &[]).await) } else { Ok((versions, revision)) }
    }

    /// A flow's versions, the one that `reference` means, and the catalog's revision. A name alone means the promoted
    /// version, or the highest if none is promoted.
    pub async fn find(&self, reference: &str) -> Result<(Vec<Version>, Version, i64), Error> {
        let (name, version) =
            reference.split_once('@').map_or((reference, None), |(name, version)| (name, Some(version)));
        let (versions, revision) = self.list(Some(name)).await?;
        let mut named = versions.iter().filter(|it| version.is_none_or(|version| it.version == version));
        let Some(found) = named.clone().find(|it| it.is_promoted).or(named.next_back()).cloned() else {
            return Err(self.not_found(name, reference, &versions).await);
        };
        Ok((versions, found, revision))
    }

    async fn not_found(&self, name: &str, reference: &str, versions: &[Version]) -> Error {
        let help = if versions.is_empty() {
            let all = self.list(None).await.map(|all| all.0).unwrap_or_default();
            let unqualified = all.iter().find(|it| it.flow.split('/').nth(1) == Some(name));
            let unqualified = unqualified.map(|it| format!("did you mean `{}`?", it.flow));
            unqualified.or_else(|| did_you_mean(name, all.iter().map(|it| it.flow.as_str())))
        } else {
            Some(its_versions(versions))
        };
        let help = help.map(|help| format!("; {help}")).unwrap_or_default();
        Error::FlowNotFound(format!("no flow `{reference}` is deployed{help}"))
    }
}
