//! Registers runners' flows as code, and reads their journals.

use penstock_flow::{Flow, Value, code_source, load_code};
use penstock_store::Listing;
use uuid::Uuid;

use super::Host;
use super::catalog::name_of;
use crate::error::Error;

impl Host {
    /// With `own_pools`, no version of the flow may be in YAML or be of another pool.
    pub async fn register(&self, pool: &str, registration: &Value, own_pools: Option<&[String]>) -> Result<(), Error> {
        let source = code_source(pool, registration).map_err(Error::InvalidRequest)?;
        let text = source.clone();
        let flow =
            self.flows.compile(move || load_code(&text), self.settings.max.bounds).await.map_err(
                |error| match error {
                    // The runner's author has not seen the file that the diagnostics point into.
                    Error::InvalidFlow(invalid) => {
                        let help =
                            |help: &Option<String>| help.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
                        let problems = invalid.diagnostics.iter().map(|it| it.message.clone() + &help(&it.help));
                        let name = registration.get("flow").map(Value::to_text).unwrap_or_default();
                        Error::InvalidRequest(format!(
                            "`{name}` cannot be registered: {}",
                            Vec::from_iter(problems).join("; ")
                        ))
                    }
                    other => other,
                },
            )?;
        let flow = crate::actor::confine(flow)?;
        let versions = self.flows.list(Some(&name_of(&flow))).await?.0;
        if versions.iter().any(|version| version.digest == flow.digest()) {
            return Ok(());
        }
        for version in versions.iter().filter(|it| own_pools.is_some() || it.version == flow.version) {
            check_may_replace(&*self.flows.by_digest(version.digest).await?, own_pools)?;
        }
        // Only a version that was checked is replaced, and not one that has been deployed since.
        let listing =
            if versions.iter().any(|it| it.version == flow.version) { Listing::Replace } else { Listing::Add };
        self.flows.deploy(flow, &source, listing, None, self.clock.now()).await?;
        self.look_again();
        Ok(())
    }

    pub(super) async fn whole_journal(&self, id: Uuid) -> Result<Vec<Value>, Error> {
        let mut entries = Vec::new();
        loop {
            let page = self.store.journal(id, entries.len() as u64).await?;
            entries.extend(page.entries.iter().map(|(_, json)| Value::from_stored(json).unwrap_or_default()));
            if !page.has_more {
                return Ok(entries);
            }
        }
    }
}

fn check_may_replace(listed: &Flow, own_pools: Option<&[String]>) -> Result<(), Error> {
    let is_own = |pool: &str| own_pools.is_none_or(|own| own.iter().any(|it| it.eq_ignore_ascii_case(pool)));
    let problem = match listed.pooled_calls.first() {
        Some((pool, _)) if listed.is_code && is_own(pool) => return Ok(()),
        Some((pool, _)) if listed.is_code => format!("belongs to the pool {pool}, which this token does not serve"),
        _ => "is deployed in YAML, so this runner may not take its place".to_owned(),
    };
    Err(Error::NotAllowed(format!("`{}@{}` {problem}", name_of(listed), listed.version)))
}
