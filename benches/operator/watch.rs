//! A watch on the real API server that timestamps each event on arrival and parses it later, so
//! that the measured latencies exclude parsing.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use futures::{AsyncBufReadExt, StreamExt};
use http::Request;

use crate::process::TIMEOUT;
use crate::support::api::build_collection_path;
use crate::support::cluster::{CLIENT, RUNTIME};
use crate::support::{Status, Value, get_text};

pub struct WatchEvent {
    pub received_at: Instant,
    json: String,
}

impl WatchEvent {
    pub fn parse_object(&self) -> Value {
        serde_json::from_str::<Value>(&self.json).unwrap()["object"].take()
    }
}

pub struct Watch {
    receiver: Receiver<WatchEvent>,
}

impl Watch {
    /// The watch begins with an ADDED event for each existing object.
    pub fn start(kind: &str, namespace: Option<&str>) -> Self {
        let collection_path = build_collection_path(kind, namespace);
        let request = Request::get(format!("{collection_path}?watch=true&resourceVersion=0"))
            .body(Vec::new())
            .unwrap();
        let response = RUNTIME.block_on(CLIENT.request_stream(request)).unwrap();
        let mut lines = response.lines().boxed();
        let (sender, receiver) = channel();
        RUNTIME.spawn(async move {
            while let Some(Ok(json)) = lines.next().await {
                let received_at = Instant::now();
                if sender.send(WatchEvent { received_at, json }).is_err() {
                    break;
                }
            }
        });
        Self { receiver }
    }

    fn wait_for_event(&self) -> WatchEvent {
        self.receiver
            .recv_timeout(TIMEOUT)
            .expect("failed to receive a watch event")
    }

    pub fn wait_for_modified_event(&self) -> WatchEvent {
        loop {
            let event = self.wait_for_event();
            if event.json.starts_with(r#"{"type":"MODIFIED""#) {
                return event;
            }
        }
    }

    /// Waits until `count` ConfigRollouts have been Ready at `revision`.
    pub fn wait_for_ready(&self, count: usize, revision: u64) {
        let mut ready_uids = HashSet::new();
        while ready_uids.len() < count {
            let status = Status::new(self.wait_for_event().parse_object());
            if status.is_condition_true("Ready") && status["revision"] == revision {
                ready_uids.insert(get_text(&status.object["metadata"]["uid"]).to_owned());
            }
        }
    }
}
