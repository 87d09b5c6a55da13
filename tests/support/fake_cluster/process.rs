//! One operator process. No other test module uses the interface of `configrollout::controller`.

use std::ops::RangeInclusive;

use configrollout::{
    api::error::ApiError,
    controller::{
        Checkpoint, Command, Controller, Operation, ReplayRequest, RestartCommand, StatusWrites,
    },
    decode::decode_object,
    digest::SecretKey,
    executor::{build_request, decode_response},
    ledger::SourceVersion,
    model::{
        object::IndexedObject,
        watch::{ResourceKind, WatchEvent, WatchSpec},
    },
    planner::{RestartAction, WorkloadPatch},
    settings::Settings,
    state::RetrySchedule,
    time::Time,
};
use serde_json::{Value, json};

use super::{ObjectId, PatchKind, Write, watch::WatchOutage};

pub(super) struct ControllerProcess {
    controller: Controller,
    pub is_leader: bool,
    pub outage: Option<WatchOutage>,
    pending_replays: Vec<ReplayRequest>,
}

/// A write whose response the controller is waiting for.
pub struct Request {
    pub write: Write,
    command: Command,
}

/// A request for the versions of a source that its stored ledger lacks.
pub struct Replay {
    pub source: ObjectId,
    pub resource_versions: RangeInclusive<u64>,
    request: ReplayRequest,
}

impl ControllerProcess {
    pub fn new(settings: Settings, digest_key: Option<&SecretKey>) -> Self {
        Self {
            controller: Controller::new(settings, digest_key),
            is_leader: false,
            outage: None,
            pending_replays: Vec::new(),
        }
    }

    pub fn become_leader(&mut self, recorded_until: Time, now: Time) {
        self.is_leader = true;
        let checkpoint = Checkpoint {
            time: recorded_until,
            ..Checkpoint::default()
        };
        self.controller.become_leader(checkpoint, now);
    }

    pub fn get_watch_specs(&self) -> &[WatchSpec] {
        self.controller.get_watch_specs()
    }

    pub fn handle_watch_event(&mut self, watch_id: usize, event: WatchEvent, now: Time) {
        self.controller.handle_watch_event(watch_id, event, now);
    }

    pub fn get_next_due_time(&self) -> Option<Time> {
        self.controller.get_next_due_time(StatusWrites::Allowed)
    }

    pub fn process_next(&mut self, now: Time) -> Option<Vec<Request>> {
        if !self.controller.process_next(now, StatusWrites::Allowed) {
            return None;
        }
        let commands = self.controller.take_commands();
        Some(commands.into_iter().map(Request::new).collect())
    }

    pub fn handle_response(
        &mut self,
        request: Request,
        response: Result<Value, ApiError>,
        now: Time,
    ) {
        let command = request.command;
        let result = response.map(|body| decode_response(&command, body.to_string().as_bytes()));
        self.controller.handle_command_result(command, result, now);
    }

    pub fn take_replay(&mut self) -> Option<Replay> {
        let new_requests = self.controller.take_replay_requests();
        self.pending_replays.extend(new_requests);
        self.pending_replays.pop().map(Replay::new)
    }

    /// `objects` is `None` if the replay failed. An item of `None` is a deletion.
    pub fn handle_replay_result(
        &mut self,
        replay: &Replay,
        objects: Option<Vec<Option<&Value>>>,
        now: Time,
    ) {
        let request = &replay.request;
        let decode_item =
            |item: Option<&Value>| item.map(|object| decode_source(&request.resource, object));
        let versions = objects.map(|objects| objects.into_iter().map(decode_item).collect());
        self.controller.handle_replay_result(request, versions, now);
    }

    pub fn is_retrying_write(&self, now: Time) -> bool {
        let retries = &self.controller.get_state().retries;
        retries.iter().any(|retry| match retry.schedule {
            RetrySchedule::NotBefore(retry_at) => retry_at > now,
            RetrySchedule::InFlight => true,
        })
    }

    pub fn find_max_revision_count(&self, namespace: &str) -> Option<usize> {
        let sources = self
            .controller
            .get_index()
            .get_namespace(namespace)?
            .list_sources();
        sources
            .map(|(_, source)| source.ledger.revisions.len())
            .max()
    }
}

impl Request {
    fn new(command: Command) -> Self {
        let write = convert_command(&command);
        Self { write, command }
    }
}

impl Replay {
    fn new(request: ReplayRequest) -> Self {
        let range = &request.range;
        let plural = request.resource.get_plural();
        Self {
            source: ObjectId::new(plural, &request.namespace, &range.source.name),
            resource_versions: range.after_version + 1..=range.last_version.unwrap_or(u64::MAX),
            request,
        }
    }
}

fn convert_command(command: &Command) -> Write {
    let namespace = &command.namespace;
    let http_request = build_request(command).unwrap();
    let parse_body = || serde_json::from_slice(http_request.body()).unwrap();
    match &command.operation {
        Operation::Restart(RestartCommand {
            workload, action, ..
        }) => {
            let workload = ObjectId::from_kind(&workload.kind, namespace, &workload.name);
            let kind = match action {
                RestartAction::EvictPod { name, .. } => {
                    let pod = ObjectId::from_kind("Pod", namespace, name);
                    return Write::EvictPod { workload, pod };
                }
                RestartAction::PatchWorkload { patch, .. } => match patch {
                    WorkloadPatch::Restart(_) => PatchKind::Restart,
                    WorkloadPatch::Undo(_) => PatchKind::Undo,
                    WorkloadPatch::RestartAt(_) => PatchKind::RestartAt,
                },
            };
            Write::PatchWorkload {
                workload,
                kind,
                patch: parse_body(),
            }
        }
        Operation::AnnotatePod { name, .. } => Write::AnnotatePod {
            pod: ObjectId::from_kind("Pod", namespace, name),
            patch: parse_body(),
        },
        Operation::CreateConfigRollout { name, .. } => Write::CreateConfigRollout {
            id: ObjectId::for_config_rollout(namespace, name),
            manifest: parse_body(),
        },
        Operation::UpdateStatus { name, status, .. } => Write::UpdateStatus {
            id: ObjectId::for_config_rollout(namespace, name),
            status: json!(status),
        },
        Operation::DeleteConfigRollout { name, .. } => Write::DeleteConfigRollout {
            id: ObjectId::for_config_rollout(namespace, name),
        },
        Operation::CreateEvent(_) => Write::CreateEvent,
    }
}

fn decode_source(resource: &ResourceKind, object: &Value) -> SourceVersion {
    let decoded = decode_object(resource, object.to_string().as_bytes()).unwrap();
    match decoded.object {
        IndexedObject::Source(_, version, _) => version,
        other => panic!("expected a source, got {other:?}"),
    }
}
