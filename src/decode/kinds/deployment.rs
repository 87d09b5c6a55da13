//! Decodes Deployments.

use std::time::Duration;

use serde_json::value::RawValue;

use super::{RawWorkload, build_workload, find_deployment_template_hash, strategy::Strategy};
use crate::{
    api::kind::WorkloadKind,
    decode::{
        VersionedObject,
        condition::{Condition, find_condition},
        parse_json,
        partial_struct::partial_struct,
    },
    model::workload::{RolloutState, UpdateStrategy},
    text::sanitize_and_truncate,
};

const MAX_MESSAGE_BYTES: usize = 300;

partial_struct! {
    struct Spec<'a> {
        replicas: u32,
        paused: bool,
        progress_deadline_seconds: Option<u64>,
        strategy: Strategy,
        template: Option<&'a RawValue>,
    }

    struct Status<'a> {
        observed_generation: i64,
        replicas: u32,
        updated_replicas: u32,
        available_replicas: u32,
        conditions: Vec<Condition<'a>>,
    }
}

pub fn decode_workload(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawWorkload::<Spec, Status> {
        metadata,
        spec,
        status,
    } = parse_json(json)?;
    let rollout = RolloutState {
        strategy: get_update_strategy(&spec),
        is_paused: spec.paused,
        progress_deadline: spec.progress_deadline_seconds.map(Duration::from_secs),
        observed_generation: status.observed_generation,
        desired_replicas: spec.replicas,
        total_replicas: status.replicas,
        updated_replicas: status.updated_replicas,
        available_replicas: status.available_replicas,
        template_hash: find_deployment_template_hash(&metadata),
        replica_failure: find_replica_failure(&status).map(Into::into),
        ..RolloutState::default()
    };
    build_workload(kind, &metadata, spec.template, rollout)
}

fn get_update_strategy(spec: &Spec) -> UpdateStrategy {
    if spec.strategy.r#type == "Recreate" {
        return UpdateStrategy::Recreate;
    }
    let limits = &spec.strategy.rolling_update;
    // If `maxSurge` is 0, the controller allows one unavailable Pod even if `maxUnavailable` rounds
    // down to 0.
    let can_surge = limits.max_surge.is_unset() || limits.max_surge.is_positive();
    if can_surge && !limits.max_unavailable.is_at_least_one_of(spec.replicas) {
        UpdateStrategy::Surge
    } else {
        UpdateStrategy::Rolling
    }
}

fn find_replica_failure(status: &Status) -> Option<String> {
    let message = find_condition(&status.conditions, "ReplicaFailure", "True")?
        .message
        .as_str();
    // The message starts with the name of the rejected Pod, which differs on every attempt.
    let cause = message
        .split_once("is forbidden: ")
        .map_or(message, |(_, cause)| cause);
    Some(sanitize_and_truncate(cause, MAX_MESSAGE_BYTES))
}
