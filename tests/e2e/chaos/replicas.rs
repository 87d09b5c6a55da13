//! The operator processes of a chaos round.

use jiff::Timestamp;

use crate::support::*;

/// The operator's replicas, restarted as a Deployment would restart them.
pub struct OperatorReplicas<'a> {
    context: &'a TestContext,
    proxy: &'a Proxy,
    /// One entry per replica. `None` if its process was terminated and is not restarted yet.
    processes: Vec<Option<Operator>>,
    /// When each process exit was detected.
    pub exit_times: Vec<Timestamp>,
}

impl<'a> OperatorReplicas<'a> {
    pub fn start(context: &'a TestContext, proxy: &'a Proxy, replica_count: usize) -> Self {
        let mut replicas = Self {
            context,
            proxy,
            processes: (0..replica_count).map(|_| None).collect(),
            exit_times: Vec::new(),
        };
        replicas.restart_missing();
        replicas
    }

    /// Starts a process for each replica that has none. A process may exit by itself only after it
    /// has lost the Lease.
    pub fn restart_missing(&mut self) {
        let election_flag = format!("--leader-elect={}", self.processes.len() > 1);
        for process in &mut self.processes {
            if let Some(exited) = process.take_if(|operator| operator.poll_exit_status().is_some())
            {
                assert_contains_all(&exited.read_log(), &["lost Lease"]);
                self.exit_times.push(Timestamp::now());
            }
            process.get_or_insert_with(|| {
                self.context
                    .start_proxied_operator(self.proxy, &["--secrets", &election_flag])
            });
        }
    }

    /// Calls `terminate` on a replica that has been the leader, or on another if none has.
    pub fn terminate_leader(&mut self, terminate: fn(Operator)) {
        self.restart_missing();
        let has_led = |process: &&mut Option<Operator>| {
            process
                .as_ref()
                .map(|operator| operator.read_log().contains("leading"))
        };
        let mut operator = self
            .processes
            .iter_mut()
            .max_by_key(has_led)
            .and_then(Option::take)
            .unwrap();
        // After this log line, the process is able to handle signals.
        operator.wait_for_log("starting");
        terminate(operator);
        self.exit_times.push(Timestamp::now());
    }
}
