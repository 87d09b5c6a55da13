//! `suspend` and `resume`: set `spec.suspend` of one ConfigRollout, or the emergency stop.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{error::ApiError, id::SourceId, names::CONTROL_CONFIG_MAP},
    plugin::{
        ExitStatus, Result,
        args::{DryRun, SuspendArgs, parse_source},
        discovery::{find_operator_in_status, list_deployed_operators},
        output::{Render, Style, TextBuffer, join_items},
        session::{FIELD_MANAGER, Session, is_not_found},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SuspensionChange {
    Suspend,
    Resume,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SuspensionReport {
    /// `None` for the emergency stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<SourceId>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    operator_namespaces: BTreeSet<String>,
    #[serde(rename = "suspended")]
    is_suspended: bool,
}

pub async fn set_suspension(
    session: &Session,
    args: &SuspendArgs,
    change: SuspensionChange,
) -> Result<ExitStatus> {
    let mut report = SuspensionReport {
        source: None,
        operator_namespaces: BTreeSet::new(),
        is_suspended: change == SuspensionChange::Suspend,
    };
    if args.all {
        report.operator_namespaces = select_operator_namespaces(session, args).await?;
        // An error for one operator must not keep the emergency stop from the others.
        let mut errors = Vec::new();
        for namespace in &report.operator_namespaces {
            if let Err(error) = set_emergency_stop(session, namespace, change).await {
                errors.push(format!(
                    "cannot write ConfigMap/{CONTROL_CONFIG_MAP} in {namespace}: {error}"
                ));
            }
        }
        if !errors.is_empty() {
            return Err(errors.join("; ").into());
        }
    } else {
        let id = parse_source(&args.words)?;
        let config_rollout = session.fetch_config_rollout(&id).await?;
        let patch = json!({
            "metadata": {"uid": config_rollout.metadata.uid},
            "spec": {"suspend": report.is_suspended},
        });
        session
            .patch_config_rollout(&id, &patch, DryRun::None)
            .await?;
        report.source = Some(id);
    }
    session.print_report(&report)?;
    Ok(ExitStatus::Success)
}

/// Has no default, because an emergency stop in a namespace without an operator has no effect.
async fn select_operator_namespaces(
    session: &Session,
    args: &SuspendArgs,
) -> Result<BTreeSet<String>> {
    let discovered = discover_operator_namespaces(session).await;
    if let Some(namespace) = &args.operator_namespace {
        if !discovered.contains(namespace) {
            session.add_note(format!(
                "found no operator in namespace {namespace}; check that it runs there"
            ));
        }
        return Ok([namespace.clone()].into());
    }
    match &session.options.namespace {
        Some(namespace) if discovered.contains(namespace) => Ok([namespace.clone()].into()),
        Some(namespace) => {
            Err(format!("--all is for every namespace, not just {namespace}; omit -n").into())
        }
        None if discovered.is_empty() => {
            Err("found no operator; name its namespace with --operator-namespace".into())
        }
        None => Ok(discovered),
    }
}

async fn discover_operator_namespaces(session: &Session) -> BTreeSet<String> {
    let mut operators = list_deployed_operators(session).await;
    operators.extend(find_operator_in_status(session, Some(session.get_namespace())).await);
    if operators.is_empty() {
        operators.extend(find_operator_in_status(session, None).await);
    }
    operators
        .into_iter()
        .map(|settings| settings.own_namespace)
        .collect()
}

/// Patches the control ConfigMap in `namespace`, or creates it.
async fn set_emergency_stop(
    session: &Session,
    namespace: &str,
    change: SuspensionChange,
) -> Result<(), ApiError> {
    let api = session.build_api::<ConfigMap>(Some(namespace));
    let data = match change {
        SuspensionChange::Suspend => json!({"suspend": "true"}),
        SuspensionChange::Resume => {
            json!({"suspend": "false", "resumed-at": session.client.now().to_string()})
        }
    };
    let mut patch = json!({"data": data});
    // The operator ignores the case of keys, so a key such as `Suspend` could override `data`.
    let existing = api.get_opt(CONTROL_CONFIG_MAP).await?.unwrap_or_default();
    for key in existing.data.unwrap_or_default().keys() {
        if data.get(key).is_none() && data.get(key.to_lowercase()).is_some() {
            patch["data"][key] = Value::Null;
        }
    }
    let params = PatchParams::apply(FIELD_MANAGER);
    let patch = Patch::Merge(patch);
    let result = api.patch(CONTROL_CONFIG_MAP, &params, &patch).await;
    match result.map_err(ApiError::from) {
        Err(error) if is_not_found(&error) => {
            let params = PostParams {
                field_manager: Some(FIELD_MANAGER.into()),
                ..PostParams::default()
            };
            let object = json!({"metadata": {"name": CONTROL_CONFIG_MAP}, "data": data});
            api.create(&params, &serde_json::from_value(object)?)
                .await?;
            Ok(())
        }
        result => result.map(drop),
    }
}

impl Render for SuspensionReport {
    fn render(&self, buffer: &mut TextBuffer) {
        let namespaces = join_items(&self.operator_namespaces, ", ");
        let line = match (&self.source, self.is_suspended) {
            (Some(id), true) => format!("{id} is suspended: nothing restarts for its changes."),
            (Some(id), false) => format!("{id} is resumed: its pending changes proceed."),
            (None, true) => format!("The emergency stop is on for the operator in {namespaces}."),
            (None, false) => format!(
                "The emergency stop is off and the breaker is closed, for the operator in \
                 {namespaces}."
            ),
        };
        buffer.write_line(Style::Plain, &line);
        if self.is_suspended {
            buffer.write_line(
                Style::Dim,
                "Rollouts in progress continue, and the kubelet still updates mounted files.",
            );
        }
    }
}
