//! The operator as a Helm release in the cluster.

use std::process::Command;
use std::sync::Once;

use serde_json::json;

use super::cluster::{OPERATOR_BINARY, get_state_directory, run_command};
use super::pods::is_terminating;
use super::{Pod, TestContext, wait_until};

/// For use in [`TestContext::run_shell`], which sets `$REPO`.
pub const CHART_PATH: &str = "$REPO/charts/configrollout";

const POD_SELECTOR: &str = "app.kubernetes.io/name=configrollout";

/// The release `configrollout` in a test's namespace. Dropping it saves the Pods' logs for the
/// diagnostics, and uninstalls it.
#[must_use = "the release is uninstalled when this is dropped"]
pub struct Release<'a> {
    context: &'a TestContext,
    helm_program: &'a str,
    /// The output of the last `helm install` or `helm upgrade`.
    pub notes: String,
}

/// Packages the binary under test as the chart's default image, which avoids a release build.
fn load_image() {
    let script = r#"scripts/cluster.sh load "$(scripts/build-image.sh "$0")""#;
    run_command(
        Command::new("bash")
            .args(["-c", script, OPERATOR_BINARY])
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("ARCHIVE", get_state_directory().join("operator.tar"))
            .env_remove("IMAGE")
            .env_remove("ARCH"),
    );
}

impl TestContext {
    /// Installs `chart` at the restricted Pod Security level, and waits until it is ready.
    /// `helm_program` is `helm` or `helm3`. Without `namespaces` in `values`, the operator
    /// reconciles the objects of every test, which requires [`TestContext::new_exclusive`].
    #[track_caller]
    pub fn install_chart<'a>(
        &'a self,
        helm_program: &'a str,
        chart: &str,
        values: &str,
    ) -> Release<'a> {
        static LOAD_IMAGE: Once = Once::new();
        LOAD_IMAGE.call_once(load_image);
        self.patch(
            &format!("namespace/{}", self.namespace),
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        );
        let mut release = Release {
            context: self,
            helm_program,
            notes: String::new(),
        };
        release.deploy_chart("install", chart, values);
        release
    }
}

impl Release<'_> {
    /// Returns after all Pods of the previous version are deleted.
    #[track_caller]
    pub fn upgrade(&mut self, values: &str) {
        self.deploy_chart("upgrade --reset-then-reuse-values", CHART_PATH, values);
    }

    #[track_caller]
    fn deploy_chart(&mut self, subcommand: &str, chart: &str, values: &str) {
        self.notes = self.context.run_shell(&format!(
            "{} {subcommand} configrollout \"{chart}\" --set '{values}'",
            self.helm_program
        ));
        self.context
            .run_shell("kubectl rollout status deployment/configrollout --timeout 90s");
        wait_until("the deletion of the previous operator Pods", || {
            let pods = self.list_pods();
            !pods.iter().any(|pod| is_terminating(&pod.object))
        });
    }

    pub fn list_pods(&self) -> Vec<Pod> {
        self.context
            .list("pod", &format!("labelSelector={POD_SELECTOR}"))
            .into_iter()
            .map(Pod::new)
            .collect()
    }

    /// Asserts that no replica has received a 403 response, so the chart's RBAC rules permit every
    /// request that the operator has sent.
    #[track_caller]
    pub fn assert_never_forbidden(&self) {
        for pod in self.list_pods() {
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics",
                self.context.namespace,
                pod.get_name()
            );
            let metrics = self.context.run_shell(&format!("kubectl get --raw {path}"));
            assert!(
                metrics.contains("code=\"200\"") && !metrics.contains("code=\"403\""),
                "{metrics}"
            );
        }
    }

    #[track_caller]
    pub fn uninstall(self) {
        self.context
            .run_shell(&format!("{} uninstall configrollout", self.helm_program));
        wait_until("the deletion of the operator Pods", || {
            self.list_pods().is_empty()
        });
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let script = format!(
            "kubectl logs -l {POD_SELECTOR} --prefix --tail 100 >release.log 2>&1; \
             {} uninstall configrollout",
            self.helm_program
        );
        // Errors are ignored, because the release may already be uninstalled.
        let _ = self
            .context
            .build_command("bash")
            .args(["-c", &script])
            .output();
    }
}
