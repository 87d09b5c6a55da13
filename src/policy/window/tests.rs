//! Tests of parsing windows and of the search for their next opening.

use std::{cell::Cell, collections::HashMap, sync::Arc};

use proptest::prelude::*;

use super::{
    overlap::{MAX_CACHE_ENTRIES, SEARCH_CACHE},
    *,
};
use crate::policy::{Policy, tests::parse_policy};

thread_local! {
    pub static CRON_EVALUATION_COUNT: Cell<usize> = const { Cell::new(0) };
}

fn build_policy(cron: &str, duration: &str, zone: &str) -> Arc<Policy> {
    parse_policy(&[
        ("window", cron),
        ("window-duration", duration),
        ("window-time-zone", zone),
    ])
}

/// The next opening of `windows`, each given as a cron expression and a time zone.
fn format_next_opening(windows: &[(&str, &str)], now: &str) -> Option<String> {
    let policies: Vec<_> = windows
        .iter()
        .map(|(cron, zone)| parse_policy(&[("window", cron), ("window-time-zone", zone)]))
        .collect();
    let windows: Vec<_> = policies
        .iter()
        .map(|policy| policy.window.as_deref().unwrap())
        .collect();
    find_next_opening(&windows, now.parse().unwrap()).map(|time| time.to_string())
}

/// Counts the cron evaluations for 100 workloads whose windows open at distinct minutes of 12:00
/// and 13:00, on `dates`, and never overlap their source's. Every policy is parsed again, as after
/// a write.
fn count_evaluations(source_cron: &str, dates: &str, zone: &str, now: Time) -> usize {
    CRON_EVALUATION_COUNT.set(0);
    let source = build_policy(source_cron, "1h", zone);
    for index in 0..100 {
        let workload = build_policy(
            &format!("{} {} {dates}", index % 60, 12 + index / 60),
            "1h",
            zone,
        );
        let windows = [
            source.window.as_deref().unwrap(),
            workload.window.as_deref().unwrap(),
        ];
        assert_eq!(find_next_opening(&windows, now), None);
    }
    CRON_EVALUATION_COUNT.get()
}

#[test]
fn disjoint_windows_take_few_cron_evaluations_and_none_when_repeated() {
    let now: Time = "2027-01-04T00:00:00Z".parse().unwrap();
    for (source_cron, dates, zone, max_per_workload) in [
        ("0 2 * * *", "* * *", "UTC", 6),
        ("0 2 * * MON-FRI", "* * *", "UTC", 16),
        ("0 2 * * *", "* * *", "Europe/Berlin", 70),
        ("0 2 * * *", "* 1-11 *", "UTC", 6),
        ("0 2 * * *", "30 2 *", "UTC", 6),
        ("0 12,13 15 * *", "1 * *", "UTC", 130),
    ] {
        let count = count_evaluations(source_cron, dates, zone, now);
        assert!(
            count <= 100 * max_per_workload,
            "{count} evaluations for {source_cron} and {dates} in {zone}"
        );
        assert_eq!(
            count_evaluations(source_cron, dates, zone, now + Duration::from_secs(60)),
            0
        );
    }
}

#[test]
fn a_cached_result_is_used_only_for_the_times_that_it_covers() {
    let daily = [("0 2 * * *", "UTC")];
    for (now, expected) in [
        ("2027-01-04T12:00:00Z", "2027-01-05T02:00:00Z"),
        ("2027-01-04T01:00:00Z", "2027-01-04T02:00:00Z"),
        ("2027-01-04T02:30:00Z", "2027-01-04T02:30:00Z"),
        ("2027-01-04T03:00:00Z", "2027-01-05T02:00:00Z"),
    ] {
        assert_eq!(
            format_next_opening(&daily, now).as_deref(),
            Some(expected),
            "at {now}"
        );
    }
}

#[test]
fn the_cache_is_bounded() {
    let mut window = Arc::into_inner(build_policy("0 2 * * *", "1h", "UTC"))
        .unwrap()
        .window
        .unwrap();
    for milliseconds in 1..=MAX_CACHE_ENTRIES as u64 + 1 {
        window.duration = Duration::from_millis(milliseconds);
        assert_eq!(
            find_next_opening(&[&window], Time::from_millis(0)),
            Some(Time::from_millis(7_200_000))
        );
    }
    assert!(SEARCH_CACHE.with_borrow(HashMap::len) <= MAX_CACHE_ENTRIES);
}

#[test]
fn windows_that_overlap_only_in_some_weeks_or_years_are_found() {
    let now = "2027-01-04T00:00:00Z";
    // New York changes to summer time two weeks before Berlin.
    let overlap = format_next_opening(
        &[
            ("0 7 * * *", "Europe/Berlin"),
            ("0 2 * * *", "America/New_York"),
        ],
        now,
    );
    assert_eq!(overlap.as_deref(), Some("2027-03-15T06:00:00Z"));
    let overlap = format_next_opening(&[("0 2 29 2 *", "UTC"), ("0 2 * * SUN", "UTC")], now);
    assert_eq!(overlap.as_deref(), Some("2032-02-29T02:00:00Z"));
    assert_eq!(
        format_next_opening(&[("0 0 2 1 1 * 2040", "UTC")], now).as_deref(),
        Some("2040-01-01T02:00:00Z")
    );
}

fn generate_policy() -> impl Strategy<Value = Arc<Policy>> {
    let cron = r"(0|15|30) (0|1|2|3|4|2,3|\*/12) \* \* (\*|\*|SUN|SAT|1-5|0#2)";
    let zone = "UTC|Europe/Berlin|Europe/London|Africa/Lagos|America/New_York|Australia/Lord_Howe";
    (cron, "10m|30m|1h|90m|25h", zone)
        .prop_map(|(cron, duration, zone)| build_policy(&cron, &duration, &zone))
}

proptest! {
    #![proptest_config(crate::test_support::build_proptest_config(200))]

    #[test]
    fn skipping_periods_finds_the_same_overlap_as_trying_every_opening(
        first in generate_policy(),
        second in generate_policy(),
        hour_of_year in 0..8760_u64,
    ) {
        let windows = [first.window.as_deref().unwrap(), second.window.as_deref().unwrap()];
        let start_of_year: Time = "2027-01-01T00:00:00Z".parse().unwrap();
        let now = start_of_year + Duration::from_hours(hour_of_year);
        let limit = now + DAY * 366;
        let mut candidate = now;
        let mut expected = None;
        while expected.is_none() && candidate < limit {
            let first_open_time = windows[0].find_open_time(candidate).unwrap();
            let latest = windows[1].find_open_time(first_open_time).unwrap();
            if latest == candidate {
                expected = Some(candidate);
            }
            candidate = latest;
        }
        prop_assert_eq!(find_next_opening(&windows, now).filter(|time| *time < limit), expected);
    }
}

#[test]
fn a_step_may_start_at_a_single_value_as_in_a_cron_job() {
    for (cron, expected) in [
        ("0 0/6 * * *", "2027-01-04T06:00:00Z"),
        ("5/20 3 * * *", "2027-01-04T03:05:00Z"),
        ("@midnight", "2027-01-05T00:00:00Z"),
    ] {
        assert_eq!(parse_policy(&[("window", cron)]).errors, [""; 0]);
        assert_eq!(
            format_next_opening(&[(cron, "UTC")], "2027-01-04T01:00:00Z").as_deref(),
            Some(expected),
            "{cron}"
        );
    }
}

#[test]
fn an_invalid_window_is_rejected_with_its_cause() {
    let oversized = format!("0{} 2 * * *", ",0".repeat(50_000));
    for (cron, cause) in [
        (oversized.as_str(), "up to 512 bytes"),
        ("0 2 * *", "5 and 7 fields"),
        ("0 24 * * *", "out of bounds"),
        ("CRON_TZ=UTC 0 2 * * *", "configrollout.io/window-time-zone"),
    ] {
        let parsed = parse_policy(&[("window", cron)]);
        assert!(parsed.window.is_none(), "accepted {} bytes", cron.len());
        assert!(parsed.errors[0].contains(cause), "{:?}", parsed.errors);
    }
}

#[test]
fn windows_follow_local_time_across_daylight_saving() {
    // Berlin skips 02:00-03:00 on 28 March 2027, and repeats it on 31 October.
    for (cron, now, expected) in [
        ("0 4 * * *", "2027-03-27T00:00:00Z", "2027-03-27T03:00:00Z"),
        (
            "0 4 * * *",
            "2027-03-27T03:59:59.5Z",
            "2027-03-27T03:59:59.5Z",
        ),
        ("0 4 * * *", "2027-03-27T04:00:00Z", "2027-03-28T02:00:00Z"),
        ("30 2 * * *", "2027-03-27T12:00:00Z", "2027-03-28T01:00:00Z"),
        ("30 2 * * *", "2027-10-30T12:00:00Z", "2027-10-31T00:30:00Z"),
        ("30 2 * * *", "2027-10-31T01:29:00Z", "2027-10-31T01:29:00Z"),
        ("30 2 * * *", "2027-10-31T02:31:00Z", "2027-11-01T01:30:00Z"),
    ] {
        assert_eq!(
            format_next_opening(&[(cron, " europe/berlin")], now).as_deref(),
            Some(expected),
            "{cron} at {now}"
        );
    }
}

#[test]
fn cron_syntax_variants_are_accepted_and_invalid_expressions_rejected() {
    for cron in [
        "0 2 * * SAT",
        " 0  2\t* * sat\r\n",
        "00 02 * * 6",
        "'0 2 * * Sat,Sun'",
        "0 2 ? * SAT-SUN",
    ] {
        assert_eq!(
            format_next_opening(&[(cron, "utc")], "2027-01-04T00:00:00Z").as_deref(),
            Some("2027-01-09T02:00:00Z"),
            "{cron:?}"
        );
    }
    for cron in [
        "",
        "2am",
        "0 2 * *",
        "0 24 * * *",
        "02:00-04:00",
        "CRON_TZ=UTC 0 2 * * *",
    ] {
        assert!(
            parse_policy(&[("window", cron)]).errors[0].contains("use a cron expression"),
            "{cron:?}"
        );
    }
}

#[test]
fn a_duration_without_a_window_gets_a_warning() {
    assert!(
        parse_policy(&[("window-duration", "2h")]).warnings[0]
            .contains("no effect without configrollout.io/window")
    );
    assert!(
        parse_policy(&[("window-duration", "2h"), ("window", "@daily")])
            .warnings
            .is_empty()
    );
}

#[test]
fn several_windows_open_where_they_overlap() {
    let now = "2027-01-04T00:00:00Z";
    let overlap = format_next_opening(&[("0 2 * * *", "UTC"), ("30 2 * * fri", "UTC")], now);
    assert_eq!(overlap.as_deref(), Some("2027-01-08T02:30:00Z"));
    assert_eq!(
        format_next_opening(&[("0 2 * * *", "UTC"), ("0 3 * * *", "UTC")], now),
        None
    );
    assert_eq!(format_next_opening(&[("0 0 30 2 *", "UTC")], now), None);
}
