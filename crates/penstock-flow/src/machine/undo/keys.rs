//! New idempotency keys for work that is done again after its undo, and for no other work.
//!
//! A derived key is renewed by how often its run of a task has been undone. A key that the flow states may come from any
//! pass or visit of its task, so each is counted by itself: a task that has an undo notes the stated keys that are sent
//! inside it, and its undo retires those.

use uuid::Uuid;

use super::log::Entry;
use crate::action::Action;
use crate::expr::value::Value;
use crate::machine::Turn;
use crate::machine::aliases::Aliases;
use crate::machine::counts::Counts;
use crate::machine::keys::{Keys, hash_of};
use crate::machine::place::{Place, Step};
use crate::machine::scope::Visit;

/// What the walk is inside, as far as undos are concerned.
#[derive(Default)]
pub(in crate::machine) enum Inside {
    #[default]
    Nothing,
    /// A task that has an undo. For each stated key that it has sent: how often that key had been retired before.
    Undoable(Counts),
    /// An undo, with the fields of its [`Entry`].
    Undo { seed: Uuid, lineage: Uuid },
}

/// The key that takes the place of this one after so many undos.
fn renewed(key: &str, undos: u32) -> Option<Uuid> {
    (undos > 0).then(|| hash_of(["renewed".into(), key.into(), u64::from(undos).into()]))
}

fn hash_with(id: Uuid, text: &str) -> Uuid {
    hash_of([id.to_string().into(), text.into()])
}

fn is_key_header(name: &str) -> bool {
    name.eq_ignore_ascii_case("idempotency-key")
}

impl Turn<'_> {
    /// Identifies the task at this place whatever its visit and its renewed keys, and with `tells_passes` the passes
    /// that it is in. A migration that renames or wraps the task leaves this as it was.
    pub(super) fn task_id(&self, place: &Place<'_>, tells_passes: bool) -> Uuid {
        let Aliases { routes, extensions, .. } = &*self.aliases;
        let aliases = Aliases { routes: routes.clone(), extensions: extensions.clone(), ..Aliases::default() };
        let keys = Keys { aliases: &aliases, ..self.keys() };
        let steps = Vec::from_iter(place.steps().filter_map(|step| match step {
            Step::Task { name, .. } => Some(Step::Task { name, visit: 0 }),
            Step::Pass { .. } if !tells_passes => Some(Step::Branch),
            Step::Keyed(_) | Step::Try { .. } => None,
            other => Some(other),
        }));
        steps.into_iter().rev().fold(keys.trail(&Place::ROOT), |trail, step| keys.follow(trail, step)).path.key()
    }

    /// For a stated key that the task at this place is about to send. Gives the key that takes its place, if one does.
    pub(in crate::machine) fn use_stated_key(&mut self, place: &Place<'_>, key: &str) -> Option<Uuid> {
        let undos = match self.inside {
            Inside::Nothing => return None,
            Inside::Undoable(_) => self.note_stated_key(hash_with(self.task_id(place, false), key)),
            Inside::Undo { seed, lineage } => {
                let id = hash_with(lineage, key);
                let (own_id, counts) = (hash_with(seed, key), &mut self.origin.retired_keys);
                // Each repeat of this undo must find the count that its first request did.
                let earlier = counts.get(own_id).unwrap_or_else(|| counts.increment(id));
                counts.set(own_id, earlier);
                earlier
            }
        };
        renewed(key, undos)
    }

    fn note_stated_key(&mut self, id: Uuid) -> u32 {
        let Inside::Undoable(sent) = &mut self.inside else { return 0 };
        let undos = sent.get(id).or_else(|| self.origin.retired_keys.get(id)).unwrap_or(0);
        sent.set(id, undos);
        undos
    }

    /// An `Idempotency-Key` header that the flow writes itself is a stated key too.
    pub(in crate::machine) fn renew_key_header(&mut self, place: &Place<'_>, action: &mut Action) {
        match action {
            Action::Http(request) => {
                for (_, key) in request.headers.iter_mut().filter(|header| is_key_header(&header.0)) {
                    if let Some(new) = self.use_stated_key(place, key) {
                        *key = new.to_string();
                    }
                }
            }
            Action::OpenApi(request) => {
                let is_given = |it: &&mut (String, Value)| is_key_header(&it.0) && it.1 != Value::Null;
                for (_, key) in request.parameters.iter_mut().filter(is_given) {
                    if let Some(new) = self.use_stated_key(place, &key.to_text()) {
                        *key = new.to_string().into();
                    }
                }
            }
            _ => {}
        }
    }

    /// How often this run of the task at this place has been undone.
    pub(super) fn undos_of_run(&self, place: &Place<'_>) -> u32 {
        let counts = &self.origin.undone_runs;
        if counts.is_empty() { 0 } else { counts.get(self.key(place)).unwrap_or(0) }
    }

    /// The seed of the keys within a task, given the one that its `idempotencyKey` makes.
    pub(in crate::machine) fn seed_after_undo(&mut self, visit: Visit<'_>, stated: Option<Uuid>) -> Option<Uuid> {
        if let Some(seed) = stated {
            return self.use_stated_key(visit.place, &seed.to_string()).or(stated);
        }
        self.undo_of(visit.task)?;
        renewed(&self.key(visit.place).to_string(), self.undos_of_run(visit.place))
    }

    /// The entry for a task that has taken effect, and that has sent these stated keys.
    pub(super) fn entry(&self, visit: Visit<'_>, stated_keys: Counts) -> Entry {
        let place = visit.place.of_task();
        let (run, stated) = (self.key(place), stated_keys.tree.clone().unwrap_or_default());
        // A task that states its key is the same work in whichever pass it sends that, so its undo is the same too.
        let seed = match visit.task.key.is_some() && !stated_keys.is_empty() {
            true => hash_of(["undo".into(), stated]),
            false => {
                hash_of(["undo".into(), stated, run.to_string().into(), u64::from(self.undos_of_run(place)).into()])
            }
        };
        let (lineage, scopes) = (self.task_id(place, true), place.scopes().collect());
        Entry { task: 0, run, seed, lineage, stated_keys, scopes, input: Value::Null, output: Value::Null, number: 0 }
    }

    /// For an entry whose undo begins. Its run matters only if something may repeat that.
    pub(super) fn retire_keys(&mut self, entry: &Entry, is_repeatable: bool) {
        if is_repeatable {
            self.origin.undone_runs.increment(entry.run);
        }
        let retired = &mut self.origin.retired_keys;
        for (id, undos) in entry.stated_keys.entries() {
            retired.set(id, undos.saturating_add(1).max(retired.get(id).unwrap_or(0)));
        }
    }
}
