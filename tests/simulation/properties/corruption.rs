//! Ledgers and objects with invalid contents.

use base64::{Engine, prelude::BASE64_STANDARD};
use configrollout::digest::Digest;
use proptest::{prelude::*, sample::Index};
use serde_json::{Value, json};

use super::{
    assertions::EMPTY,
    build_proptest_config,
    model::{CONFIG_MAP, SECRET, SOURCES},
    simulation::{Faults, Simulation},
    steps::Step,
};
use crate::fake_cluster::FakeCluster;

/// The JSON pointer to every value in `value`, at any depth. The last is that of `value` itself.
fn list_json_pointers(value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, child)| (key.replace('/', "~1"), child))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, child)| (index.to_string(), child))
            .collect(),
        _ => Vec::new(),
    };
    let mut pointers = Vec::new();
    for (segment, child) in children {
        for suffix in list_json_pointers(child) {
            pointers.push(format!("/{segment}{suffix}"));
        }
    }
    pointers.push(String::new());
    pointers
}

fn generate_invalid_value() -> impl Strategy<Value = Value> {
    let values = json!([
        null, "", "é", -1, 0, u32::MAX, i64::MAX, true, [], [{}], {}, {"f:data": {"f:A": {}}},
        "0001-01-01T00:00:00Z", "9999-12-30T00:00:00Z",
    ]);
    prop::sample::select(values.as_array().unwrap().clone())
}

/// Sends a watch event in which one field of one object is `value`. The stored object stays intact.
fn corrupt_object(cluster: &mut FakeCluster, object_index: usize, field: Index, value: Value) {
    let objects: Vec<_> = cluster.list_objects().collect();
    let (id, object) = objects[object_index % objects.len()];
    let id = id.clone();
    let mut object = object.clone();
    let pointers = list_json_pointers(&object);
    *object.pointer_mut(field.get::<String>(&pointers)).unwrap() = value;
    cluster.send_corrupt_object(&id, &object);
}

/// Overwrites bytes of the ConfigMap's stored ledger, and gives it a matching checksum.
fn corrupt_ledger(cluster: &mut FakeCluster, byte_edits: &[(Index, u8)]) {
    let id = SOURCES[CONFIG_MAP].get_config_rollout_id();
    let mut config_rollout = cluster.find_object(&id).unwrap().clone();
    let data = &mut config_rollout["status"]["ledger"]["data"];
    let mut bytes = BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
    bytes.truncate(bytes.len() - size_of::<Digest>());
    for (index, byte) in byte_edits {
        *index.get_mut(&mut bytes) = *byte;
    }
    bytes.extend(Digest::from_bytes(&bytes).0);
    *data = BASE64_STANDARD.encode(bytes).into();
    cluster.put_object(&id, config_rollout);
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn corrupt_ledger_with_a_valid_checksum_blocks_no_other_source(
        byte_edits in prop::collection::vec(any::<(Index, u8)>(), 1..3),
    ) {
        let mut simulation = Simulation::new(0);
        simulation.run_step(&Step::set_key("A", 1), 1000);
        simulation.cluster.stop_controller();
        corrupt_ledger(&mut simulation.cluster, &byte_edits);

        simulation.start_leader();
        simulation.run_step(&Step::set_key("B", 1), 2000);
        simulation.run_step(&Step::patch_key(SECRET, "C", 1), 2000);
        prop_assert_eq!(&simulation.get_status(SECRET)["revision"], 2);
    }

    #[test]
    fn recovers_from_invalid_field_values(
        corruptions in prop::collection::vec((any::<(u8, Index)>(), generate_invalid_value()), 20),
    ) {
        let mut simulation = Simulation::new(0);
        simulation.faults = Faults {
            rejects_restarts: true,
            rejects_status_writes: true,
            ..Faults::default()
        };
        simulation.apply_step(&Step::patch_key(CONFIG_MAP, "A", 1));
        for ((object_index, field), value) in corruptions {
            corrupt_object(&mut simulation.cluster, object_index.into(), field, value);
            simulation.advance_millis(50);
        }

        simulation.faults = Faults::default();
        simulation.start_leader();
        simulation.run_step(&Step::set_key("A", 2), 0);
        prop_assert!(
            simulation.run_until_ready(),
            "{}\n{}",
            simulation.get_status(CONFIG_MAP),
            simulation.get_status(SECRET)
        );
        prop_assert_eq!(simulation.model.list_stale_deployments(), EMPTY);
    }
}
