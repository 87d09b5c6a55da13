//! Derives from `metadata.managedFields` when each key of a ConfigMap or Secret was written.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::de::IgnoredAny;

use super::{cow_str::CowStr, meta::ObjectMeta, partial_struct::partial_struct};
use crate::{
    intern::{Name, intern_name},
    ledger::{Content, DataWrite},
    text::sanitize_and_truncate,
    time::Time,
};

const DATA_FIELDS: [&str; 2] = ["f:data", "f:binaryData"];
/// A server-side apply of `stringData` owns this, and leaves `f:data` with any earlier owner.
const STRING_DATA_FIELD: &str = "f:stringData";
const MAX_MANAGER_BYTES: usize = 64;

type FieldMap<'a, T> = BTreeMap<CowStr<'a>, T>;

partial_struct! {
    struct ManagedFieldsEntry<'a> {
        manager: CowStr<'a>,
        operation: CowStr<'a>,
        time: Option<Timestamp>,
        fields_v1: FieldMap<'a, FieldMap<'a, FieldMap<'a, IgnoredAny>>>,
    }
}

impl ManagedFieldsEntry<'_> {
    /// The keys that this entry owns in any of the maps `field_names`.
    fn list_keys(&self, field_names: &[&str]) -> BTreeSet<&str> {
        field_names
            .iter()
            .filter_map(|name| self.fields_v1.get(*name))
            .flat_map(BTreeMap::keys)
            .filter_map(|key| key.strip_prefix("f:"))
            .collect()
    }

    /// Whether only a change of data can have advanced `time`. A server-side apply also advances it
    /// by removing a label, and a client-side apply by rewriting `last-applied-configuration`.
    fn is_data_update(&self) -> bool {
        // A Secret's type is immutable.
        let is_data_field = |name: &str| DATA_FIELDS.contains(&name) || name == "f:type";
        self.operation.as_str() == "Update" && self.fields_v1.keys().all(|name| is_data_field(name))
    }
}

/// The entries of an object's `managedFields` that have a time, oldest first.
pub struct ManagedFields<'a> {
    entries: Vec<ManagedFieldsEntry<'a>>,
}

impl<'a> ManagedFields<'a> {
    /// An invalid `managedFields` counts as empty, as if it had been reset.
    pub fn from_metadata(metadata: &ObjectMeta<'a>) -> Self {
        let mut entries: Vec<ManagedFieldsEntry> = metadata
            .managed_fields
            .and_then(|json| serde_json::from_str(json.get()).ok())
            .unwrap_or_default();
        entries.retain(|entry| entry.time.is_some());
        entries.sort_by_key(|entry| entry.time);
        Self { entries }
    }

    pub fn get_last_write_time(&self) -> Option<Time> {
        self.entries.last()?.time.map(Time::from)
    }

    /// Groups the keys of `content` by the write that set their values, oldest first. The keys that
    /// no entry owns come last, in an undated write.
    pub fn list_data_writes(&self, content: &Content, created_at: Time) -> Vec<DataWrite> {
        let entry_index_by_key = self.find_key_owners();
        let undated_index = self.entries.len();
        let mut keys_by_entry_index: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
        for (key, _) in content.iter() {
            let index = *entry_index_by_key.get(key).unwrap_or(&undated_index);
            keys_by_entry_index.entry(index).or_default().push(key);
        }
        let latest_index = self.find_latest_index(keys_by_entry_index.keys().rev().copied());

        let mut writes = Vec::new();
        for (index, keys) in keys_by_entry_index {
            let mut write = DataWrite::undated();
            if let Some(entry) = self.entries.get(index) {
                let manager = sanitize_and_truncate(&entry.manager, MAX_MANAGER_BYTES);
                write.manager = intern_name(&manager);
                write.written_at = entry.time.map(Time::from);
                // A creation proves no change: an earlier object may have had the same data. Nor
                // does any write but the latest: a later one may own the only key that it changed.
                write.proves_change = entry.is_data_update()
                    && write.written_at > Some(created_at)
                    && Some(index) == latest_index
                    && keys.len() == entry.list_keys(&DATA_FIELDS).len();
            }
            if keys.len() < content.iter().len() {
                write.keys = Some(keys.into_iter().map(Name::from).collect());
            }
            writes.push(write);
        }
        writes
    }

    /// Maps each key to the index of its earliest owner, because a later change of the value would
    /// have removed that ownership. An apply of `stringData` removes none, so the latest of
    /// those overrides an earlier owner.
    fn find_key_owners(&self) -> BTreeMap<&str, usize> {
        let mut entry_index_by_key = BTreeMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            for key in entry.list_keys(&DATA_FIELDS) {
                entry_index_by_key.entry(key).or_insert(index);
            }
        }
        for (index, entry) in self.entries.iter().enumerate() {
            for key in entry.list_keys(&[STRING_DATA_FIELD]) {
                let owner_index = entry_index_by_key.entry(key).or_insert(index);
                *owner_index = index.max(*owner_index);
            }
        }
        entry_index_by_key
    }

    /// Returns the first of `indexes_newest_first`, unless the next has the same time. Entries of
    /// the same second are ordered by manager name, so their real order is unknown.
    fn find_latest_index(
        &self,
        mut indexes_newest_first: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let get_time = |index: usize| self.entries.get(index).map(|entry| entry.time);
        let latest = indexes_newest_first.next()?;
        match indexes_newest_first.next() {
            Some(previous) if get_time(previous) == get_time(latest) => None,
            _ => Some(latest),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use crate::{
        decode::decode_object,
        model::{object::IndexedObject, watch::ResourceKind},
    };

    #[derive(Debug, PartialEq)]
    struct WriteSummary {
        second: Option<i64>,
        /// Comma-separated, or `None` for all keys.
        keys: Option<String>,
        proves_change: bool,
    }

    impl WriteSummary {
        fn new(second: Option<i64>, keys: Option<&str>) -> Self {
            Self {
                second,
                keys: keys.map(str::to_owned),
                proves_change: false,
            }
        }

        fn with_proven_change(self) -> Self {
            Self {
                proves_change: true,
                ..self
            }
        }
    }

    /// Decodes a ConfigMap with the keys `a` and `b` that was created at second 1.
    fn decode_writes(managed_fields: &Value) -> Vec<WriteSummary> {
        let metadata = json!({
            "name": "app",
            "creationTimestamp": "1970-01-01T00:00:01Z",
            "managedFields": managed_fields,
        });
        let json = json!({"metadata": metadata, "data": {"a": "1", "b": "2"}}).to_string();
        let decoded = decode_object(&ResourceKind::ConfigMaps, json.as_bytes()).unwrap();
        let IndexedObject::Source(_, version, _) = decoded.object else {
            panic!("expected a source");
        };
        let writes = version.writes.iter();
        writes
            .map(|write| WriteSummary {
                second: write.written_at.map(|time| time.to_timestamp().as_second()),
                keys: write.keys.as_ref().map(|keys| keys.join(",")),
                proves_change: write.proves_change,
            })
            .collect()
    }

    fn build_entry(operation: &str, second: u8, fields: Value) -> Value {
        let time = format!("1970-01-01T00:00:{second:02}Z");
        json!({"manager": "m", "operation": operation, "time": time, "fieldsV1": fields})
    }

    fn build_both_keys() -> Value {
        json!({".": {}, "f:a": {}, "f:b": {}})
    }

    fn build_label_fields() -> Value {
        json!({"f:labels": {"f:x": {}}})
    }

    #[test]
    fn a_single_entry_proves_a_change_only_if_it_updates_only_data_after_the_creation() {
        let data = json!({"f:data": build_both_keys()});
        assert_eq!(
            decode_writes(&json!([build_entry("Update", 5, data.clone())])),
            [WriteSummary::new(Some(5), None).with_proven_change()]
        );

        let last_applied = json!({
            "f:annotations": {".": {}, "f:kubectl.kubernetes.io/last-applied-configuration": {}},
        });
        let add_data = |metadata| json!({"f:data": build_both_keys(), "f:metadata": metadata});
        for (operation, second, fields) in [
            ("Update", 1, data.clone()),
            ("Update", 5, add_data(last_applied)),
            ("Update", 5, add_data(build_label_fields())),
            ("Apply", 5, data),
            ("Apply", 1, json!({"f:stringData": build_both_keys()})),
        ] {
            let entries = json!([build_entry(operation, second, fields)]);
            let expected = [WriteSummary::new(Some(second.into()), None)];
            assert_eq!(decode_writes(&entries), expected, "{entries}");
        }
    }

    #[test]
    fn an_apply_of_string_data_dates_a_key_unless_a_later_update_owns_it() {
        let entries = json!([
            build_entry("Update", 3, json!({"f:data": build_both_keys()})),
            build_entry("Apply", 7, json!({"f:stringData": {"f:b": {}}})),
        ]);
        let expected = [
            WriteSummary::new(Some(3), Some("a")),
            WriteSummary::new(Some(7), Some("b")),
        ];
        assert_eq!(decode_writes(&entries), expected);

        let entries = json!([
            build_entry("Apply", 1, json!({"f:stringData": build_both_keys()})),
            build_entry("Update", 7, json!({"f:data": {"f:b": {}}})),
        ]);
        let expected = [
            WriteSummary::new(Some(1), Some("a")),
            WriteSummary::new(Some(7), Some("b")).with_proven_change(),
        ];
        assert_eq!(decode_writes(&entries), expected);
    }

    #[test]
    fn only_the_strictly_latest_update_proves_a_change() {
        for (second, expected_last_write) in [
            (
                7,
                WriteSummary::new(Some(7), Some("b")).with_proven_change(),
            ),
            (5, WriteSummary::new(Some(5), Some("b"))),
        ] {
            let entries = json!([
                build_entry("Update", 5, json!({"f:data": {"f:a": {}}})),
                build_entry("Update", second, json!({"f:data": {"f:b": {}}})),
            ]);
            let expected = [WriteSummary::new(Some(5), Some("a")), expected_last_write];
            assert_eq!(decode_writes(&entries), expected, "{entries}");
        }
    }

    #[test]
    fn the_earliest_owner_dates_a_shared_key() {
        let entries = json!([
            build_entry("Update", 9, json!({"f:data": build_both_keys()})),
            build_entry("Update", 1, json!({"f:data": build_both_keys()})),
        ]);
        assert_eq!(decode_writes(&entries), [WriteSummary::new(Some(1), None)]);
    }

    #[test]
    fn a_key_without_an_owner_is_undated() {
        let entries = json!([
            build_entry("Update", 5, json!({"f:data": {"f:b": {}}})),
            build_entry("Update", 7, json!({"f:metadata": build_label_fields()})),
        ]);
        let expected = [
            WriteSummary::new(Some(5), Some("b")),
            WriteSummary::new(None, Some("a")),
        ];
        assert_eq!(decode_writes(&entries), expected);
        assert_eq!(
            decode_writes(&json!("reset")),
            [WriteSummary::new(None, None)]
        );
    }

    fn generate_entry() -> impl Strategy<Value = Value> {
        let field = "f:(data|binaryData|stringData|metadata)";
        let keys = prop::collection::vec("(f:)?[abc.]", 0..4);
        (0..60u8, field, keys).prop_map(|(second, field, keys)| {
            let owned_keys: Value = keys.into_iter().map(|key| (key, json!({}))).collect();
            build_entry("Update", second, json!({field: owned_keys}))
        })
    }

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config(256))]

        #[test]
        fn every_key_has_exactly_one_write(
            entries in prop::collection::vec(generate_entry(), 0..5),
        ) {
            let mut keys: Vec<_> = decode_writes(&entries.into())
                .into_iter()
                .map(|write| write.keys.unwrap_or("a,b".into()))
                .collect();
            keys.sort();
            prop_assert_eq!(keys.join(","), "a,b");
        }
    }
}
