//! Finds the operator and its flags, which the plugin needs to reproduce its decisions.

use clap::{CommandFactory, FromArgMatches};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;

use super::session::Session;
use crate::{api::crd::ConfigRollout, settings::Settings};

/// The namespace that the docs install the operator in. It is searched if the user may not list
/// Deployments cluster-wide.
const DEFAULT_OPERATOR_NAMESPACE: &str = "configrollout";
const OPERATOR_LABEL_SELECTOR: &str = "app.kubernetes.io/name=configrollout";
/// How many ConfigRollouts are searched for one that has `status.operator`.
const CONFIG_ROLLOUT_LIMIT: u32 = 5;

/// Returns the settings of the operator that watches `namespace`, or of any operator for `None`.
pub async fn find_operator(session: &Session, namespace: Option<&str>) -> Option<Settings> {
    if let Some(settings) = find_operator_in_status(session, namespace).await {
        return Some(settings);
    }
    let watches_namespace = |settings: &Settings| {
        let watched = settings.list_namespaces();
        namespace.is_none_or(|namespace| watched.is_empty() || watched.contains(namespace))
    };
    let operators = list_deployed_operators(session).await;
    operators.into_iter().find(watches_namespace)
}

/// Reads `status.operator` of a ConfigRollout. That requires no permission outside `namespace`, and
/// also finds an operator that has no Deployment.
pub async fn find_operator_in_status(
    session: &Session,
    namespace: Option<&str>,
) -> Option<Settings> {
    let params = ListParams::default().limit(CONFIG_ROLLOUT_LIMIT);
    let api = session.build_api::<ConfigRollout>(namespace);
    let config_rollouts = api.list(&params).await.ok()?;
    let operator = config_rollouts
        .into_iter()
        .find_map(|config_rollout| config_rollout.status?.operator)?;
    parse_flags(operator.namespace, operator.flags.split(' '))
}

/// Returns the settings of each release of the chart whose Deployment the user may list.
pub async fn list_deployed_operators(session: &Session) -> Vec<Settings> {
    let params = ListParams::default().labels(OPERATOR_LABEL_SELECTOR);
    for namespace in [None, Some(DEFAULT_OPERATOR_NAMESPACE)] {
        let api = session.build_api::<Deployment>(namespace);
        if let Ok(deployments) = api.list(&params).await {
            let deployments = deployments.into_iter();
            return deployments.filter_map(parse_deployment_flags).collect();
        }
    }
    Vec::new()
}

pub fn build_default_settings() -> Settings {
    parse_flags(DEFAULT_OPERATOR_NAMESPACE.into(), []).expect("every flag has a default")
}

fn parse_deployment_flags(deployment: Deployment) -> Option<Settings> {
    let pod_spec = deployment.spec?.template.spec?;
    let flags = pod_spec.containers.first()?.args.iter().flatten();
    parse_flags(deployment.metadata.namespace?, flags.map(String::as_str))
}

/// Ignores the flags of a newer release, and the environment variables of this process.
fn parse_flags<'a>(
    operator_namespace: String,
    flags: impl IntoIterator<Item = &'a str>,
) -> Option<Settings> {
    let command = Settings::command()
        .no_binary_name(true)
        .mut_args(|arg| arg.env(None));
    let is_known = |flag: &&str| {
        let Some(long_flag) = flag.strip_prefix("--") else {
            return true;
        };
        let name = long_flag.split('=').next();
        command.get_arguments().any(|arg| arg.get_long() == name)
    };
    let known_flags: Vec<_> = flags.into_iter().filter(is_known).collect();
    let matches = command.try_get_matches_from(known_flags).ok()?;
    let mut settings = Settings::from_arg_matches(&matches).ok()?;
    settings.own_namespace = operator_namespace;
    Some(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_flags_round_trip_and_unknown_flags_are_ignored() {
        let flags = [
            "--mode=manual",
            "--settle=1m30s",
            "--follow-all",
            "--newer=1",
            "--namespaces=a,kube-system",
        ];
        let status_flags = parse_flags("own".into(), flags)
            .unwrap()
            .format_flags("kube-system");
        let settings = parse_flags("own".into(), status_flags.split(' ')).unwrap();
        assert_eq!(settings.mode, crate::policy::Mode::Manual);
        assert_eq!(settings.settle.as_secs(), 90);
        assert!(!settings.follows_secrets());
        assert!(settings.follows_all_in("kube-system"));
    }
}
