//! The parts of an object's metadata that the decoders use.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    cow_str::{CowStr, StringMap},
    partial_struct::partial_struct,
};
use crate::{
    api::{id::WorkloadId, kind::find_kind},
    policy::{AnnotationTarget, Policy},
    time::Time,
};

partial_struct! {
    /// Any object, of which only the metadata is decoded.
    pub struct PartialObjectMetadata<'a> {
        pub metadata: ObjectMeta<'a>,
    }

    pub struct ObjectMeta<'a> {
        pub name: CowStr<'a>,
        pub namespace: CowStr<'a>,
        uid: CowStr<'a>,
        resource_version: CowStr<'a>,
        pub generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        pub labels: StringMap<'a>,
        pub annotations: StringMap<'a>,
        owner_references: Vec<OwnerReference<'a>>,
        /// Unparsed, because only ConfigMaps and Secrets need it.
        pub managed_fields: Option<&'a RawValue>,
    }

    struct OwnerReference<'a> {
        api_version: CowStr<'a>,
        kind: CowStr<'a>,
        name: CowStr<'a>,
        controller: bool,
    }
}

impl ObjectMeta<'_> {
    pub fn get_uid(&self) -> Uuid {
        Uuid::try_parse(&self.uid).unwrap_or_default()
    }

    pub fn get_resource_version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }

    pub fn get_creation_time(&self) -> Time {
        self.creation_timestamp.map(Time::from).unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn parse_policy(&self, target: AnnotationTarget) -> Arc<Policy> {
        Policy::from_annotations(self.annotations.iter(), target)
    }

    /// Returns the owner reference that has `controller: true`.
    pub fn find_controller(&self) -> Option<WorkloadId> {
        let mut owners = self.owner_references.iter();
        let owner = owners.find(|owner| owner.controller)?;
        let (group, _version) = owner.api_version.split_once('/').unwrap_or_default();
        // A kind of the same name in another API group, such as a third-party StatefulSet, must not
        // be mistaken for the supported one.
        let kind = match find_kind(&owner.kind) {
            Some(supported_kind) if supported_kind.group != group => {
                &format!("{}.{group}", owner.kind.as_str())
            }
            _ => owner.kind.as_str(),
        };
        Some(WorkloadId::new(kind, owner.name.to_name()))
    }
}
