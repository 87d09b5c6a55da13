//! Decodes ConfigRollouts.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{VersionedObject, meta::ObjectMeta, parse_json, partial_struct::partial_struct};
use crate::{
    api::{
        crd::{Condition, PackedLedger, Spec, Status, describe_operator},
        id::SourceId,
        names::FORCE_REVISION,
    },
    digest::compute_fingerprint,
    intern::intern_name,
    model::{
        config_rollout::{ConfigRolloutEntry, ObservedCondition, ObservedStatus, ReplayState},
        object::IndexedObject,
    },
    time::Time,
};

#[derive(Deserialize)]
struct RawConfigRollout<'a> {
    #[serde(borrow)]
    metadata: ObjectMeta<'a>,
    spec: Spec,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

partial_struct! {
    struct LedgerOnlyStatus {
        ledger: Option<PackedLedger>,
    }
}

pub fn decode_config_rollout(json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawConfigRollout {
        metadata,
        spec,
        status,
    } = parse_json(json)?;
    let status = parse_status(status.map_or("{}", RawValue::get));
    let forced_revision = metadata.annotations.get(FORCE_REVISION);
    let entry = ConfigRolloutEntry {
        uid: Some(metadata.get_uid()),
        resource_version: metadata.get_resource_version(),
        generation: metadata.generation,
        created_at: metadata.get_creation_time(),
        source: SourceId {
            kind: spec.source.kind,
            name: intern_name(&spec.source.name),
        },
        is_suspended: spec.suspend,
        approved_revision: spec.approved_revision,
        forced_revision: forced_revision.and_then(|text| text.trim().parse().ok()),
        status: build_observed_status(&status),
        next_write_at: Time::default(),
        ledger: status.ledger.map(Box::new),
        replay_state: ReplayState::NotTried,
        foreign_write: None,
    };
    let object = IndexedObject::ConfigRollout(metadata.name.to_name(), Box::new(entry));
    Ok(VersionedObject::new(&metadata, object))
}

/// Keeps only the ledger of an invalid status. The operator rewrites every other field.
fn parse_status(json: &str) -> Status {
    serde_json::from_str(json).unwrap_or_else(|_| {
        let LedgerOnlyStatus { ledger } = serde_json::from_str(json).unwrap_or_default();
        Status {
            ledger,
            ..Status::default()
        }
    })
}

/// Returns `None` if no operator has written `status` yet.
fn build_observed_status(status: &Status) -> Option<ObservedStatus> {
    if status.revision == 0 && status.ledger.is_none() {
        return None;
    }
    let find_condition = |condition_type: &str| {
        let mut conditions = status.conditions.iter();
        conditions.find(|condition| condition.kind == condition_type)
    };
    let ready = find_condition("Ready");
    let writer = match &status.operator {
        // An outdated CRD prunes `instance`, even from a status that this operator wrote.
        Some(operator) if !operator.instance.is_empty() => {
            let description = describe_operator(&operator.instance, &operator.namespace);
            Some(intern_name(&description))
        }
        _ => None,
    };
    Some(ObservedStatus {
        fingerprint: Some(compute_fingerprint(status)),
        revision: status.revision,
        reason: ready
            .map(|condition| intern_name(&condition.reason))
            .unwrap_or_default(),
        writer,
        ready: ready.map(build_observed_condition),
        reconciling: find_condition("Reconciling").map(build_observed_condition),
        stalled: find_condition("Stalled").map(build_observed_condition),
    })
}

fn build_observed_condition(condition: &Condition) -> ObservedCondition {
    ObservedCondition {
        status: condition.status.to_lowercase().parse().ok(),
        transitioned_at: condition.last_transition_time.into(),
    }
}
