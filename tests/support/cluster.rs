//! Access to the cluster that `scripts/cluster.sh` started. No other cluster is ever used.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::{Builder, Handle};

pub const OPERATOR_BINARY: &str = env!("CARGO_BIN_EXE_configrollout");
const ARGO_CRD_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/argo-rollouts.yaml"
);

/// Runs all requests and watches on a background thread, so that the tests can be synchronous.
pub static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// A client with the permissions of the cluster administrator, and without retries.
pub static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let kubeconfig = Kubeconfig::read_from(get_state_directory().join("kubeconfig")).unwrap();
    RUNTIME.block_on(async {
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .unwrap();
        config.default_retry = false;
        Client::try_from(config).unwrap()
    })
});

/// Returns `$CLUSTER_STATE`. Panics unless this process is in the cluster's private network
/// namespace, which guarantees that no other cluster is reachable.
pub fn get_state_directory() -> PathBuf {
    if let Some(directory) = env::var_os("CLUSTER_STATE").map(PathBuf::from)
        && let Some(own_namespace) = read_network_namespace(Path::new("/proc/self"))
        && read_network_namespace(&directory.join("process")) == Some(own_namespace)
    {
        return directory;
    }
    panic!(
        "these tests need their own cluster: run `make test`, or \
         `scripts/cluster.sh run cargo test`"
    );
}

fn read_network_namespace(process_directory: &Path) -> Option<PathBuf> {
    fs::read_link(process_directory.join("ns/net")).ok()
}

/// Installs the ConfigRollout CRD and Argo's Rollout CRD. Both are installed at the start, because
/// a CRD that is added later interrupts the watches of every running test.
pub fn install_crds() {
    let script = r#"
        "$0" crd | kubectl apply --server-side --force-conflicts -f - -f "$1" &&
        until kubectl get configrollouts,rollouts; do ((SECONDS < 60)) || exit 1; sleep 0.2; done"#;
    run_command(
        Command::new("bash")
            .args(["-c", script, OPERATOR_BINARY, ARGO_CRD_PATH])
            .env("KUBECONFIG", get_state_directory().join("kubeconfig")),
    );
}

/// Runs `command`, asserts that it succeeds, and returns its standard output.
#[track_caller]
pub fn run_command(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}
