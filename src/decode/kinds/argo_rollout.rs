//! Decodes the Rollouts of Argo Rollouts.
//!
//! A template change would start a full canary release, so a Rollout is restarted through
//! `spec.restartAt`. Only its Pods show the progress of such a restart.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{RawWorkload, build_workload, hash_revision};
use crate::{
    api::{id::WorkloadId, kind::WorkloadKind},
    decode::{VersionedObject, cow_str::CowStr, parse_json, partial_struct::partial_struct},
    model::workload::{RolloutState, UpdateStrategy},
    time::Time,
};

partial_struct! {
    struct Spec<'a> {
        replicas: Option<u32>,
        paused: bool,
        restart_at: Option<Timestamp>,
        progress_deadline_seconds: Option<u64>,
        workload_ref: Option<WorkloadRef<'a>>,
        template: Option<&'a RawValue>,
    }

    struct WorkloadRef<'a> {
        kind: CowStr<'a>,
        name: CowStr<'a>,
    }

    struct Status<'a> {
        observed_generation: CowStr<'a>,
        available_replicas: u32,
        abort: bool,
        restarted_at: Option<Timestamp>,
        pause_conditions: Vec<IgnoredAny>,
        current_pod_hash: Option<CowStr<'a>>,
        #[serde(rename = "stableRS")]
        stable_pod_hash: Option<CowStr<'a>>,
    }
}

pub fn decode_workload(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawWorkload::<Spec, Status> {
        metadata,
        spec,
        status,
    } = parse_json(json)?;
    // An aborted update keeps the stable Pods.
    let pod_hash = if status.abort {
        status.stable_pod_hash
    } else {
        status.current_pod_hash
    };
    let has_restart_ended = spec.restart_at.is_some() && spec.restart_at == status.restarted_at;
    let observed_generation = status.observed_generation.parse();
    let workload_ref = spec.workload_ref.as_ref();
    let rollout = RolloutState {
        strategy: UpdateStrategy::RestartAt(spec.restart_at.map(Time::from)),
        is_paused: spec.paused || !status.pause_conditions.is_empty(),
        progress_deadline: spec.progress_deadline_seconds.map(Duration::from_secs),
        workload_ref: workload_ref
            .map(|reference| WorkloadId::new(&reference.kind, reference.name.to_name())),
        observed_generation: observed_generation.unwrap_or(metadata.generation),
        desired_replicas: spec.replicas.unwrap_or(1),
        available_replicas: status.available_replicas,
        template_hash: pod_hash.as_deref().map(hash_revision),
        // The object has no end time. `Workload::merge_previous` sets the time of the observation.
        restart_ended_at: has_restart_ended.then(Time::default),
        ..RolloutState::default()
    };
    let template = match workload_ref {
        Some(_) => None,
        None => spec.template,
    };
    build_workload(kind, &metadata, template, rollout)
}
