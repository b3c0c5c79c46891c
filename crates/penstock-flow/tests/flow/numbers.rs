//! A number keeps its digits until arithmetic changes it, and two that differ never compare equal.

use penstock_flow::Value;
use penstock_flow::events::Router;
use penstock_flow::expr::bounds::Bounds;
use proptest::prelude::*;

use crate::jq::results;
use crate::runner::*;

/// Two ids with the same nearest double.
const A: &str = "20261229101500123401";
const B: &str = "20261229101500123402";
const WRITTEN: &str = "[20261229101500123401,-9223372036854775809,340282366920938463463374607431768211455,\
    123456789012345678901234567890123456789012345678901234567890,0.1234567890123456789012345678901234567890,\
    19.90,1.0,0.00,-0.0,0.00000001,1E+2,1e3,1e1000,1e-1000,9007199254740993.0,0.1,7]";

#[track_caller]
fn assert_gives(code: &str, expected: &str) {
    let code = format!("{A} as $a | {B} as $b | {code}");
    let expected = expected.replace("$a", A).replace("$b", B);
    assert_eq!(
        results(&code, &Value::Null).map(|it| Value::array(it).to_json()),
        Ok(format!("[{expected}]")),
        "{code}"
    );
}

#[test]
fn digits_survive_json_and_every_conversion_in_jq() {
    assert_eq!(json(WRITTEN).to_json(), WRITTEN);
    for code in
        ["tojson | fromjson", "map(tostring | tonumber)", r#"map("\(.)" | fromjson)"#, r#""[\(@csv)]" | fromjson"#]
    {
        assert_eq!(results(code, &json(WRITTEN)).unwrap()[0].to_json(), WRITTEN, "{code}");
    }
}

/// The expected results are those of jq 1.8.
#[test]
fn literals_signs_and_comparisons_behave_as_in_jq() {
    assert_gives("1.10 | -., abs, length, . + 0, floor, tojson, ([.] | add)", r#"-1.10,1.10,1.10,1.1,1,"1.10",1.10"#);
    assert_gives("-$a | ., abs, length, -.", "-$a,$a,$a,$a");
    assert_gives("1.0 | floor, ceil, round, tostring", r#"1,1,1,"1.0""#);
    assert_gives(r#""+1.50", "007", ".5", "5." | tonumber"#, "1.50,7,0.5,5");
    assert_gives("$a == $b, $a < $b, -$a < -$b, 0.1 == 0.10000000000000000001", "false,true,false,false");
    assert_gives("1.0 == 1, 1e0 == 1, 19.90 == 19.9, 0.0 == -0, 1e1000 == 10e999", "true,true,true,true,true");
    assert_gives("1e1000 < 1e1001, 1e-1000 > 0, 0.1 + 0.2 == 0.30000000000000004", "true,true,true");
    assert_gives("[$b, $a, $b] | sort, unique, min, max, index($a), . - [$b]", "[$a,$b,$b],[$a,$b],$a,$b,1,[$a]");
    assert_gives("[{id: $b}, {id: $a}] | (group_by(.id) | length), (INDEX(.id) | keys)", r#"2,["$a","$b"]"#);
    assert_gives("[5, 6, 7] | .[1.0], .[1.0:2.0], [limit(1.0; .[])], ([65.0] | implode)", r#"6,[6],[5],"A""#);
    for text in ["1 2", "1e", ".", "0x10", "1e99999999999999999999"] {
        assert!(results("tonumber", &text.into()).is_err(), "{text}");
    }
}

#[test]
fn arithmetic_on_integers_is_exact_up_to_128_bits() {
    assert_gives("$a + 1, $b - $a, $a % 1000, $a * 10 / 10, ($a | floor)", "$b,1,401,$a,$a");
    assert_gives("18446744073709551615 + 1, $a * $a * $a > 8e57", "18446744073709551616,true");
}

#[test]
fn literals_in_a_flow_keep_their_digits_in_yaml_and_in_json() {
    let output = |body: &str| Run::new(body, "{}").finish().unwrap().to_json();
    let spaced = WRITTEN.replace(',', ", ");
    assert_eq!(output(&format!("- é: {{set: {{n: {spaced}}}}}")), format!(r#"{{"n":{WRITTEN}}}"#));
    assert_eq!(output(&format!(r#"- {{"a":{{"set":{{"n":{WRITTEN}}}}}}}"#)), format!(r#"{{"n":{WRITTEN}}}"#));
    let yaml = "- a:\n    set:\n      a: &price 19.90 # euros\n      b: *price\n      c: !!float '1.10'\n      \
        d: +.50\n      e: 0x10\n      f: '1.0'";
    assert_eq!(output(yaml), r#"{"a":19.90,"b":19.90,"c":1.10,"d":0.50,"e":16,"f":"1.0"}"#);
    refused("- a: {set: {n: .inf}}", "no such number");
    refused("- a: {set: {n: .nan}}", "no such number");
}

#[test]
fn a_whole_number_with_a_fraction_serves_as_an_integer() {
    let fault = Run::new("- a: {raise: {error: {type: 'urn:x', status: 409.0}}}", "{}").finish().unwrap_err();
    assert_eq!(fault.status, 409);
}

#[test]
fn snapshots_and_parts_keep_digits_and_tell_equal_numbers_apart_by_their_spelling() {
    let long = "7".repeat(5000);
    let body = r#"
        - make: {set: '${ {all: ., ones: [range(2000) | 1], long: ("7" * 5000 | tonumber)} }'}
        - first: {call: act, output: {as: '$input | .ones |= map(1.0)'}}
        - second: {wait: PT1S}"#;
    let mut run = Run::new(body, WRITTEN);
    let output = loop {
        let progress = run.turn();
        if let Some(result) = run.follow(progress) {
            break result.unwrap();
        }
        run.reload();
        run.advance(None, 0);
    };
    let ones = vec!["1.0"; 2000].join(",");
    assert_eq!(output.to_json(), format!(r#"{{"all":{WRITTEN},"ones":[{ones}],"long":{long}}}"#));
}

#[test]
fn a_schema_accepts_long_numbers_and_leaves_them_as_they_are() {
    let checked = |schema: &str, input: &str| {
        let body = format!("- a: {{input: {{schema: {{document: {schema}}}}}, set: '${{ . }}'}}");
        Run::new(&body, input).finish().map(|output| output.to_json()).map_err(|fault| fault.to_string())
    };
    assert_eq!(checked("{items: {type: number}}", WRITTEN).as_deref(), Ok(WRITTEN));
    let (ids, unique) = (format!("[{A},{B},1.0]"), "{uniqueItems: true, items: {type: integer, minimum: 1.0}}");
    assert_eq!(checked(unique, &ids), Ok(ids));
    assert!(checked(unique, &format!("[{A},{A}.0]")).unwrap_err().contains("unique"));
    assert!(checked(unique, &format!("[{A},{B},0.50]")).unwrap_err().contains("at /2: 0.50"));
}

#[test]
fn the_limits_bound_a_huge_number() {
    let small = Bounds { value: 1000, ..Bounds::DEFAULT };
    let refusal = small.during(|| Value::from_json("9".repeat(1000).as_bytes())).unwrap_err();
    assert!(refusal.to_string().contains("max.value"), "{refusal}");
    let huge = json(&"9".repeat(100_000));
    let few_steps = Bounds { expression_steps: 100_000, ..Bounds::DEFAULT };
    for work in ["-.", ". == .", "tostring"] {
        let stopped = few_steps.during(|| results(&format!("[range(1000) as $_ | {work} | 0]"), &huge));
        assert!(stopped.unwrap_err().contains("steps"), "{work}");
    }
    let little_memory = Bounds { expression_memory: 1 << 20, ..Bounds::DEFAULT };
    assert!(little_memory.during(|| results("[range(100) as $_ | -.]", &huge)).unwrap_err().contains("holds more"));
    assert!(Value::from_json(b"1e9999999999").unwrap_err().to_string().contains("out of range"));
}

fn digest(numbers: &str) -> String {
    data_encoding::HEXLOWER.encode(&flow(&format!("- a: {{set: {{n: [{numbers}]}}}}")).digest())
}

#[test]
fn a_flow_s_digest_is_as_in_format_1_unless_a_number_was_rounded_there() {
    let stored = "23b6237487e89f1b7085278212b9c8c02e164167c772dbdb233adcc1629455c6";
    assert_eq!(digest("0.50, 1.0, 1e3, -0.0, 1e19, 18446744073709551615, 100000000000000000000, 0.00000001"), stored);
    assert_ne!(digest(A), digest(B));
    assert_eq!(digest(A), digest(&format!("{A}.00")));
}

/// The topic on which an instance with this input waits, and those of an event with this data.
fn is_delivered(input: &str, data: &str) -> bool {
    let body = "- a: {listen: {to: {one: {with: {type: a}, correlate: {n: {from: .data, expect: '${ . }'}}}}}}";
    let (mut run, mut router) = (Run::new(body, input), Router::default());
    run.turn();
    flow(body).patterns.iter().for_each(|pattern| assert!(router.learn(pattern.clone())));
    let topics = router.topics(&json(&format!(r#"{{"type": "a", "data": {data}}}"#)), at(0));
    topics.contains(&run.machine.topics()[0])
}

#[test]
fn an_event_reaches_the_instances_that_expect_a_number_of_the_same_value() {
    let ten_to_19 = "10000000000000000000";
    for (a, b) in [("1", "1.0"), ("1e0", "1"), ("19.90", "19.9"), (A, "2.0261229101500123401e19"), ("1e+19", ten_to_19)]
    {
        assert!(is_delivered(a, b) && is_delivered(b, a), "{a} {b}");
    }
    for (a, b) in [(A, B), ("0.10000000000000000001", "0.10000000000000000002"), ("1e1000", "1e1001")] {
        assert!(is_delivered(a, a) && !is_delivered(a, b), "{a} {b}");
    }
}

#[test]
fn only_an_id_that_was_rounded_correlates_with_its_neighbours() {
    let rounded = Value::from(A.parse::<f64>().unwrap());
    assert!(rounded.correlates_with(&json(A)) && !rounded.correlates_with(&json("20261229101500200000")));
    for (expected, found) in
        [(A, B), ("100000000000000000000", "100000000000000000001"), ("0.1", "0.10000000000000000001")]
    {
        assert!(!json(expected).correlates_with(&json(found)), "{expected}");
    }
}

proptest! {
    /// Each number is `units` millionths, spelt with its point moved by `shift` places.
    #[test]
    fn the_order_of_numbers_is_that_of_their_values(
        base in prop_oneof![Just(0), Just(1i128 << 73), Just(-1_000_000i128 << 63), any::<i128>().prop_map(|it| it / 2)],
        pair in prop::array::uniform2((-3..3i128, 0..12usize)),
    ) {
        let [a, b] = pair.map(|(offset, shift)| {
            let units = base + offset;
            json(&format!("{units}{}e-{}", "0".repeat(if units == 0 { 0 } else { shift }), 6 + shift))
        });
        prop_assert_eq!(a.cmp(&b), pair[0].0.cmp(&pair[1].0));
    }

    #[test]
    fn json_is_accepted_and_read_as_serde_json_does(text in r#"([\[\]{},:" \n-]|0|12|\.5|e1|null|tru|e|"a"|\\u00e9|\\ud83d|\\n){0,8}"#) {
        let theirs = serde_json::from_str::<Value>(&text).ok();
        let ours = Value::from_json(text.as_bytes()).ok().map(|it| it.map_numbers(&|number| number.rounded()));
        prop_assert!(ours == theirs || theirs.is_none() && serde_json::from_str::<f64>(&text).is_err_and(|it| it.to_string().contains("range")));
    }
}

#[test]
fn only_an_instance_of_format_1_takes_an_event_whose_id_rounds_to_the_one_that_it_holds() {
    let body = "- l: {listen: {to: {one: {with: {type: a}, correlate: {id: {from: .data, expect: '${ . + 0.5 }'}}}}}}";
    let event = r#"{"type": "a", "data": 20261229101500123401}"#;
    for (origin, takes) in [("{}", false), (r#"{"is_from_format_1": true}"#, true)] {
        let mut run = Run::new(body, "20261229101500123401");
        run.machine = run.machine.with_origin(serde_json::from_str(origin).unwrap());
        run.turn();
        let mut router = penstock_flow::events::Router::default();
        run.machine.flow().patterns.iter().for_each(|pattern| assert!(router.learn(pattern.clone())));
        assert!(router.topics(&json(event), at(0)).contains(&run.machine.topics()[0]));
        run.post(event, false);
        assert_eq!(matches!(run.turn(), penstock_flow::machine::Progress::Completed(_)), takes);
    }
}
