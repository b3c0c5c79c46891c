//! The calls of a store that a test's wrapper only passes on.

/// Implements every subject but `Commits` for a wrapper. Its method `pass_on` is given the call, as a function of the store.
macro_rules! pass_on_calls {
    ($wrapper:ty) => {
        store_calls::pass_on_calls! {
            $wrapper,
            Audit {
                audit(filter: penstock_store::AuditFilter) -> Vec<(i64, penstock_store::AuditEntry)>;
            }
            Definitions {
                deploy(definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Deployed;
                change_flow(change: FlowChange, now: Micros) -> FlowChanged;
                definition(digest: Digest) -> Option<Definition>;
                catalog(flow: Option<String>) -> Catalog;
                catalog_revision() -> i64;
                schedules() -> Vec<ScheduleRecord>;
                pending_triggers(filter: penstock_store::TriggerFilter) -> Vec<PendingTrigger>;
                triggered_namespaces(level: Priority) -> Vec<String>;
                limits(counts: bool) -> Vec<LimitRecord>;
            }
            Instances {
                instance(id: Uuid) -> Option<Record>;
                outcome(id: Uuid) -> Option<Record>;
                ended(ids: Vec<Uuid>) -> Vec<Uuid>;
                alias(name: String) -> Option<(Uuid, Option<Digest>)>;
                input(id: Uuid) -> Option<String>;
                state(id: Uuid) -> Option<penstock_store::StoredState>;
                counts(filter: Filter, grouping: penstock_store::Grouping) -> Vec<penstock_store::KindCount>;
                ids_ending_in(end: [u8; 4]) -> Vec<(i64, Uuid)>;
                instances(filter: Filter) -> Vec<Record>;
                history(id: Uuid, after: i64, limit: usize) -> Vec<(i64, Vec<u8>)>;
                messages(id: Uuid, after: i64, limit: usize) -> Vec<Message>;
                earliest_late_event(id: Uuid, after: i64) -> Option<(i64, Micros)>;
                events(filter: EventFilter) -> Vec<EventRecord>;
            }
            Monitoring {
                overview(namespaces: Option<penstock_store::Namespaces>) -> Overview;
                depths(cap: u32, namespaces: Option<penstock_store::Namespaces>) -> [Level; 3];
                standing(id: Uuid, cap: u32) -> Standing;
                summaries(status: Option<Status>, limit: usize) -> Vec<Summary>;
                hosts() -> Vec<HostRecord>;
                has_dead_hosts() -> bool;
            }
            Operations {
                change_operation(change: penstock_store::OperationChange, audit: Option<penstock_store::AuditEntry>) -> Option<bool>;
                operations(filter: penstock_store::OperationFilter) -> Vec<penstock_store::OperationRecord>;
            }
            Runners {
                runners() -> Vec<penstock_store::RunnerRecord>;
                attempts(id: Uuid) -> Vec<penstock_store::AttemptRecord>;
                attempt_backlogs(cap: u32) -> Vec<penstock_store::AttemptBacklog>;
                journal(id: Uuid, after: u64) -> penstock_store::JournalPage;
                add_interest(interest: penstock_store::NewInterest, now: Micros) -> penstock_store::InterestAdded;
                route_earlier(definition: penstock_store::Digest, pattern: String, events: penstock_store::EarlierEvents, now: Micros) -> Option<i64>;
            }
            Tokens {
                add_token(token: Token, audit: Option<penstock_store::AuditEntry>) -> bool;
                remove_token(name: String, audit: Option<penstock_store::AuditEntry>) -> bool;
                tokens() -> Vec<Token>;
            }
        }
    };
    ($wrapper:ty, $($subject:ident { $($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)* })*) => {$(
        #[async_trait]
        impl penstock_store::$subject for $wrapper {
            $(async fn $name(&self, $($argument: $kind),*) -> Result<$output> {
                self.pass_on(move |store| async move { store.$name($($argument),*).await }).await
            })*
        }
    )*};
}

pub(crate) use pass_on_calls;
