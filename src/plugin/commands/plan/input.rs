//! Groups the manifests of `plan` by namespace.

use std::{collections::BTreeMap, fmt::Display};

use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    plugin::{
        Result,
        args::PlanArgs,
        manifest::{DirectoryDepth, Manifest, SourceManifest, WorkloadManifest, read_manifests},
        output::pluralize,
        session::Session,
    },
};

/// The manifests for one namespace.
#[derive(Default)]
pub struct NamespaceInput {
    /// Each source has one or more manifests, in the order of the input.
    pub sources: BTreeMap<SourceId, Vec<SourceManifest>>,
    pub workloads: BTreeMap<WorkloadId, WorkloadManifest>,
}

pub fn read_input(session: &Session, args: &PlanArgs) -> Result<BTreeMap<Name, NamespaceInput>> {
    let depth = if args.recursive {
        DirectoryDepth::Recursive
    } else {
        DirectoryDepth::TopLevel
    };
    let mut inputs = BTreeMap::<Name, NamespaceInput>::new();
    let mut skipped_count = 0;
    read_manifests(&args.filename, depth, &mut |manifest| {
        match manifest {
            Manifest::Source(source) => {
                let declared = source.namespace.as_deref();
                let namespace = resolve_namespace(session, declared, &source.location, &source.id)?;
                let sources = &mut inputs.entry(namespace).or_default().sources;
                sources.entry(source.id.clone()).or_default().push(source);
            }
            Manifest::Workload(workload) => {
                let declared = workload.namespace.as_deref();
                let namespace =
                    resolve_namespace(session, declared, &workload.location, &workload.id)?;
                let workloads = &mut inputs.entry(namespace).or_default().workloads;
                workloads.insert(workload.id.clone(), workload);
            }
            Manifest::OtherKind => skipped_count += 1,
        }
        Ok(())
    })?;
    if skipped_count > 0 {
        session.add_note(format!(
            "skipped {} of other kinds, whose own changes may roll Pods",
            pluralize(skipped_count, "object")
        ));
    } else if inputs.is_empty() {
        return Err("the input has no objects; to read subdirectories, add -R".into());
    }
    Ok(inputs)
}

/// Returns the namespace of the object `id`. Like kubectl, rejects a `declared` namespace that
/// contradicts `--namespace`.
fn resolve_namespace(
    session: &Session,
    declared: Option<&str>,
    location: &str,
    id: &impl Display,
) -> Result<Name> {
    let namespace = declared.unwrap_or(session.get_namespace());
    if let Some(requested) = &session.options.namespace
        && requested != namespace
    {
        return Err(
            format!("{location}: {id} is for namespace {namespace}, not {requested}").into(),
        );
    }
    Ok(namespace.into())
}
