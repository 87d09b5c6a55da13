//! Decodes the control ConfigMap, which suspends the operator and resets the breaker.

use super::{
    VersionedObject, cow_str::StringMap, managed_fields::ManagedFields, meta::ObjectMeta,
    parse_json, partial_struct::partial_struct,
};
use crate::{
    model::object::{ControlConfig, IndexedObject},
    policy::parse_bool,
    time::{SECOND, Time},
};

partial_struct! {
    struct RawConfigMap<'a> {
        metadata: ObjectMeta<'a>,
        data: StringMap<'a>,
    }
}

pub fn decode_control_config(json: &[u8]) -> serde_json::Result<VersionedObject> {
    let config_map: RawConfigMap = parse_json(json)?;
    let object = IndexedObject::ControlConfig(ControlConfig {
        is_suspended: config_map.is_suspended(),
        resumed_at: config_map.parse_resumed_at(),
    });
    Ok(VersionedObject::new(&config_map.metadata, object))
}

impl RawConfigMap<'_> {
    /// An invalid value counts as `true`.
    fn is_suspended(&self) -> bool {
        let Some(text) = self.find_value("suspend") else {
            return false;
        };
        parse_bool(text).unwrap_or_else(|error| {
            tracing::warn!(
                "ConfigMap/{}: suspend cannot be read, so everything is stopped: {error}",
                self.metadata.name.as_str()
            );
            true
        })
    }

    /// Returns the end of the second that `resumed-at` names.
    fn parse_resumed_at(&self) -> Option<Time> {
        let Ok(mut resumed_at) = self.find_value("resumed-at")?.parse::<Time>() else {
            tracing::warn!(
                "ConfigMap/{}: resumed-at is ignored: use a time such as 2030-01-31T08:00:00Z",
                self.metadata.name.as_str()
            );
            return None;
        };
        // A future time, such as a local time marked Z, would disable the breaker until then.
        let managed_fields = ManagedFields::from_metadata(&self.metadata);
        if let Some(written_at) = managed_fields.get_last_write_time() {
            resumed_at = resumed_at.min(written_at);
        }
        Some(resumed_at + SECOND)
    }

    /// Looks up `expected_key` case-insensitively.
    fn find_value(&self, expected_key: &str) -> Option<&str> {
        let mut entries = self.data.iter();
        let (_, value) = entries.find(|(key, _)| key.eq_ignore_ascii_case(expected_key))?;
        Some(value)
    }
}
