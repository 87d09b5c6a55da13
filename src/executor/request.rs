//! The HTTP request for each command: a minimal write with a precondition.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event as KubeEvent},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{
    Resource,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions},
    core::{DynamicObject, Request, request::Error},
};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    api::{
        crd::{ConfigRollout, Status},
        id::WorkloadId,
        kind::WorkloadKind,
        names::{FIELD_MANAGER, RESTART_REASON, RESTARTED_FOR, SYNC_DEADLINE, SYNC_LATENCY},
    },
    controller::{Command, CommandOutput, Event, Operation, RestartCommand},
    decode,
    model::{
        object::{IndexedObject, NamespacedObject, ObjectKey},
        watch::ResourceKind,
    },
    planner::{PodAnnotation, RestartAction, WorkloadPatch},
    text::sanitize_and_truncate,
};

/// The API server refuses an Event whose note exceeds 1 KiB.
const MAX_NOTE_BYTES: usize = 1000;

type RequestResult = Result<http::Request<Vec<u8>>, Error>;

pub fn build_request(command: &Command) -> RequestResult {
    let namespace = command.namespace.as_str();
    let pods = || Request::new(ResourceKind::Pods.get_url_path(Some(namespace)));
    let config_rollouts = || Request::new(ConfigRollout::url_path(&(), Some(namespace)));
    match &command.operation {
        Operation::Restart(RestartCommand {
            workload, action, ..
        }) => match action {
            RestartAction::PatchWorkload {
                patch,
                resource_version,
            } => build_workload_patch(namespace, workload, patch, *resource_version),
            RestartAction::EvictPod { name, uid } => {
                let params = EvictParams {
                    delete_options: Some(build_delete_params(*uid)),
                    post_options: build_post_params(),
                };
                pods().evict(name, &params)
            }
        },
        Operation::AnnotatePod {
            name,
            uid,
            annotation,
            latency,
        } => {
            let annotations = match annotation {
                PodAnnotation::Latency => json!({SYNC_LATENCY: latency}),
                PodAnnotation::TriggerSync(deadline) => {
                    json!({SYNC_LATENCY: latency, SYNC_DEADLINE: deadline.to_string()})
                }
                PodAnnotation::Remove => json!({SYNC_LATENCY: null, SYNC_DEADLINE: null}),
            };
            let patch = json!({"metadata": {"uid": uid.to_string(), "annotations": annotations}});
            pods().patch_metadata(name, &build_patch_params(), &Patch::Merge(patch))
        }
        Operation::CreateConfigRollout { name, spec } => config_rollouts().create(
            &build_post_params(),
            serialize(&ConfigRollout::new(name, spec.clone()))?,
        ),
        Operation::UpdateStatus {
            name, uid, status, ..
        } => config_rollouts().patch_subresource(
            "status",
            name,
            &build_patch_params(),
            &build_status_patch(*uid, status)?,
        ),
        Operation::DeleteConfigRollout { name, uid } => {
            config_rollouts().delete(name, &build_delete_params(*uid))
        }
        Operation::CreateEvent(event) => {
            let events = Request::new(KubeEvent::url_path(&(), Some(namespace)));
            events.create(
                &build_post_params(),
                serialize(&build_event(namespace, event))?,
            )
        }
    }
}

/// Decodes what the controller needs of the successful response to `command`. The watches deliver
/// the same facts later, so a `body` that cannot be decoded is no error.
pub fn decode_response(command: &Command, body: &[u8]) -> CommandOutput {
    match &command.operation {
        Operation::Restart(restart) if !restart.action.is_eviction() => {
            decode::decode_generation(body).map_or(CommandOutput::None, CommandOutput::Generation)
        }
        Operation::CreateConfigRollout { .. } | Operation::UpdateStatus { .. } => {
            match decode::decode_object(&ResourceKind::ConfigRollouts, body) {
                Ok(NamespacedObject {
                    object: IndexedObject::ConfigRollout(_, entry),
                    ..
                }) => CommandOutput::ConfigRollout(entry),
                _ => CommandOutput::None,
            }
        }
        _ => CommandOutput::None,
    }
}

fn build_post_params() -> PostParams {
    PostParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PostParams::default()
    }
}

fn build_patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    }
}

fn serialize(object: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(object).map_err(Error::SerializeBody)
}

/// The request asks for the metadata alone in the response.
fn build_workload_patch(
    namespace: &str,
    workload: &WorkloadId,
    patch: &WorkloadPatch,
    resource_version: u64,
) -> RequestResult {
    let kind = workload
        .find_kind()
        .ok_or_else(|| Error::Validation(format!("the kind of {workload} is not registered")))?;
    let mut body = match patch {
        WorkloadPatch::Restart(annotations) | WorkloadPatch::Undo(annotations) => {
            let annotations =
                json!({RESTARTED_FOR: annotations.token, RESTART_REASON: annotations.reason});
            nest_in_template(kind, json!({"metadata": {"annotations": annotations}}))
        }
        WorkloadPatch::RestartAt(time) => json!({"spec": {"restartAt": time.to_string()}}),
    };
    body["metadata"] = json!({"resourceVersion": resource_version.to_string()});
    let workloads = Request::new(DynamicObject::url_path(
        &kind.to_api_resource(),
        Some(namespace),
    ));
    workloads.patch_metadata(&workload.name, &build_patch_params(), &Patch::Merge(body))
}

/// The patch of a workload that applies `template_patch` to its Pod template.
fn nest_in_template(kind: &WorkloadKind, template_patch: Value) -> Value {
    let mut patch = template_patch;
    for field in kind.template_path.iter().rev() {
        patch = json!({*field: patch});
    }
    patch
}

fn build_delete_params(uid: Uuid) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(uid.to_string()),
        resource_version: None,
    })
}

/// A JSON patch, since a merge patch would keep the fields that `status` omits.
fn build_status_patch(uid: Uuid, status: &Status) -> Result<Patch<()>, Error> {
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": uid.to_string()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    serde_json::from_value(operations)
        .map(Patch::Json)
        .map_err(Error::SerializeBody)
}

fn build_event(namespace: &str, event: &Event) -> KubeEvent {
    KubeEvent {
        metadata: ObjectMeta {
            generate_name: Some(format!("{FIELD_MANAGER}-")),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(event.time.to_timestamp())),
        reporting_controller: Some(FIELD_MANAGER.into()),
        reporting_instance: Some(FIELD_MANAGER.into()),
        type_: Some(event.event_type.to_string()),
        action: Some(event.reason.into()),
        reason: Some(event.reason.into()),
        note: Some(sanitize_and_truncate(&event.note, MAX_NOTE_BYTES)),
        regarding: build_object_reference(namespace, event),
        ..KubeEvent::default()
    }
}

/// `None` for a type of object that gets no Events.
fn build_object_reference(namespace: &str, event: &Event) -> Option<ObjectReference> {
    let (resource, name) = match &event.regarding {
        ObjectKey::Source(id) => (id.kind.to_api_resource(), &id.name),
        ObjectKey::Workload(id) => (id.find_kind()?.to_api_resource(), &id.name),
        ObjectKey::ConfigRollout(name) => (ResourceKind::ConfigRollouts.to_api_resource(), name),
        _ => return None,
    };
    Some(ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        namespace: Some(namespace.into()),
        name: Some(name.to_string()),
        uid: Some(event.uid.to_string()),
        ..ObjectReference::default()
    })
}
