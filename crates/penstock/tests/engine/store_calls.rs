//! The calls of a store that a test's wrapper only passes on.

/// Gives their signatures, after any others, to a macro.
macro_rules! plain_calls {
    ($to:ident $($others:tt)*) => {
        $to! {
            $($others)*
            deploy(definition: Definition, listing: Listing, plan: Plan, now: Micros) -> Deployed;
            add_patterns(patterns: Vec<String>) -> ();
            definition(digest: Digest) -> Option<Definition>;
            catalog(flow: Option<String>) -> Catalog;
            instance(id: Uuid) -> Option<Record>;
            outcome(id: Uuid) -> Option<Record>;
            ended(ids: Vec<Uuid>) -> Vec<Uuid>;
            input(id: Uuid) -> Option<String>;
            instances(filter: Filter) -> Vec<Record>;
            history(id: Uuid, after: i64, limit: usize) -> Vec<(i64, Vec<u8>)>;
            messages(id: Uuid, after: i64, limit: usize) -> Vec<Message>;
            events(filter: EventFilter) -> Vec<EventRecord>;
            overview() -> Overview;
            depths(cap: u32) -> [Level; 3];
            standing(id: Uuid, cap: u32) -> Standing;
            summaries(status: Option<Status>, limit: usize) -> Vec<Summary>;
            limits(counts: bool) -> Vec<LimitRecord>;
            schedules() -> Vec<ScheduleRecord>;
            pending_triggers(level: Priority, after: i64, limit: usize) -> Vec<PendingTrigger>;
            hosts() -> Vec<HostRecord>;
            has_dead_hosts() -> bool;
            add_token(token: Token) -> bool;
            remove_token(name: String) -> bool;
            tokens() -> Vec<Token>;
        }
    };
}

pub(crate) use plain_calls;
