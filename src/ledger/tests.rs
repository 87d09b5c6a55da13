//! Tests of recording, pruning and encoding ledgers.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use proptest::{prelude::*, sample::Index};

use self::Delivery::{Relist, Watch};
use super::{
    codec::{DecodeError, EncodedLedger, PersistedState},
    pruning::{MAX_RETAINED_REVISIONS, MIN_RETAINED_REVISIONS},
    *,
};
use crate::{api::crd::PackedLedger, time::SECOND};

type Data = BTreeMap<String, u32>;

/// How the operator receives a version.
#[derive(Clone, Copy, Debug)]
enum Delivery {
    Watch,
    Relist,
}

/// A source and its ledger. Each version advances the clock by one second.
struct History {
    ledger: Ledger,
    second: i64,
    uid: u128,
    created_at: Time,
    is_immutable: bool,
    nodes: BTreeSet<Name>,
}

impl History {
    fn new() -> Self {
        Self {
            ledger: Ledger::for_missing_source(Time::from_millis(1)),
            second: 1_800_000_000,
            uid: 1,
            created_at: Time::from_millis(0),
            is_immutable: false,
            nodes: BTreeSet::new(),
        }
    }

    fn get_time(&self) -> Time {
        Time::from_millis(self.second * 1000)
    }

    /// Deletes the source if `data` is `None`.
    fn write_source(&mut self, data: Option<&Data>, delivery: Delivery) {
        self.second += 1;
        if data.is_none() {
            self.uid += 1;
        }
        let now = self.get_time();
        if self.ledger.current.is_none() {
            self.created_at = now;
        }
        let version = data.map(|data| self.build_version(data));
        let context = ObservationContext {
            now,
            origin: match delivery {
                Watch => EventOrigin::Watch,
                Relist => EventOrigin::Relist {
                    since: now - SECOND,
                },
            },
            standby_revision: None,
            settle: SECOND,
            list_instances_since: &|_| Vec::new(),
            list_nodes: &|| self.nodes.clone(),
            list_named_keys: &BTreeSet::new,
        };
        self.ledger.record_version(version, &context);
    }

    fn build_version(&self, data: &Data) -> SourceVersion {
        let now = self.get_time();
        let write = DataWrite {
            manager: "helm".into(),
            written_at: Some(now),
            keys: Some(data.keys().map(|key| key.as_str().into()).collect()),
            proves_change: true,
        };
        SourceVersion {
            uid: uuid::Uuid::from_u128(self.uid),
            resource_version: self.second as u64,
            created_at: self.created_at,
            is_immutable: self.is_immutable,
            content: Some(build_content(data)),
            data_written_at: now,
            modified_at: now,
            writes: [write].into(),
        }
    }

    /// Omits the writes of the current version, which are not stored.
    fn to_persisted_state(&self) -> PersistedState {
        let mut ledger = self.ledger.clone();
        if let Some(current) = &mut ledger.current {
            current.writes = Arc::default();
        }
        PersistedState {
            ledger,
            annotations: BTreeMap::new(),
            attempts: Vec::new(),
            digest_key_id: None,
            named_values: Vec::new(),
        }
    }

    /// Retains the revisions that were read at `read_times`, and those of the last
    /// `recent_seconds`.
    fn prune_ledger(&mut self, read_times: impl Iterator<Item = Time>, recent_seconds: u32) {
        self.ledger.prune_revisions(&Retention {
            read_intervals: read_times
                .map(|time| ReadInterval {
                    from: time,
                    until: time,
                })
                .collect(),
            recent_since: self.get_time() - SECOND * recent_seconds,
            referenced_revisions: BTreeSet::new(),
            list_named_keys: &BTreeSet::new,
            ignored_keys: &BTreeSet::new(),
        });
    }

    /// The content at `time`, from the current content and the reverse diffs since.
    fn reconstruct_content(&self, time: Time) -> Content {
        let mut values = BTreeMap::new();
        if let Some(content) = self.ledger.get_content() {
            values.extend(content.iter());
        }
        let revisions = self.ledger.revisions.iter().rev();
        for revision in revisions.take_while(|revision| revision.written_at > time) {
            for change in revision.get_changes().unwrap() {
                match change.previous_value {
                    Some(value) => values.insert(&*change.key, value),
                    None => values.remove(&*change.key),
                };
            }
        }
        Content::new(values.into_iter().collect())
    }
}

fn build_content(data: &Data) -> Content {
    let to_digest = |value: &u32| ValueDigest {
        digest: Digest::from_bytes(value.to_le_bytes()),
        is_binary: false,
    };
    Content::new(
        data.iter()
            .map(|(key, value)| (key.as_str(), to_digest(value)))
            .collect(),
    )
}

#[derive(Debug)]
struct GeneratedVersion {
    data: Option<Data>,
    delivery: Delivery,
    /// A container has read this version.
    is_read: bool,
}

fn generate_versions() -> impl Strategy<Value = Vec<GeneratedVersion>> {
    let data = prop::option::weighted(0.9, prop::collection::btree_map("[abc]", 0..3u32, 0..4));
    let delivery = any::<bool>().prop_map(|is_watched| if is_watched { Watch } else { Relist });
    let version =
        (data, delivery, prop::bool::weighted(0.2)).prop_map(|(data, delivery, is_read)| {
            GeneratedVersion {
                data,
                delivery,
                is_read,
            }
        });
    prop::collection::vec(version, 1..40)
}

proptest! {
    #![proptest_config(crate::test_support::build_proptest_config(128))]

    #[test]
    fn contents_that_were_read_survive_pruning_and_encoding(versions in generate_versions()) {
        let mut history = History::new();
        let mut reads = Vec::new();
        for version in &versions {
            history.write_source(version.data.as_ref(), version.delivery);
            if version.is_read && let Some(data) = &version.data {
                reads.push((history.get_time(), build_content(data)));
            }
            history.prune_ledger(reads.iter().map(|(time, _)| *time), 0);
            let state = history.to_persisted_state();
            let packed = state.encode(history.get_time(), BTreeSet::new).packed;
            let decoded = PersistedState::decode(&packed).unwrap();
            prop_assert_eq!(&decoded, &history.to_persisted_state());
            history.ledger = decoded.ledger;
        }
        for (time, content) in &reads {
            prop_assert_eq!(&history.reconstruct_content(*time), content);
        }
        prop_assert!(history.ledger.revisions.len() <= MIN_RETAINED_REVISIONS + 3 * reads.len());
    }

    #[test]
    fn flipped_truncated_and_inserted_bytes_are_detected(
        versions in generate_versions(),
        position in any::<Index>(),
        mask in 1..=255u8,
    ) {
        let mut history = History::new();
        for version in &versions {
            history.write_source(version.data.as_ref(), version.delivery);
        }
        let packed = history.to_persisted_state().encode(history.get_time(), BTreeSet::new).packed;
        let mut flipped = packed.data.0.clone();
        *position.get_mut(&mut flipped) ^= mask;
        let (prefix, suffix) = packed.data.0.split_at(position.index(packed.data.0.len()));
        for data in [flipped, prefix.into(), [prefix, &[mask], suffix].concat()].map(ByteString) {
            let result = PersistedState::decode(&PackedLedger { data, ..packed });
            prop_assert_eq!(result, Err(DecodeError::Corrupt));
        }
    }
}

fn build_data(key_count: usize, value: u32) -> Data {
    (0..key_count)
        .map(|index| (format!("a.rather.long.property.name.{index}"), value))
        .collect()
}

/// Asserts that the encoding of `state` has less than 256 KiB.
fn encode_within_size_limit(state: PersistedState) -> EncodedLedger {
    let encoded = state.encode(Time::from_millis(0), BTreeSet::new);
    let size = serde_json::to_vec(&encoded.packed.data).unwrap().len();
    assert!(size < 256 << 10, "{size} bytes");
    encoded
}

fn decode_ledger(encoded: &EncodedLedger) -> Ledger {
    PersistedState::decode(&encoded.packed).unwrap().ledger
}

#[test]
fn source_with_12000_keys_is_encoded_within_the_size_limit() {
    let mut history = History::new();
    for value in 0..2 {
        history.write_source(Some(&build_data(12_000, value)), Relist);
    }
    let encoded = encode_within_size_limit(history.to_persisted_state());
    assert!(!encoded.has_content);
    let ledger = decode_ledger(&encoded);
    assert_eq!(
        ledger.get_latest().digest,
        history.ledger.get_latest().digest
    );
}

#[test]
fn history_of_3000_revisions_is_encoded_within_the_size_limit() {
    let mut history = History::new();
    for value in 0..3000 {
        history.write_source(Some(&build_data(1, value)), Relist);
    }
    let ledger = decode_ledger(&encode_within_size_limit(history.to_persisted_state()));
    assert_eq!(ledger.revisions.len(), 3001);
    assert_eq!(ledger.gaps[0].until, history.get_time());
}

#[test]
fn caches_of_5000_nodes_are_encoded_within_the_size_limit() {
    let nodes = (0..5000)
        .map(|node| format!("ip-10-0-0-{node}.a-region-with-a-long-name.compute.internal").into());
    let mut history = History {
        is_immutable: true,
        nodes: nodes.collect(),
        ..History::new()
    };
    history.write_source(Some(&build_data(1, 0)), Watch);
    history.write_source(None, Watch);
    let annotations = [("configrollout.io/ignore-keys".into(), "key,".repeat(60_000))].into();
    let encoded = encode_within_size_limit(PersistedState {
        annotations,
        ..history.to_persisted_state()
    });
    let ledger = decode_ledger(&encoded);
    for node in &history.nodes {
        assert_eq!(ledger.find_cached_index(Some(node)), Some(1));
    }
}

#[test]
fn short_lived_keys_do_not_grow_the_history() {
    for (recent_seconds, max_revision_count) in [
        (0, MIN_RETAINED_REVISIONS + 2),
        (1000, MAX_RETAINED_REVISIONS),
    ] {
        let mut history = History::new();
        let read_data: Data = [("level".into(), 1)].into();
        history.write_source(Some(&read_data), Watch);
        let read_time = history.get_time();
        for index in 0..3000 {
            let mut data = read_data.clone();
            data.insert(
                format!("a.rather.long.name.of.a.short-lived.key.{index}"),
                1,
            );
            history.write_source(Some(&data), Watch);
            history.prune_ledger([read_time].into_iter(), recent_seconds);
            assert!(history.ledger.revisions.len() <= max_revision_count + 1);
            assert!(
                !history.ledger.get_latest().is_partial,
                "edit {index} has a partial diff"
            );
        }
        assert_eq!(
            history.reconstruct_content(read_time),
            build_content(&read_data)
        );
    }
}

#[test]
fn older_version_is_recorded_from_a_list_but_not_from_a_watch() {
    for (delivery, expected_revision) in [(Watch, 1), (Relist, 2)] {
        let mut history = History::new();
        history.write_source(Some(&[("a".into(), 1)].into()), Watch);
        history.second -= 10;
        history.write_source(Some(&[("a".into(), 2)].into()), delivery);
        assert_eq!(history.ledger.get_latest().number, expected_revision);
    }
}
