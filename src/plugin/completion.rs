//! Shell completion. kubectl runs the plugin as `kubectl_complete-configrollout` with the arguments
//! typed so far, and reads one candidate a line, followed by a line of directives.

use std::{env, ffi::OsString, path::Path, time::Duration};

use clap::{ArgMatches, CommandFactory, FromArgMatches, parser::ValueSource};
use clap_complete::engine::{self, ArgValueCandidates, CompletionCandidate};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::ListParams,
    config::Kubeconfig,
    core::{ApiResource, DynamicObject},
};
use tokio::time::timeout;

use super::{
    args::{Cli, GlobalOptions, TargetKind},
    output,
    session::Session,
};
use crate::{
    api::{
        crd::ConfigRollout,
        id::SourceKind,
        kind::{KindRole, POD, list_kinds},
    },
    text::sanitize_and_truncate,
};

const PROGRAM_NAME_PREFIX: &str = "kubectl_complete-";
/// The clap id of the positional `NAME` argument.
const RESOURCE_ARGUMENT_ID: &str = "words";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LISTED_NAMES: u32 = 1000;
const MAX_CANDIDATE_BYTES: usize = 1000;

/// Cobra's `ShellCompDirectiveNoSpace`.
const DIRECTIVE_NO_SPACE: u8 = 2;
/// Cobra's `ShellCompDirectiveNoFileComp`.
const DIRECTIVE_NO_FILES: u8 = 4;

/// Returns the process's arguments if it was run for completion. The last one is the partial
/// argument to complete.
pub fn get_requested_arguments() -> Option<Vec<OsString>> {
    let mut arguments: Vec<_> = env::args_os().collect();
    let program_name = Path::new(arguments.first()?).file_name()?.to_str()?;
    if !program_name.starts_with(PROGRAM_NAME_PREFIX) {
        return None;
    }
    if arguments.len() == 1 {
        arguments.push(OsString::new());
    }
    Some(arguments)
}

pub async fn print_candidates(arguments: Vec<OsString>) {
    let names = match timeout(LOOKUP_TIMEOUT, list_candidate_names(&arguments)).await {
        Ok(Some(names)) => names,
        _ => Vec::new(),
    };
    let partial_index = arguments.len() - 1;
    let is_flag = arguments[partial_index].to_string_lossy().starts_with('-');
    let candidates = engine::complete(
        &mut build_command(&names),
        arguments,
        partial_index,
        env::current_dir().ok().as_deref(),
    );

    let mut lines = String::new();
    let mut directives = DIRECTIVE_NO_FILES;
    for candidate in candidates.unwrap_or_default() {
        let value = candidate.get_value().to_string_lossy();
        let value = sanitize_and_truncate(&value, MAX_CANDIDATE_BYTES);
        if value.starts_with('-') && !is_flag {
            continue;
        }
        if value.ends_with('/') {
            directives |= DIRECTIVE_NO_SPACE;
        }
        lines += &format!("{value}\n");
    }
    let _ = output::print_stdout(&format!("{lines}:{directives}\n"));
}

/// Returns the clap command, with `names` as the candidates of every argument that takes a name.
fn build_command(names: &[String]) -> clap::Command {
    let add_candidates = |arg: clap::Arg| match arg.get_id().as_str() {
        RESOURCE_ARGUMENT_ID | "namespace" | "context" => {
            let names = names.to_vec();
            arg.add(ArgValueCandidates::new(move || {
                names.iter().map(CompletionCandidate::new).collect()
            }))
        }
        _ => arg,
    };
    Cli::command()
        .mut_args(add_candidates)
        .mut_subcommands(|command| command.mut_args(add_candidates))
}

/// Returns the names from the kubeconfig or the cluster that the last of `arguments` may take.
async fn list_candidate_names(arguments: &[OsString]) -> Option<Vec<String>> {
    let (partial, mut preceding) = arguments.split_last()?;
    let previous = preceding.last()?.to_str()?;
    let is_context = previous == "--context";
    let is_namespace = matches!(previous, "-n" | "--namespace");
    if is_context || is_namespace {
        // clap would reject the flag, since it has no value yet.
        preceding = &preceding[..preceding.len() - 1];
    }
    let matches = Cli::command()
        .ignore_errors(true)
        .try_get_matches_from(preceding)
        .ok()?;
    let options = GlobalOptions::from_arg_matches(&matches).ok()?;
    if is_context {
        return list_context_names(options);
    }
    let session = Session::new(options).ok()?;
    if is_namespace {
        let resource = ApiResource::erase::<Namespace>(&());
        return list_names(Api::all_with(session.client.to_kube_client(), &resource)).await;
    }
    list_resource_arguments(&session, &matches, partial.to_str()?).await
}

fn list_context_names(options: GlobalOptions) -> Option<Vec<String>> {
    let kubeconfig = match options.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let contexts = kubeconfig.ok()?.contexts;
    Some(contexts.into_iter().map(|context| context.name).collect())
}

/// Returns the candidates for the positional `NAME`, of which `partial` has been typed.
async fn list_resource_arguments(
    session: &Session,
    matches: &ArgMatches,
    partial: &str,
) -> Option<Vec<String>> {
    let (command, command_matches) = matches.subcommand()?;
    if matches!(command, "scan" | "plan")
        || partial.starts_with('-')
        || command_matches.value_source(RESOURCE_ARGUMENT_ID) == Some(ValueSource::CommandLine)
    {
        return None;
    }
    let build_api = |resource: ApiResource| {
        Api::default_namespaced_with(session.client.to_kube_client(), &resource)
    };
    let Some((kind, _)) = partial.split_once('/') else {
        return match command {
            "explain" | "enable" | "disable" => Some(list_kind_prefixes()),
            _ => list_names(build_api(ApiResource::erase::<ConfigRollout>(&()))).await,
        };
    };
    let resource = match TargetKind::parse(kind)? {
        TargetKind::ConfigRollout => SourceKind::ConfigMap.to_api_resource(),
        TargetKind::Source(kind) => kind.to_api_resource(),
        TargetKind::Workload(kind) => kind.to_api_resource(),
    };
    let names = list_names(build_api(resource)).await?;
    Some(names.iter().map(|name| format!("{kind}/{name}")).collect())
}

/// Returns `kind/` for sources, Pods, and the built-in workloads with long-running Pods.
fn list_kind_prefixes() -> Vec<String> {
    let mut kind_names = Vec::from(SourceKind::ALL.map(|kind| kind.to_string()));
    for kind in list_kinds(KindRole::Workload) {
        if !kind.is_custom_resource && !kind.runs_to_completion {
            kind_names.push(kind.name.into());
        }
    }
    kind_names.push(POD.name.into());
    kind_names
        .iter()
        .map(|name| format!("{}/", name.to_lowercase()))
        .collect()
}

async fn list_names(api: Api<DynamicObject>) -> Option<Vec<String>> {
    let params = ListParams::default().limit(MAX_LISTED_NAMES);
    let objects = api.list_metadata(&params).await.ok()?;
    Some(objects.iter().map(ResourceExt::name_any).collect())
}
