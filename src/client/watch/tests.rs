//! Tests of lists and watches against a loopback HTTP server.

use std::time::Duration;

use axum::{Router, http::Uri, routing::get};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::run_watcher;
use crate::{
    client::tests::start_server,
    ledger::EventOrigin,
    model::{
        object::IndexedObject,
        watch::{ResourceKind, WatchEvent, WatchSpec},
    },
};

fn build_config_map(name: &str, resource_version: u64, data: Value) -> Value {
    let version = resource_version.to_string();
    let metadata = json!({"namespace": "shop", "name": name, "resourceVersion": version});
    json!({"metadata": metadata, "data": data})
}

/// Serves a list of two pages at version 10, and a watch that ends with a 410.
async fn serve_config_maps(uri: Uri) -> String {
    let query = uri.query().unwrap_or_default();
    if query.contains("watch=true") {
        let events = [
            ("MODIFIED", build_config_map("a", 11, json!({}))),
            ("ADDED", build_config_map("invalid", 12, json!(7))),
            ("DELETED", build_config_map("b", 13, json!({}))),
            ("BOOKMARK", json!({"metadata": {"resourceVersion": "14"}})),
            ("ERROR", json!({"code": 410, "message": "too old"})),
        ];
        let lines = events.map(|(event_type, object)| {
            format!("{}\n", json!({"type": event_type, "object": object}))
        });
        return lines.concat();
    }
    let (name, metadata) = if query.contains("continue=next") {
        ("b", json!({"resourceVersion": "10"}))
    } else {
        ("a", json!({"continue": "next"}))
    };
    json!({"metadata": metadata, "items": [build_config_map(name, 1, json!({}))]}).to_string()
}

fn describe_event(event: WatchEvent) -> String {
    match event {
        WatchEvent::Apply { object, origin } => {
            let IndexedObject::Source(id, ..) = object.object else {
                panic!("expected a source");
            };
            let origin = match origin {
                EventOrigin::InitialList => "list",
                EventOrigin::Relist { .. } => "relist",
                EventOrigin::Replay { .. } => "replay",
                EventOrigin::Watch => "watch",
            };
            format!("apply {id} from {origin}")
        }
        WatchEvent::Delete { namespace, key, .. } => format!("delete {key} in {namespace}"),
        WatchEvent::Interrupted(message) => format!("interrupted {message:?}"),
        WatchEvent::Relisted { present, .. } => format!("relisted {}", present.len()),
        WatchEvent::Synced => "synced".into(),
    }
}

#[tokio::test]
async fn the_watcher_skips_an_undecodable_object_and_relists_after_a_410() {
    let routes = Router::new().route("/api/v1/configmaps", get(serve_config_maps));
    let client = start_server(routes).await;
    let spec = WatchSpec {
        resource: ResourceKind::ConfigMaps,
        namespace: None,
    };
    let (event_sender, mut events) = mpsc::channel(1);
    let (version_sender, sent_version) = watch::channel(0);
    tokio::spawn(run_watcher(client, spec, 0, event_sender, version_sender));

    let mut expect_events = async |expected_events: &[&str]| {
        for expected in expected_events {
            let received = timeout(Duration::from_secs(30), events.recv()).await;
            let (_, event) = received.unwrap().unwrap();
            assert_eq!(describe_event(event), *expected);
        }
    };
    expect_events(&[
        "apply ConfigMap/a from list",
        "apply ConfigMap/b from list",
        "synced",
        "apply ConfigMap/a from watch",
        "delete ConfigMap/b in shop",
        "interrupted None",
    ])
    .await;
    assert_eq!(*sent_version.borrow(), 14);
    expect_events(&[
        "apply ConfigMap/a from relist",
        "apply ConfigMap/b from relist",
        "relisted 2",
        "synced",
    ])
    .await;
}
