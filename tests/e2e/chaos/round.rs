//! One chaos round: run the steps, wait for convergence, and check the invariants.

use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::actions::EditKind;
use super::counters::Counters;
use super::fixture::ChaosFixture;
use super::replicas::OperatorReplicas;
use super::steps::{Action, ProcessFault, ProxyFault, Step, shuffle_steps};
use super::write_log;
use crate::support::*;

/// The response to each write during a [`ProxyFault::WriteOutage`]. No other step uses its code.
const OUTAGE_FAULT: Fault = Fault::Reject(503);

/// Selects the requests that a [`ProxyFault`] applies to.
#[derive(Clone, Copy)]
struct RequestFilter {
    /// A substring of the path of the selected writes.
    write_path: &'static str,
    includes_reads: bool,
}

impl RequestFilter {
    fn generate(random: &mut Random) -> Self {
        let write_path = random.choose(&[
            "/apis/apps/",
            "/apis/apps/",
            "/status",
            "/status",
            "/pods/",
            "/",
        ]);
        let includes_reads = random.generate_bool(30);
        Self {
            write_path,
            includes_reads,
        }
    }

    fn matches_write(self, request: &RecordedRequest) -> bool {
        request.is_write_to(self.write_path)
    }

    fn matches(self, request: &RecordedRequest) -> bool {
        self.matches_write(request) || (self.includes_reads && !request.is_write())
    }
}

pub fn run_chaos_round(
    context: &TestContext,
    replica_count: usize,
    random: &mut Random,
    counters: &mut Counters,
) {
    let proxy = Proxy::start();
    let mut replicas = OperatorReplicas::start(context, &proxy, replica_count);
    let mut fixture = ChaosFixture::deploy(context, &proxy);

    for step in shuffle_steps(random) {
        let filter = RequestFilter::generate(random);
        write_log(context, &format!("{step:?}"));
        match step {
            Step::Action(action) => run_action(action, &mut fixture, random, counters),
            Step::ProcessFault(fault) => {
                inject_process_fault(fault, &mut replicas, &mut fixture, random, counters)
            }
            Step::ProxyFault(fault) => inject_proxy_fault(fault, &proxy, filter, random, counters),
        }
        // This sets the rate of the steps. It does not wait for any condition.
        sleep(Duration::from_millis(random.generate_below(800) as u64));
        if random.generate_bool(50) {
            replicas.restart_missing();
        }
    }

    // Faults that have not matched a request yet stay active.
    wait_for_with_timeout(Duration::from_secs(300), "every source to be Ready", || {
        replicas.restart_missing();
        counters.add(
            "approvals of Unverified Pods",
            fixture.approve_unverified(&replicas.exit_times),
        );
        fixture.is_ready().then_some(())
    });
    assert_invariants(&fixture, &replicas.exit_times, counters);
    count_proxy_faults(&proxy, counters);
}

fn run_action(
    action: Action,
    fixture: &mut ChaosFixture,
    random: &mut Random,
    counters: &mut Counters,
) {
    match action {
        Action::Edit(method) => {
            let label = match fixture.edit_random_key(method, random) {
                EditKind::Revert => "reverts",
                EditKind::NewValue => "edits",
            };
            counters.add(label, 1);
            counters.add(&format!("edits and reverts by {method:?}"), 1);
        }
        Action::ToggleOptionalKey => {
            fixture.toggle_optional_key();
            counters.add("keys added or removed", 1);
        }
        Action::WriteBurst => {
            fixture.write_burst(random);
            counters.add("bursts of edits", 1);
        }
        Action::WriteExtraSource => {
            fixture.write_extra_source();
            counters.add("optional sources edited or recreated", 1);
        }
        Action::DeleteSourceUnwatched => {
            fixture.delete_source_unwatched();
            counters.add("deletions that only a list can find", 1);
        }
        Action::RemovePods => {
            fixture.remove_pods(random);
            counters.add("workloads left with no Pod", 1);
        }
        Action::Scale => {
            fixture.scale_workload(random);
            counters.add("scalings", 1);
        }
        Action::KillContainer => {
            let is_killed = fixture.kill_container(random);
            counters.add("container kills", is_killed.into());
        }
    }
}

fn inject_process_fault(
    fault: ProcessFault,
    replicas: &mut OperatorReplicas,
    fixture: &mut ChaosFixture,
    random: &mut Random,
    counters: &mut Counters,
) {
    match fault {
        ProcessFault::KillOperator => {
            replicas.terminate_leader(Operator::kill);
            counters.add("fault: operator killed", 1);
        }
        ProcessFault::EditWithoutOperator => {
            replicas.terminate_leader(Operator::kill);
            fixture.edit_around_pod_start(random);
            counters.add("fault: operator killed", 1);
            counters.add("edits around a Pod's start with the operator down", 2);
        }
        ProcessFault::StopOperator => {
            replicas.terminate_leader(Operator::stop);
            counters.add("fault: operator stopped", 1);
        }
        ProcessFault::RestartApiServer => {
            fixture
                .context
                .run_shell("\"$REPO/scripts/cluster.sh\" restart-api");
            counters.add("fault: API server restarted", 1);
        }
    }
}

/// Faults that need a matching request are counted later, by [`count_proxy_faults`].
fn inject_proxy_fault(
    fault: ProxyFault,
    proxy: &Proxy,
    filter: RequestFilter,
    random: &mut Random,
    counters: &mut Counters,
) {
    match fault {
        ProxyFault::WriteOutage => {
            let end_time = Instant::now() + Duration::from_secs(4);
            proxy.add_rule(move |request| {
                if request.received_at < end_time && filter.matches_write(request) {
                    Some(OUTAGE_FAULT)
                } else {
                    None
                }
            });
        }
        ProxyFault::DisconnectWatches => {
            let had_watches = proxy.disconnect_watches();
            counters.add("fault: all watches disconnected", had_watches.into());
        }
        ProxyFault::ExpireWatches => {
            let watch_path = random.choose(&[
                "/configmaps?",
                "/secrets?",
                "/pods?",
                "/deployments?",
                "/configrollouts?",
            ]);
            proxy.inject_once(Fault::Expire, move |request| {
                request.is_watch() && request.path.contains(watch_path)
            });
            proxy.disconnect_watches();
        }
        ProxyFault::Delay => {
            let delay = Duration::from_millis(500 + random.generate_below(2500) as u64);
            proxy.inject_once(Fault::Delay(delay), move |request| filter.matches(request));
        }
        ProxyFault::Reject(code) => {
            proxy.inject_once(Fault::Reject(code), move |request| filter.matches(request));
        }
        ProxyFault::FailAfterCommit(code) => {
            proxy.inject_once(Fault::FailAfterCommit(code), move |request| {
                filter.matches_write(request)
            });
        }
    }
}

fn assert_invariants(fixture: &ChaosFixture, exit_times: &[Timestamp], counters: &mut Counters) {
    for justification in fixture.assert_unverified_is_justified(exit_times).values() {
        counters.add(
            &format!("checked: Pods that may be Unverified for {justification}"),
            1,
        );
    }
    counters.add(
        "checked: values in containers under a Ready status",
        fixture.assert_no_false_ready(),
    );
    counters.add(
        "checked: containers current at the end",
        fixture.assert_containers_current(),
    );
    counters.add("checked: rollouts", fixture.assert_no_extra_rollouts());
    counters.add(
        "changes to a workload's inputs",
        fixture.count_input_changes(),
    );
}

/// Counts the faults that `proxy` has applied to a request.
fn count_proxy_faults(proxy: &Proxy, counters: &mut Counters) {
    let faults = proxy
        .list_requests(|_| true)
        .into_iter()
        .filter_map(|request| request.fault);
    let (outage_faults, other_faults): (Vec<_>, _) =
        faults.partition(|fault| *fault == OUTAGE_FAULT);
    // The outage counts as one fault, however many writes it rejected.
    counters.add("fault: 503 for 4 s", outage_faults.len().min(1));
    for fault in other_faults {
        let label = match fault {
            Fault::Reject(code) => format!("{code}"),
            Fault::FailAfterCommit(code) => format!("{code} after the write"),
            Fault::Delay(_) => "delay".into(),
            _ => "watch expired".into(),
        };
        counters.add(&format!("fault: {label}"), 1);
    }
}
