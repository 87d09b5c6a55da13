//! Evaluates workloads in two ways: as the operator does, and for the sources that it ignores.

use std::collections::{BTreeSet, HashSet};

use crate::{
    api::id::{SourceId, WorkloadId},
    index::{Index, NamespaceIndex, ReconcileTarget},
    planner::{
        Component, Decision, PlanContext, Requeue, SourceUsage, WorkloadView, plan_component,
    },
    settings::Settings,
    staleness::MissingReference,
    state::ControllerState,
    time::Time,
};

/// Runs the planner over a listed or simulated index, and changes nothing.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub index: &'a Index,
    pub controller_state: &'a ControllerState,
    pub settings: &'a Settings,
    pub now: Time,
}

/// One workload, with every source that it uses.
pub struct WorkloadInspection<'i, 'a> {
    /// The operator's decision. Its view has the usages of the followed sources.
    pub decision: &'i Decision<'a>,
    /// Has the usages of all other sources.
    pub unfollowed_view: WorkloadView<'a>,
    operator_context: &'i PlanContext<'a>,
    /// Includes Secrets, even if the operator does not watch them.
    full_context: &'i PlanContext<'a>,
}

/// One workload's use of one source.
pub struct UsageInspection<'i, 'a> {
    pub context: &'i PlanContext<'a>,
    pub view: &'i WorkloadView<'a>,
    pub usage: &'i SourceUsage<'a>,
    /// `None` if the operator does not follow the source.
    pub decision: Option<&'i Decision<'a>>,
}

impl<'a> Inspector<'a> {
    pub fn get_namespace(&self, namespace: &str) -> Option<&'a NamespaceIndex> {
        self.index.get_namespace(namespace)
    }

    /// Returns `None` if `namespace` has no object.
    pub fn build_plan_context(&self, namespace: &'a str) -> Option<PlanContext<'a>> {
        PlanContext::new(
            self.index,
            self.controller_state,
            namespace,
            self.settings,
            self.now,
        )
    }

    /// Calls `inspect` with a view of the workload `id` that has its Pods, but no source.
    pub fn inspect_pods<T>(
        &self,
        namespace: &str,
        id: &WorkloadId,
        inspect: impl FnOnce(&WorkloadView) -> T,
    ) -> Option<T> {
        let context = self.build_plan_context(namespace)?;
        let (id, entry) = context.namespace.get_workload_with_id(id)?;
        let requeue = &mut Requeue::new(self.now);
        let view = WorkloadView::new(&context, &Component::default(), id, entry, requeue);
        Some(inspect(&view))
    }

    /// Calls `visit` once for each workload in `namespace`.
    pub fn visit_workloads(&self, namespace: &str, mut visit: impl FnMut(&WorkloadInspection)) {
        let mut full_settings = self.settings.clone();
        full_settings.secrets = Some(true);
        let full_inspector = Inspector {
            settings: &full_settings,
            ..*self
        };
        let Some(operator_context) = self.build_plan_context(namespace) else {
            return;
        };
        let Some(full_context) = full_inspector.build_plan_context(namespace) else {
            return;
        };

        let mut visited = HashSet::new();
        for target in list_targets(operator_context.namespace) {
            if visited.contains(&target) {
                continue;
            }
            let plan = plan_component(&operator_context, &target, usize::MAX);
            let followed = plan.component.followed.keys();
            visited.extend(followed.map(|id| ReconcileTarget::Source((*id).clone())));
            for decision in &plan.decisions {
                if visited.insert(ReconcileTarget::Workload(decision.view.id.clone())) {
                    visit(&WorkloadInspection {
                        decision,
                        unfollowed_view: build_unfollowed_view(&full_context, &decision.view),
                        operator_context: &operator_context,
                        full_context: &full_context,
                    });
                }
            }
        }
    }

    /// Returns a set that contains each of `sources` that the operator follows.
    pub fn find_followed_sources<'s>(
        &self,
        namespace: &str,
        sources: impl Iterator<Item = &'s SourceId>,
    ) -> BTreeSet<SourceId> {
        let mut followed = BTreeSet::new();
        let Some(context) = self.build_plan_context(namespace) else {
            return followed;
        };
        for id in sources {
            if !followed.contains(id) {
                let plan = plan_component(&context, &ReconcileTarget::Source(id.clone()), 0);
                followed.extend(plan.component.followed.into_keys().cloned());
            }
        }
        followed
    }
}

/// Lists the enabled sources before the workloads. Until a source has a ConfigRollout, the plan for
/// a workload that is opted out does not include it.
fn list_targets(namespace: &NamespaceIndex) -> Vec<ReconcileTarget> {
    let mut targets = Vec::new();
    for (id, source) in namespace.list_sources() {
        if source.policy.enabled == Some(true) {
            targets.push(ReconcileTarget::Source(id.clone()));
        }
    }
    let workloads = namespace.list_workloads().map(|(id, _)| id.clone());
    targets.extend(workloads.map(ReconcileTarget::Workload));
    targets
}

/// Evaluates the workload of `operator_view` against the sources that are not in that view.
fn build_unfollowed_view<'a>(
    context: &PlanContext<'a>,
    operator_view: &WorkloadView<'a>,
) -> WorkloadView<'a> {
    let mut component = Component::default();
    for id in operator_view.entry.list_sources() {
        if operator_view.find_usage(id).is_none()
            && let Some(source) = context.namespace.get_source(id)
        {
            component.followed.insert(id, source);
        }
    }
    let requeue = &mut Requeue::new(context.now);
    WorkloadView::new(
        context,
        &component,
        operator_view.id,
        operator_view.entry,
        requeue,
    )
}

impl<'a> WorkloadInspection<'_, 'a> {
    /// Lists the usages of followed sources first.
    pub fn list_usages(&self) -> impl Iterator<Item = UsageInspection<'_, 'a>> {
        let followed_view = &self.decision.view;
        let followed = followed_view.usages.iter().map(|usage| UsageInspection {
            context: self.operator_context,
            view: followed_view,
            usage,
            decision: Some(self.decision),
        });
        let unfollowed_view = &self.unfollowed_view;
        let unfollowed = unfollowed_view.usages.iter().map(|usage| UsageInspection {
            context: self.full_context,
            view: unfollowed_view,
            usage,
            decision: None,
        });
        followed.chain(unfollowed)
    }

    /// Returns the required sources and keys that the workload's next Pod would lack. A workload
    /// that is scaled to zero has no next Pod.
    pub fn list_missing_references(&self) -> Vec<MissingReference> {
        let view = &self.unfollowed_view;
        if view.get_desired_replicas() == Some(0) && !view.runs_to_completion() {
            return Vec::new();
        }
        view.find_missing_references(&self.full_context.evaluator)
    }
}

impl UsageInspection<'_, '_> {
    /// Whether the operator delivers changes of this source to this workload.
    pub fn is_managed(&self) -> bool {
        self.decision.is_some() && self.usage.is_managed
    }
}
