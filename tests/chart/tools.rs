//! Runs Helm, promtool and the operator binary.

use std::process::Command;

pub const CHART_DIRECTORY: &str = "charts/configrollout";

/// Command names on the `PATH` of `scripts/tools.sh`.
pub const HELM_3: &str = "helm3";
pub const HELM_4: &str = "helm";

/// Runs a program from `scripts/tools.sh`. Returns its stdout, or stdout and stderr if it fails.
pub fn run_tool(args: &[&str]) -> Result<String, String> {
    // The kubeconfig is empty, because rendering must not depend on a cluster.
    let output = Command::new("scripts/tools.sh")
        .args(args)
        .env("KUBECONFIG", "/dev/null")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(stdout + &String::from_utf8_lossy(&output.stderr))
    }
}

/// Runs `helm template`. `values` has the syntax of `--set`.
pub fn run_helm_template(helm: &str, namespace: &str, values: &str) -> Result<String, String> {
    run_tool(&[
        helm,
        "template",
        "configrollout",
        CHART_DIRECTORY,
        "--namespace",
        namespace,
        "--set",
        values,
    ])
}

/// Returns `NOTES.txt` as rendered with `values`. `helm template` does not print it.
pub fn render_notes(values: &str) -> String {
    let output = run_tool(&[
        HELM_4,
        "install",
        "configrollout",
        CHART_DIRECTORY,
        "--dry-run=client",
        "--set",
        values,
    ])
    .unwrap();
    let (_, notes) = output.split_once("\nNOTES:").unwrap();
    notes.to_owned()
}

/// Runs the operator binary with one argument, and returns its stdout.
pub fn run_operator(argument: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_configrollout"))
        .arg(argument)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}
