//! API server faults, one at a time: latency, throttling, expired watches and outages.

use std::time::Duration;

use crate::http_endpoint::{fetch_response, find_free_address};
use crate::support::*;

const API: &str = "deployment/api";

/// Deploys one consumer of `A` per name in `workloads`, starts an operator behind `proxy`, and
/// waits for Ready.
fn set_up_operator(
    context: &TestContext,
    proxy: &Proxy,
    workloads: &[&str],
    flags: &[&str],
) -> Operator {
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("soak", "0s")
            .with_annotation("settle", "0s"),
    );
    context.deploy(
        workloads
            .iter()
            .map(|name| build_deployment(name).with_env_from(APP)),
    );
    let operator = context.start_proxied_operator(proxy, flags);
    context.wait_for_ready_pods(APP, workloads.len() as u64);
    operator
}

/// Whether `request` lists or watches all ConfigMaps, as opposed to one selected by name.
fn is_source_request(request: &RecordedRequest) -> bool {
    request.path.contains("/configmaps?") && !request.path.contains("fieldSelector")
}

fn compute_intervals(requests: &[RecordedRequest]) -> Vec<Duration> {
    requests
        .windows(2)
        .map(|pair| pair[1].received_at - pair[0].received_at)
        .collect()
}

fn list_warnings_and_errors(operator: &Operator) -> Vec<String> {
    operator
        .read_log()
        .lines()
        .filter(|line| line.contains("ERROR") || line.contains("WARN"))
        .map(Into::into)
        .collect()
}

#[test]
fn failing_writes_to_one_workload_do_not_block_other_workloads() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    let operator = set_up_operator(&context, &proxy, &["api", "denied", "silent"], &[]);
    proxy.inject_once(Fault::Hang, |request| {
        request.is_write_to("/deployments/silent")
    });
    proxy.add_rule(|request| {
        request
            .is_write_to("/deployments/denied")
            .then_some(Fault::Reject(403))
    });

    context.set_data(APP, &[("A", "new")]);

    let status = context.wait_for_status(
        APP,
        "api to be Current and denied to be WriteRefused",
        |status| {
            status.get_workload_state(API) == "Current"
                && status.get_workload_state("deployment/denied") == "WriteRefused"
        },
    );
    assert_contains_all(
        status.get_message(),
        &["Deployment/denied", "fault injected by the proxy"],
    );
    context.assert_restarted_once(API, "A", "new");

    let list_denied_writes =
        || proxy.list_requests(|request| request.is_write_to("/deployments/denied"));
    wait_until("five attempts", || list_denied_writes().len() >= 5);
    for (interval, min_millis) in compute_intervals(&list_denied_writes())
        .into_iter()
        .zip([200, 400, 800, 1600])
    {
        assert!(
            interval >= Duration::from_millis(min_millis * 9 / 10),
            "retried after only {interval:?}"
        );
    }
    assert_eq!(
        list_warnings_and_errors(&operator).len(),
        1,
        "{}",
        operator.read_log()
    );

    // The request for `deployment/silent` has no response, so it is retried only after its timeout.
    proxy.clear_rules();
    context.wait_for_ready(APP);
    context.assert_restarted_once("deployment/denied", "A", "new");
    context.assert_restarted_once("deployment/silent", "A", "new");
}

#[test]
fn write_is_not_retried_after_commit_or_before_retry_after() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    let is_pod_list =
        |request: &RecordedRequest| request.path.contains("/pods?") && !request.is_watch();
    proxy.inject_once(Fault::Reject(429), is_pod_list);
    proxy.inject_once(Fault::FailAfterCommit(500), |request| {
        request.is_write_to("/configrollouts?")
    });
    let operator = set_up_operator(&context, &proxy, &["busy", "conflict", "lost"], &[]);
    proxy.inject_once(Fault::Reject(429), |request| {
        request.is_write_to("/deployments/busy")
    });
    proxy.inject_once(Fault::FailAfterCommit(409), |request| {
        request.is_write_to("/deployments/conflict")
    });
    proxy.inject_once(Fault::FailAfterCommit(500), |request| {
        request.is_write_to("/deployments/lost")
    });
    proxy.inject_once(Fault::FailAfterCommit(500), |request| {
        request.is_write_to("/status")
    });

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    for name in ["busy", "conflict", "lost"] {
        context.assert_restarted_once(&format!("deployment/{name}"), "A", "new");
        context.wait_for_event(&format!("deployment/{name}"), "Restarted");
        assert_eq!(
            operator
                .read_log()
                .matches(&format!("Restarted Deployment/{name}"))
                .count(),
            1,
            "{}",
            operator.read_log()
        );
    }
    assert_eq!(
        proxy.list_requests(|request| request.fault.is_some()).len(),
        6
    );
    for requests in [
        proxy.list_requests(is_pod_list),
        proxy.list_requests(|request| request.is_write_to("/deployments/busy")),
    ] {
        let interval = compute_intervals(&requests)[0];
        assert!(
            interval >= Duration::from_secs(RETRY_AFTER_SECONDS) * 9 / 10,
            "retried after only {interval:?}"
        );
    }
}

#[test]
fn relist_recovers_changes_after_expired_watch_and_continue_token() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    for name in ["gone", "other", "zebra"] {
        context.create(build_config_map(name, &[("B", "1")]).enabled_all_at_once());
    }
    let _operator = set_up_operator(&context, &proxy, &["api"], &[]);
    context.wait_for_ready("configmap/gone");

    proxy.add_rule(|request| {
        request
            .path
            .contains("/configmaps?")
            .then_some(Fault::Reject(503))
    });
    proxy.disconnect_watches();
    wait_until("the watch to fail", || {
        !proxy
            .list_requests(|request| request.fault.is_some() && is_source_request(request))
            .is_empty()
    });
    context.set_data(APP, &[("A", "new")]);
    context.set_data("configmap/zebra", &[("B", "2")]);
    context.delete("configmap/gone");
    // The watch expires first. The relist is then paginated, and its continue token expires too.
    let mut faults = vec![Fault::Reject(410), Fault::Expire];
    proxy.replace_rules(move |request| {
        request.path = request.path.replace("limit=500", "limit=1");
        let should_fail = if faults.len() == 2 {
            request.is_watch()
        } else {
            request.path.contains("continue=")
        };
        if is_source_request(request) && should_fail {
            faults.pop()
        } else {
            None
        }
    });

    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "new");
    assert_eq!(context.wait_for_ready("configmap/zebra")["revision"], 2);
    assert_eq!(context.wait_for_ready("configmap/other")["revision"], 1);
    wait_until("the ConfigRollout to be deleted", || {
        context.find("configrollout/gone").is_none()
    });
    assert_eq!(
        proxy
            .list_requests(|request| matches!(
                request.fault,
                Some(Fault::Expire | Fault::Reject(410))
            ))
            .len(),
        2
    );
}

#[test]
fn decreased_resource_version_causes_a_relist() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    // Once this rule is cleared, the operator sees resourceVersions decrease, as after an etcd
    // restore.
    let future_versions = Fault::CorruptBody {
        from: "\"resourceVersion\":\"",
        to: "\"resourceVersion\":\"9000",
    };
    proxy.add_rule(move |request| is_source_request(request).then_some(future_versions));
    context.create(build_config_map("app", &[("A", "old")]).enabled_all_at_once());
    context.deploy([build_deployment("api").with_env_from(APP)]);
    let mut operator = context.start_proxied_operator(&proxy, &[]);
    operator.wait_for_log("The only Pod runs revision 1");

    proxy.clear_rules();
    proxy.disconnect_watches();
    context.set_data(APP, &[("A", "new")]);

    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "new");
}

#[test]
fn unresponsive_api_server_is_logged_once() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    let mut operator = set_up_operator(&context, &proxy, &["api"], &[]);

    proxy.add_rule(|_| Some(Fault::Hang));
    proxy.disconnect_watches();

    assert_contains_all(
        &operator.wait_for_log("timed out after 35s"),
        &["ERROR", "cannot reach the API server"],
    );
    let count_requests = || {
        proxy
            .list_requests(|request| request.fault.is_some() && is_source_request(request))
            .len()
    };
    wait_until("the next attempt", || count_requests() >= 2);
    assert_eq!(
        list_warnings_and_errors(&operator).len(),
        1,
        "{}",
        operator.read_log()
    );
}

#[test]
fn watch_is_not_synced_until_all_events_are_replayed() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    let _operator = set_up_operator(&context, &proxy, &["api"], &[]);
    proxy.add_rule(|request| is_source_request(request).then_some(Fault::Reject(503)));
    proxy.disconnect_watches();
    wait_until("the watch to fail", || {
        !proxy
            .list_requests(|request| request.fault.is_some())
            .is_empty()
    });
    for value in ["1", "2", "3", "4", "5", "6", "7", "8", "9", "old"] {
        context.set_data(APP, &[("A", value)]);
    }

    proxy.replace_rules(|request| {
        (is_source_request(request) && request.is_watch())
            .then_some(Fault::Throttle(Duration::from_millis(200)))
    });

    assert_eq!(context.wait_for_ready(APP)["revision"], 11);
    context.assert_not_restarted(API);
}

#[test]
fn emergency_stop_drops_queued_restarts() {
    // The maximum number of concurrent restart requests. The next is sent when one completes or is
    // 2 s old.
    const IN_FLIGHT_COUNT: usize = 16;
    let context = TestContext::new();
    let proxy = Proxy::start();
    context.create(build_config_map("configrollout-control", &[]));
    context.create(
        build_config_map("app", &[("A", "old")])
            .enabled_all_at_once()
            .with_annotation("settle", "0s"),
    );
    // A Pod that mounts a key can be stale once it is scheduled, so no container needs to run.
    let missing_image = json!({"image": "local.test/absent:1", "imagePullPolicy": "Never"});
    let pod_count = IN_FLIGHT_COUNT + 2;
    for index in 0..pod_count {
        context.create(
            build_deployment(&format!("api-{index}"))
                .with_key_mount(APP, "A")
                .with_app_container(missing_image.clone()),
        );
    }
    wait_until("every Pod to be scheduled", || {
        context
            .list("pod", "fieldSelector=spec.nodeName=node-1")
            .len()
            == pod_count
    });
    let _operator = context.start_proxied_operator(&proxy, &[]);
    context.wait_for_ready(APP);
    let list_restarts = || proxy.list_requests(|request| request.is_write_to("/deployments/"));
    proxy.add_rule(|request| request.is_write_to("/deployments/").then_some(Fault::Hang));

    context.set_data(APP, &[("A", "new")]);
    wait_until("the first restarts", || {
        list_restarts().len() >= IN_FLIGHT_COUNT
    });
    context.set_data("configmap/configrollout-control", &[("suspend", "true")]);

    context.wait_for_reason(APP, "EmergencyStop");
    assert_eq!(list_restarts().len(), IN_FLIGHT_COUNT);
}

#[test]
fn undecodable_object_does_not_block_other_objects() {
    let context = TestContext::new();
    let proxy = Proxy::start();
    proxy.add_rule(|_| {
        Some(Fault::CorruptBody {
            from: "\"garble\"",
            to: "[\"hunter2\"]",
        })
    });
    context.create(build_config_map("a-listed", &[("B", "garble")]));
    let mut operator = set_up_operator(&context, &proxy, &["api"], &[]);
    context.create(build_config_map("bad-data", &[("B", "garble")]));
    context.create(
        build_config_map("bad-metadata", &[])
            .with(json!({"metadata": {"labels": {"B": "garble"}}})),
    );

    context.set_data(APP, &[("A", "new")]);
    context.wait_for_ready(APP);

    context.assert_restarted_once(API, "A", "new");
    for name in ["a-listed", "bad-data", "bad-metadata"] {
        assert_contains_all(&operator.wait_for_log(name), &["WARN", "skipped"]);
    }
    assert!(!operator.read_log().contains("hunter2"));
}

#[test]
fn operator_is_live_but_not_ready_during_an_api_server_outage_and_then_recovers() {
    let context = TestContext::new();
    let mut proxy = Proxy::start();
    let address = find_free_address("127.0.0.3");
    let mut operator = set_up_operator(
        &context,
        &proxy,
        &["api"],
        &["--listen", &address, "--leader-elect"],
    );
    assert_eq!(fetch_response(&address, "/readyz").get_status_code(), 200);

    proxy.close();
    context.set_data(APP, &[("A", "new")]);

    operator.wait_for_log("no longer writing");
    let readiness = fetch_response(&address, "/readyz");
    assert_eq!(readiness.get_status_code(), 503);
    assert_contains_all(readiness.get_body(), &["cannot reach the API server"]);
    assert_eq!(fetch_response(&address, "/healthz").get_status_code(), 200);
    assert_contains_all(
        fetch_response(&address, "/metrics").get_body(),
        &["configrollout_leader 0", "configrollout_synced 0"],
    );
    assert_eq!(
        list_warnings_and_errors(&operator).len(),
        2,
        "{}",
        operator.read_log()
    );

    proxy.open();
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "new");
    assert_eq!(fetch_response(&address, "/readyz").get_status_code(), 200);
}

/// An operator with its own namespace and proxy.
struct ProxiedOperator<'a> {
    context: &'a TestContext,
    proxy: Proxy,
    operator: Operator,
}

/// What must not change while an operator is idle.
#[derive(Debug, PartialEq)]
struct Activity {
    log: String,
    non_lease_write_count: usize,
}

impl<'a> ProxiedOperator<'a> {
    fn start_and_edit_source(context: &'a TestContext, log_format_flag: &str) -> Self {
        let proxy = Proxy::start();
        let operator = set_up_operator(
            context,
            &proxy,
            &["api"],
            &["--leader-elect", log_format_flag],
        );
        context.set_data(APP, &[("A", "hunter2")]);
        Self {
            context,
            proxy,
            operator,
        }
    }

    fn read_activity(&self) -> Activity {
        Activity {
            log: self.operator.read_log(),
            non_lease_write_count: self
                .proxy
                .list_requests(|request| request.is_write() && !request.is_lease())
                .len(),
        }
    }
}

#[test]
fn restart_logs_one_line_and_idle_operator_writes_only_the_lease() {
    let text_context = TestContext::new();
    let json_context = text_context.create_namespace();
    let operators = [
        ProxiedOperator::start_and_edit_source(&text_context, "--log-format=text"),
        ProxiedOperator::start_and_edit_source(&json_context, "--log-format=json"),
    ];
    for operator in &operators {
        operator.context.wait_for_ready(APP);
        // This Event is the operator's last write.
        operator
            .context
            .wait_for_event("configrollout/app", "Current");
    }

    let read_activities = || operators.each_ref().map(ProxiedOperator::read_activity);
    let initial_activities = read_activities();
    assert_holds_for(6, || assert_eq!(read_activities(), initial_activities));

    let [text_log, json_log] = initial_activities.map(|activity| activity.log);
    let expected_message = "Restarted Deployment/api: ConfigMap/app: A changed";
    assert_eq!(
        text_log
            .lines()
            .filter(|line| line.contains(expected_message))
            .count(),
        1,
        "{text_log}"
    );
    let lines: Vec<Value> = json_log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let restart_lines: Vec<_> = lines
        .iter()
        .filter(|line| line["message"] == expected_message)
        .collect();
    assert_eq!(restart_lines.len(), 1, "{json_log}");
    assert_eq!(
        (&restart_lines[0]["level"], &restart_lines[0]["namespace"]),
        (&json!("INFO"), &json!(json_context.namespace))
    );
    assert!(!text_log.contains("hunter2") && !json_log.contains("hunter2"));
}
