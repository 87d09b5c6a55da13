//! The decoded subset of a Pod spec. The types have their names from the Kubernetes API.

use crate::{
    api::id::{SourceId, SourceKind},
    decode::{
        cow_str::{CowStr, StringMap},
        meta::ObjectMeta,
        partial_struct::partial_struct,
        quantity::{Quantity, ResourceList},
    },
    model::{
        node::{Requirement, Toleration},
        template::Reference,
    },
};

partial_struct! {
    pub struct PodTemplateSpec<'a> {
        pub metadata: ObjectMeta<'a>,
        pub spec: PodSpec<'a>,
    }

    pub struct PodSpec<'a> {
        pub node_name: Option<CowStr<'a>>,
        pub init_containers: Vec<Container<'a>>,
        pub containers: Vec<Container<'a>>,
        pub volumes: Vec<Volume<'a>>,
        pub restart_policy: Option<CowStr<'a>>,
        pub resources: ResourceRequirements<'a>,
        pub overhead: ResourceList<'a>,
        pub priority: i64,
        pub node_selector: StringMap<'a>,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
    }

    pub struct Container<'a> {
        pub name: CowStr<'a>,
        pub env_from: Vec<EnvFromSource<'a>>,
        pub env: Vec<EnvVar<'a>>,
        pub volume_mounts: Vec<VolumeMount<'a>>,
        pub resources: ResourceRequirements<'a>,
        restart_policy: Option<CowStr<'a>>,
    }

    pub struct ResourceRequirements<'a> {
        pub requests: ResourceList<'a>,
        pub limits: ResourceList<'a>,
    }

    pub struct EnvFromSource<'a> {
        pub prefix: CowStr<'a>,
        pub config_map_ref: Option<SourceSelector<'a>>,
        pub secret_ref: Option<SourceSelector<'a>>,
    }

    pub struct EnvVar<'a> {
        pub name: CowStr<'a>,
        pub value: CowStr<'a>,
        pub value_from: Option<EnvVarSource<'a>>,
    }

    pub struct EnvVarSource<'a> {
        pub config_map_key_ref: Option<SourceSelector<'a>>,
        pub secret_key_ref: Option<SourceSelector<'a>>,
        pub field_ref: Option<ObjectFieldSelector<'a>>,
        pub resource_field_ref: Option<ResourceFieldSelector<'a>>,
    }

    pub struct ObjectFieldSelector<'a> {
        pub field_path: CowStr<'a>,
    }

    pub struct ResourceFieldSelector<'a> {
        pub container_name: CowStr<'a>,
        pub resource: CowStr<'a>,
        pub divisor: Quantity,
    }

    /// The union of the API's types that refer to a ConfigMap or Secret.
    pub struct SourceSelector<'a> {
        #[serde(alias = "secretName")]
        name: CowStr<'a>,
        pub key: CowStr<'a>,
        optional: Option<bool>,
        pub items: Vec<KeyToPath<'a>>,
    }

    pub struct KeyToPath<'a> {
        pub key: CowStr<'a>,
        pub path: CowStr<'a>,
    }

    /// A volume, or one of the sources of a projected volume.
    pub struct Volume<'a> {
        pub name: CowStr<'a>,
        pub config_map: Option<SourceSelector<'a>>,
        pub secret: Option<SourceSelector<'a>>,
        pub projected: Option<ProjectedVolumeSource<'a>>,
    }

    pub struct ProjectedVolumeSource<'a> {
        pub sources: Option<Vec<Volume<'a>>>,
    }

    pub struct VolumeMount<'a> {
        pub name: CowStr<'a>,
        pub sub_path: CowStr<'a>,
        pub sub_path_expr: CowStr<'a>,
    }

    pub struct Affinity {
        pub node_affinity: NodeAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: NodeSelector,
    }

    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeSelectorTerm>,
    }

    pub struct NodeSelectorTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }
}

impl PodSpec<'_> {
    /// Returns `None` unless `nodeName` is set and not empty.
    pub fn get_node_name(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The init containers, and then the regular containers.
    pub fn list_all_containers(&self) -> impl Iterator<Item = &Container<'_>> {
        self.init_containers.iter().chain(&self.containers)
    }
}

impl Container<'_> {
    /// Whether this init container keeps running alongside the regular containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

/// Returns whichever of the fields `config_map` and `secret` is set, with its reference.
pub fn find_reference<'a>(
    config_map: &'a Option<SourceSelector>,
    secret: &'a Option<SourceSelector>,
) -> Option<(Reference, &'a SourceSelector<'a>)> {
    let (kind, selector) = match config_map {
        Some(selector) => (SourceKind::ConfigMap, selector),
        None => (SourceKind::Secret, secret.as_ref()?),
    };
    let reference = Reference {
        source: SourceId {
            kind,
            name: selector.name.to_name(),
        },
        is_optional: selector.optional == Some(true),
    };
    Some((reference, selector))
}
