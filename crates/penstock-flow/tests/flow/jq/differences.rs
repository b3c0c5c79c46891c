//! What `docs/jq.md` lists as differences from jq, and the expressions of release 0.1 that must still load.

use super::{assert_all, assert_stopped};

#[test]
fn the_engine_s_own_times_and_a_command_s_output_can_be_read() {
    assert_all(&[
        (r#"["2030-01-01T00:00:00.5Z", "2030-01-01T02:00:00+02:00" | fromdate - now]"#, "[0.5,0]"),
        (r#""42\n" | tonumber"#, "42"),
    ]);
}

#[test]
fn the_defects_of_jq_are_not_copied() {
    assert_all(&[(r#""éa" | gsub(""; "-")"#, r#""-é-a-""#), ("[1969, 11, 31, 23, 59, 59] | mktime", "-1")]);
}

#[test]
fn what_a_regular_expression_or_a_date_format_cannot_do_is_refused_by_name() {
    for (pattern, name) in [(r"(a)\\g<1>", r"`\g<…>`"), ("(a)(?(1)b)", "`(?(`"), ("(?~a)", "`(?~`"), (r"\\X", r"`\X`")]
    {
        assert_stopped(&format!(r#""a" | test("{pattern}")"#), name);
    }
    assert_stopped(r#""a" | test("(" * 101)"#, "over 100 groups");
    assert_stopped(r#""a" | test("(a{1000}){1000}")"#, "too large");
    assert_stopped(r#"0 | strftime("%_z")"#, "`%_z` is not supported");
}

#[test]
fn the_forms_and_names_that_only_release_0_1_had_still_work() {
    assert_all(&[
        ("[1 < 2 == true, 1 == 1 == true, .a?//3, 1 + def f: 2; f]", "[true,true,3,3]"),
        ("{a: 1 as $x | $x} as {$a,} | $a", "1"),
        (r#"def @twice: . + .; @twice "\("a")""#, r#""aa""#),
        ("[1 | toarray, isnumber, pow10]", "[[1],true,10]"),
        (r#"{a: [1]} | [leaf_paths, key_values, path_value(.a[0])]"#, r#"[["a",0],[["a",[1]]],[["a",0],1]]"#),
        (r#""<'" | [(escape_html | @htmld), escape_sh]"#, r#"["<'","<'\\''"]"#),
    ]);
}

#[test]
fn what_release_0_1_answered_and_jq_refuses_keeps_its_value() {
    assert_all(&[
        (r#"[(null | ltrimstr("a")), (1 | rtrimstr("a")), ("a1" | trimstr(1))]"#, r#"[null,1,"a1"]"#),
        ("[{key: (1, true, false, null), value: 0}] | from_entries", r#"{"1":0,"true":0,"false":0,"null":0}"#),
        (r#"[{k: "a", v: 1}, {K: "b", value: 2}] | from_entries"#, r#"{"a":1,"b":2}"#),
        ("{a: 7} | with_entries({key: .value, value: .key})", r#"{"7":"a"}"#),
        (r#"[" 1 ", "\t2\r\n" | tonumber]"#, "[1,2]"),
        (r#""abé" | reverse"#, r#""éba""#),
        (r#""a" | [capture("(?P<n>a)"), test("\\p{Script=Latin}", "\\p{sc:Greek}")]"#, r#"[{"n":"a"},true,false]"#),
        (r#""2024-01-02T03:04:05.25+02:00" | strptime("%FT%T%.f%:z")"#, "[2024,0,2,3,4,5.25,2,1]"),
        (r#"["05.250" | strptime("%S.%f", "%S.%3f", "%S%.3f", "%S.%N")[5]]"#, "[5.25,5.25,5.25,5.25]"),
        (r#""05Z" | strptime("%S%.fZ")[5]"#, "5"),
    ]);
    assert_stopped("[{key: [1]}] | from_entries", "as object key");
    assert_stopped(r#""05." | strptime("%S%.f")"#, "does not match");
}

#[test]
fn escapes_and_directives_that_jq_takes_for_plain_text_keep_their_meaning() {
    assert_all(&[
        (r#""aA1\u0001" | gsub("[\\u0000-\\u001F]"; "")"#, r#""aA1""#),
        (r#"[("é" | test("\\u00e9", "\\u{e9}")), ("user" | test("\\user"))]"#, "[true,true,true]"),
        (r#"1.25 | strftime("%.3f|%.f|%f|%6f|%N|%:z|%%f")"#, r#"".250|.25|25|250000|250000000|+00:00|%f""#),
        (r#"1 | strftime("%.3f|%.f|%f")"#, r#"".000||0""#),
        (r#"[1700000000.123 | ., gmtime | strftime("%S%.3f")]"#, r#"["20.123","20.123"]"#),
    ]);
    assert_stopped(r#""a" | test("\\ud83d\\ude00")"#, r"`\x{…}`");
}

#[test]
fn the_listed_differences_of_numbers_paths_and_syntax_hold() {
    assert_all(&[
        ("1e19 % 10", "0"),
        ("{a: 1, b: 1} | .a as $x | (.b | $x) = 5", r#"{"a":1,"b":5}"#),
        ("module (. + 1); 0", "0"),
        (
            r#"["2030-01-01 00:00Z", "20300101t00z", "2030-01-01T01:00+01:00[Europe/Paris]" | fromdate - now]"#,
            "[0,0,0]",
        ),
    ]);
    assert_stopped("def a::b: 1; 2", "invalid jq");
}
