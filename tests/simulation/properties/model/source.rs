//! A model ConfigMap or Secret, with `managedFields` as the API server keeps them for each write
//! method.

use std::collections::{BTreeMap, BTreeSet};

use configrollout::time::Time;
use serde_json::{Value, json};

pub type Data = BTreeMap<&'static str, u8>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WriteMethod {
    /// As Helm 4 does: one manager for all keys and labels.
    ServerSideApply,
    /// Owns `f:stringData`, and leaves `f:data` with its owners.
    StringDataApply,
    /// Also rewrites the `last-applied-configuration` annotation.
    ClientSideApply,
    Patch,
    Replace,
    /// The changes of a mutating webhook have no field manager.
    Webhook,
    /// A write that also clears `managedFields`.
    Reset,
}

pub const WRITE_METHODS: [WriteMethod; 7] = [
    WriteMethod::ServerSideApply,
    WriteMethod::StringDataApply,
    WriteMethod::ClientSideApply,
    WriteMethod::Patch,
    WriteMethod::Replace,
    WriteMethod::Webhook,
    WriteMethod::Reset,
];

impl WriteMethod {
    fn is_server_side_apply(self) -> bool {
        matches!(self, Self::ServerSideApply | Self::StringDataApply)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum FieldChange {
    Set,
    Remove,
}

#[derive(Clone, Debug, Default, Hash)]
struct FieldManager {
    time: Time,
    keys: BTreeSet<&'static str>,
    owns_label: bool,
}

#[derive(Clone, Debug, Hash)]
pub struct Source {
    pub exists: bool,
    /// Empty while it is deleted.
    pub data: Data,
    pub uid: u64,
    pub created_at: Time,
    has_label: bool,
    managers: BTreeMap<WriteMethod, FieldManager>,
}

impl Source {
    pub fn new(data: Data, uid: u64, now: Time) -> Self {
        let manager = FieldManager {
            time: now,
            keys: data.keys().copied().collect(),
            owns_label: false,
        };
        let managers = [(WriteMethod::ServerSideApply, manager)].into();
        Self {
            exists: true,
            data,
            uid,
            created_at: now,
            has_label: false,
            managers,
        }
    }

    pub fn delete(&mut self) {
        self.exists = false;
        self.data.clear();
    }

    /// The latest time in `managedFields`.
    pub fn get_modified_time(&self) -> Time {
        self.managers
            .values()
            .map(|manager| manager.time)
            .fold(self.created_at, Time::max)
            .truncate_to_second()
    }

    /// A `value` of `None` removes `key`.
    pub fn write_key(
        &mut self,
        key: &'static str,
        value: Option<u8>,
        method: WriteMethod,
        now: Time,
    ) {
        let previous = match value {
            Some(value) => self.data.insert(key, value),
            None => self.data.remove(key),
        };
        if previous == value {
            return;
        }
        let takes_ownership =
            !matches!(method, WriteMethod::StringDataApply | WriteMethod::Webhook);
        for (owner, manager) in &mut self.managers {
            if *owner != WriteMethod::StringDataApply && (takes_ownership || value.is_none()) {
                manager.keys.remove(key);
            }
        }
        if value.is_none() {
            self.record_write(method, FieldChange::Remove, now);
        } else if let Some(manager) = self.record_write(method, FieldChange::Set, now) {
            manager.keys.insert(key);
        }
        self.remove_empty_managers();
    }

    pub fn toggle_label(&mut self, method: WriteMethod, now: Time) {
        self.has_label = !self.has_label;
        for manager in self.managers.values_mut() {
            manager.owns_label = false;
        }
        if !self.has_label {
            self.record_write(method, FieldChange::Remove, now);
        } else if let Some(manager) = self.record_write(method, FieldChange::Set, now) {
            manager.owns_label = true;
        }
        self.remove_empty_managers();
    }

    /// Returns the manager of the write, if `managedFields` records it. A patch or a replace that
    /// only removes a field is not recorded.
    fn record_write(
        &mut self,
        method: WriteMethod,
        change: FieldChange,
        now: Time,
    ) -> Option<&mut FieldManager> {
        match method {
            WriteMethod::Reset => self.managers.clear(),
            WriteMethod::Webhook => {}
            WriteMethod::Patch | WriteMethod::Replace if change == FieldChange::Remove => {}
            _ => {
                let manager = self.managers.entry(method).or_default();
                manager.time = now;
                // A server-side apply shares every key that it lists, changed or not.
                if method.is_server_side_apply() {
                    manager.keys = self.data.keys().copied().collect();
                }
                return Some(manager);
            }
        }
        None
    }

    fn remove_empty_managers(&mut self) {
        self.managers.retain(|method, manager| {
            *method == WriteMethod::ClientSideApply
                || manager.owns_label
                || !manager.keys.is_empty()
        });
    }

    pub fn build_json(&self) -> Value {
        let managed_fields: Value = self
            .managers
            .iter()
            .map(|(method, manager)| manager.build_json(*method))
            .collect();
        let data: Value = self
            .data
            .iter()
            .map(|(key, value)| (*key, value.to_string()))
            .collect();
        json!({"metadata": {"managedFields": managed_fields}, "data": data})
    }
}

impl FieldManager {
    /// The entry in `managedFields`.
    fn build_json(&self, method: WriteMethod) -> Value {
        let keys: Value = self
            .keys
            .iter()
            .map(|key| (format!("f:{key}"), json!({})))
            .collect();
        let mut fields = if method == WriteMethod::StringDataApply {
            json!({"f:stringData": keys})
        } else {
            json!({"f:data": keys})
        };
        if self.owns_label {
            fields["f:metadata"]["f:labels"] = json!({"f:team": {}});
        }
        if method == WriteMethod::ClientSideApply {
            fields["f:metadata"]["f:annotations"] =
                json!({"f:kubectl.kubernetes.io/last-applied-configuration": {}});
        }
        json!({
            "manager": format!("{method:?}"),
            "operation": if method.is_server_side_apply() { "Apply" } else { "Update" },
            "time": self.time.truncate_to_second().to_string(),
            "fieldsV1": fields,
        })
    }
}
