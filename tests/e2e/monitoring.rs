//! A real Prometheus scrapes the chart's Pods, and evaluates the chart's alert rules and dashboard
//! queries.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Child;

use crate::support::*;

const DASHBOARD: &str = include_str!("../../charts/configrollout/files/dashboard.json");
const MONITORING_DOCS: &str = include_str!("../../docs/monitoring.md");
/// The cluster's network is private, so nothing else listens here.
const PROMETHEUS_ADDRESS: &str = "127.0.0.1:9090";

struct Prometheus<'a> {
    release_context: &'a TestContext,
    child: Child,
}

impl<'a> Prometheus<'a> {
    /// Scrapes the Service's endpoints, with the labels that the ServiceMonitor would give them.
    fn start(release_context: &'a TestContext, replica_count: usize) -> Self {
        let targets = wait_for("the Service's endpoints", || {
            let targets = list_scrape_targets(release_context);
            if targets.len() == replica_count {
                Some(targets)
            } else {
                None
            }
        });
        let rule = release_context.run_shell(&format!(
            "helm template configrollout \"{CHART_PATH}\" \
             --set prometheusRule.enabled=true -s templates/prometheusrule.yaml"
        ));
        release_context.write_file(
            "rules.json",
            &serde_saphyr::from_str::<Value>(&rule).unwrap()["spec"].to_string(),
        );
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{
                "job_name": "configrollout",
                "static_configs": [{
                    "targets": targets,
                    "labels": {"namespace": release_context.namespace},
                }],
            }],
        });
        release_context.write_file("prometheus.json", &config.to_string());
        let mut command = release_context.build_command("prometheus");
        command.args([
            "--config.file=prometheus.json",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            PROMETHEUS_ADDRESS,
        ]);
        command
            .stderr(File::create(release_context.work_directory.join("prometheus.log")).unwrap());
        Self {
            release_context,
            child: command.spawn().unwrap(),
        }
    }

    /// Substitutes Grafana's variables in `query`, and waits until its result satisfies `accept`.
    #[track_caller]
    fn wait_for_result(&self, query: &str, accept: impl Fn(&[Value]) -> bool) {
        let query = query
            .replace("$namespace", &self.release_context.namespace)
            .replace("$job", "configrollout")
            .replace("$__rate_interval", "5m");
        wait_until(&format!("the expected result of {query}"), || {
            let mut command = self.release_context.build_command("promtool");
            command.args([
                "query",
                "instant",
                "--format=json",
                &format!("http://{PROMETHEUS_ADDRESS}"),
                &query,
            ]);
            let output = command.output().unwrap();
            self.release_context.write_file(
                "last-query.log",
                &String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()),
            );
            serde_json::from_slice::<Vec<Value>>(&output.stdout).is_ok_and(|series| accept(&series))
        });
    }
}

impl Drop for Prometheus<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The `address:port` of each endpoint of the chart's Service.
fn list_scrape_targets(release_context: &TestContext) -> Vec<String> {
    let output = release_context.run_shell(
        "kubectl get endpointslices -l kubernetes.io/service-name=configrollout -o json",
    );
    let slices: Value = serde_json::from_str(&output).unwrap();
    let slice = &slices["items"][0];
    let port = &slice["ports"][0]["port"];
    get_items(&slice["endpoints"])
        .iter()
        .map(|endpoint| format!("{}:{port}", get_text(&endpoint["addresses"][0])))
        .collect()
}

fn parse_sample_values(series: &[Value]) -> Vec<f64> {
    series
        .iter()
        .map(|sample| get_text(&sample["value"][1]).parse().unwrap())
        .collect()
}

/// Asserts that each label of `series` has bounded cardinality, and that docs/monitoring.md lists
/// its metric.
fn assert_bounded_and_documented(series: &Value, workload_namespace: &str) {
    const BOUNDED_LABELS: [&str; 9] = [
        "__name__",
        "instance",
        "job",
        "namespace",
        "reason",
        "outcome",
        "method",
        "code",
        "le",
    ];
    for (label, value) in series["metric"].as_object().unwrap() {
        assert!(
            BOUNDED_LABELS.contains(&label.as_str()) && *value != workload_namespace,
            "{label}={value}"
        );
        let mut metric_name = get_text(value)
            .strip_prefix("configrollout_")
            .unwrap_or_default();
        for suffix in ["_bucket", "_sum", "_count"] {
            metric_name = metric_name.trim_end_matches(suffix);
        }
        assert!(
            MONITORING_DOCS.contains(&format!("| `{metric_name}")),
            "docs/monitoring.md does not list {value}"
        );
    }
}

#[test]
fn dashboard_and_alerts_report_restarts_and_stalls() {
    let release_context = TestContext::new();
    let context = release_context.create_namespace();
    let values = "replicas=2,grafanaDashboard.enabled=true,networkPolicy.enabled=true";
    let _release = release_context.install_chart(
        "helm",
        CHART_PATH,
        &format!("{values},namespaces={{{}}}", context.namespace),
    );
    assert_eq!(
        release_context.get("configmap/configrollout-dashboard")["data"]["configrollout.json"],
        DASHBOARD
    );
    let prometheus = Prometheus::start(&release_context, 2);
    for name in ["api", "paused"] {
        context.create(
            build_config_map(name, &[("A", "old")])
                .enabled_all_at_once()
                .with_annotation("soak", "0s"),
        );
    }
    context.deploy(
        ["api", "paused"]
            .map(|name| build_deployment(name).with_env_from(&format!("configmap/{name}"))),
    );
    context.patch("deployment/paused", json!({"spec": {"paused": true}}));
    context.wait_for_ready_pods("configmap/api", 1);
    context.wait_for_ready_pods("configmap/paused", 1);
    // A rate needs a sample from before the change.
    prometheus.wait_for_result("up", |series| parse_sample_values(series) == [1.0, 1.0]);

    context.set_data("configmap/api", &[("A", "new")]);
    context.set_data("configmap/paused", &[("A", "new")]);
    context.wait_for_ready("configmap/api");
    context.wait_for_reason("configmap/paused", "Paused");

    // Expected values by panel title and `refId`. Every other query must return a positive value.
    let mut expected_values = BTreeMap::from([
        (("Stale Pods", "A"), 1.0),
        (("Leaders", "A"), 1.0),
        (("Synced replicas", "A"), 2.0),
        (("Pods", "B"), 0.0),
        (("Held workloads", "A"), 1.0),
    ]);
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    for panel in get_items(&dashboard["panels"]) {
        for target in get_items(&panel["targets"]) {
            let expected =
                expected_values.remove(&(get_text(&panel["title"]), get_text(&target["refId"])));
            prometheus.wait_for_result(get_text(&target["expr"]), |series| match expected {
                Some(value) => parse_sample_values(series) == [value],
                None => parse_sample_values(series).iter().any(|value| *value > 0.0),
            });
        }
    }
    assert!(
        expected_values.is_empty(),
        "no such panels: {expected_values:?}"
    );
    for variable in get_items(&dashboard["templating"]["list"])
        .iter()
        .filter(|variable| variable["type"] == "query")
    {
        let arguments = get_text(&variable["query"])
            .trim_start_matches("label_values(")
            .trim_end_matches(')');
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        prometheus.wait_for_result(selector, |series| {
            series
                .iter()
                .any(|sample| sample["metric"][label].is_string())
        });
    }
    prometheus.wait_for_result("ALERTS", |alerts| {
        let [alert] = alerts else { return false };
        alert["metric"]["alertname"] == "ConfigRolloutStalled"
            && alert["metric"]["reason"] == "Paused"
    });
    for (outcome, expected_count) in [
        ("started", 1.0),
        ("succeeded", 1.0),
        ("failed", 0.0),
        ("undone", 0.0),
    ] {
        let query = format!("sum(configrollout_restarts_total{{outcome='{outcome}'}})");
        prometheus.wait_for_result(&query, |series| {
            parse_sample_values(series) == [expected_count]
        });
    }
    prometheus.wait_for_result("sum(configrollout_time_to_ready_seconds_count)", |series| {
        parse_sample_values(series) == [1.0]
    });

    // A stalled source is counted even if it has no workloads.
    context.create(
        build_config_map("mistyped", &[])
            .enabled_all_at_once()
            .with_annotation("mode", "manul"),
    );
    prometheus.wait_for_result(
        "max(configrollout_holds{reason='InvalidAnnotation'})",
        |series| parse_sample_values(series) == [1.0],
    );

    prometheus.wait_for_result("{__name__=~'configrollout_.*'}", |all_series| {
        for series in all_series {
            assert_bounded_and_documented(series, &context.namespace);
        }
        !all_series.is_empty()
    });
}
