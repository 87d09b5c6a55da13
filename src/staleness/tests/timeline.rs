//! Applies a timeline of events for one ConfigMap and one Pod to an index, and evaluates the Pod.

use std::collections::BTreeMap;

use clap::Parser;
use serde_json::{Value, json};

use self::TimelineEvent::*;
use crate::{
    decode::decode_object,
    index::{EventContext, Index},
    intern::Name,
    ledger::EventOrigin,
    model::watch::ResourceKind,
    settings::Settings,
    staleness::{Evidence, FollowedSource, StalenessEvaluator, TokenMatch},
    time::Time,
};

/// Each event with its time in seconds. The operator observes it at that time.
pub type Timeline = [(f64, TimelineEvent)];

const INITIAL_DATA: &str = "A=1 B=1";

#[derive(Clone, Copy)]
pub enum TimelineEvent {
    /// The source is updated to this data, in the form `A=1 B=1`.
    Write(&'static str),
    /// A list ends a watch gap. The fields are the gap's start, the write time and the data.
    Relist(f64, f64, &'static str),
    /// Like `Relist`, but from a watch that skipped no version.
    Replay(f64, f64, &'static str),
    /// Like `Write`, but `managedFields` keeps the source's creation time.
    UndatedWrite(&'static str),
    /// The source is updated to the initial data and this many additional keys.
    AddKeys(usize),
    CreatePod,
    /// The container starts.
    Start,
    /// The kubelet reports that the container started at this time.
    ReportStart(f64),
    /// The container starts on a node whose clock is behind by this many seconds.
    StartWithClockLag(f64),
}

/// The strongest evidence for `container`, one second after the end of `timeline`. The source is
/// created at second 0 with [`INITIAL_DATA`].
pub fn evaluate_timeline(container: &Value, timeline: &Timeline) -> Option<Evidence> {
    let settings = Settings::parse_from(["configrollout"]);
    let namespace_name = Name::default();
    let mut index = Index::default();
    let mut pod_created_at = 0.0;
    let events = [(0.0, Write(INITIAL_DATA))].iter().chain(timeline);
    for (resource_version, &(second, event)) in events.enumerate() {
        if matches!(event, CreatePod) {
            pod_created_at = second;
        }
        let (kind, mut object) = build_object(event, second, container, pod_created_at);
        object["metadata"]["resourceVersion"] = json!(resource_version.to_string());
        let context = EventContext {
            now: to_time(second),
            origin: get_origin(event),
            is_restored: true,
            is_synced: true,
            is_catching_up: false,
            attempts: &Default::default(),
            settings: &settings,
        };
        let decoded = decode_object(&kind, object.to_string().as_bytes()).unwrap();
        index.apply(&namespace_name, decoded.object, &context);
    }

    let namespace = index.get_namespace(&namespace_name).unwrap();
    let (id, source) = namespace.list_sources().next().unwrap();
    let followed = FollowedSource {
        id,
        source,
        volumes: None,
        uses_all_keys: false,
    };
    let (last_second, _) = timeline.last().unwrap();
    let evaluator = StalenessEvaluator::new(namespace, &settings, to_time(last_second + 1.0));
    let pod = namespace.get_pod("pod").unwrap();
    let findings = evaluator.evaluate_pod(pod, &[followed], &[TokenMatch::Unknown]);
    findings.iter().map(|entry| entry.finding.evidence).max()
}

fn get_origin(event: TimelineEvent) -> EventOrigin {
    match event {
        Relist(since, ..) => EventOrigin::Relist {
            since: to_time(since),
        },
        Replay(since, ..) => EventOrigin::Replay {
            since: to_time(since),
        },
        _ => EventOrigin::Watch,
    }
}

/// The object that the watch delivers for `event` at `second`.
fn build_object(
    event: TimelineEvent,
    second: f64,
    container: &Value,
    pod_created_at: f64,
) -> (ResourceKind, Value) {
    let to_source =
        |written_at, data| (ResourceKind::ConfigMaps, build_config_map(written_at, data));
    let to_pod = |status| {
        (
            ResourceKind::Pods,
            build_pod(container, pod_created_at, status),
        )
    };
    match event {
        Write(data) => to_source(second, parse_data(data)),
        UndatedWrite(data) => to_source(0.0, parse_data(data)),
        Relist(_, written_at, data) | Replay(_, written_at, data) => {
            to_source(written_at, parse_data(data))
        }
        AddKeys(key_count) => {
            let mut data = parse_data(INITIAL_DATA);
            for index in 0..key_count {
                data.insert(format!("a-long-name-for-a-key-{index}"), String::new());
            }
            to_source(second, data)
        }
        CreatePod => to_pod(json!({})),
        Start => to_pod(build_running_status(pod_created_at, second)),
        ReportStart(started_at) => to_pod(build_running_status(pod_created_at, started_at)),
        StartWithClockLag(lag) => to_pod(build_running_status(pod_created_at - lag, second - lag)),
    }
}

fn build_config_map(written_at: f64, data: BTreeMap<String, String>) -> Value {
    let owned_keys: Value = data
        .keys()
        .map(|key| (format!("f:{key}"), json!({})))
        .collect();
    json!({
        "metadata": {
            "name": "app",
            "creationTimestamp": format_timestamp(0.0),
            "managedFields": [{
                "manager": "helm",
                "time": format_timestamp(written_at),
                "fieldsV1": {"f:data": owned_keys, "f:metadata": {"f:labels": {}}},
            }],
        },
        "data": data,
    })
}

fn build_pod(container: &Value, created_at: f64, status: Value) -> Value {
    json!({
        "metadata": {"name": "pod", "creationTimestamp": format_timestamp(created_at)},
        "spec": {
            "nodeName": "node",
            "containers": [container],
            "volumes": [{"name": "files", "configMap": {"name": "app"}}],
        },
        "status": status,
    })
}

fn build_running_status(pod_started_at: f64, container_started_at: f64) -> Value {
    let state = json!({"running": {"startedAt": format_timestamp(container_started_at)}});
    json!({
        "phase": "Running",
        "startTime": format_timestamp(pod_started_at),
        "containerStatuses": [{"state": state}],
    })
}

fn parse_data(text: &str) -> BTreeMap<String, String> {
    text.split(' ')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn to_time(second: f64) -> Time {
    Time::from_millis(1_800_000_000_000 + (second * 1000.0) as i64)
}

fn format_timestamp(second: f64) -> String {
    to_time(second).truncate_to_second().to_string()
}
