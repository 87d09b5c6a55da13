//! kubectl's conventions: connection flags, terminal output and shell completion.

use std::time::Duration;

use super::*;

/// Creates a namespace with one `scan` finding: a suspended CronJob that references a missing
/// ConfigMap.
fn create_context_with_finding() -> TestContext {
    let context = TestContext::new();
    context.create(build_cron_job("report").with_env_from("configmap/absent"));
    context
}

#[test]
fn kubeconfig_context_and_exec_credentials_work_as_in_kubectl() {
    let context = create_context_with_finding();
    let empty_context = TestContext::new();
    grant_reader_role(&context, &[]);
    context.run_shell(
        "kubectl create rolebinding default --role reader \
         --serviceaccount $(kubectl config view -o jsonpath={..namespace}):default",
    );
    let status = json!({"token": context.run_shell("kubectl create token default").trim()});
    let api_version = "client.authentication.k8s.io/v1";
    let credential_path = context.write_file(
        "credential",
        &json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status}).to_string(),
    );
    let kubeconfig = context.write_kubeconfig("two", |config| {
        let exec = json!({
            "apiVersion": api_version,
            "command": "cat",
            "args": [credential_path],
            "interactiveMode": "Never",
        });
        let exec_context = config["contexts"][0]
            .clone()
            .with(json!({"name": "exec", "context": {"user": "exec"}}));
        *config = config.take().with(json!({
            "contexts": [exec_context],
            "users": [{"name": "exec", "user": {"exec": exec}}],
        }));
    });

    let count_blocked =
        |args: &str| run_plugin_json(&empty_context, args)["totals"]["blocked"].clone();
    assert_eq!(count_blocked("scan"), 0);
    assert_eq!(count_blocked(&format!("scan -n {}", context.namespace)), 1);
    assert_eq!(
        count_blocked(&format!("scan --kubeconfig {}", kubeconfig.display())),
        1
    );
    let exec_flags = format!("--context=exec --kubeconfig={}", kubeconfig.display());
    wait_until("the RoleBinding to take effect", || {
        run_plugin(&empty_context, &format!("scan {exec_flags}")).exit_code == 1
    });
    assert_contains_all(
        &run_plugin(&empty_context, &format!("scan {exec_flags}")).stderr,
        &["you may not list secrets"],
    );

    context.write_file("broken", "users:\n- user:\n    token: hush\n   oops: [\n");
    for (args, expected_error) in [
        ("--context nowhere", "nowhere"),
        ("--kubeconfig broken", "kubeconfig"),
        ("-o table", "table"),
    ] {
        let output = run_plugin(&context, &format!("scan {args}"));
        assert_eq!((output.exit_code, &*output.stdout), (2, ""));
        assert_contains_all(&output.stderr, &[expected_error]);
    }
}

/// Runs `command` on a pseudo-terminal of 40 columns, and returns the raw output.
fn run_on_terminal(context: &TestContext, command: &str) -> String {
    run_script(
        context,
        &format!("TERM=xterm script -qec 'stty cols 40 rows 24; {command}' /dev/null"),
    )
    .stdout
}

#[test]
fn terminal_output_is_colored_and_wrapped_and_a_closed_pipe_prints_no_error() {
    let context = create_context_with_finding();
    assert!(
        run_on_terminal(&context, "kubectl configrollout scan")
            .contains("\x1b[31mConfigMap/absent")
    );
    // stderr is discarded, because on a slow machine it would contain a progress bar.
    let uncolored = run_on_terminal(
        &context,
        "NO_COLOR=1 kubectl configrollout explain cj/report 2>/dev/null",
    );
    assert!(
        !uncolored.contains('\x1b')
            && uncolored
                .lines()
                .all(|line| line.trim_end().chars().count() <= 40),
        "{uncolored}"
    );
    assert_contains_all(&uncolored, &["ConfigMap/absent: missing"]);

    let output = run_script(
        &context,
        "exec 3> >(true); wait $!; kubectl configrollout scan >&3",
    );
    assert_eq!((output.exit_code, &*output.stderr), (1, ""));
}

#[test]
fn progress_bar_of_a_slow_list_fits_the_terminal_and_is_erased() {
    let context = create_context_with_finding();
    let proxy = Proxy::start();
    proxy.add_rule(|request| {
        if request.path.contains("/cronjobs") {
            Some(Fault::Delay(Duration::from_secs(1)))
        } else {
            None
        }
    });
    let scan_args = format!(
        "scan --kubeconfig {}",
        context.write_proxy_kubeconfig(&proxy).display()
    );

    let terminal_output = run_on_terminal(&context, &format!("kubectl configrollout {scan_args}"));
    let (bars, report) = terminal_output
        .rsplit_once("\r\x1b[2K")
        .unwrap_or_else(|| panic!("no progress bar in {terminal_output:?}"));
    assert_contains_all(bars, &["Listing [="]);
    // Each redraw erases the line, and then pads the bar with spaces up to the last column.
    let fits_terminal = |redraw: &str| {
        let bar = redraw.trim_start_matches("\x1b[2K");
        bar.chars().count() <= 40 && bar.trim_end().chars().count() < 40
    };
    assert!(
        !bars.contains('\n') && bars.split('\r').all(fits_terminal),
        "{bars:?}"
    );
    assert!(
        report.contains("ConfigMap/absent") && !report.contains("Listing"),
        "{report:?}"
    );
    assert_eq!(run_plugin(&context, &scan_args).stderr, "");
}

#[test]
fn control_characters_in_untrusted_text_are_not_printed() {
    let context = TestContext::new();
    let control_sequences = "\u{1b}[2J\u{9b}31m\u{202e}";
    context.create(build_config_map("app", &[("A", "hush")]));
    context.create(
        build_cron_job("report").with_volume_mount(build_item_volume(
            APP,
            "A",
            &format!("path{control_sequences}"),
        )),
    );
    context.write_file(&format!("bad{control_sequences}/a.yaml"), "kind: Any");
    context.write_file(
        "app.json",
        &build_config_map("app", &[])
            .with_annotation("mode", &format!("mode{control_sequences}"))
            .to_string(),
    );
    for (args, expected_text) in [
        ("explain app", "path"),
        ("plan -f app.json", "mode [2J"),
        ("plan -f bad*", "a.yaml:1"),
    ] {
        for output_flag in ["", "-o json", "-o yaml"] {
            let output = run_plugin(&context, &format!("{args} {output_flag}"));
            let text = output.stdout + &output.stderr;
            assert!(
                text.contains(expected_text) && !text.contains('\u{202e}'),
                "{text:?}"
            );
        }
    }
}

#[test]
fn kubectl_completes_commands_flags_and_names() {
    let context = create_context_with_finding();
    std::os::unix::fs::symlink(
        PLUGIN_BINARY,
        context
            .work_directory
            .join("kubectl_complete-configrollout"),
    )
    .unwrap();
    for (args, expected) in [
        ("s", "scan status suspend"),
        ("approve --f", "--force"),
        ("scan -o y", "yaml"),
        ("explain de", "deployment/"),
        ("explain cj/", "cj/report"),
        (
            &format!("explain -n {} cronjob/r", context.namespace),
            "cronjob/report",
        ),
        ("scan -n kube-s", "kube-system"),
        ("plan -f kubec", "kubeconfig kubectl_complete-configrollout"),
    ] {
        let output = run_script(
            &context,
            &format!("PATH=$PATH:$PWD kubectl __complete configrollout {args}"),
        );
        let completions: Vec<_> = output
            .stdout
            .lines()
            .filter(|line| !line.starts_with(':'))
            .collect();
        assert_eq!(completions.join(" "), expected, "{args}");
    }
}
