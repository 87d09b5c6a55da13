//! Finds the required sources and keys that do not exist.

use super::{StalenessEvaluator, usage::Channel};
use crate::{
    api::{id::SourceId, names::ROOT_CA_CONFIG_MAP},
    intern::Name,
    model::template::{Reference, Template},
};

/// A required source or key that does not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingReference {
    pub source: SourceId,
    /// `None` if the source itself is missing.
    pub key: Option<Name>,
}

impl StalenessEvaluator<'_> {
    /// The references that would prevent a Pod of `template` from starting: the first one for each
    /// source.
    pub fn find_missing_references(&self, template: &Template) -> Vec<MissingReference> {
        let mut missing_references: Vec<MissingReference> = Vec::new();
        for container in &template.containers {
            for channel in Channel::ALL {
                for (reference, key) in channel.list_references(container) {
                    if let Some(missing) = self.check_reference(reference, key, channel)
                        && missing_references
                            .iter()
                            .all(|other| other.source != missing.source)
                    {
                        missing_references.push(missing);
                    }
                }
            }
        }
        missing_references
    }

    fn check_reference(
        &self,
        reference: &Reference,
        key: Option<&Name>,
        channel: Channel,
    ) -> Option<MissingReference> {
        let id = &reference.source;
        if reference.is_optional || !self.is_watched(id) {
            return None;
        }
        let content = self
            .find_source(id)
            .and_then(|source| source.ledger.get_content());
        let missing_key = match content {
            // The cluster creates this ConfigMap shortly after the namespace.
            None if &*id.name == ROOT_CA_CONFIG_MAP => return None,
            None => None,
            Some(content) => {
                let key = key?;
                if content
                    .get(key)
                    .is_some_and(|value| channel.supports_value(value))
                {
                    return None;
                }
                Some(key.clone())
            }
        };
        Some(MissingReference {
            source: id.clone(),
            key: missing_key,
        })
    }
}
