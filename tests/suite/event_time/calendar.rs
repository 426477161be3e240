//! Local times, incomplete years, calendar windows, and windows that an earlier run closed.

use serde_json::json;

use super::{UNIX_TIME, create_events, create_job, read_window_counts};
use crate::feedback::column;
use crate::harness::{Dir, Ran};

/// Counts the given times in windows. `time` and `window` are further settings.
fn count_times(times: &[&str], time: &str, window: &str) -> (Dir, Ran) {
    let dir = create_job(&format!(
        "sources.in = {{ type = 'stdin', time = {{ field = 'at', {time} }} }}
         steps.count = {{ type = 'window', inputs = ['in'], function = 'c.collect', {window} }}
         sinks.out = {{ type = 'file', inputs = ['count'], path = 'out.jsonl' }}"
    ));
    let input: String = times.iter().map(|time| format!("{}\n", json!({ "id": "a", "n": 1, "at": time }))).collect();
    let ran = dir.eddy("run job.toml").feed(input);
    (dir, ran)
}

fn read_starts(dir: &Dir) -> serde_json::Value {
    column(&dir.json("out.jsonl"), "start")
}

#[test]
fn repeated_local_hour_takes_the_offset_nearest_to_the_previous_record() {
    let local_times =
        ["00:50", "01:10", "01:05", "01:50", "01:10", "01:40", "02:10"].map(|time| format!("2024-11-03 {time}:00"));
    for format in ["rfc3339", "%Y-%m-%d %H:%M:%S"] {
        let time = format!("format = '{format}', zone = 'America/New_York'");
        let (dir, ran) = count_times(&local_times.each_ref().map(String::as_str), &time, "tumbling = '1h'");
        ran.ok();
        assert_eq!(read_window_counts(&dir), [1, 3, 2, 1]);
    }
    let explicit_times = ["2024-11-03T01:55:00-04:00", "2024-11-03T01:05:00-04:00"];
    let (dir, ran) = count_times(&explicit_times, "zone = 'America/New_York'", "tumbling = '1h'");
    ran.ok();
    assert_eq!(read_window_counts(&dir), [2]);
}

#[test]
fn months_and_years_follow_the_calendar() {
    let times =
        ["1969-12-31T23:59:59Z", "2024-01-31T23:59:59Z", "2024-02-01T00:00:00Z", "2024-02-29T12:00:00Z", "2024-04-01"];
    for (window, starts, counts) in [
        ("tumbling = '1 month'", &["1969-12", "2024-01", "2024-02", "2024-04"][..], &[1, 1, 2, 1][..]),
        ("tumbling = '3months'", &["1969-10", "2024-01", "2024-04"], &[1, 3, 1]),
        ("tumbling = '1y'", &["1969-01", "2024-01"], &[1, 4]),
        (
            "sliding = { size = '1 year', slide = '6 months' }",
            &["1969-01", "1969-07", "2023-07", "2024-01"],
            &[1, 1, 4, 4],
        ),
    ] {
        let (dir, ran) = count_times(&times, "zone = 'UTC'", window);
        ran.ok();
        assert_eq!(
            read_starts(&dir),
            json!(starts.iter().map(|month| format!("{month}-01T00:00:00Z")).collect::<Vec<_>>())
        );
        assert_eq!(read_window_counts(&dir), counts);
    }
    for window in ["tumbling = '1 month 2days'", "sliding = { size = '1 month', slide = '1day' }"] {
        count_times(&[], "zone = 'UTC'", window).1.exits(2).says("months differ in length");
    }
}

#[test]
fn two_digit_year_needs_its_own_directive() {
    count_times(&["5/31/24"], "format = '%m/%d/%Y'", "tumbling = '1day'").1.exits(1).says("line 1").says("`%y`");
    let (dir, ran) = count_times(&["5/31/24"], "format = '%m/%d/%y'", "tumbling = '1day'");
    ran.ok();
    assert_eq!(read_starts(&dir), json!(["2024-05-31T00:00:00Z"]));
}

#[test]
fn time_with_no_year_is_the_nearest_that_is_not_in_the_future() {
    let days = [300, 100, 1].map(|age| jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * age));
    let times = days.map(|day| day.strftime("%b %e 00:00:07").to_string());
    let (dir, ran) =
        count_times(&times.each_ref().map(String::as_str), "format = '%b %e %H:%M:%S'", "tumbling = '1day'");
    ran.ok();
    assert_eq!(read_starts(&dir), json!(days.map(|day| day.strftime("%FT00:00:00Z").to_string())));
}

#[test]
fn appended_record_that_misses_a_closed_window_is_late() {
    for (window, late_seconds) in [("sliding = { size = '50s', slide = '10s' }", 15..60), ("session = '5s'", 15..19)] {
        let dir = create_job(&format!(
            "sources.in = {{ type = 'stdin', {UNIX_TIME} }}
             steps.count = {{ type = 'window', inputs = ['in'], function = 'c.collect', {window} }}
             sinks.out = {{ type = 'file', inputs = ['count'], path = 'out.jsonl' }}
             sinks.late = {{ type = 'file', inputs = ['count.late'], path = 'late.jsonl' }}"
        ));
        dir.eddy("run job.toml").feed(create_events(0..15)).ok();
        dir.eddy("run job.toml").feed(create_events(15..100)).ok();
        assert_eq!(dir.read("late.jsonl"), create_events(late_seconds));
    }
}

#[test]
fn zone_and_offset_follow_local_time_across_daylight_saving_transitions() {
    let berlin_autumn = ["2024-10-26T22:00Z", "2024-10-27T00:30Z", "2024-10-27T01:30Z", "2024-10-27T22:59Z"];
    for (window, times, expected) in [
        // A day of 25 hours.
        ("tumbling = '1day', zone = 'Europe/Berlin'", &berlin_autumn[..], &[("2024-10-26T22:00", 4)][..]),
        // The repeated hour has two windows.
        (
            "tumbling = '1h', zone = 'Europe/Berlin'",
            &berlin_autumn[1..3],
            &[("2024-10-27T00:00", 1), ("2024-10-27T01:00", 1)],
        ),
        // A bound in the repeated hour is its first occurrence.
        (
            "tumbling = '1day', zone = 'Europe/Berlin', offset = '2h 45m'",
            &berlin_autumn,
            &[("2024-10-26T00:45", 2), ("2024-10-27T00:45", 2)],
        ),
        // Clocks skipped from 00:00 to 01:00.
        (
            "sliding = { size = '2days', slide = '1day' }, zone = 'America/Sao_Paulo'",
            &["2018-11-04T02:59Z", "2018-11-04T03:00Z", "2018-11-05T02:00Z"],
            &[("2018-11-02T03:00", 1), ("2018-11-03T03:00", 2), ("2018-11-04T03:00", 2), ("2018-11-05T02:00", 1)],
        ),
        ("tumbling = '1h', zone = 'Asia/Kolkata'", &["2024-01-01T00:00Z"], &[("2023-12-31T23:30", 1)]),
        (
            "tumbling = '1 week', zone = 'America/New_York', offset = '4days'",
            &["2024-03-11T03:59Z", "2024-03-11T04:00Z"],
            &[("2024-03-04T05:00", 1), ("2024-03-11T04:00", 1)],
        ),
        (
            "tumbling = '1 month', zone = 'Europe/Berlin', offset = '14days'",
            &["2024-04-14T21:59Z", "2024-04-14T22:00Z"],
            &[("2024-03-14T23:00", 1), ("2024-04-14T22:00", 1)],
        ),
    ] {
        let times: Vec<_> = times.iter().map(|time| time.replace('Z', ":00Z")).collect();
        let (dir, ran) = count_times(&times.iter().map(String::as_str).collect::<Vec<_>>(), "zone = 'UTC'", window);
        ran.ok();
        let starts: Vec<_> = expected.iter().map(|(start, _)| format!("{start}:00Z")).collect();
        assert_eq!(read_starts(&dir), json!(starts), "{window}");
        assert_eq!(read_window_counts(&dir), expected.iter().map(|(_, count)| *count).collect::<Vec<_>>(), "{window}");
    }
    count_times(&[], "zone = 'UTC'", "tumbling = '1day', zone = 'Europe/Atlantis'").1.exits(2).says("Europe/Atlantis");
    count_times(&[], "zone = 'UTC'", "session = '1m', offset = '1s'").1.exits(2).says("only to tumbling and sliding");
}
