//! Decodes Nodes.

use super::{
    VersionedObject, condition::Condition, meta::ObjectMeta, parse_json,
    partial_struct::partial_struct, quantity::ResourceList,
};
use crate::{
    intern::intern_name,
    model::{
        node::{Node, Taint},
        object::IndexedObject,
    },
};

partial_struct! {
    struct RawNode<'a> {
        metadata: ObjectMeta<'a>,
        spec: NodeSpec,
        status: NodeStatus<'a>,
    }

    struct NodeSpec {
        taints: Vec<Taint>,
    }

    struct NodeStatus<'a> {
        allocatable: ResourceList<'a>,
        conditions: Vec<Condition<'a>>,
    }
}

pub fn decode_node(json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawNode {
        metadata,
        mut spec,
        status,
    } = parse_json(json)?;
    spec.taints
        .retain(|taint| &*taint.effect != "PreferNoSchedule" && !is_pressure_taint(taint));
    let labels = metadata.labels.iter();
    let conditions = status.conditions.iter();
    let node = Node {
        labels: labels
            .map(|(key, value)| intern_name(&format!("{key}={value}")))
            .collect(),
        taints: spec.taints.into(),
        allocatable: status.allocatable.to_resources(),
        pressure: conditions
            .filter(|condition| condition.status.as_str() == "True")
            .filter_map(|condition| condition.r#type.parse().ok())
            .collect(),
    };
    let object = IndexedObject::Node(metadata.name.to_name(), node);
    Ok(VersionedObject::new(&metadata, object))
}

/// Whether `taint` only duplicates a pressure condition, which `Node::pressure` already has.
fn is_pressure_taint(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/") && taint.key.ends_with("-pressure")
}
