//! `plan`: predicts the objects that `kubectl apply` would write, and simulates their effects.

mod input;
mod report;

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use self::{
    input::{NamespaceInput, read_input},
    report::{NamespacePlan, PlanReport, SourceDiff},
};
use super::preview::{add_missing_operator_note, decode_write};
use crate::{
    api::{error::ApiError, id::SourceKind},
    intern::Name,
    model::{object::IndexedObject, watch::ResourceKind},
    plugin::{
        ExitStatus, Result,
        args::PlanArgs,
        cluster_state::{ClusterState, ListDepth},
        manifest::{SourceManifest, WorkloadManifest, has_template_change},
        session::{ObjectRef, Session, is_forbidden},
        simulation::{ProposedWrites, Simulation, WorkloadChange},
    },
};

pub async fn run_plan(session: &Session, args: &PlanArgs) -> Result<ExitStatus> {
    let mut report = PlanReport::default();
    for (namespace, input) in read_input(session, args)? {
        let plan = plan_namespace(session, args, namespace, &input).await?;
        report.namespaces.push(plan);
    }
    session.print_report(&report)?;
    if report.list_outcomes().any(|outcome| outcome.is_stalled) {
        return Ok(ExitStatus::Findings);
    }
    Ok(ExitStatus::Success)
}

async fn plan_namespace(
    session: &Session,
    args: &PlanArgs,
    namespace: Name,
    input: &NamespaceInput,
) -> Result<NamespacePlan> {
    let cluster = ClusterState::load(session, Some(&namespace), ListDepth::WithHolds).await?;
    let predictor = ApplyPredictor {
        session,
        args,
        cluster: &cluster,
        namespace: &namespace,
    };
    let mut writes = ProposedWrites::default();
    let mut sources = Vec::new();
    for (id, manifests) in &input.sources {
        if id.kind == SourceKind::Secret && !cluster.can_read_secrets {
            session.add_note(format!(
                "{id} was skipped: its changes cannot be determined without reading it"
            ));
            continue;
        }
        sources.push(predictor.add_source_write(manifests, &mut writes).await?);
    }
    for manifest in input.workloads.values() {
        predictor.add_workload_write(manifest, &mut writes).await?;
    }

    let has_operator = cluster.has_operator;
    let mut simulation = Simulation::new(cluster, namespace.clone());
    let outcomes = simulation.predict_outcomes(writes);
    let source_ids = sources.iter().map(|diff| &diff.source);
    let followed = simulation
        .to_inspector()
        .find_followed_sources(&namespace, source_ids);
    for diff in &mut sources {
        diff.is_followed = followed.contains(&diff.source);
    }
    if !has_operator && sources.iter().any(|diff| diff.is_followed) {
        add_missing_operator_note(session, &namespace);
    }
    Ok(NamespacePlan {
        namespace,
        sources,
        outcomes,
    })
}

/// Predicts the result of applying manifests in one namespace.
struct ApplyPredictor<'a> {
    session: &'a Session,
    args: &'a PlanArgs,
    cluster: &'a ClusterState,
    namespace: &'a Name,
}

impl ApplyPredictor<'_> {
    /// `manifests` are all for the same source, in the order of the input.
    async fn add_source_write(
        &self,
        manifests: &[SourceManifest],
        writes: &mut ProposedWrites,
    ) -> Result<SourceDiff> {
        let id = &manifests[0].id;
        let object_ref = ObjectRef::from_source(self.namespace, id);
        let live = self.session.fetch_object(&object_ref).await?;
        let mut applied = live.clone();
        for manifest in manifests {
            applied = Some(if self.args.server_side {
                let result = self.send_dry_run(&object_ref, &manifest.object).await;
                result.map_err(|error| format!("{}: {error}", manifest.location))?
            } else {
                manifest.apply_to(applied.as_ref())?
            });
        }
        let mut applied = applied.unwrap_or_default();
        let diff = SourceDiff::new(self.namespace, live.as_ref(), &applied, manifests);

        applied["metadata"]["namespace"] = json!(self.namespace);
        // Without `managedFields`, the change gets the current time.
        applied["metadata"]["managedFields"] = json!([]);
        let resource = self.cluster.get_resource_kind(id.kind);
        let object = decode_write(self.session, self.cluster, &resource, &applied)?;
        writes.objects.push(object);
        Ok(diff)
    }

    /// Adds nothing if the apply changes neither the Pod template nor the policy.
    async fn add_workload_write(
        &self,
        manifest: &WorkloadManifest,
        writes: &mut ProposedWrites,
    ) -> Result<()> {
        let WorkloadManifest { id, kind, .. } = manifest;
        let object_ref = ObjectRef::new(kind.to_api_resource(), self.namespace, &id.name);
        let live = match self.session.fetch_object(&object_ref).await {
            Err(error) if is_forbidden(&error) => {
                self.session.add_note(format!(
                    "you may not get {id}, so a change to its Pod template is not part of the plan"
                ));
                return Ok(());
            }
            result => result?,
        };
        let applied = self
            .predict_workload(manifest, &object_ref, live.as_ref())
            .await?;
        let resource = ResourceKind::Workloads(kind);
        let Ok(object) = decode_write(self.session, self.cluster, &resource, &applied) else {
            return Err(format!(
                "{}: {id} has a field of the wrong type; quote numbers that must be strings",
                manifest.location
            )
            .into());
        };

        let change = match &live {
            None => Some(WorkloadChange::Created),
            // A new template replaces no Pod of a workload that runs to completion.
            Some(live) if !kind.runs_to_completion && has_template_change(kind, live, &applied) => {
                Some(WorkloadChange::TemplateChanged)
            }
            Some(_) => None,
        };
        if let Some(change) = change {
            writes.workload_changes.insert(id.clone(), change);
        }
        if change.is_some() || self.has_policy_change(&object) {
            writes.objects.push(object);
        }
        Ok(())
    }

    async fn predict_workload(
        &self,
        manifest: &WorkloadManifest,
        object_ref: &ObjectRef<'_>,
        live: Option<&Value>,
    ) -> Result<Value> {
        let mut applied = manifest.apply_to(live);
        if self.args.server_side {
            match self.send_dry_run(object_ref, &manifest.object).await {
                Ok(object) => applied = object,
                Err(error) if is_forbidden(&error) => self.session.add_note(format!(
                    "{} is predicted as for a client-side apply: {error}",
                    manifest.id
                )),
                Err(error) => return Err(format!("{}: {error}", manifest.location).into()),
            }
        }
        // The plan starts at the time at which the workload's controller has observed the write.
        applied["metadata"]["generation"] =
            live.map_or(json!(0), |live| live["metadata"]["generation"].clone());
        applied["metadata"]["namespace"] = json!(self.namespace);
        let status = live.and_then(|live| live.get("status"));
        applied["status"] = status.cloned().unwrap_or(json!({}));
        Ok(applied)
    }

    /// A server-side apply depends on field ownership, which only the API server can evaluate.
    async fn send_dry_run(
        &self,
        object_ref: &ObjectRef<'_>,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let params = PatchParams {
            force: self.args.force_conflicts,
            ..PatchParams::apply(&self.args.field_manager).dry_run()
        };
        let patch = Patch::Apply(object);
        self.session.patch_object(object_ref, &params, &patch).await
    }

    /// Whether `object` differs from the listed workload in its annotations, or in how it replaces
    /// Pods.
    fn has_policy_change(&self, object: &IndexedObject) -> bool {
        let IndexedObject::Workload(id, applied) = object else {
            return false;
        };
        let namespace = self.cluster.index.get_namespace(self.namespace);
        let listed = namespace.and_then(|namespace| namespace.get_workload(id)?.workload.as_ref());
        listed.is_none_or(|listed| {
            listed.policy != applied.policy
                || listed.rollout.is_paused != applied.rollout.is_paused
                || listed.rollout.strategy != applied.rollout.strategy
        })
    }
}
