//! Leader election. `make chaos` shows the handover times that these tests print.

use std::time::{Duration, Instant};

use crate::support::*;

const LEADER_ELECTION_FLAGS: &[&str] = &["--leader-elect", "--settle=0s"];
const API: &str = "deployment/api";
const LEASE: &str = "lease/configrollout";

struct Replica {
    operator: Operator,
    proxy: Proxy,
}

impl Replica {
    /// Starts a replica and waits for its second Lease request, by which time it has read the
    /// holder.
    fn start(context: &TestContext) -> Self {
        let proxy = Proxy::start();
        let operator = context.start_proxied_operator(&proxy, LEADER_ELECTION_FLAGS);
        wait_until("two Lease requests", || {
            proxy.list_requests(RecordedRequest::is_lease).len() >= 2
        });
        Self { operator, proxy }
    }

    /// Creates the source and its consumer, starts the first replica, and waits for Ready.
    fn start_leader(context: &TestContext) -> Self {
        context.create(
            build_config_map("app", &[("A", "1")])
                .enabled_all_at_once()
                .with_annotation("soak", "0s"),
        );
        context.deploy([build_deployment("api").with_env_from(APP)]);
        let leader = Self::start(context);
        context.wait_for_ready_pods(APP, 1);
        leader
    }

    /// Calls `stop_leader`, and returns the time until this replica's first write, which acquires
    /// the Lease.
    fn measure_takeover(&mut self, stop_leader: impl FnOnce()) -> Duration {
        assert_eq!(
            self.proxy.list_requests(RecordedRequest::is_write).len(),
            0,
            "the standby sent a write request"
        );
        let count_pod_lists = |proxy: &Proxy| {
            proxy
                .list_requests(|request| request.path.contains("/pods?") && !request.is_watch())
                .len()
        };
        let initial_list_count = count_pod_lists(&self.proxy);
        let stop_time = Instant::now();
        stop_leader();
        self.operator.wait_for_log("leading");
        assert_eq!(
            count_pod_lists(&self.proxy),
            initial_list_count,
            "the standby relisted Pods on takeover"
        );
        self.proxy.list_requests(RecordedRequest::is_write)[0].received_at - stop_time
    }
}

/// Sets the label `mark` on the source and waits for Ready. A status that reflects the label proves
/// that the leader has reconciled since it acquired the Lease.
fn label_and_wait_for_ready(context: &TestContext, label_value: &str) -> Status {
    context.patch(APP, json!({"metadata": {"labels": {"mark": label_value}}}));
    context.wait_for_ready(APP)
}

#[test]
fn standby_takes_over_after_sigterm_and_sigkill_and_restarts_nothing() {
    let context = TestContext::new();
    let first = Replica::start_leader(&context);
    let mut second = Replica::start(&context);
    context.set_data(APP, &[("A", "2")]);
    context.wait_for_ready(APP);
    let pod_id = context.list_pods(API)[0].get_id();

    let holder = context.get(LEASE)["spec"]["holderIdentity"].clone();
    let takeover_duration = second.measure_takeover(|| {
        first.operator.stop();
        assert_ne!(
            context.get(LEASE)["spec"]["holderIdentity"],
            holder,
            "the leader did not release the Lease on SIGTERM"
        );
    });
    println!("handover after SIGTERM: {takeover_duration:.2?}");
    assert_eq!(label_and_wait_for_ready(&context, "second")["revision"], 2);

    let mut third = Replica::start(&context);
    println!(
        "handover after kill -9: {:.2?}",
        third.measure_takeover(|| second.operator.kill())
    );
    assert_eq!(label_and_wait_for_ready(&context, "third")["revision"], 2);

    context.assert_restarted_once(API, "A", "2");
    assert_eq!(context.list_pods(API)[0].get_id(), pod_id);
    assert_eq!(context.get(LEASE)["spec"]["leaseTransitions"], 2);
}

#[test]
fn leader_that_cannot_renew_stops_writing_before_the_standby_takes_over() {
    let context = TestContext::new();
    let mut old_leader = Replica::start_leader(&context);
    let mut standby = Replica::start(&context);

    // Only Lease requests hang, and a status write is always pending, so only the renew deadline
    // can stop the old leader's writes.
    old_leader
        .proxy
        .add_rule(|request| request.is_lease().then_some(Fault::Hang));
    let fault_time = Instant::now();
    let mut write_count = 0;
    wait_until("the standby to become the leader", || {
        let labels = json!({"mark": write_count.to_string()});
        context.patch(APP, json!({"metadata": {"labels": labels}}));
        write_count += 1;
        standby.operator.read_log().contains("leading")
    });
    context.set_data(APP, &[("A", "2")]);
    context.wait_for_ready(APP);

    old_leader.operator.wait_for_log("no longer writing");
    let last_write_time = old_leader
        .proxy
        .list_requests(|request| request.is_write() && !request.is_lease())
        .pop()
        .unwrap()
        .received_at;
    let takeover_time = standby.proxy.list_requests(RecordedRequest::is_write)[0].received_at;
    assert!(
        fault_time < last_write_time && last_write_time < takeover_time,
        "Lease requests hung from {fault_time:?}, \
         the old leader last wrote at {last_write_time:?}, \
         and the standby acquired the Lease at {takeover_time:?}"
    );
    println!(
        "a leader that could not renew last wrote {:.2?} before the standby acquired the Lease",
        takeover_time - last_write_time
    );
    context.assert_restarted_once(API, "A", "2");

    // The old leader's in-memory state is outdated, so it must exit and not become a standby.
    old_leader.proxy.clear_rules();
    let exit_status = wait_for("the old leader to exit", || {
        old_leader.operator.poll_exit_status()
    });
    assert!(!exit_status.success());
    let lease = context.get(LEASE);
    let expected_error = format!(
        "lost Lease {}/configrollout to {}; exiting",
        context.namespace,
        get_text(&lease["spec"]["holderIdentity"])
    );
    assert_contains_all(&old_leader.operator.read_log(), &[&expected_error]);
    assert_eq!(context.get(LEASE)["spec"]["leaseTransitions"], 1);
    standby.operator.wait_for_log("Restarted Deployment/api");
}

#[test]
fn leader_recreates_a_deleted_lease_and_releases_it_despite_a_conflict() {
    let context = TestContext::new();
    let leader = Replica::start_leader(&context);
    let standby = Replica::start(&context);
    let holder = context.get(LEASE)["spec"]["holderIdentity"].clone();

    context.delete(LEASE);

    assert_eq!(
        wait_for("a new Lease", || context.find(LEASE))["spec"]["holderIdentity"],
        holder
    );
    label_and_wait_for_ready(&context, "after");
    let now = jiff::Timestamp::now();
    wait_until("recorded-until on the Lease to advance", || {
        let recorded_until =
            &context.get(LEASE)["metadata"]["annotations"]["configrollout.io/recorded-until"];
        recorded_until.is_string() && parse_timestamp(recorded_until) > now
    });
    assert_eq!(
        standby.proxy.list_requests(RecordedRequest::is_write).len(),
        0
    );
    context.assert_not_restarted(API);

    // A release reads the Lease before writing it and a renewal does not, so only the release gets
    // the conflict.
    let mut has_read = false;
    let mut conflict = Some(Fault::Reject(409));
    leader.proxy.add_rule(move |request| {
        has_read |= request.is_lease() && !request.is_write();
        if has_read && request.is_write_to("/leases") {
            conflict.take()
        } else {
            None
        }
    });
    leader.operator.stop();
    assert_ne!(
        context.get(LEASE)["spec"]["holderIdentity"],
        holder,
        "the leader did not release the Lease after one conflict"
    );
}

#[test]
fn revision_that_the_leader_could_not_persist_is_detected_by_the_next_leader() {
    let context = TestContext::new();
    let leader = Replica::start_leader(&context);
    leader
        .proxy
        .add_rule(|request| request.is_write_to("/status").then_some(Fault::Reject(500)));
    let old_pod_id = context.list_pods(API)[0].get_id();
    context.set_data(APP, &[("A", "2")]);
    wait_until("the old Pod to be deleted", || {
        context.find(&old_pod_id).is_none()
    });
    sleep_until_seconds_after(4, context.list_pods(API)[0].get_start_time());
    leader.operator.stop();

    context.set_data(APP, &[("A", "1")]);
    let _next_leader = Replica::start(&context);

    context.wait_for_ready(APP);
    assert_eq!(context.read_env(API, "A").unwrap(), "1");
}

#[test]
fn leader_whose_watches_fail_loses_the_lease_to_the_standby() {
    let context = TestContext::new();
    let mut old_leader = Replica::start_leader(&context);
    let mut standby = Replica::start(&context);

    old_leader.proxy.add_rule(|request| {
        request
            .path
            .contains("/pods?")
            .then_some(Fault::Reject(403))
    });
    old_leader.proxy.disconnect_watches();
    context.set_data(APP, &[("A", "2")]);

    standby.operator.wait_for_log("leading");
    context.wait_for_ready(APP);
    context.assert_restarted_once(API, "A", "2");
    wait_for("the old leader to exit", || {
        old_leader.operator.poll_exit_status()
    });
    assert_contains_all(
        &old_leader.operator.read_log(),
        &["cannot watch, so no longer writing"],
    );
}

#[test]
fn new_leader_replays_from_the_resource_version_on_the_lease() {
    let context = TestContext::new();
    let first = Replica::start_leader(&context);
    let later_config_map = context.create(build_config_map("later", &[]));
    let parse_version = |object: &Value| {
        get_text(&object["metadata"]["resourceVersion"])
            .parse::<u64>()
            .unwrap()
    };
    let read_lease_version = || {
        let versions =
            &context.get(LEASE)["metadata"]["annotations"]["configrollout.io/recorded-versions"];
        let versions: Value = serde_json::from_str(get_text(versions)).ok()?;
        versions[format!("configmaps/{}", context.namespace)].as_u64()
    };
    wait_until("the Lease to pass the source's version", || {
        read_lease_version() >= Some(parse_version(&later_config_map))
    });
    first.operator.stop();
    let lease_version = read_lease_version().unwrap();
    context.set_data(APP, &[("A", "2")]);
    context.set_data(APP, &[("A", "1")]);

    let second = Replica::start(&context);

    assert_eq!(context.wait_for_ready(APP)["revision"], 3);
    let replays = second
        .proxy
        .list_requests(|request| request.path.contains("metadata.name%3Dapp"));
    let [replay] = replays.as_slice() else {
        panic!("expected one replay request, got {replays:?}")
    };
    assert_contains_all(&replay.path, &[&format!("resourceVersion={lease_version}")]);
    context.assert_not_restarted(API);
}

#[test]
fn two_operators_without_a_shared_lease_warn_about_each_other_and_do_not_loop() {
    const UNANNOTATED: &str = "configmap/unannotated";
    let context = TestContext::new();
    context.create(build_config_map("app", &[("A", "1")]).enabled_all_at_once());
    context.create(build_config_map("unannotated", &[("B", "1")]));
    context.deploy([build_deployment("api")
        .with_env_from(APP)
        .with_env_from(UNANNOTATED)]);
    let spawn_operator = |hostname: &str, flag: &str| {
        context.spawn_operator(|command| {
            command
                .env("HOSTNAME", hostname)
                .args(["--namespaces", &context.namespace, flag])
        })
    };
    let mut first = spawn_operator("first-host", "--follow-all");
    context.wait_for_ready(UNANNOTATED);

    let mut second = spawn_operator("second-host", "--settle=3s");

    assert_contains_all(
        &second.wait_for_log("also manages ConfigMap/unannotated"),
        &["WARN", "first-host", "--leader-elect"],
    );
    for label_value in ["1", "2"] {
        label_and_wait_for_ready(&context, label_value);
    }
    assert_contains_all(
        &first.wait_for_log("also manages ConfigMap/app"),
        &["WARN", "second-host"],
    );
    let count_writes =
        || context.list_statuses(APP).len() + context.list_statuses(UNANNOTATED).len();
    // Each operator may have one write pending. A write loop would make two per second.
    let max_write_count = count_writes() + 2;
    assert_holds_for(5, || {
        assert!(
            count_writes() <= max_write_count,
            "the operators overwrite each other's statuses in a loop"
        )
    });
    context.assert_not_restarted(API);
}
