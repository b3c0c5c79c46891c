//! Runs a `listen` task: takes the events that it is offered, one at a time, and handles each.

use super::history::{Expected, shown};
use super::inbox::Answer;
use super::keys::{PassId, event_id};
use super::place::Step;
use super::scope::{Scope, Visit, within_limits};
use super::state::{Cursor, Listening};
use super::task::{Done, mismatch};
use super::unfinished_listens::first_topics;
use super::{Polled, Turn};
use crate::definition::model::{Expr, Filter, Listen, Until};
use crate::events::Topic;
use crate::expr::value::{Object, Value};
use crate::fault::Fault;

fn expected_values(scope: &Scope<'_>, filter: &Filter) -> Result<Value, Fault> {
    filter.expects.iter().map(|expect| scope.value(&expect.1)).collect::<Result<Vec<_>, _>>().map(Value::array)
}

pub(super) fn begin(scope: &Scope<'_>, listen: &Listen) -> Result<Listening, Fault> {
    let state = Listening {
        open: listen.filters.iter().map(|filter| expected_values(scope, filter).map(Some)).collect::<Result<_, _>>()?,
        fixed: Value::empty_object(),
        results: Value::array([]),
        count: 0,
        handling: None,
        is_done: false,
        is_waiting: false,
        event_id: None,
        first_topics: None,
    };
    Ok(Listening { first_topics: first_topics(scope, listen, &state), ..state })
}

/// Gives a `listen` the filters of a new version. One that has had its event stays closed, and so does the filter that
/// has taken its place by asking for the same type.
pub(super) fn refilter(
    scope: &Scope<'_>,
    (old, new): (&Listen, &Listen),
    state: &mut Listening,
    has_new_data: bool,
) -> Result<(), Fault> {
    let kind = |filter: &Filter| filter.pattern.tests().iter().find(|test| &*test.0 == "type").map(|it| it.1.written());
    let has_same_type = |a: &Filter, b: &Filter| kind(a) == kind(b);
    let (mut left, mut sources) =
        (Vec::from_iter(0..old.filters.len().min(state.open.len())), vec![None; new.filters.len()]);
    for test in [&Filter::is_same as &dyn Fn(&Filter, &Filter) -> bool, &has_same_type] {
        for (number, source) in sources.iter_mut().enumerate().filter(|it| it.1.is_none()) {
            let is_source = |at: &usize| {
                (*at < old.wanted) == (number < new.wanted) && test(&old.filters[*at], &new.filters[number])
            };
            *source = left.iter().position(is_source).map(|at| left.remove(at));
        }
    }
    let open = |(filter, source): (&Filter, Option<usize>)| match source {
        Some(at) if state.open[at].is_none() || !has_new_data && old.filters[at].is_same(filter) => {
            Ok(state.open[at].clone())
        }
        _ => expected_values(scope, filter).map(Some),
    };
    state.open = new.filters.iter().zip(sources).map(open).collect::<Result<_, _>>()?;
    state.is_waiting = false;
    state.first_topics = begin(scope, new).ok().and_then(|fresh| fresh.first_topics);
    state.is_done |= state.handling.is_none()
        && match new.until {
            Until::First => state.count > 0,
            Until::All => state.count > 0 && state.open.iter().all(Option::is_none),
            _ => false,
        };
    Ok(())
}

impl Filter {
    /// For the filters of two versions.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.pattern.text == other.pattern.text && self.expects == other.expects
    }
}

impl Listening {
    pub fn has_taken_any(&self) -> bool {
        self.count > 0 || self.handling.is_some() || self.open.contains(&None)
    }

    /// The step into the `foreach` that is under way, if one is, and its cursor.
    pub fn pass<'a>(&'a mut self, listen: &'a Listen) -> Option<(Step<'a>, &'a mut Cursor)> {
        let ((item, cursor), names) = (self.handling.as_mut()?, (&*listen.each.item, &*listen.each.at));
        Some((Step::Pass { names, index: self.count, item, id: PassId::Event(self.event_id) }, cursor))
    }
}

/// The filters that still want an event, with their numbers and the values that they expect.
fn open<'a>(listen: &'a Listen, state: &'a Listening) -> impl Iterator<Item = (usize, &'a Filter, &'a [Value])> {
    let all = listen.filters.iter().zip(&state.open).enumerate().filter(|_| !state.is_done);
    all.filter_map(|(number, (filter, expected))| Some((number, filter, expected.as_ref()?.as_array()?)))
}

pub(super) fn topics<'a>(listen: &'a Listen, state: &'a Listening) -> impl Iterator<Item = (Topic, bool)> {
    open(listen, state).map(|(_, filter, expected)| (filter.pattern.topic(expected), filter.pattern.is_correlated()))
}

pub(super) fn expected(listen: &Listen, state: &Listening) -> Vec<Expected> {
    let describe = |(number, filter, expected): (usize, &Filter, &[Value])| {
        let given = filter.expects.iter().map(|expect| &expect.0).zip(expected).zip(filter.pattern.correlated_by());
        let fixed = filter.shared.iter().filter_map(|(key, from)| Some(((key, state.fixed.get(key)?), from)));
        let tests = filter.pattern.tests().iter().chain(&filter.own);
        let (kind, others) =
            tests.map(|(name, test)| shown(name, &test.written())).partition::<Vec<_>, _>(|it| &*it.0 == "type");
        let is_also = match listen.until {
            Until::All => true,
            Until::Events { needs_all } => needs_all && number > listen.wanted,
            _ => false,
        };
        if filter.pattern.is_by_type() {
            let kind = expected.first().map(Value::to_text);
            return Expected { kind, attributes: Vec::new(), correlations: Vec::new(), is_also, read_from: Vec::new() };
        }
        let described =
            given.chain(fixed).map(|((name, value), from)| (shown(name, value), from.code.trim().to_owned()));
        let (correlations, read_from) = described.unzip();
        Expected { kind: kind.first().map(|it| it.1.to_text()), attributes: others, correlations, is_also, read_from }
    };
    open(listen, state).map(describe).collect()
}

/// The correlation keys as they would stand if the filter took the event, unless its own tests turn that down.
fn accept(scope: &Scope<'_>, filter: &Filter, expected: &[Value], fixed: &Value, event: &Value) -> Option<Value> {
    let evaluate = |expr: &Expr, data: &Value| scope.evaluate(expr, data).ok();
    if !filter.own.iter().all(|(key, test)| test.passes(event.get(key).unwrap_or(&Value::Null), &evaluate)) {
        return None;
    }
    let mut keys: Object = fixed.as_object()?.clone();
    for (key, from) in &filter.shared {
        let value =
            evaluate(from, event).filter(|it| *it != Value::Null && keys.get(key).is_none_or(|first| first == it))?;
        keys.insert(key.clone(), value);
    }
    for ((key, _), value) in filter.expects.iter().zip(expected).filter(|it| fixed.get(&it.0.0).is_none()) {
        keys.insert(key.clone(), value.clone());
    }
    Some(keys.into())
}

impl Turn<'_> {
    pub(super) fn poll_listen(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        listen: &Listen,
        state: &mut Listening,
    ) -> Polled<Done> {
        self.resume_listen(visit, listen, state);
        loop {
            if state.handling.is_some() {
                match self.handle(visit, input, listen, state)? {
                    Some(Done { then: None, .. }) => {}
                    Some(ended) => return Ok(Some(ended)),
                    None => {
                        state.is_waiting = false;
                        self.answer(Answer::Held);
                        return Ok(None);
                    }
                }
            }
            if state.is_done {
                return Ok(Some(state.results.clone().into()));
            }
            if self.take_again(visit.place, |turn, event| turn.take(visit, input, listen, state, event)) {
                continue;
            }
            // It must be offered the oldest message first.
            if !std::mem::replace(&mut state.is_waiting, true) {
                let is_new = |(topic, is_correlated)| is_correlated && !self.subscriptions.contains(&topic);
                (self.rewinds, self.looks_back) = (true, self.looks_back || topics(listen, state).any(is_new));
            }
            if self.rewinds || !self.take_offer(visit, input, listen, state) {
                self.outlook.is_listening = true;
                return Ok(None);
            }
        }
    }

    fn answer(&mut self, answer: Answer) {
        self.offer.iter_mut().for_each(|offer| offer.1 = offer.1.max(answer));
    }

    fn take_offer(&mut self, visit: Visit<'_>, input: &Value, listen: &Listen, state: &mut Listening) -> bool {
        let Some((message, _)) = self.offer.as_ref().filter(|offer| offer.1 != Answer::Taken) else { return false };
        let (event, raw) = (message.event.clone(), message.raw.clone());
        let answer = self.take(visit, input, listen, state, (&event, raw.as_deref()));
        self.answer(answer);
        answer == Answer::Taken
    }

    fn take(
        &mut self,
        visit: Visit<'_>,
        input: &Value,
        listen: &Listen,
        state: &mut Listening,
        (event, raw): (&Value, Option<&[u8]>),
    ) -> Answer {
        let (scope, mut answer) = (Scope::of_task(self, visit, input), Answer::Ignored);
        let (ending, wanted) = open(listen, state).partition::<Vec<_>, _>(|it| it.0 >= listen.wanted);
        let taker = ending.into_iter().chain(wanted).find_map(|(number, filter, expected)| {
            let values = filter.pattern.values(event, self.now)?;
            let is_same = if self.origin.is_from_format_1 { Value::correlates_with } else { Value::eq };
            expected.iter().zip(&values).all(|(expected, found)| is_same(expected, found)).then_some(())?;
            // A correlated one stays, because a later `listen` may take an event that came before it.
            answer = answer.max(if filter.pattern.is_correlated() { Answer::Held } else { Answer::Declined });
            Some((number, accept(&scope, filter, expected, &state.fixed, event)?))
        });
        let Some((number, fixed)) = taker else { return answer };
        self.note_taken(visit.place, (event, raw), !state.has_taken_any());
        state.fixed = fixed;
        if number >= listen.wanted || matches!(listen.until, Until::All) {
            state.open[number] = None;
        }
        if number < listen.wanted {
            let item = listen.read.of(event, raw);
            state.handling = Some((item.clone(), Cursor::start(&listen.each.tasks, item)));
            state.event_id = listen.each.tasks.by_name.first().map(|_| event_id(event));
        } else {
            let is_any = matches!(listen.until, Until::Events { needs_all: false });
            state.is_done = is_any || state.open[listen.wanted..].iter().all(Option::is_none);
        }
        Answer::Taken
    }

    /// An error leaves the state as it was, so that a retry has the event still.
    fn handle(&mut self, visit: Visit<'_>, input: &Value, listen: &Listen, state: &mut Listening) -> Polled<Done> {
        let (each, (pass, cursor)) = (&listen.each, state.pass(listen).ok_or_else(mismatch)?);
        let place = visit.place.inside(pass);
        let raw = match self.poll_list(&each.tasks, cursor, &place)? {
            Some(Done { data, then: None }) => data,
            pending_or_ended => return Ok(pending_or_ended),
        };
        let scope = Scope { place: &place, output: Some(&raw), ..Scope::of_task(self, visit, input) };
        let output = scope.write_output(&each.output, &raw)?;
        let context = Scope { output: Some(&output), ..scope }.export(&each.export, &output)?;
        // One that never ends has no use for them, and would fill up.
        let latest = (!matches!(listen.until, Until::Never)).then(|| output.clone());
        let Value::Array(earlier) = &state.results else { return Err(mismatch()) };
        let mut results = earlier.clone().reopened();
        latest.into_iter().for_each(|latest| results.push(latest));
        let results = within_limits(results.into())?;
        let scope = Scope::of_task(self, visit, input);
        state.is_done = match &listen.until {
            Until::First => true,
            Until::All => state.open.iter().all(Option::is_none),
            Until::Condition(it) => {
                Scope { context: context.as_ref().unwrap_or(scope.context), ..scope }.test(it, &results)?
            }
            Until::Events { .. } | Until::Never => false,
        };
        if let Some(context) = context {
            *self.context = context;
        }
        (state.results, state.count, state.handling) = (results, state.count.saturating_add(1), None);
        Ok(Some(output.into()))
    }
}
