//! `status`: waits until the operator reports that every Pod has the source's current content.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::status_snapshot::{RECONCILE_TIMEOUT, SourceState, StatusSnapshot, StatusWatch};
use crate::{
    api::{crd::Condition, error::ApiError, id::SourceId},
    planner::Reason,
    plugin::{
        ExitStatus, Result,
        args::{StatusArgs, parse_source},
        output::{Render, StdoutState, Style, TextBuffer, pluralize, print_stderr},
        session::{Session, is_forbidden},
    },
};

pub async fn run_status(session: &Session, args: &StatusArgs) -> Result<ExitStatus> {
    let id = parse_source(&args.resource.words)?;
    let max_wait = if args.timeout.is_zero() {
        Duration::MAX
    } else {
        args.timeout
    };
    let mut waiter = RolloutWaiter {
        session,
        args,
        id: &id,
        last_snapshot: None,
        last_message: None,
        config_rollout_seen_at: Instant::now(),
    };
    let result = timeout(max_wait, waiter.wait_for_rollout()).await;
    let exit_status = result.unwrap_or(Ok(ExitStatus::Timeout))?;

    if session.has_structured_output()
        && let Some(snapshot) = &waiter.last_snapshot
    {
        session.print_report(snapshot)?;
    }
    if exit_status == ExitStatus::Timeout {
        let hint = match waiter.last_snapshot {
            Some(snapshot) if !snapshot.is_current => "; is the operator running?",
            _ => "",
        };
        print_stderr("error", &format!("timed out waiting for {id}{hint}"));
    }
    Ok(exit_status)
}

struct RolloutWaiter<'a> {
    session: &'a Session,
    args: &'a StatusArgs,
    id: &'a SourceId,
    last_snapshot: Option<StatusSnapshot>,
    /// The last summary or warning, which is not printed twice in a row.
    last_message: Option<String>,
    /// The start of the wait, until a ConfigRollout is seen.
    config_rollout_seen_at: Instant,
}

impl RolloutWaiter<'_> {
    async fn wait_for_rollout(&mut self) -> Result<ExitStatus> {
        let mut watch = StatusWatch::new(self.session, self.id);
        loop {
            match StatusSnapshot::fetch(self.session, self.id).await {
                Ok(snapshot) => {
                    if let Some(exit_status) = self.handle_snapshot(snapshot).await? {
                        return Ok(exit_status);
                    }
                }
                Err(error) => self.handle_error(error)?,
            }
            watch.wait_for_update().await;
        }
    }

    /// Returns `None` if the wait continues.
    async fn handle_snapshot(&mut self, snapshot: StatusSnapshot) -> Result<Option<ExitStatus>> {
        let session = self.session;
        if snapshot.config_rollout.is_some() {
            self.config_rollout_seen_at = Instant::now();
        } else if !self.expects_config_rollout(&snapshot).await? {
            let message = session.explain_missing_config_rollout(self.id).await?;
            return Err(message.into());
        }
        let mut stdout_state = StdoutState::Open;
        if self.record_message(snapshot.format_summary()) && !session.has_structured_output() {
            stdout_state = session.print_report(&snapshot)?;
        }
        let mut exit_status = snapshot.get_exit_status();
        if !self.args.watch || stdout_state == StdoutState::Closed {
            exit_status.get_or_insert(ExitStatus::Findings);
        }
        self.last_snapshot = Some(snapshot);
        Ok(exit_status)
    }

    /// Whether the operator may still create the ConfigRollout that `snapshot` lacks.
    async fn expects_config_rollout(&self, snapshot: &StatusSnapshot) -> Result<bool, ApiError> {
        let may_be_followed = match snapshot.source_state {
            SourceState::NotFound => false,
            SourceState::Enabled => true,
            SourceState::NotEnabled => {
                self.args.watch && self.config_rollout_seen_at.elapsed() <= RECONCILE_TIMEOUT
            }
        };
        if may_be_followed && self.last_snapshot.is_none() {
            return self.session.is_crd_installed().await;
        }
        Ok(may_be_followed)
    }

    /// Tolerates a transient `error` after the first snapshot, since the API server may restart.
    fn handle_error(&mut self, error: ApiError) -> Result<()> {
        if self.last_snapshot.is_some() && error.is_transient() {
            if self.record_message(error.to_string()) {
                print_stderr("warning", &format!("{error}; retrying"));
            }
            Ok(())
        } else if is_forbidden(&error) {
            let id = self.id;
            Err(format!("cannot determine whether the current {id} is rolled out: {error}").into())
        } else {
            Err(error.into())
        }
    }

    /// Returns whether `message` differs from the previous one.
    fn record_message(&mut self, message: String) -> bool {
        let is_new = self.last_message.as_ref() != Some(&message);
        self.last_message = Some(message);
        is_new
    }
}

impl StatusSnapshot {
    /// Returns `None` if the status is outdated.
    fn find_condition(&self, condition_type: &str) -> Option<&Condition> {
        if !self.is_current {
            return None;
        }
        let mut conditions = self.status.conditions.iter();
        conditions.find(|condition| condition.kind == condition_type)
    }

    fn is_condition_true(&self, condition_type: &str) -> bool {
        self.find_condition(condition_type)
            .is_some_and(|condition| condition.status == "True")
    }

    /// Returns `None` while the rollout can still make progress.
    fn get_exit_status(&self) -> Option<ExitStatus> {
        let is_unverified = self
            .find_condition("Ready")
            .is_some_and(|ready| ready.reason == Reason::Unverified.as_str());
        if self.is_condition_true("Ready") {
            Some(ExitStatus::Success)
        } else if self.is_condition_true("Stalled") || is_unverified {
            Some(ExitStatus::Findings)
        } else {
            None
        }
    }

    fn format_summary(&self) -> String {
        let source = &self.source;
        let Some(ready) = self.find_condition("Ready") else {
            return format!("Waiting for the operator to observe the current {source}");
        };
        if self.is_condition_true("Ready") {
            return format!("{source} is rolled out: {}", ready.message);
        }
        format!(
            "[{} workloads, {}] {}",
            self.status.workloads_ready,
            pluralize(self.status.stale_pods as usize, "stale Pod"),
            ready.message
        )
    }
}

impl Render for StatusSnapshot {
    fn render(&self, buffer: &mut TextBuffer) {
        let style = match self.get_exit_status() {
            None => Style::Plain,
            Some(ExitStatus::Success) => Style::Success,
            Some(_) => Style::Error,
        };
        buffer.write_line(style, &self.format_summary());
        if buffer.is_wide && self.is_current {
            for workload in &self.status.workloads {
                let line = format!("{}/{}: {}", workload.kind, workload.name, workload.state);
                buffer.write_wrapped("  ", "    ", Style::Dim, &line);
            }
        }
    }
}
