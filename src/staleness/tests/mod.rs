//! Timelines with millisecond precision, which a real cluster cannot reproduce.

mod timeline;

use serde_json::{Value, json};

use self::timeline::{
    Timeline,
    TimelineEvent::{self, *},
    evaluate_timeline,
};
use super::Evidence::{self, *};

const CHANGE: TimelineEvent = Write("A=2 B=1");
const REVERT: TimelineEvent = Write("A=1 B=1");

/// A container with an optional env var from key `A`.
fn build_env_container() -> Value {
    let reference = json!({"name": "app", "key": "A", "optional": true});
    json!({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": reference}}]})
}

/// Each of `cases` has a name, a timeline and the expected evidence. Reports all that fail.
fn assert_evidence(container: &Value, cases: &[(&str, &Timeline, Option<Evidence>)]) {
    let mut failures = Vec::new();
    for (name, timeline, expected) in cases {
        let actual = evaluate_timeline(container, timeline);
        if actual != *expected {
            failures.push(format!("{name}: expected {expected:?}, got {actual:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
#[rustfmt::skip]
fn env_var_staleness_depends_on_the_container_start_time() {
    assert_evidence(&build_env_container(), &[
        ("started before", &[(10.0, CreatePod), (11.0, Start), (20.0, CHANGE)], Some(Differs)),
        ("another key", &[(10.0, CreatePod), (11.0, Start), (20.0, Write("A=1 B=2"))], None),
        ("reverted", &[(10.0, CreatePod), (11.0, Start), (20.0, CHANGE), (30.0, REVERT)], None),
        ("read the reverted value", &[
            (20.0, CHANGE), (22.0, CreatePod), (23.0, Start), (30.0, REVERT),
        ], Some(Differs)),
        ("created just after", &[(20.1, CHANGE), (20.2, CreatePod), (20.9, Start)], None),
        ("created just before", &[
            (20.1, CreatePod), (20.2, CHANGE), (21.5, Start),
        ], Some(StartedDuringChange)),
        ("started just before", &[(10.0, CreatePod), (20.1, Start), (20.2, CHANGE)], Some(Differs)),
        ("restarted 5 s after", &[
            (10.0, CreatePod), (11.0, Start), (20.0, CHANGE), (25.9, Start),
        ], Some(StartedDuringChange)),
        ("restarted 6 s after", &[
            (10.0, CreatePod), (11.0, Start), (20.0, CHANGE), (26.0, Start),
        ], None),
        ("starting", &[(10.0, CreatePod), (20.0, CHANGE)], Some(Starting)),
        ("still pulling its image", &[
            (10.0, CreatePod), (20.0, CHANGE), (30.0, Write("A=2 B=2")),
        ], None),
        ("a slow clock, a new Pod", &[
            (20.0, CHANGE), (22.0, CreatePod), (23.0, StartWithClockLag(60.0)),
        ], None),
        ("a slow clock, a restart", &[
            (10.0, CreatePod), (20.0, CHANGE), (40.0, StartWithClockLag(60.0)),
        ], None),
        ("a fast clock, start observed", &[
            (10.0, CreatePod), (11.0, StartWithClockLag(-60.0)), (20.0, CHANGE),
        ], Some(Differs)),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_file_that_is_read_once_is_fresh_only_in_a_newer_pod() {
    let expression = json!({
        "env": [{"name": "FILE", "value": "A"}],
        "volumeMounts": [{"name": "files", "subPathExpr": "./$(FILE)"}],
    });
    for container in [json!({"volumeMounts": [{"name": "files", "subPath": "A"}]}), expression] {
        assert_evidence(&container, &[
            ("restarted long after", &[
                (10.0, CreatePod), (11.0, Start), (20.0, CHANGE), (900.0, Start),
            ], Some(Differs)),
            ("another file", &[(10.0, CreatePod), (11.0, Start), (20.0, Write("A=1 B=2"))], None),
            ("a newer Pod", &[(20.1, CHANGE), (20.2, CreatePod), (21.0, Start)], None),
            ("reverted", &[(10.0, CreatePod), (11.0, Start), (20.0, CHANGE), (30.0, REVERT)], None),
            ("restarted after a revert", &[
                (10.0, CreatePod), (20.0, CHANGE), (30.0, REVERT), (40.0, Start),
            ], Some(Unverified)),
            ("restarted long after a revert", &[
                (10.0, CreatePod), (20.0, CHANGE), (30.0, REVERT), (130.0, Start),
            ], None),
            ("restarted before a revert", &[
                (10.0, CreatePod), (20.0, CHANGE), (25.0, Start), (30.0, REVERT),
            ], Some(StartedDuringChange)),
            ("a change and revert during its init container", &[
                (10.0, CreatePod), (15.0, CHANGE), (15.2, REVERT), (21.0, Start),
            ], Some(Unverified)),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn watched_write_is_dated_regardless_of_managed_fields() {
    assert_evidence(&build_env_container(), &[
        ("started before it", &[
            (10.0, CreatePod), (11.0, Start), (20.0, UndatedWrite("A=2 B=1")),
        ], Some(Differs)),
        ("created after it", &[
            (20.0, UndatedWrite("A=2 B=1")), (22.0, CreatePod), (23.0, Start),
        ], None),
        ("replayed, started before", &[
            (30.0, CreatePod), (31.0, Start), (90.0, Replay(20.0, 50.0, "A=2 B=1")),
        ], Some(Differs)),
        ("replayed, created after", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Replay(20.0, 50.0, "A=2 B=1")),
        ], None),
        ("replayed, with no date", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Replay(20.0, 0.0, "B=1")),
        ], Some(Unverified)),
        ("replayed, dated by the next", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Replay(20.0, 0.0, "B=1")),
            (90.0, Replay(20.0, 50.0, "B=2")),
        ], None),
        ("replayed, a value was reverted", &[
            (40.0, CreatePod), (41.0, Start), (90.0, Replay(20.0, 30.0, "A=2 B=1")),
            (90.0, Replay(20.0, 50.0, "A=1 B=1")),
        ], Some(Differs)),
        ("a stalled watch, shown by the next", &[
            (40.0, CreatePod), (41.0, Start), (90.0, UndatedWrite("B=1")),
            (90.0, Replay(90.0, 50.0, "A=1 B=1")),
        ], Some(Unverified)),
    ]);
}

#[test]
fn start_reported_after_a_burst_is_evaluated_at_its_start_time() {
    for (edit_count, reported_at, expected) in [
        (11, 60.0, Differs),
        (200, 60.0, Differs),
        (200, 900.0, Unverified),
    ] {
        let mut timeline = vec![
            (1.0, CreatePod),
            (2.0, Start),
            (10.0, Write("A=3 B=1")),
            (20.0, Write("A=3 B=2")),
            (40.0, CHANGE),
        ];
        timeline.extend((0..edit_count).map(|index| {
            (
                41.0 + f64::from(index) / 20.0,
                if index % 2 == 0 {
                    Write("A=2 B=3")
                } else {
                    CHANGE
                },
            )
        }));
        timeline.extend([
            (reported_at, Write("A=2 B=4")),
            (reported_at, ReportStart(30.0)),
        ]);
        assert_eq!(
            evaluate_timeline(&build_env_container(), &timeline),
            Some(expected),
            "{edit_count} edits, reported at {reported_at}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn a_container_that_started_in_a_gap_is_unverified() {
    assert_evidence(&build_env_container(), &[
        ("started before the gap", &[
            (10.0, CreatePod), (11.0, Start), (90.0, Relist(20.0, 50.0, "A=2 B=1")),
        ], Some(Differs)),
        ("started as the gap began, with a change", &[
            (20.1, CreatePod), (20.2, Start), (90.0, Relist(20.5, 50.0, "A=2 B=1")),
        ], Some(StartedDuringChange)),
        ("created before the last write", &[
            (30.0, CreatePod), (31.0, Start), (90.0, Relist(20.0, 50.0, "A=2 B=1")),
        ], Some(Unverified)),
        ("created after the last write", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Relist(20.0, 50.0, "A=2 B=1")),
        ], Some(Unverified)),
        ("a removal, an older Pod", &[
            (10.0, CreatePod), (11.0, Start), (90.0, Relist(20.0, 0.0, "B=1")),
        ], Some(Differs)),
        ("a removal", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Relist(20.0, 0.0, "B=1")),
        ], Some(Unverified)),
        ("no write has a timestamp", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Relist(20.0, 0.0, "A=1 B=1")),
        ], Some(Unverified)),
        ("created after the gap", &[
            (90.0, Relist(20.0, 50.0, "A=2 B=1")), (91.0, CreatePod), (91.5, Start),
        ], None),
        ("the next change", &[
            (60.0, CreatePod), (61.0, Start), (90.0, Relist(20.0, 50.0, "A=2 B=1")),
            (99.0, Write("A=3")),
        ], Some(Differs)),
        ("the same data, an older Pod", &[
            (10.0, CreatePod), (11.0, Start), (90.0, Relist(20.0, 50.0, "A=1 B=1")),
        ], None),
        ("started as the gap began", &[
            (20.6, CreatePod), (20.9, Start), (90.0, Relist(20.5, 50.0, "A=1 B=1")),
        ], Some(Unverified)),
        ("a value may have been reverted", &[
            (30.0, CreatePod), (31.0, Start), (90.0, Relist(20.0, 50.0, "A=1 B=1")),
        ], Some(Unverified)),
        ("restarted 5 s after the gap", &[
            (10.0, CreatePod), (90.0, Relist(20.0, 50.0, "A=1 B=1")), (95.9, Start),
        ], Some(Unverified)),
        ("restarted 6 s after the gap", &[
            (10.0, CreatePod), (90.0, Relist(20.0, 50.0, "A=1 B=1")), (96.0, Start),
        ], None),
    ]);
    assert_evidence(&json!({"volumeMounts": [{"name": "files", "subPath": "A"}]}), &[
        ("created in its last second", &[
            (90.1, CreatePod), (90.5, Relist(20.0, 50.9, "A=1 B=1")), (92.0, Start),
        ], Some(Unverified)),
        ("created in the next", &[
            (90.5, Relist(20.0, 50.9, "A=1 B=1")), (91.0, CreatePod), (92.0, Start),
        ], None),
    ]);
}

#[test]
#[rustfmt::skip]
fn oversized_diff_affects_only_containers_that_use_all_keys_or_a_changed_one() {
    assert_evidence(&json!({"envFrom": [{"configMapRef": {"name": "app"}}]}), &[
        ("all keys", &[(10.0, CreatePod), (11.0, Start), (20.0, AddKeys(5000))], Some(Differs)),
    ]);
    assert_evidence(&build_env_container(), &[
        ("its key changed with them", &[
            (10.0, CreatePod), (11.0, CHANGE), (20.0, Start), (30.0, AddKeys(5000)),
        ], Some(Differs)),
        ("the diff fits", &[(10.0, CreatePod), (11.0, Start), (20.0, AddKeys(2000))], None),
        ("the diff does not fit", &[(10.0, CreatePod), (11.0, Start), (20.0, AddKeys(5000))], None),
        ("reverted", &[
            (10.0, CreatePod), (11.0, Start), (20.0, AddKeys(5000)), (30.0, REVERT),
        ], None),
        ("a newer Pod", &[(20.0, AddKeys(5000)), (22.0, CreatePod), (23.0, Start)], None),
    ]);
}

#[test]
fn revision_that_a_container_read_is_retained_after_many_later_ones() {
    for (last_write, expected) in [(Write("A=1 B=3"), None), (Write("A=3 B=1"), Some(Differs))] {
        let edits = (0..100).map(|index| {
            (
                20.0 + f64::from(index),
                if index % 2 == 0 {
                    CHANGE
                } else {
                    Write("B=2 C=1")
                },
            )
        });
        let timeline: Vec<_> = [(10.0, CreatePod), (11.0, Start)]
            .into_iter()
            .chain(edits)
            .chain([(200.0, last_write)])
            .collect();
        assert_eq!(
            evaluate_timeline(&build_env_container(), &timeline),
            expected
        );
    }
}
