//! Delivers the store's objects to the controller: lists, watch events and replays.

use configrollout::{
    api::names::CONTROL_CONFIG_MAP,
    decode::decode_object,
    ledger::EventOrigin,
    model::watch::{ResourceKind, WatchEvent, WatchSpec, hash_object_key},
    time::Time,
};
use serde_json::Value;

use super::{FakeCluster, ObjectId, Replay};

/// The resources that are listed again in [`WatchRecovery::Relist`].
const RELISTED_PLURALS: [&str; 3] = ["configmaps", "secrets", "pods"];

/// Each watch catches up separately, so the order of events between watches is lost.
#[derive(Clone, Copy, Debug)]
pub enum DeliveryOrder {
    SourcesFirst,
    SourcesLast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchRecovery {
    /// Every watch delivers the events that it has missed.
    Resume,
    /// The watches of sources and Pods have expired. Their lists show only the latest versions,
    /// and a deletion only as a missing object.
    Relist,
}

/// An interval in which all watches are disconnected.
pub(super) struct WatchOutage {
    started_at: Time,
    buffered_events: Vec<BufferedEvent>,
}

struct BufferedEvent {
    watch_id: usize,
    event: WatchEvent,
}

impl FakeCluster {
    /// Watch IDs range from 0 to this count.
    pub fn count_watches(&self) -> usize {
        self.get_process().get_watch_specs().len()
    }

    /// Sends every object as an item of an initial list. [`Self::mark_watch_synced`] ends a list.
    pub fn send_initial_lists(&mut self) {
        let ids: Vec<_> = self.store.objects.keys().cloned().collect();
        for id in &ids {
            self.send_object(id, EventOrigin::InitialList);
        }
    }

    pub fn mark_watch_synced(&mut self, watch_id: usize) {
        self.send_event(watch_id, WatchEvent::Synced);
    }

    pub fn mark_all_watches_synced(&mut self) {
        for watch_id in 0..self.count_watches() {
            self.mark_watch_synced(watch_id);
        }
    }

    /// Reports one watch as interrupted, until [`Self::mark_watch_synced`]. No event is withheld.
    pub fn mark_watch_interrupted(&mut self, watch_id: usize) {
        let process = self.process.as_mut().expect("no controller is running");
        process.handle_watch_event(watch_id, WatchEvent::Interrupted(None), self.now);
    }

    /// Interrupts all watches, and buffers their events until [`Self::reconnect_watches`].
    pub fn disconnect_watches(&mut self) {
        let Some(process) = &mut self.process else {
            return;
        };
        process.outage.get_or_insert(WatchOutage {
            started_at: self.now,
            buffered_events: Vec::new(),
        });
        for watch_id in 0..self.count_watches() {
            self.mark_watch_interrupted(watch_id);
        }
    }

    /// When the watches of the running controller were disconnected, if they still are.
    pub fn find_outage_start(&self) -> Option<Time> {
        Some(self.process.as_ref()?.outage.as_ref()?.started_at)
    }

    pub fn reconnect_watches(&mut self, order: DeliveryOrder, recovery: WatchRecovery) {
        let Some(since) = self.find_outage_start() else {
            return;
        };
        if recovery == WatchRecovery::Relist {
            for plural in RELISTED_PLURALS {
                self.relist_resource(plural, EventOrigin::Relist { since });
            }
        }
        self.mark_all_watches_synced();

        let process = self.process.as_mut().unwrap();
        let mut events = process.outage.take().unwrap().buffered_events;
        events.sort_by_key(|buffered| {
            let resource = &process.get_watch_specs()[buffered.watch_id].resource;
            let is_source = resource.get_source_kind().is_some();
            match order {
                DeliveryOrder::SourcesFirst => !is_source,
                DeliveryOrder::SourcesLast => is_source,
            }
        });
        for buffered in events {
            self.send_event(buffered.watch_id, buffered.event);
        }
    }

    /// Sends `object` in place of the stored object `id`. Like the operator's watcher, it skips an
    /// object that cannot be decoded.
    pub fn send_corrupt_object(&mut self, id: &ObjectId, object: &Value) {
        let watch_id = self.find_watch(id).unwrap();
        let json = object.to_string();
        if let Ok(object) = decode_object(self.get_resource(watch_id), json.as_bytes()) {
            let origin = EventOrigin::Watch;
            self.send_event(watch_id, WatchEvent::Apply { object, origin });
        }
    }

    /// Takes one of the replays that the controller is waiting for.
    pub fn take_replay(&mut self) -> Option<Replay> {
        self.process.as_mut()?.take_replay()
    }

    /// Responds to `replay` with the versions that it requests.
    pub fn serve_replay(&mut self, replay: &Replay) {
        let versions = self
            .store
            .list_versions(&replay.source, &replay.resource_versions);
        let process = self.process.as_mut().expect("no controller is running");
        process.handle_replay_result(replay, Some(versions), self.now);
    }

    /// Responds to `replay` like an API server that has compacted the versions that it requests.
    pub fn reject_replay(&mut self, replay: &Replay) {
        let process = self.process.as_mut().expect("no controller is running");
        process.handle_replay_result(replay, None, self.now);
    }

    /// Sends the watch event for the latest write to `id`.
    pub(super) fn send_change(&mut self, id: &ObjectId) {
        let origin = match self.find_outage_start() {
            Some(since) => EventOrigin::Replay { since },
            None => EventOrigin::Watch,
        };
        self.send_object(id, origin);
    }

    /// Replaces the buffered events of the cluster-wide watch of `plural` with a list.
    fn relist_resource(&mut self, plural: &str, origin: EventOrigin) {
        let watch_id = self.find_watch(&ObjectId::new(plural, "", "")).unwrap();
        let outage = self.process.as_mut().unwrap().outage.as_mut().unwrap();
        outage
            .buffered_events
            .retain(|buffered| buffered.watch_id != watch_id);

        let all_ids = self.store.objects.keys();
        let ids: Vec<_> = all_ids.filter(|id| id.plural == plural).cloned().collect();
        for id in &ids {
            self.send_object(id, origin);
        }
        let resource = self.get_resource(watch_id);
        let present = ids
            .iter()
            .map(|id| hash_object_key(&id.namespace, &resource.build_key(id.name.as_str().into())))
            .collect();
        self.send_event(watch_id, WatchEvent::Relisted { present, origin });
    }

    /// Sends the stored state of `id`, which is a deletion if the object does not exist.
    fn send_object(&mut self, id: &ObjectId, origin: EventOrigin) {
        let Some(watch_id) = self.find_watch(id) else {
            return;
        };
        let resource = self.get_resource(watch_id);
        let event = match self.find_object(id) {
            // The field selector of the Pod watch turns the phase Succeeded into a deletion.
            Some(object) if object["status"]["phase"] != "Succeeded" => WatchEvent::Apply {
                object: decode_object(resource, object.to_string().as_bytes()).unwrap(),
                origin,
            },
            _ => WatchEvent::Delete {
                namespace: id.namespace.as_str().into(),
                key: resource.build_key(id.name.as_str().into()),
                origin,
            },
        };
        self.send_event(watch_id, event);
    }

    fn send_event(&mut self, watch_id: usize, event: WatchEvent) {
        let process = self.process.as_mut().expect("no controller is running");
        match &mut process.outage {
            Some(outage) => outage
                .buffered_events
                .push(BufferedEvent { watch_id, event }),
            None => process.handle_watch_event(watch_id, event, self.now),
        }
    }

    /// `None` if the operator is down or does not watch `id`.
    fn find_watch(&self, id: &ObjectId) -> Option<usize> {
        let specs = self.process.as_ref()?.get_watch_specs();
        specs.iter().position(|spec| is_selected(spec, id))
    }

    fn get_resource(&self, watch_id: usize) -> &ResourceKind {
        &self.get_process().get_watch_specs()[watch_id].resource
    }
}

fn is_selected(spec: &WatchSpec, id: &ObjectId) -> bool {
    let is_control_config_map = id.name == CONTROL_CONFIG_MAP;
    let matches_field_selector = match spec.resource {
        ResourceKind::ControlConfig => is_control_config_map,
        // No test has a service account token.
        ResourceKind::TokenSecrets => false,
        _ => !is_control_config_map,
    };
    let namespace = spec.namespace.as_deref();
    spec.resource.get_plural() == id.plural
        && matches_field_selector
        && namespace.is_none_or(|namespace| namespace == id.namespace)
}
