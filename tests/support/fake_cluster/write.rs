//! The writes that the controller requests, and their effect on the store.

use configrollout::api::error::ApiError;
use serde_json::{Value, json};

use super::{FakeCluster, ObjectId, Request};

/// A command of the controller, as the API server receives it. Each `patch` is a JSON merge patch.
#[derive(Clone, Debug)]
pub enum Write {
    PatchWorkload {
        workload: ObjectId,
        kind: PatchKind,
        patch: Value,
    },
    EvictPod {
        workload: ObjectId,
        pod: ObjectId,
    },
    AnnotatePod {
        pod: ObjectId,
        patch: Value,
    },
    CreateConfigRollout {
        id: ObjectId,
        manifest: Value,
    },
    UpdateStatus {
        id: ObjectId,
        status: Value,
    },
    DeleteConfigRollout {
        id: ObjectId,
    },
    CreateEvent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchKind {
    /// Sets new restart annotations on the Pod template.
    Restart,
    /// Restores the previous restart annotations.
    Undo,
    /// Sets `spec.restartAt` of an Argo Rollout.
    RestartAt,
}

impl Write {
    pub fn is_restart(&self) -> bool {
        matches!(self, Self::PatchWorkload { .. } | Self::EvictPod { .. })
    }

    pub fn is_status_update(&self) -> bool {
        matches!(self, Self::UpdateStatus { .. })
    }
}

impl FakeCluster {
    /// Applies `write` without checking its preconditions, and returns the response body.
    pub fn apply_write(&mut self, write: &Write) -> Result<Value, ApiError> {
        let written_id = match write {
            Write::PatchWorkload {
                workload: id,
                patch,
                ..
            }
            | Write::AnnotatePod { pod: id, patch } => {
                self.require_object(id)?;
                self.patch_object(id, patch);
                id
            }
            Write::EvictPod { pod, .. } => {
                self.require_object(pod)?;
                let now = self.now.truncate_to_second().to_string();
                self.patch_object(pod, &json!({"metadata": {"deletionTimestamp": now}}));
                pod
            }
            Write::CreateConfigRollout { id, manifest } => {
                if self.find_object(id).is_none() {
                    self.patch_object(id, manifest);
                }
                id
            }
            Write::UpdateStatus { id, status } => {
                let mut config_rollout = self.require_object(id)?.clone();
                config_rollout["status"] = status.clone();
                self.put_object(id, config_rollout);
                id
            }
            Write::DeleteConfigRollout { id } => {
                if self.find_object(id).is_some() {
                    self.delete_object(id);
                }
                return Ok(json!({}));
            }
            Write::CreateEvent => return Ok(json!({})),
        };
        self.require_object(written_id).cloned()
    }

    /// Sends the response to `request`. It is lost if the operator is down.
    pub fn send_response(&mut self, request: Request, response: Result<Value, ApiError>) {
        if let Some(process) = &mut self.process {
            process.handle_response(request, response, self.now);
        }
    }

    fn require_object(&self, id: &ObjectId) -> Result<&Value, ApiError> {
        self.find_object(id)
            .ok_or_else(|| ApiError::from_status_code(404, "not found"))
    }
}
