//! Tests of `kubectl configrollout`, invoked through kubectl. After a change to its output, review
//! the snapshots that a run with `INSTA_UPDATE=always` writes.

mod apply;
mod control;
mod conventions;
mod deploy;
mod kubeconfig;
mod plan;
mod scan;
mod status;

use std::path::Path;

use regex_lite::Regex;

use crate::support::*;

const PLUGIN_BINARY: &str = env!("CARGO_BIN_EXE_kubectl-configrollout");
/// A substring of the ConfigMap and Secret values in these tests. No output may contain it.
const SECRET_MARKER: &str = "hush";
/// The base64 prefix of a value that starts with [`SECRET_MARKER`] and a hyphen.
const SECRET_MARKER_BASE64: &str = "aHVzaC";

struct CommandOutput {
    exit_code: i32,
    stdout: String,
    stderr: String,
}

/// Runs `script` with the plugin on the `PATH`. The script may fail.
#[track_caller]
fn run_script(context: &TestContext, script: &str) -> CommandOutput {
    let search_path = format!(
        "{}:{}",
        Path::new(PLUGIN_BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = context.build_command("bash");
    command
        .args(["-o", "pipefail", "-c", script])
        .env("PATH", search_path)
        .env_remove("NO_COLOR")
        .env_remove("CLICOLOR_FORCE");
    let output = command.output().unwrap();
    CommandOutput {
        exit_code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Runs the plugin, and asserts that it printed no data value and no control character.
#[track_caller]
fn run_plugin(context: &TestContext, args: &str) -> CommandOutput {
    let output = run_script(context, &format!("kubectl configrollout {args}"));
    let text = format!("{}{}", output.stdout, output.stderr);
    assert!(
        !text.contains(SECRET_MARKER) && !text.contains(SECRET_MARKER_BASE64),
        "{args} printed a value: {text}"
    );
    assert!(
        !text.contains(|character: char| character.is_control() && character != '\n'),
        "{args} printed a control character: {text:?}"
    );
    output
}

/// Runs the plugin with `-o json`, and parses its stdout.
#[track_caller]
fn run_plugin_json(context: &TestContext, args: &str) -> Value {
    let output = run_plugin(context, &format!("{args} -o json"));
    serde_json::from_str(&output.stdout)
        .unwrap_or_else(|_| panic!("{args}: {}{}", output.stdout, output.stderr))
}

/// Runs `commands`, and returns each one's command line, output and exit code. The namespace and
/// timestamps differ between runs, so they are replaced with placeholders.
#[track_caller]
fn record_transcript(context: &TestContext, commands: &[&str]) -> String {
    let mut transcript = String::new();
    for args in commands {
        let CommandOutput {
            exit_code,
            stdout,
            stderr,
        } = run_plugin(context, args);
        transcript +=
            &format!("$ kubectl configrollout {args}\n{stdout}{stderr}[exit {exit_code}]\n\n");
    }
    let transcript = transcript.replace(&context.namespace, "CASE");
    // The operator's tests cover the approval instructions.
    let transcript = Regex::new("; to approve: .*")
        .unwrap()
        .replace_all(&transcript, "; to approve: ...");
    Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
        .unwrap()
        .replace_all(&transcript, "YYYY-MM-DDThh:mm:ssZ")
        .into()
}

/// Formats a workload or source reference from the plugin's JSON output as `kind/name`.
fn format_id(reference: &Value) -> String {
    format!(
        "{}/{}",
        get_text(&reference["kind"]).to_lowercase(),
        get_text(&reference["name"])
    )
}

/// Writes `objects` to `file_name` as one `List`.
fn write_manifests(context: &TestContext, file_name: &str, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    context.write_file(file_name, &list.to_string());
}

/// Returns the environment variable `ROUNDS`, or `default` if it is unset.
fn get_round_count(default: usize) -> usize {
    std::env::var("ROUNDS").map_or(default, |rounds| rounds.parse().unwrap())
}

/// Grants the user `reader` read access to the namespace's workloads, ConfigMaps and
/// ConfigRollouts, plus `extra_rules`.
fn grant_reader_role(context: &TestContext, extra_rules: &[Value]) {
    let resources = [
        "pods",
        "configmaps",
        "deployments",
        "statefulsets",
        "daemonsets",
        "replicasets",
        "jobs",
        "cronjobs",
        "rollouts",
        "configrollouts",
    ];
    let read_rule = json!({"apiGroups": ["*"], "verbs": ["get", "list"], "resources": resources});
    let rules = [&[read_rule], extra_rules].concat();
    context.create(json!({"kind": "Role", "metadata": {"name": "reader"}, "rules": rules}));
    context.run_shell("kubectl create rolebinding reader --role reader --user reader");
    wait_until("the RoleBinding to take effect", || {
        run_script(context, "kubectl auth can-i list pods --as reader").exit_code == 0
    });
}

/// Waits until no restart is in progress or soaking, and the status counts `pod_count` Pods.
#[track_caller]
fn wait_for_idle(context: &TestContext, source: &str, pod_count: usize) {
    context.wait_for_status(source, "Ready with no workload soaking", |status| {
        let is_soaking = get_items(&status["workloads"])
            .iter()
            .any(|workload| workload["state"] == "Soaking");
        status.is_condition_true("Ready") && !is_soaking && status["pods"] == pod_count
    });
}

/// Waits until the timestamp of the next write is provably later than the start of every container
/// of `workloads`.
fn wait_past_start_time(context: &TestContext, workloads: &[&str]) {
    let latest_start_time = workloads
        .iter()
        .flat_map(|workload| context.list_pods(workload))
        .map(|pod| pod.get_start_time())
        .max()
        .unwrap();
    sleep_until_seconds_after(2, latest_start_time);
}
