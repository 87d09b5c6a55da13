//! The watches that the operator runs, and the events that they deliver.

use std::collections::HashSet;

use k8s_openapi::api::core::v1;
use kube::core::{ApiResource, DynamicObject, Resource as _};

use super::object::{NamespacedObject, ObjectKey};
use crate::{
    api::{
        crd::ConfigRollout,
        id::{SourceId, SourceKind, WorkloadId},
        kind::{KindRole, WorkloadKind, list_kinds},
        names::CONTROL_CONFIG_MAP,
    },
    digest::{SecretKey, compute_fingerprint},
    intern::Name,
    ledger::EventOrigin,
    settings::Settings,
};

const TOKEN_SECRET_TYPE: &str = "kubernetes.io/service-account-token";

/// A type of object that is watched.
#[derive(Clone)]
pub enum ResourceKind {
    ConfigMaps,
    Secrets(Box<SecretKey>),
    /// Only the metadata of service-account tokens.
    TokenSecrets,
    Pods,
    Workloads(&'static WorkloadKind),
    IntermediateOwners(&'static WorkloadKind),
    ConfigRollouts,
    Nodes,
    ControlConfig,
}

/// What one list-and-watch loop covers.
#[derive(Clone)]
pub struct WatchSpec {
    pub resource: ResourceKind,
    /// `None` for all namespaces.
    pub namespace: Option<Name>,
}

pub enum WatchEvent {
    Apply {
        object: NamespacedObject,
        origin: EventOrigin,
    },
    Delete {
        namespace: Name,
        key: ObjectKey,
        origin: EventOrigin,
    },
    /// The index is out of date until the next `Synced`. It has the error, unless that is
    /// transient.
    Interrupted(Option<String>),
    /// A relist has ended. Objects whose [`hash_object_key`] is not in `present` were deleted.
    Relisted {
        present: HashSet<u64>,
        origin: EventOrigin,
    },
    /// The watch has caught up.
    Synced,
}

/// Identifies an object in [`WatchEvent::Relisted`].
pub fn hash_object_key(namespace: &str, key: &ObjectKey) -> u64 {
    compute_fingerprint(&(namespace, key))
}

/// Everything that the operator watches. Secrets are watched only if there is a `digest_key`.
pub fn list_watch_specs(settings: &Settings, digest_key: Option<&SecretKey>) -> Vec<WatchSpec> {
    let mut specs = vec![WatchSpec {
        resource: ResourceKind::ControlConfig,
        namespace: Some(settings.own_namespace.as_str().into()),
    }];
    let namespaces = settings.list_namespaces();
    if namespaces.is_empty() {
        specs.push(WatchSpec {
            resource: ResourceKind::Nodes,
            namespace: None,
        });
        specs.extend(list_namespaced_specs(None, digest_key));
    }
    for namespace in namespaces {
        specs.extend(list_namespaced_specs(Some(namespace), digest_key));
    }
    specs
}

/// The watches of namespaced objects in `namespace`, or in all namespaces.
pub fn list_namespaced_specs(
    namespace: Option<&str>,
    digest_key: Option<&SecretKey>,
) -> impl Iterator<Item = WatchSpec> {
    let mut resources = vec![
        ResourceKind::ConfigRollouts,
        ResourceKind::ConfigMaps,
        ResourceKind::Pods,
    ];
    if let Some(digest_key) = digest_key {
        resources.push(ResourceKind::TokenSecrets);
        resources.push(ResourceKind::Secrets(Box::new(digest_key.clone())));
    }
    resources.extend(list_kinds(KindRole::Workload).map(ResourceKind::Workloads));
    resources.extend(list_kinds(KindRole::IntermediateOwner).map(ResourceKind::IntermediateOwners));
    let namespace = namespace.map(Name::from);
    resources.into_iter().map(move |resource| WatchSpec {
        resource,
        namespace: namespace.clone(),
    })
}

impl WatchSpec {
    /// `configmaps`, or `configmaps/shop` for one namespace.
    pub fn get_id(&self) -> String {
        let plural = self.resource.get_plural();
        self.namespace.as_ref().map_or_else(
            || plural.to_owned(),
            |namespace| format!("{plural}/{namespace}"),
        )
    }
}

impl ResourceKind {
    /// `None` if its objects are not sources.
    pub fn get_source_kind(&self) -> Option<SourceKind> {
        match self {
            Self::ConfigMaps => Some(SourceKind::ConfigMap),
            Self::Secrets(_) => Some(SourceKind::Secret),
            _ => None,
        }
    }

    pub fn build_key(&self, name: Name) -> ObjectKey {
        match self {
            Self::ConfigMaps => ObjectKey::Source(SourceId::new(SourceKind::ConfigMap, name)),
            Self::Secrets(_) => ObjectKey::Source(SourceId::new(SourceKind::Secret, name)),
            Self::TokenSecrets => ObjectKey::TokenSecret(name),
            Self::Pods => ObjectKey::Pod(name),
            Self::Workloads(kind) => ObjectKey::Workload(WorkloadId::new(kind.name, name)),
            Self::IntermediateOwners(kind) => {
                ObjectKey::IntermediateOwner(WorkloadId::new(kind.name, name))
            }
            Self::ConfigRollouts => ObjectKey::ConfigRollout(name),
            Self::Nodes => ObjectKey::Node(name),
            Self::ControlConfig => ObjectKey::ControlConfig,
        }
    }

    /// Whether the object with this `key` is of this type.
    pub fn matches_key(&self, key: &ObjectKey) -> bool {
        match (self, key) {
            (Self::ConfigMaps, ObjectKey::Source(id)) => id.kind == SourceKind::ConfigMap,
            (Self::Secrets(_), ObjectKey::Source(id)) => id.kind == SourceKind::Secret,
            (Self::Workloads(kind), ObjectKey::Workload(id))
            | (Self::IntermediateOwners(kind), ObjectKey::IntermediateOwner(id)) => {
                id.has_kind(kind)
            }
            (Self::Pods, ObjectKey::Pod(_))
            | (Self::ConfigRollouts, ObjectKey::ConfigRollout(_))
            | (Self::Nodes, ObjectKey::Node(_)) => true,
            (Self::TokenSecrets, ObjectKey::TokenSecret(_))
            | (Self::ControlConfig, ObjectKey::ControlConfig) => true,
            _ => false,
        }
    }

    pub fn get_plural(&self) -> &'static str {
        match self {
            Self::ConfigMaps | Self::ControlConfig => "configmaps",
            Self::Secrets(_) | Self::TokenSecrets => "secrets",
            Self::Pods => "pods",
            Self::Workloads(kind) | Self::IntermediateOwners(kind) => kind.plural,
            Self::ConfigRollouts => "configrollouts",
            Self::Nodes => "nodes",
        }
    }

    pub fn to_api_resource(&self) -> ApiResource {
        match self {
            Self::ConfigMaps | Self::ControlConfig => SourceKind::ConfigMap.to_api_resource(),
            Self::Secrets(_) | Self::TokenSecrets => SourceKind::Secret.to_api_resource(),
            Self::Pods => ApiResource::erase::<v1::Pod>(&()),
            Self::Workloads(kind) | Self::IntermediateOwners(kind) => kind.to_api_resource(),
            Self::ConfigRollouts => ApiResource::erase::<ConfigRollout>(&()),
            Self::Nodes => ApiResource::erase::<v1::Node>(&()),
        }
    }

    pub fn get_url_path(&self, namespace: Option<&str>) -> String {
        DynamicObject::url_path(&self.to_api_resource(), namespace)
    }

    pub fn is_metadata_only(&self) -> bool {
        matches!(self, Self::IntermediateOwners(_) | Self::TokenSecrets)
    }

    pub fn get_field_selector(&self) -> Option<String> {
        match self {
            Self::Secrets(_) => Some(format!(
                "type!=helm.sh/release.v1,type!={TOKEN_SECRET_TYPE}"
            )),
            Self::TokenSecrets => Some(format!("type={TOKEN_SECRET_TYPE}")),
            // Completed Jobs can leave far more Pods than are running. With this selector, a Pod
            // that succeeds arrives as a deletion.
            Self::Pods => Some("status.phase!=Succeeded".into()),
            Self::ControlConfig => Some(format!("metadata.name={CONTROL_CONFIG_MAP}")),
            _ => None,
        }
    }
}
