//! Decides what to do for each workload. It is a pure function of the index, the controller's state
//! and the time.
//!
//! [`plan_component`] takes the workloads that share sources with a target, and for each one:
//!
//! 1. gathers its Pods, sources and staleness into a [`WorkloadView`];
//! 2. advances its attempt through the state machine in `progress`;
//! 3. finds the restart and the volume refresh that it needs (`delivery`), unless one of the
//!    `holds` applies;
//! 4. starts the restarts that the pace and the free slots allow, in the order of `ordering`.

mod attempt_builder;
mod capacity;
mod component;
mod context;
mod decision;
mod delivery;
mod diagnosis;
mod holds;
mod node_checks;
mod ordering;
mod plan;
mod progress;
mod requeue;
mod selection;
mod state;
mod view;

pub use self::{
    component::Component,
    context::PlanContext,
    decision::{Decision, PlannedRestart},
    delivery::{PodAnnotation, RestartAction, WorkloadPatch},
    plan::{Plan, plan_component, plan_workloads},
    requeue::Requeue,
    state::{Reason, StallCause, StallCauseKind, WorkloadState},
    view::{PodView, SourceUsage, WorkloadView},
};
