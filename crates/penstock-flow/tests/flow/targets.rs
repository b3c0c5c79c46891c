//! Fuzz targets: each takes any bytes, and must not panic, hang or run out of memory. `fuzz/` shares this file.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use penstock_flow::events::Router;
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::machine::{Effects, Ledger, Machine, Message, Progress};
use penstock_flow::time::{format_duration, parse_duration};
use penstock_flow::{Fault, Flow, Functions, Timestamp, Value, events::envelope, load, render};

/// Tells whether the input was valid.
pub type Target = fn(&[u8]) -> bool;

/// Each with its name, and valid inputs to begin from.
pub fn all() -> [(&'static str, Target, Vec<Vec<u8>>); 4] {
    let texts = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.as_bytes().to_vec()));
    [
        ("flow", flow, texts(&FLOWS)),
        ("snapshot", snapshot, play(machine(&SAMPLE), 40)),
        ("duration", duration, texts(&["PT1M30.5S", "P2W3DT4H", "1h 30m", "50ms", "7d"])),
        ("event", event, texts(&EVENTS)),
    ]
}

const FLOWS: [&str; 7] = [
    include_str!("sample.yaml"),
    include_str!("../../../../examples/approval.yaml"),
    include_str!("../../../../examples/import.yaml"),
    include_str!("../../../../examples/incident.yaml"),
    include_str!("../../../../examples/job.yaml"),
    include_str!("../../../../examples/order.yaml"),
    include_str!("../../../../examples/packing.yaml"),
];

const EVENTS: [&str; 3] = [
    r#"{"specversion":"1.0","id":"1","source":"/shop","type":"paid","time":"2030-01-01T00:00:00Z","data":{"n":7}}"#,
    r#"{"id":"2","source":"urn:é","type":"note.a","subject":"s","datacontenttype":"text/plain","data":"\u00e9"}"#,
    r#"{"id":"3","source":"/","type":"note.b","dataschema":null,"extra":[1e3,-0,{}],"data_base64":"AP8="}"#,
];

/// Low, so that an input which runs away is soon done with.
const BOUNDS: Bounds = Bounds {
    value: 1 << 20,
    expression_steps: 20_000,
    expression_stack: 1 << 20,
    tasks: 200,
    actions: 100,
    ..Bounds::DEFAULT
};

/// Stands between a snapshot and each of its parts, which begins with its number.
const SEPARATOR: &[u8] = b"\xc1part\xc1";

static SAMPLE: LazyLock<Arc<Flow>> = LazyLock::new(|| load(FLOWS[0], Functions::Any).unwrap().into());

fn start() -> Timestamp {
    Timestamp::from_micros(1_893_456_000_000_000)
}

fn machine(flow: &Arc<Flow>) -> Machine {
    Machine::new(flow.clone(), Default::default(), Value::object([("n", 7i64.into())]))
}

fn send(machine: &mut Machine, position: i64, event: Value, at: Timestamp) {
    let message = Message { position, number: position, event, raw: None, at, is_direct: true };
    machine.receive(vec![message], None, &machine.topics());
}

/// Answers its actions, ends its waits and sends it events. Gives its snapshots, each of which it goes on from.
fn play(mut machine: Machine, turns: i64) -> Vec<Vec<u8>> {
    let (mut now, mut saved, mut result) = (start(), Vec::new(), None);
    let (mut ledger, mut parts) = (Ledger::default(), BTreeMap::new());
    for turn in 1..=turns {
        let mut effects = Effects::default();
        send(&mut machine, turn, Value::from_stored(EVENTS[turn as usize % EVENTS.len()]).unwrap(), now);
        machine.advance(now, None, 8, &mut effects);
        if let Some(request) = effects.starts.first() {
            let outcome = if turn % 3 == 0 { Err(Fault::new("urn:jam", 503)) } else { Ok(Value::empty_object()) };
            result = Some((request.ticket, outcome));
        }
        if turn == turns - 2 {
            machine.cancel();
        }
        let progress = machine.advance(now, result.take(), 8, &mut effects);
        _ = (machine.activities(), machine.topics(), machine.catches_cancel(), machine.is_larger_than(0));

        let snapshot = machine.snapshot(&mut ledger);
        parts.extend(snapshot.parts);
        parts.retain(|number, _| !snapshot.dropped.contains(number));
        machine = self::machine(machine.flow());
        ledger = machine.restore(&snapshot.bytes, &Vec::from_iter(parts.clone())).expect("its own snapshot");
        let numbered = parts.iter().map(|(number, part)| [&[*number as u8], &part[..]].concat());
        saved.push(Vec::from_iter([snapshot.bytes].into_iter().chain(numbered)).join(SEPARATOR));
        match progress {
            Progress::Completed(_) | Progress::Faulted(_) => break,
            Progress::Blocked { until } => now = until.unwrap_or(now).min(now + Duration::from_secs(60)),
            Progress::Runnable { .. } => {}
        }
    }
    saved
}

pub fn flow(data: &[u8]) -> bool {
    BOUNDS.during(|| {
        let loaded = load(&String::from_utf8_lossy(data), Functions::Any);
        let diagnostics = loaded.as_ref().map_or_else(|invalid| &invalid.diagnostics, |flow| &flow.advice);
        diagnostics.iter().for_each(|diagnostic| _ = render(diagnostic, "flow.yaml", false));
        let Ok(flow) = loaded else { return false };
        _ = flow.tags(Default::default(), &Value::empty_object(), &Value::Null, start());
        _ = flow.admission(&Value::empty_object(), &Value::Null, start());
        let next = flow.schedule.as_ref().and_then(|schedule| schedule.next_after(start(), start()));
        assert!(next.is_none_or(|next| next >= start()));
        play(machine(&flow.into()), 12);
        true
    })
}

pub fn snapshot(mut data: &[u8]) -> bool {
    let mut pieces = Vec::new();
    while let Some(at) = data.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        pieces.push(&data[..at]);
        data = &data[at + SEPARATOR.len()..];
    }
    pieces.push(data);
    let parts = pieces[1..].iter().filter_map(|part| Some((u64::from(*part.first()?), part[1..].to_vec())));
    let mut machine = machine(&SAMPLE);
    let is_valid = machine.restore(pieces[0], &Vec::from_iter(parts)).is_ok();
    if is_valid && !machine.is_larger_than(BOUNDS.value) {
        BOUNDS.during(|| play(machine, 4));
    }
    is_valid
}

pub fn duration(data: &[u8]) -> bool {
    let Ok(duration) = parse_duration(&String::from_utf8_lossy(data)) else { return false };
    assert!((start() + duration).to_string().ends_with('Z') && start() + duration >= start());
    let again = parse_duration(&format_duration(duration)).unwrap();
    // Past a century, a double no longer counts single microseconds.
    assert!(duration.as_secs() > 100 * 365 * 24 * 3600 || again.as_millis() == duration.as_millis());
    true
}

pub fn event(data: &[u8]) -> bool {
    let Ok(event) = Value::from_json(data) else { return false };
    assert_eq!(event.check_limits(), Ok(()));
    assert_eq!(Value::from_stored(&event.to_json()).unwrap(), event);
    if envelope::check(&event, envelope::Sender::Caller).is_err() {
        return false;
    }
    let mut router = Router::default();
    SAMPLE.patterns.iter().for_each(|pattern| assert!(router.learn(pattern.clone())));
    router.topics(&event, start());
    let mut machine = machine(&SAMPLE);
    send(&mut machine, 0, event, start());
    BOUNDS.during(|| play(machine, 1));
    true
}
