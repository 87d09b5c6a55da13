//! The ways in which a container reads the sources.

use serde_json::{Value, json};

use super::{IGNORED_KEY, Sources, source::Data};

/// Makes every value of the Secret differ from the same value of the ConfigMap.
const SECRET_VALUE_OFFSET: u8 = 200;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ConsumerKind {
    /// `A` of the ConfigMap.
    Key,
    /// Both sources, with the Secret shadowing the ConfigMap.
    Both,
    /// The ConfigMap, with `B` shadowed by a literal.
    Shadowed,
    /// `B` of the ConfigMap, as a `subPath` mount.
    SubPath,
    /// `C` of the ConfigMap, in a sidecar that only the Pods have. The strategy is `Recreate`.
    Injected,
    /// `A` of the ConfigMap, as a file that the program reads on every use.
    Mounted,
    /// The same file, read only at the container's start, with `volumes: restart`.
    ReadAtStart,
}

/// In the order of declaration, so that `kind as usize` is the index of the kind's Deployment.
pub const CONSUMER_KINDS: [ConsumerKind; 7] = [
    ConsumerKind::Key,
    ConsumerKind::Both,
    ConsumerKind::Shadowed,
    ConsumerKind::SubPath,
    ConsumerKind::Injected,
    ConsumerKind::Mounted,
    ConsumerKind::ReadAtStart,
];

impl ConsumerKind {
    /// The name of the Deployment of this kind.
    pub fn get_name(self) -> &'static str {
        self.into()
    }

    pub fn reads_files(self) -> bool {
        matches!(self, Self::SubPath | Self::Mounted | Self::ReadAtStart)
    }

    /// The values that a new container would read, computed without any of the operator's code.
    pub(super) fn read_values(self, [config_map, secret]: &Sources) -> Data {
        let mut data = config_map.data.clone();
        if self == Self::Both {
            // A Secret's digests are keyed, so none can be compared with a ConfigMap's. As
            // docs/secrets.md says, a variable that moves between the two counts as changed.
            for (key, value) in &secret.data {
                data.insert(key, value.wrapping_add(SECRET_VALUE_OFFSET));
            }
        }
        data.retain(|key, _| match self {
            Self::Key | Self::Mounted | Self::ReadAtStart => *key == "A",
            Self::Both => *key != IGNORED_KEY,
            Self::Shadowed => *key != IGNORED_KEY && *key != "B",
            Self::SubPath => *key == "B",
            Self::Injected => *key == "C",
        });
        data
    }

    pub(super) fn build_pod_spec(self) -> Value {
        let build_env_from = |field: &str, name| json!({field: {"name": name, "optional": true}});
        let build_env_var = |key| {
            let key_ref = json!({"name": "one", "key": key, "optional": true});
            json!({"name": key, "valueFrom": {"configMapKeyRef": key_ref}})
        };
        let mut volume_source = json!({"name": "one", "optional": true});
        let mut container = match self {
            Self::Key => json!({"env": [build_env_var("A")]}),
            Self::Both => json!({"envFrom": [
                build_env_from("configMapRef", "one"),
                build_env_from("secretRef", "two"),
            ]}),
            Self::Shadowed => json!({
                "envFrom": [build_env_from("configMapRef", "one")],
                "env": [{"name": "B", "value": "fixed"}],
            }),
            Self::SubPath => json!({"volumeMounts": [{"name": "files", "subPath": "B"}]}),
            Self::Injected => json!({"env": [build_env_var("C")]}),
            Self::Mounted | Self::ReadAtStart => {
                volume_source["items"] = json!([{"key": "A", "path": "a.conf"}]);
                json!({"volumeMounts": [{"name": "files"}]})
            }
        };
        container["name"] = json!("app");
        let volume = json!({"name": "files", "configMap": volume_source});
        json!({"nodeName": "node", "containers": [container], "volumes": [volume]})
    }
}
