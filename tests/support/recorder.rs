//! Records every version of a namespace's ConfigRollouts, workloads and Pods. Waits read the
//! recording instead of polling the API server, which would miss short-lived states.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::api::split_id;
use super::cluster::{CLIENT, RUNTIME};
use super::{TestContext, get_text, wait_until};

const WATCH_RETRY_DELAY: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct ObjectHistory {
    /// Oldest first.
    pub versions: Vec<Value>,
    is_deleted: bool,
}

impl ObjectHistory {
    /// Returns the latest version, or `None` if the object is deleted.
    pub fn get_current(&self) -> Option<&Value> {
        if self.is_deleted {
            None
        } else {
            self.versions.last()
        }
    }
}

#[derive(Default)]
pub(super) struct Recording {
    /// Keyed by `kind/name`.
    histories: BTreeMap<String, ObjectHistory>,
}

impl Recording {
    pub fn find_history(&self, id: &str) -> Option<&ObjectHistory> {
        self.histories.get(id)
    }

    /// Iterates over the ID and the history of each object of `kind`, including deleted objects.
    pub fn iter_kind(&self, kind: &str) -> impl Iterator<Item = (&String, &ObjectHistory)> {
        self.histories
            .iter()
            .filter(move |(id, _)| split_id(id).0 == kind)
    }
}

pub(super) struct WatchRecorder {
    recording: Arc<Mutex<Recording>>,
    watch_tasks: Vec<JoinHandle<()>>,
}

impl WatchRecorder {
    pub fn start(namespace: &str) -> Self {
        let recording = Arc::<Mutex<Recording>>::default();
        let mut watch_tasks = Vec::new();
        for kind in [
            GroupVersionKind::gvk("configrollout.io", "v1alpha1", "ConfigRollout"),
            GroupVersionKind::gvk("apps", "v1", "Deployment"),
            GroupVersionKind::gvk("apps", "v1", "StatefulSet"),
            GroupVersionKind::gvk("apps", "v1", "DaemonSet"),
            GroupVersionKind::gvk("", "v1", "Pod"),
        ] {
            let resource = ApiResource::from_gvk(&kind);
            let api = Api::namespaced_with(CLIENT.clone(), namespace, &resource);
            let task = record_watch(api, resource.kind.to_lowercase(), recording.clone());
            watch_tasks.push(RUNTIME.spawn(task));
        }
        Self {
            recording,
            watch_tasks,
        }
    }

    /// The guard blocks the runtime's thread at the next watch event, so drop it before a request.
    pub fn lock(&self) -> MutexGuard<'_, Recording> {
        lock_recording(&self.recording)
    }
}

impl Drop for WatchRecorder {
    fn drop(&mut self) {
        for task in &self.watch_tasks {
            task.abort();
        }
    }
}

/// Ignores poisoning, because the diagnostics of a failed test read the recording.
fn lock_recording(recording: &Mutex<Recording>) -> MutexGuard<'_, Recording> {
    recording.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn record_watch(api: Api<DynamicObject>, kind: String, recording: Arc<Mutex<Recording>>) {
    let mut events = watcher(api, watcher::Config::default()).boxed();
    while let Some(event) = events.next().await {
        let is_deleted = matches!(event, Ok(Event::Delete(_)));
        let mut object = match event {
            Ok(Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) => object,
            Ok(Event::Init | Event::InitDone) => continue,
            Err(_) => {
                // Some tests stop the API server or delete the CRD temporarily.
                tokio::time::sleep(WATCH_RETRY_DELAY).await;
                continue;
            }
        };
        object.metadata.managed_fields = None;
        let id = format!("{kind}/{}", object.metadata.name.as_deref().unwrap());
        let mut recording = lock_recording(&recording);
        let history = recording.histories.entry(id).or_default();
        history.versions.push(serde_json::to_value(object).unwrap());
        history.is_deleted = is_deleted;
    }
}

fn get_resource_version(object: &Value) -> u64 {
    get_text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap()
}

impl TestContext {
    /// Waits until the recording has the API server's current version of `id`, or a later one.
    pub(super) fn wait_for_sync(&self, id: &str) {
        let Some(live_object) = self.find(id) else {
            return;
        };
        let live_version = get_resource_version(&live_object);
        wait_until(&format!("version {live_version} of {id}"), || {
            self.recorder
                .lock()
                .find_history(id)
                .and_then(|history| history.versions.last())
                .is_some_and(|object| get_resource_version(object) >= live_version)
        });
    }

    /// Returns every version of a ConfigRollout, Deployment, StatefulSet, DaemonSet or Pod up to
    /// the current one, oldest first.
    #[track_caller]
    pub fn get_history(&self, id: &str) -> Vec<Value> {
        self.wait_for_sync(id);
        match self.recorder.lock().find_history(id) {
            Some(history) => history.versions.clone(),
            None => panic!("{id} never existed"),
        }
    }

    /// Returns the recorded versions for each object name of `kind`, including deleted objects.
    pub fn list_histories(&self, kind: &str) -> Vec<Vec<Value>> {
        self.recorder
            .lock()
            .iter_kind(kind)
            .map(|(_, history)| history.versions.clone())
            .collect()
    }

    /// Counts the changes to the Pod template of `workload`, by any writer.
    #[track_caller]
    pub fn count_rollouts(&self, workload: &str) -> usize {
        self.get_history(workload)
            .windows(2)
            .filter(|pair| pair[0]["spec"]["template"] != pair[1]["spec"]["template"])
            .count()
    }
}
