//! What expressions give, and their bounds.

mod answers;
mod calendar;
mod differences;
mod differential;
mod large;

use penstock_flow::Value;
use penstock_flow::expr::bounds::Bounds;
use penstock_flow::expr::jq::Program;

use crate::runner::{at, json, refused};

pub fn results(code: &str, input: &Value) -> Result<Vec<Value>, String> {
    let program = Program::compile(code, Some(&[])).map_err(|errors| errors[0].message.clone())?;
    program.results(input, &[], at(0), 1000)
}

/// Compares JSON as text, so that the order of keys and the form of numbers count.
#[track_caller]
fn assert_all(cases: &[(&str, &str)]) {
    let outcomes = cases.iter().map(|(code, expected)| (code, expected, results(code, &Value::Null)));
    let wrong = outcomes
        .filter(|(_, expected, got)| !got.as_ref().is_ok_and(|it| it.len() == 1 && it[0].to_json() == **expected));
    assert_eq!(Vec::from_iter(wrong), []);
}

#[track_caller]
fn assert_stopped(code: &str, words: &str) {
    let problem = results(code, &Value::Null).map(|_| ()).expect_err(code);
    assert!(problem.contains(words), "{code}: {problem}");
}

#[test]
fn updates_behave_as_in_jq() {
    assert_all(&[
        ("{} | .a.b = 1", r#"{"a":{"b":1}}"#),
        ("setpath([\"a\", 1]; 1)", r#"{"a":[null,1]}"#),
        ("{} | .a[0].n += 1", r#"{"a":[{"n":1}]}"#),
        ("[1, 2, 3, 4] | del(.[0, 2])", "[2,4]"),
        ("[1, 2, 3, 4] | del(.[] | select(. > 1 and . < 4))", "[1,4]"),
        ("{a: 1, b: 2, c: 3} | del(.a)", r#"{"b":2,"c":3}"#),
        ("{} | del(.a.b)", "{}"),
        ("{a: {b: 1, c: 2}} | pick(.a.c)", r#"{"a":{"c":2}}"#),
    ]);
}

#[test]
fn numbers_behave_as_in_jq() {
    assert_all(&[("[5, 6, 7] | .[4 / 2]", "7"), ("[4 / 2, 1 / 4, 2.5 * 2, -7 % 3, 1e3 + 0]", "[2,0.25,5,-1,1000]")]);
    assert_stopped("1 / 0", "divisor is zero");
    assert_stopped("{(1): 2}", "Cannot use number (1) as object key");
}

#[test]
fn integers_of_64_bits_stay_exact() {
    for id in ["9007199254740993", "-9223372036854775808", "18446744073709551615"] {
        let code = format!("[., {id}, (tostring | tonumber), (tojson | fromjson), . - 0, floor] | unique");
        assert_eq!(results(&code, &json(id)).unwrap()[0].to_json(), format!("[{id}]"));
    }
    assert_all(&[("9007199254740993 == 9007199254740992", "false"), ("9007199254740993 + 2", "9007199254740995")]);
}

#[test]
fn built_ins_behave_as_in_jq() {
    assert_all(&[
        ("[1, null, \"a\"] | join(\"-\")", r#""1--a""#),
        ("[{name: \"a\", value: false}] | from_entries", r#"{"a":false}"#),
        ("[] | flatten(1)", "[]"),
        ("now + 0.5 | todate", r#""2030-01-01T00:00:00Z""#),
        ("0 | localtime | strftime(\"%F %T\")", r#""1970-01-01 00:00:00""#),
        ("\"2030-01-02\" | strptime(\"%Y-%m-%d\") | mktime - now", "86400"),
        ("[\"YQ\", \"YWI\", \"YWJj\", \"YQ==\" | @base64d]", r#"["a","ab","abc","a"]"#),
        ("\"<'\" | @html", r#""&lt;&apos;""#),
        ("[\"a\\\"b\", 1, null] | @csv", r#""\"a\"\"b\",1,""#),
        ("\"ba\" | test(\"(?:(a)|(b))+\"; null)", "true"),
        ("\"a.b.c\" | [sub(\"[.]\"; \"-\"), gsub(\"[.]\"; \"\"), gsub(\"x\"; \"y\")]", r#"["a-b.c","abc","a.b.c"]"#),
        ("[{id: 1}] | JOIN(INDEX(.id); .id | tostring)", r#"[[{"id":1},{"id":1}]]"#),
        ("[{a: [1, {}], b: 2}, 3, [] | fromstream(tostream)]", r#"[{"a":[1,{}],"b":2},3,[]]"#),
        (
            "[{b: 1}, {a: 2}, {}, [], \"\", 0, true, false, null] | sort",
            r#"[null,false,true,0,"",[],{},{"a":2},{"b":1}]"#,
        ),
    ]);
    assert_stopped("1e18 | gmtime", "error converting number of seconds");
}

#[test]
fn an_expression_cannot_reach_the_host() {
    for code in ["env", "$ENV.HOME", "halt", "halt(1)", "halt_error", "input", "[inputs]", "input_filename"] {
        refused(&format!("- a: {{set: '${{ {code} }}'}}"), "not supported");
    }
    for code in [r#"include "a"; ."#, r#"import "a" as a; ."#, r#"import "a" as $a; ."#] {
        assert_stopped(code, "modules are not supported");
    }
    refused("use: {errors: {e: {type: '${ $ENV.HOME }', status: 500}}}\ndo: []", "not supported");
}

#[test]
fn a_loop_without_end_is_stopped_and_try_cannot_hide_that() {
    // Uses up nearly all of the steps at little cost, which keeps the test quick.
    let spend = r#"("x" * 2560000 | range(4980) as $_ | select(. != .))"#;
    assert_eq!(results(&format!("{spend}, 1"), &Value::Null), Ok(vec![json("1")]));
    let loops = [
        "last(repeat(1))",
        "def f: f; f",
        "last(range(infinite))",
        "try until(false; .) catch 1",
        "reduce range(1e18) as $n (0; . + 1)",
        "[range(10000)] | until(. < .; .)",
        "\"x\" * 10000 | until(test(\"y\"); .)",
    ];
    for code in loops {
        assert_stopped(&format!("{spend}, ({code})"), "steps");
    }
}

#[test]
fn recursion_without_end_is_stopped_and_deep_recursion_is_not() {
    assert_stopped("def f: 1 + f; f", "recurses");
    for code in
        ["def f: [f]; try f catch 1", "def f: f, 1; f", "def f(g): f(g + 1); f(0)", "def f(g): def h: f(g); h; f(0)"]
    {
        assert_stopped(code, "recurses");
    }
    assert_all(&[("def times(f; $n): if $n > 0 then f | times(f; $n - 1) end; 1 | times(. * 2; 10)", "1024")]);
    assert_all(&[("def f: if . == 0 then 0 else 1 + (. - 1 | f) end; 2000 | f", "2000")]);
}

#[test]
fn a_long_loop_needs_no_stack() {
    let loops = [
        "def f: if . < 20000 then . + 1 | f end; 0 | f",
        "def next: . + 1; def f($n): if $n < 20000 then f($n | next) else $n end; f(0)",
        "0 | until(. == 20000; . + 1)",
        "last(0 | while(. <= 20000; . + 1))",
        "last(0 | recurse(. + 1; . <= 20000))",
        "[limit(20000; repeat(1))] | length",
    ];
    let little_stack = Bounds { expression_stack: 64 << 10, ..Bounds::DEFAULT };
    little_stack.during(|| assert_all(&loops.map(|code| (code, "20000"))));
}

#[test]
fn the_work_of_built_ins_is_counted() {
    let slow = [
        r#""a" * 40 | test("(?=a)(a+)+b")"#,
        r#""a" | test("((?:){9999}){9999}")"#,
        r#"0 | strftime("%99999999Y")"#,
        "jn(1e9; 1e9)",
        "[range(100)] | (repeat(.[0])) |= 1",
    ];
    let few_steps = Bounds { expression_steps: 100_000, ..Bounds::DEFAULT };
    for code in slow {
        few_steps.during(|| assert_stopped(code, "steps"));
    }
    few_steps.during(|| assert_all(&[(r#""a" * 40 | test("(a+)+b")"#, "false")]));
}

#[test]
fn a_path_without_end_is_stopped() {
    let endless =
        ["recurse(.next) | select(.id == 9)", "until(.id; .next)", "def f: .[0] | f; f", "getpath([range(1e5)])"];
    for path in endless {
        assert_stopped(&format!("del({path})"), "nested deeper");
    }
    assert_all(&[("{next: {next: {}}} | (recurse(.next; . != null) | .seen) = 1 | [.. | numbers]", "[1,1,1]")]);
}

#[test]
fn a_huge_value_is_refused_as_it_is_built() {
    let huge = [
        "[range(1e10)]",
        r#""x" * 1e10"#,
        r#"("x" * 1e6) as $large | INDEX(range(1000); .) | map_values($large)"#,
        r#""x" * 10000000000"#,
        r#""x" | last(recurse(. + .))"#,
        "last(recurse([., .]; true))",
        ".[1e12] = 1",
        r#""x" * 1e6 | [limit(1000; repeat(.))]"#,
        r#""x" * 1e6 | . as $glue | [range(1000)] | join($glue)"#,
    ];
    for code in huge {
        assert_stopped(code, "larger than the limit");
    }
    assert_stopped("last(recurse([.]; true))", "nested deeper");
    assert_stopped("setpath([range(200)]; 1)", "nested deeper");
}

#[test]
fn try_cannot_catch_the_limits_of_gsub_and_fromjson() {
    assert_stopped(r#""x" * 3e6 | try gsub("x"; "y") catch 1"#, "over the limit of 2");
    assert_stopped(r#""[" * 100000 | try fromjson catch 1"#, "nested deeper");
    let small_values = Bounds { value: 10_000, ..Bounds::DEFAULT };
    small_values.during(|| assert_stopped(r#""[" + "0," * 1000 + "0]" | try fromjson catch 1"#, "larger than"));
    assert_all(&[(r#""[" | try fromjson catch 1"#, "1")]);
}

#[test]
fn a_search_pays_for_what_it_reads_and_for_the_states_that_it_builds() {
    let slow = [
        r#""a" * 20000 | gsub("a*b|a"; "")"#,
        r#""a" * 10000 | test("[a-z]{9000}[0-9]")"#,
        r#""a" * 3500 | match("(a?)" * 3500)"#,
    ];
    let few_steps = Bounds { expression_steps: 400_000, ..Bounds::DEFAULT };
    for code in slow {
        few_steps.during(|| assert_stopped(code, "steps"));
    }
}

#[test]
fn everyday_searches_of_the_longest_text_are_within_the_limit() {
    // A sixteenth of the text, with a sixteenth of the steps.
    let steps = Bounds { expression_steps: Bounds::DEFAULT.expression_steps / 16, ..Bounds::DEFAULT };
    let searches = [
        r#"gsub("\\s+"; "_")"#,
        r#"gsub("[a-z]"; "")"#,
        r#"gsub("(?<word>\\w+)"; .word)"#,
        r#"gsub("\\b(the|a|an|of|over)\\b"; ""; "i")"#,
        r#"gsub("(?m)^ +| +$"; "")"#,
        r#"[splits(", *| ")]"#,
        r#"[scan("[\\w.]+@[\\w.]+")]"#,
    ];
    for search in searches {
        let code = format!(r#""The quick brown fox, José, jumps over me@example.org again\n" * 2184 | {search} | 0"#);
        steps.during(|| assert_all(&[(&code, "0")]));
    }
}

#[test]
fn an_everyday_pattern_is_cheap_enough_for_an_event_filter() {
    for code in [r#"test("^\\w{1,255}$")"#, r#"capture("(?<a>\\w+)(\\s\\w+)?") != null"#, r#"gsub("\\W+"; "") == ."#] {
        let program = Program::compile(code, Some(&[])).unwrap();
        assert_eq!(program.evaluate_briefly(&"José_the_quick_42".into(), &[], at(0)), Ok(true.into()), "{code}");
    }
}

#[test]
fn a_regular_pattern_is_never_tried_twice_at_one_position() {
    let few_steps = Bounds { expression_steps: 200_000, ..Bounds::DEFAULT };
    few_steps.during(|| {
        assert_all(&[
            (r#""x" * 6000 + "\n" | test(".*\\.json$")"#, "false"),
            (r#""x" * 6000 + ".json\n" | test(".*\\.json$")"#, "true"),
            (r#""The quick brown fox jumps over the lazy dog again!\n" | test("^(\\w+\\s?)*$")"#, "false"),
            (r#""é" * 50 + "!" | test("^\\b(\\w+\\s?)*$")"#, "false"),
            (r#""a" * 50 + "!" | capture("(a+)+b|(?<all>.*)").all | length"#, "51"),
        ]);
    });
}

#[test]
fn many_groups_and_long_groups_take_little_memory() {
    let small_values = Bounds { value: 1 << 20, ..Bounds::DEFAULT };
    small_values.during(|| {
        assert_all(&[
            (r#""a" * 500 | match("(a?)" * 500).captures | [length, last.offset]"#, "[500,499]"),
            (r#""é" * 100000 + "!?" | capture("(?<body>.*)!").body | length"#, "100000"),
        ]);
    });
}

#[test]
fn long_counts_and_long_lists_of_words_are_not_too_large() {
    assert_all(&[
        (r#"["é" * (15001, 15002) | test("^.{1,15001}$")]"#, "[true,false]"),
        (r#"["a" * (32767, 32768) | test("^[a-z]{1,32767}$")]"#, "[true,false]"),
        (r#"([range(5000) | "word\(.)x"] | join("|")) as $any | "a word4999x" | [scan($any)]"#, r#"["word4999x"]"#),
    ]);
}

#[test]
fn a_long_text_is_found_in_itself_without_a_copy() {
    assert_all(&[
        (r#""a" * 1e7 | indices(.)"#, "[0]"),
        (r#""éaaéaaa" | [indices("aa", "é", "")]"#, "[[1,4,5],[0,3],[]]"),
    ]);
}

#[test]
fn a_preview_shows_the_beginning_of_a_long_string_or_key() {
    let long = "é".repeat(100_000);
    assert_eq!(Value::from(&*long).preview(), format!("\"{}...", "é".repeat(23)));
    assert_eq!(Value::array([Value::object([(long, Value::Null)])]).preview(), format!("[{{\"{}...", "é".repeat(22)));
}

#[test]
fn collecting_in_a_loop_costs_no_more_than_what_is_collected() {
    assert_all(&[
        ("reduce range(40000) as $n ([]; . + [$n]) | length", "40000"),
        ("reduce range(40000) as $n ({}; .[$n | tostring] = $n) | length", "40000"),
        ("reduce range(40000) as $n ({}; .a.b |= . + {($n | tostring): 1}) | .a.b | length", "40000"),
        ("reduce range(40000) as $n ({}; setpath([$n | tostring]; 1)) | length", "40000"),
        ("reduce range(40000) as $n ({}; .list += [$n]) | .list | length", "40000"),
    ]);
}

#[test]
fn the_most_deeply_nested_expression_does_not_overflow_the_stack() {
    let limit = 16 << 10;
    for opening in
        ["(", "[", "{a:", "\"\\(", "try ", "if ", "-", "f(", ".[", ". as {(", "def f:", "label $a|", "reduce "]
    {
        assert_stopped(&opening.repeat(limit / opening.len()), "invalid jq");
    }
    let nested = |open: &str, close: &str| {
        let levels = (limit - 1) / (open.len() + close.len());
        format!("{}1{}", open.repeat(levels), close.repeat(levels))
    };
    assert_all(&[(&nested("(", ")"), "1"), (&nested(".|", ""), "1"), (&nested("", "*1"), "1")]);
    assert_all(&[(&nested("-", ""), "-1")]);
    assert_all(&[(&format!(". as {}$a{} | $a", "[".repeat(8000), "]".repeat(8000)), "null")]);
    assert_stopped(&format!(". as {}$a{} ?// (", "[".repeat(8000), "]".repeat(8000)), "invalid jq");
    assert_stopped(&nested("[", "]"), "nested deeper");
    let pattern = |opening: &str, closing: &str| format!(r#""a" | test("{opening}" * 100 + "a" + "{closing}" * 100)"#);
    assert_all(&[(&pattern("(b|", "){1}{1}{1}{1}"), "true"), (&pattern("(", ")?+?+?+?+"), "true")]);
    assert_stopped(&"(".repeat(limit + 1), "longer than the limit");
}

#[test]
fn regular_expressions_know_every_script_and_any_order_of_groups() {
    assert_all(&[
        (r#""ba" | match("(?:(a)|(b))+").captures | map([.offset, .string])"#, r#"[[1,"a"],[0,"b"]]"#),
        (r#""é b" | [match("(x)?(?<n>\\w)"; "g") | .captures | map(.offset)]"#, "[[-1,0],[-1,2]]"),
        (r#""b" | capture("(?<a>a)?(?<b>b)")"#, r#"{"a":null,"b":"b"}"#),
        (r#""Ünïcode 日本" | [test("ü"; "i"), [scan("\\p{Han}")], gsub("\\w+"; "x")]"#, r#"[true,["日","本"],"x x"]"#),
        (r#""aé" | [gsub(""; "-"), [match(""; "gn")], test("^\\w{1,255}$")]"#, r#"["-a-é-",[],true]"#),
    ]);
    assert_stopped(r#""a" | test("a"; "q")"#, "q is not a valid modifier string");
    assert_stopped(r#""a" | test(1)"#, "not a string");
}

#[test]
fn formats_go_by_name_and_the_built_ins_list_themselves() {
    assert_all(&[
        (r#""é1" | [@base32, (@base32 | @base32d), format("uri")]"#, r#"["YOUTC===","é1","%C3%A91"]"#),
        (r#"builtins | [any(. == "map/1"), any(startswith("_") or . == "env/0")]"#, "[true,false]"),
    ]);
    assert_stopped(r#"format("yaml")"#, "not a valid format");
}
