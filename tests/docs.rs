//! Checks docs/troubleshooting.md against the code.

use std::collections::BTreeSet;

use configrollout::{
    api::id::WorkloadId,
    model::node::{Pressure, Resources},
    planner::{Reason, StallCause, StallCauseKind},
    status::StalledWorkload,
};
use strum::IntoEnumIterator;

const PAGE: &str = include_str!("../docs/troubleshooting.md");

/// Returns the first cell of each table row under `heading`, and asserts that each row has
/// `column_count` cells that are not empty.
fn list_row_keys(heading: &str, column_count: usize) -> BTreeSet<&'static str> {
    let (_, after_heading) = PAGE.split_once(heading).unwrap();
    let section = after_heading.split("\n## ").next().unwrap();
    let tables = section.split("\n\n").filter(|block| block.starts_with('|'));
    let mut keys = BTreeSet::new();
    for row in tables.flat_map(|table| table.lines().skip(2)) {
        let cells: Vec<_> = row
            .split('|')
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .collect();
        assert_eq!(cells.len(), column_count, "{row}");
        keys.insert(cells[0].trim_matches('`'));
    }
    keys
}

/// Returns one sample for each wording of `kind`. The match has no wildcard arm, so a cause
/// without a sample does not compile.
fn build_samples(kind: StallCauseKind) -> Vec<StallCause> {
    let pod = "api-0".into();
    match kind {
        StallCauseKind::NotCreated => [None, Some("exceeded quota".into())]
            .map(|refusal| StallCause::NotCreated { refusal })
            .into(),
        StallCauseKind::Unschedulable => vec![StallCause::Unschedulable {
            pod,
            message: "0/1 nodes are available".into(),
            requests: Resources::default(),
            max_free: None,
        }],
        StallCauseKind::Evicted => [false, true]
            .map(|is_over_own_limit| StallCause::Evicted {
                pod: pod.clone(),
                message: "kubelet message".into(),
                is_over_own_limit,
            })
            .into(),
        StallCauseKind::NodePressure => vec![StallCause::NodePressure {
            pod,
            node: "node-1".into(),
            pressure: Pressure::Disk,
        }],
        StallCauseKind::Crashed => vec![StallCause::Crashed {
            pod,
            container: "app".into(),
            exit_code: 1,
            reason: "Error".into(),
        }],
        StallCauseKind::Waiting => ["ErrImagePull", "CreateContainerConfigError", "Other"]
            .map(|reason| StallCause::Waiting {
                pod: pod.clone(),
                container: "app".into(),
                reason: reason.into(),
            })
            .into(),
        StallCauseKind::NotStarted => vec![StallCause::NotStarted { pod }],
        StallCauseKind::ReadinessFailed => vec![StallCause::ReadinessFailed { pod }],
        StallCauseKind::Terminating => vec![StallCause::Terminating { pod }],
        StallCauseKind::ScaledToZero => vec![StallCause::ScaledToZero],
        StallCauseKind::ControllerStalled => vec![StallCause::ControllerStalled],
    }
}

fn list_sample_messages() -> Vec<String> {
    let workload = StalledWorkload {
        namespace: "shop",
        id: &WorkloadId::new("Deployment", "api"),
        is_surging: false,
    };
    let mut messages = Vec::new();
    for kind in StallCauseKind::iter() {
        for cause in build_samples(kind) {
            assert_eq!(StallCauseKind::from(&cause), kind);
            messages.push(workload.describe_cause(&cause).to_string());
        }
    }
    messages
}

#[test]
fn page_lists_exactly_the_reasons_of_the_code() {
    assert_eq!(
        list_row_keys("## Reasons", 3),
        Reason::iter().map(Reason::as_str).collect()
    );
}

#[test]
fn page_quotes_a_phrase_of_every_stall_cause_and_no_other_phrase() {
    let phrases = list_row_keys("## Stall causes", 4);
    let messages = list_sample_messages();
    for phrase in &phrases {
        assert!(
            messages.iter().any(|message| message.contains(phrase)),
            "no message contains {phrase:?}"
        );
    }
    for message in &messages {
        assert!(
            phrases.iter().any(|phrase| message.contains(phrase)),
            "the page quotes no phrase of {message:?}"
        );
    }
}
