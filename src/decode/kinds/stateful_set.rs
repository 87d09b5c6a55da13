//! Decodes StatefulSets.

use serde_json::value::RawValue;

use super::{RawWorkload, build_workload, hash_revision, strategy::Strategy};
use crate::{
    api::kind::WorkloadKind,
    decode::{VersionedObject, cow_str::CowStr, parse_json, partial_struct::partial_struct},
    model::workload::{RolloutState, UpdateStrategy},
};

partial_struct! {
    struct Spec<'a> {
        replicas: u32,
        ordinals: Ordinals,
        update_strategy: Strategy,
        template: Option<&'a RawValue>,
    }

    struct Ordinals {
        start: u32,
    }

    struct Status<'a> {
        observed_generation: i64,
        replicas: u32,
        updated_replicas: u32,
        available_replicas: u32,
        update_revision: Option<CowStr<'a>>,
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
        observed_generation: status.observed_generation,
        desired_replicas: spec.replicas,
        total_replicas: status.replicas,
        updated_replicas: status.updated_replicas,
        available_replicas: status.available_replicas,
        template_hash: status.update_revision.as_deref().map(hash_revision),
        ..RolloutState::default()
    };
    build_workload(kind, &metadata, spec.template, rollout)
}

fn get_update_strategy(spec: &Spec) -> UpdateStrategy {
    if spec.update_strategy.r#type == "OnDelete" {
        return UpdateStrategy::OnDelete;
    }
    // The API's `partition` is relative to the first ordinal.
    let relative_partition = spec.update_strategy.rolling_update.partition;
    UpdateStrategy::Ordered {
        partition: spec.ordinals.start.saturating_add(relative_partition),
    }
}
