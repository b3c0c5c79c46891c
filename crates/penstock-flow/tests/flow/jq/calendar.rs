//! The built-ins for calendar time.

use penstock_flow::Value;

use super::{assert_all, assert_stopped, results};
use crate::runner::{Run, at, json};

/// Prints cases with what `zoneinfo` makes of them. With `fold` 0 it takes the first of two equal times of day, and
/// moves on by the length of a gap.
const ZONEINFO: &str = r#"
import calendar, json
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

NAMES = ["Europe/Lisbon", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana",
         "Asia/Kathmandu", "Pacific/Apia", "America/Sao_Paulo"]
for name in NAMES:
    zone = ZoneInfo(name)
    days = [1293840000 + 86400 * day for day in range(3 * 365)]
    offset = lambda at: datetime.fromtimestamp(at, zone).utcoffset()
    is_special = lambda at: offset(at) != offset(at + 86400) or datetime.fromtimestamp(at, zone).strftime("%m%d") == "0131"
    for day in filter(is_special, days):
        for at in range(day - 86400, day + 86400, 1800):
            for months, count, clock in [(0, 1, None), (0, -1, None), (1, 0, None), (13, 0, "09:00"), (0, 1, "02:15")]:
                local = datetime.fromtimestamp(at, zone)
                year, month = divmod(local.year * 12 + local.month - 1 + months, 12)
                last = calendar.monthrange(year, month + 1)[1]
                date = local.date().replace(year, month + 1, min(local.day, last)) + timedelta(days=count)
                of_day = time.fromisoformat(clock) if clock else local.time()
                moment = datetime.combine(date, of_day, zone).replace(fold=0).timestamp()
                text = f"{datetime.fromtimestamp(moment, zone).isoformat()}[{name}]"
                print(json.dumps([[at, name, months, count, clock], text]))
"#;

#[test]
fn days_and_months_are_added_as_in_pythons_zoneinfo() {
    let python = std::process::Command::new("python3").args(["-c", ZONEINFO]).output().unwrap();
    assert!(python.status.success(), "{}", String::from_utf8_lossy(&python.stderr));
    let cases = Vec::from_iter(String::from_utf8(python.stdout).unwrap().lines().map(json));
    assert!(cases.len() > 20_000);
    let wrong = "[.[] | . as [[$at, $zone, $months, $days, $clock], $expected] | $at | in_zone($zone)
        | if $months > 0 and $clock then add_months($months; $clock) elif $months > 0 then add_months($months)
          elif $clock then add_days($days; $clock) else add_days($days) end
        | select(. != $expected) | [$at, $months, $days, $clock, ., $expected]][:5]";
    assert_eq!(results(wrong, &Value::array(cases)), Ok(vec![json("[]")]));
}

#[test]
fn a_time_is_read_from_seconds_text_or_a_descriptor() {
    assert_all(&[
        (r#"now | in_zone("Asia/Kolkata")"#, r#""2030-01-01T05:30:00+05:30[Asia/Kolkata]""#),
        (r#""2030-07-01" | in_zone("europe/lisbon")"#, r#""2030-07-01T00:00:00+01:00[Europe/Lisbon]""#),
        (r#""2030-03-31T01:30" | in_zone("Europe/Lisbon")"#, r#""2030-03-31T02:30:00+01:00[Europe/Lisbon]""#),
        (r#"{iso8601: "2030-01-31T10:00:00.250Z"} | add_months(1)"#, r#""2030-02-28T10:00:00.25Z""#),
        (r#""2030-01-31T10:00:00+02:00" | at_time("9:00")"#, r#""2030-01-31T09:00:00+02:00""#),
        (
            r#""2030-10-27T01:30:00Z" | in_zone("Europe/Lisbon") | add_days(0) | fromdate | todate"#,
            r#""2030-10-27T01:30:00Z""#,
        ),
        (r#"now | format_time("%c|%x|%r")"#, r#""Tue Jan  1 00:00:00 2030|01/01/30|12:00:00 AM""#),
        (r#"now | in_zone("America/New_York") | format_time("%u %F %H:%M %Z")"#, r#""1 2029-12-31 19:00 EST""#),
        ("[now + 1.5, now - 2 | duration_until]", r#"[{"seconds":1.5},{"seconds":-2}]"#),
    ]);
}

#[test]
fn a_wrong_argument_is_an_error_that_says_what_to_write() {
    assert_stopped(r#"now | in_zone("Europe/Lisboa")"#, "did you mean `Europe/Lisbon`");
    assert_stopped(r#""2030-01-01T09:00" | add_days(1)"#, "give it a zone with `in_zone`");
    assert_stopped(r#""2030-01-01T09:00[Mars/Gale]" | add_days(1)"#, "unknown time zone");
    assert_stopped("null | duration_until", "is not a time");
    assert_stopped("now | add_days(1.5)", "whole number of days");
    assert_stopped(r#"now | at_time("25:00")"#, "not a time of day");
    assert_stopped(r#"now | format_time("%")"#, "format_time/1");
    for code in ["now | add_months(1e18)", "now | add_months(100000)", "1e300 | add_days(1)", "-infinite | add_days(1)"]
    {
        assert_stopped(code, "outside the years");
    }
}

#[test]
fn a_monthly_wait_from_the_31st_does_not_drift_in_ten_years() {
    let body = r#"
        - years:
            for: {in: '[range(1; 121)]'}
            do:
              - pause: {wait: '${ "2030-01-31T09:00" | in_zone("Europe/Lisbon") | add_months($item) | duration_until }'}
              - bill: {call: act, with: {n: '${ now | in_zone("Europe/Lisbon") | format_time("%F %H:%M") }'}}"#;
    let mut run = Run::new(body, "{}");
    run.finish().unwrap();
    let times = Vec::from_iter(run.numbers().as_array().unwrap().iter().map(Value::to_text));
    assert_eq!(times[..3], ["2030-02-28 09:00", "2030-03-31 09:00", "2030-04-30 09:00"]);
    assert_eq!((&*times[24], &*times[119]), ("2032-02-29 09:00", "2040-01-31 09:00"));
    assert_eq!(at(run.millis).to_string(), "2040-01-31T09:00:00.000Z");
}

#[test]
fn no_zone_is_suggested_for_an_abbreviation_or_an_offset() {
    for name in ["WEST", "PST", "Z", "GMT+1", "Etc/GMT+15"] {
        assert_stopped(&format!(r#"now | in_zone("{name}")"#), "use a name such as");
    }
    assert_stopped(r#"now | in_zone("lisbon")"#, "did you mean `Europe/Lisbon`");
}

#[test]
fn an_offset_keeps_its_seconds() {
    let task = r#"- a: {set: '${ "1970-01-01T12:00:00Z" | in_zone("Africa/Monrovia") | [., in_zone("UTC")] }'}"#;
    crate::runner::assert_output(
        task,
        "{}",
        r#"["1970-01-01T11:15:30-00:44:30[Africa/Monrovia]", "1970-01-01T12:00:00Z"]"#,
    );
}

#[test]
fn a_wait_for_months_or_until_a_time_names_the_function_to_use() {
    crate::runner::refused("- a: {wait: P1M}", "add_months");
    crate::runner::refused("- a: {wait: '2030-01-31T09:00:00Z'}", "duration_until");
    let fault = crate::runner::Run::new("- a: {wait: '${ now | add_days(1) }'}", "{}").finish().unwrap_err();
    assert!(fault.detail.unwrap().contains("duration_until"));
}
