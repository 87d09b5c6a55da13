//! Responds to the operator's writes and replays, with injected faults.

use std::time::Duration;

use configrollout::{api::error::ApiError, time::Time};
use serde_json::{Value, json};

use super::Simulation;
use crate::{
    fake_cluster::{PatchKind, Replay, Request, Write},
    properties::{
        model::{CONFIG_MAP, IGNORED_KEY, SOURCES},
        steps::Step,
    },
};

const STATUS_WRITE_DELAY: Duration = Duration::from_secs(6);

/// The faults of the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Also applies to every other write that is not a restart.
    pub rejects_status_writes: bool,
    pub rejects_restarts: bool,
    /// Writes are committed, and their response is an error.
    pub fails_after_commit: bool,
    /// Status writes arrive after [`STATUS_WRITE_DELAY`], even if their sender has been killed.
    pub delays_status_writes: bool,
    /// The versions that a new leader requests are compacted.
    pub rejects_replays: bool,
}

pub(super) struct DelayedRequest {
    arrives_at: Time,
    request: Request,
}

impl Simulation {
    /// Applies `request` and sends its response, subject to every fault except a delay.
    pub fn handle_request(&mut self, request: Request) {
        let injected_error = ApiError::transport("injected fault");
        let is_rejected = if request.write.is_restart() {
            self.faults.rejects_restarts
        } else {
            self.faults.rejects_status_writes
        };
        if is_rejected {
            self.cluster.send_response(request, Err(injected_error));
            return;
        }
        let mut response = self.apply_write(&request.write);
        self.writes.push(request.write.clone());
        self.sync_model();
        if self.faults.fails_after_commit && response.is_ok() {
            response = Err(injected_error);
        }
        self.cluster.send_response(request, response);
    }

    pub(super) fn submit_request(&mut self, request: Request) {
        if self.faults.delays_status_writes && request.write.is_status_update() {
            self.delayed_requests.push(DelayedRequest {
                arrives_at: self.cluster.now + STATUS_WRITE_DELAY,
                request,
            });
        } else {
            self.handle_request(request);
        }
    }

    /// Handles the delayed requests that arrive by `deadline`.
    pub(super) fn deliver_delayed_requests(&mut self, deadline: Time) {
        let arrived: Vec<_> = self
            .delayed_requests
            .extract_if(.., |delayed| delayed.arrives_at <= deadline)
            .collect();
        for delayed in arrived {
            self.handle_request(delayed.request);
        }
    }

    pub(super) fn handle_replay(&mut self, replay: &Replay) {
        if self.is_source_written_during_replays {
            let new_value = self.cluster.get_resource_version() as u8;
            self.apply_step(&Step::patch_key(CONFIG_MAP, IGNORED_KEY, new_value));
            self.sync_model();
        }
        let source = SOURCES
            .iter()
            .position(|source| source.get_id() == replay.source)
            .unwrap();
        let has_undated_write = self.source_writes.iter().any(|write| {
            write.source == source
                && replay.resource_versions.contains(&write.resource_version)
                && !write.is_dated
        });
        if self.faults.rejects_replays || has_undated_write {
            self.record_ledger_gap(source);
        }
        if self.faults.rejects_replays {
            self.cluster.reject_replay(replay);
        } else {
            self.cluster.serve_replay(replay);
        }
    }

    /// Deployments and Pods are built from the model, so a write to them changes the model.
    fn apply_write(&mut self, write: &Write) -> Result<Value, ApiError> {
        let now = self.cluster.now;
        match write {
            Write::EvictPod { .. }
            | Write::PatchWorkload {
                kind: PatchKind::RestartAt,
                ..
            } => panic!("unexpected write: {write:?}"),
            Write::PatchWorkload {
                workload,
                kind,
                patch,
            } => {
                if *kind == PatchKind::Restart {
                    let deployment = self.model.get_deployment(&workload.name);
                    self.oracle
                        .check_restart(deployment, &self.model.sources, now);
                }
                let deployment = self.model.get_deployment_mut(&workload.name);
                deployment.patch_annotations(&patch["spec"]["template"]["metadata"]["annotations"]);
                Ok(json!({"metadata": {"generation": deployment.generation}}))
            }
            Write::AnnotatePod { pod, patch } => {
                let annotations = &patch["metadata"]["annotations"];
                self.model.annotate_pod(&pod.name, annotations, now);
                Ok(json!({}))
            }
            _ => self.cluster.apply_write(write),
        }
    }
}
