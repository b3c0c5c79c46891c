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
