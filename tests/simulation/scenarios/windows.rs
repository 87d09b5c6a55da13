//! Maintenance windows. Berlin skips 02:00-03:00 on 28 March 2027, and repeats that hour on
//! 31 October.

use std::time::Duration;

use configrollout::time::Time;

use crate::scenarios::prelude::*;

/// The source `app` of the Deployment `api` has a 30-minute window in Berlin time.
fn create_scenario(start_time: &str, cron: &str) -> Scenario {
    let mut scenario = Scenario::with_start_time(start_time, &[]);
    scenario.create_source(
        "app",
        &[
            ("window", cron),
            ("window-duration", "30m"),
            ("window-time-zone", "Europe/Berlin"),
        ],
    );
    scenario.deploy_consumers("app", &["api"]);
    scenario
}

#[track_caller]
fn assert_restarts_at(scenario: &mut Scenario, opening: &str) {
    scenario.assert_reason("app", "OutsideWindow", &["Deployment/api", opening]);
    assert_eq!(scenario.get_status("app")["nextWindow"], opening);
    let opening: Time = opening.parse().unwrap();
    let status_count = scenario.status_write_count;
    scenario.advance_to(opening - Duration::from_millis(1));
    assert_eq!(
        (scenario.take_restarts().len(), scenario.status_write_count),
        (0, status_count)
    );
    scenario.advance_to(opening);
    assert_eq!(scenario.take_restarts(), ["api"]);
}

#[test]
fn window_opens_at_local_time_before_and_after_a_daylight_saving_change() {
    for (cron, start_time, openings) in [
        (
            "0 4 * * *",
            "2027-03-26T12:00:00Z",
            ["2027-03-27T03:00:00Z", "2027-03-28T02:00:00Z"],
        ),
        (
            "0 4 * * *",
            "2027-10-29T12:00:00Z",
            ["2027-10-30T02:00:00Z", "2027-10-31T03:00:00Z"],
        ),
        // A skipped time opens at the end of the gap, and a repeated one opens once.
        (
            "15 2 * * *",
            "2027-03-27T12:00:00Z",
            ["2027-03-28T01:00:00Z", "2027-03-29T00:15:00Z"],
        ),
        (
            "15 2 * * *",
            "2027-10-30T12:00:00Z",
            ["2027-10-31T00:15:00Z", "2027-11-01T01:15:00Z"],
        ),
    ] {
        let mut scenario = create_scenario(start_time, cron);
        for opening in openings {
            scenario.edit_source("app", "A", opening);
            scenario.restart_operator();
            assert_restarts_at(&mut scenario, opening);
            scenario.complete_rollout("api");
            scenario.advance_seconds(1800);
        }
    }
}

#[test]
fn repeated_hour_does_not_reopen_a_closed_window() {
    for minutes in (46..200).step_by(7) {
        let mut scenario = create_scenario("2027-10-31T00:00:00Z", "15 2 * * *");
        scenario.advance_seconds(minutes * 60);
        scenario.edit_source("app", "A", "1");
        assert_eq!(
            scenario.take_restarts(),
            NO_RESTARTS,
            "at {}",
            scenario.get_time()
        );
    }
}

#[test]
fn workload_window_and_source_window_must_both_be_open() {
    let mut scenario = create_scenario("2027-01-04T08:00:00Z", "0 4 * * *");
    scenario.apply_patch("api", build_policy_patch(&[("window", "0 12 * * *")]));
    scenario.edit_source("app", "A", "1");
    scenario.assert_reason(
        "app",
        "WindowsNeverOverlap",
        &["Deployment/api", "configrollout.io/window"],
    );

    scenario.apply_patch(
        "api",
        build_policy_patch(&[
            ("window", "10 22 * * Fri"),
            ("window-time-zone", "America/New_York"),
        ]),
    );
    scenario.advance_seconds(2);
    assert_restarts_at(&mut scenario, "2027-01-09T03:10:00Z");
}

#[test]
fn forced_revision_bypasses_the_window_once() {
    let mut scenario = create_scenario("2027-01-04T08:00:00Z", "0 4 * * *");
    scenario.edit_source("app", "A", "1");
    scenario.force_revision("app");
    scenario.advance_seconds(1);
    assert_eq!(scenario.take_restarts(), ["api"]);
    scenario.complete_rollout("api");
    scenario.advance_seconds(20);

    scenario.edit_source("app", "A", "2");
    assert_restarts_at(&mut scenario, "2027-01-05T03:00:00Z");
}
