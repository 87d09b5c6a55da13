//! The resources of one test: a namespace, a work directory and a kubeconfig.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use http::Method;
use serde_json::{Value, json};

use super::api::{JSON_CONTENT_TYPE, build_collection_path, list_objects, try_send_request};
use super::cluster::{get_state_directory, install_crds, run_command};
use super::recorder::WatchRecorder;
use super::{get_text, wait_until};

/// The label of every namespace that a `TestContext` creates.
const NAMESPACE_LABEL: &str = "test-case";
const PRINTED_LOG_LINE_COUNT: usize = 100;

/// Dropping it checks the invariants of every recorded status, and deletes the namespace.
pub struct TestContext {
    pub namespace: String,
    /// Holds temporary files. Each `*.log` in it is printed if the test fails.
    pub work_directory: PathBuf,
    pub(super) recorder: WatchRecorder,
    /// The shared or exclusive lock on the cluster. `None` for a test's additional namespaces.
    _cluster_lock: Option<File>,
}

impl TestContext {
    /// Creates the context of a test that runs in parallel with other tests.
    pub fn new() -> Self {
        static INSTALL_CRDS: Once = Once::new();
        let lock = open_lock_file();
        lock.lock_shared().unwrap();
        INSTALL_CRDS.call_once_force(|_| install_crds());
        Self::from_lock(Some(lock))
    }

    /// Creates the context of a test that needs exclusive use of the cluster, because it runs a
    /// cluster-wide operator or disrupts the node, the API server or the CRD. The test must be in a
    /// module named `exclusive`, which `make test` runs last so that it does not block other tests.
    pub fn new_exclusive() -> Self {
        let test_thread = thread::current();
        let test_name = test_thread.name().unwrap_or_default();
        assert!(
            test_name.contains("exclusive::"),
            "{test_name} calls new_exclusive, so it must be in a module named `exclusive`"
        );
        let lock = open_lock_file();
        lock.lock().unwrap();
        install_crds();
        let selector = format!("labelSelector={NAMESPACE_LABEL}");
        for namespace in list_objects("namespace", None, &selector) {
            let name = get_text(&namespace["metadata"]["name"]);
            delete_namespace(name);
            wait_until(&format!("the deletion of all Pods in {name}"), || {
                list_objects("pod", Some(name), "").is_empty()
            });
        }
        Self::from_lock(Some(lock))
    }

    /// Creates an additional namespace for the same test.
    pub fn create_namespace(&self) -> Self {
        Self::from_lock(None)
    }

    fn from_lock(cluster_lock: Option<File>) -> Self {
        static NEXT_INDEX: AtomicU32 = AtomicU32::new(0);
        let index = NEXT_INDEX.fetch_add(1, Ordering::Relaxed);
        let namespace = format!("case-{}-{index}", process::id());
        let work_directory = get_state_directory().join("cases").join(&namespace);
        fs::create_dir_all(&work_directory).unwrap();
        let context = Self {
            recorder: WatchRecorder::start(&namespace),
            namespace,
            work_directory,
            _cluster_lock: cluster_lock,
        };
        context.write_kubeconfig("kubeconfig", |_| ());
        context.create(json!({
            "kind": "Namespace",
            "metadata": {"name": context.namespace, "labels": {NAMESPACE_LABEL: "true"}},
        }));
        // The API server rejects Pods until this ServiceAccount exists.
        wait_until("the default ServiceAccount", || {
            context.find("serviceaccount/default").is_some()
        });
        context
    }

    /// Writes a JSON kubeconfig whose default namespace is `self.namespace`, and returns its path.
    pub fn write_kubeconfig(&self, name: &str, modify: impl FnOnce(&mut Value)) -> PathBuf {
        let content = fs::read(get_state_directory().join("kubeconfig")).unwrap();
        let mut config: Value = serde_json::from_slice(&content).unwrap();
        config["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        modify(&mut config);
        self.write_file(name, &config.to_string())
    }

    /// Writes the file `name` in the work directory, and returns its path.
    pub fn write_file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.work_directory.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Returns a command that runs in the work directory, with this context's kubeconfig.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.work_directory)
            .env("KUBECONFIG", self.work_directory.join("kubeconfig"));
        command
    }

    /// Runs `script` in bash, asserts that it succeeds, and returns its standard output. `$REPO` is
    /// the root of the repository.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        run_command(
            self.build_command("bash")
                .args(["-eo", "pipefail", "-c", script])
                .env("REPO", env!("CARGO_MANIFEST_DIR")),
        )
    }

    /// Runs the command at the end of the status `message`, and returns its output.
    #[track_caller]
    pub fn run_suggested_command(&self, message: &str) -> String {
        let Some((_, arguments)) = message.split_once(": kubectl ") else {
            panic!("no command in {message:?}")
        };
        assert!(
            arguments.contains(" -n ") || arguments.contains(" node/"),
            "no namespace in {message:?}"
        );
        // As in an interactive shell, only the last exit status counts.
        self.run_shell(&format!("set +e; kubectl {arguments}"))
    }

    /// Runs `kubectl apply` with `flags` on `manifest`.
    #[track_caller]
    pub fn apply_manifest(&self, manifest: &Value, flags: &str) {
        self.write_file("manifest.json", &manifest.to_string());
        self.run_shell(&format!("kubectl apply {flags} -f manifest.json"));
    }

    /// Returns a `volumes` entry named `host`, for the subdirectory `host` of the work directory.
    pub fn build_host_volume(&self) -> Value {
        let path = self.work_directory.join("host");
        json!({"name": "host", "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
    }

    /// Ignores errors, because it may run during a panic.
    fn print_diagnostics(&self) {
        self.print_logs();
        self.print_statuses();
        if let Ok(output) = self.build_command("kubectl").args(["get", "pods"]).output() {
            let table = String::from_utf8_lossy(&output.stdout);
            println!("--- Pods in {}\n{table}", self.namespace);
        }
    }

    fn print_logs(&self) {
        let Ok(entries) = fs::read_dir(&self.work_directory) else {
            return;
        };
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == "log") {
                let log = fs::read_to_string(&path).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                let last_lines = &lines[lines.len().saturating_sub(PRINTED_LOG_LINE_COUNT)..];
                println!("--- {}\n{}", path.display(), last_lines.join("\n"));
            }
        }
    }
}

impl Drop for TestContext {
    fn drop(&mut self) {
        let violations = self.list_invariant_violations();
        if thread::panicking() || !violations.is_empty() {
            self.print_diagnostics();
        }
        delete_namespace(&self.namespace);
        if !thread::panicking() {
            assert!(violations.is_empty(), "{}", violations.join("\n"));
        }
    }
}

fn open_lock_file() -> File {
    File::create(get_state_directory().join("cases.lock")).unwrap()
}

/// Deletes `namespace`. The objects that an operator watches are deleted explicitly, because the
/// namespace controller takes ten seconds or more.
fn delete_namespace(namespace: &str) {
    let options = json!({"gracePeriodSeconds": 1});
    let delete_path = |path: &str| {
        // Errors are ignored, because the objects may already be deleted.
        let _ = try_send_request(Method::DELETE, path, JSON_CONTENT_TYPE, &options);
    };
    delete_path(&format!("/api/v1/namespaces/{namespace}"));
    for kind in [
        "deployment",
        "statefulset",
        "daemonset",
        "cronjob",
        "pod",
        "configmap",
        "secret",
        "configrollout",
    ] {
        delete_path(&build_collection_path(kind, Some(namespace)));
    }
}
