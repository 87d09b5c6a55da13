//! Sends commands concurrently and by priority, so that no write delays the watches.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::{self, JoinSet},
    time::{Instant, sleep_until},
};

use super::request::{build_request, decode_response};
use crate::{
    api::error::ApiError,
    client::ApiClient,
    controller::{Command, CommandOutput, Operation, StatusWrites},
};

/// A write that takes longer no longer counts towards its priority's limit, so that a few objects
/// behind an unresponsive webhook delay no others.
const SLOW_WRITE_THRESHOLD: Duration = Duration::from_secs(2);
/// This includes the slow writes: an API server that is slow for all must not get ever more.
const MAX_IN_FLIGHT: usize = 64;
/// Beyond this many queued Events, new ones are dropped.
const MAX_QUEUED_EVENTS: usize = 1000;

/// From the highest to the lowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Restart,
    PodAnnotation,
    ConfigRollout,
    Event,
}

pub struct CommandResult {
    pub command: Command,
    pub result: Result<CommandOutput, ApiError>,
}

pub struct Executor {
    client: ApiClient,
    /// When this replica's leadership ends. `None` without leader election.
    deadline: watch::Sender<Option<Instant>>,
    queues: BTreeMap<Priority, VecDeque<Command>>,
    tasks: JoinSet<CommandResult>,
    /// The tasks that are not slow yet, oldest first.
    recent_tasks: VecDeque<RecentTask>,
}

struct RecentTask {
    id: task::Id,
    slow_at: Instant,
}

impl Priority {
    fn from_operation(operation: &Operation) -> Self {
        match operation {
            Operation::Restart(_) => Self::Restart,
            Operation::AnnotatePod { .. } => Self::PodAnnotation,
            Operation::CreateConfigRollout { .. }
            | Operation::UpdateStatus { .. }
            | Operation::DeleteConfigRollout { .. } => Self::ConfigRollout,
            Operation::CreateEvent(_) => Self::Event,
        }
    }

    /// A write starts only while fewer than this many of any priority are in flight. So the lower
    /// priorities leave the API server to the higher ones.
    fn get_concurrency_limit(self) -> usize {
        match self {
            Self::Restart | Self::PodAnnotation => 16,
            Self::ConfigRollout => 4,
            Self::Event => 2,
        }
    }
}

impl Executor {
    pub fn new(client: ApiClient) -> Self {
        Self {
            client,
            deadline: watch::Sender::default(),
            queues: BTreeMap::new(),
            tasks: JoinSet::new(),
            recent_tasks: VecDeque::new(),
        }
    }

    /// From `deadline` on every write fails, queued or in flight, since another replica may lead.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.deadline.send_replace(deadline);
    }

    pub fn enqueue(&mut self, command: Command) {
        let priority = Priority::from_operation(&command.operation);
        let queue = self.queues.entry(priority).or_default();
        if priority != Priority::Event || queue.len() < MAX_QUEUED_EVENTS {
            queue.push_back(command);
        }
    }

    /// Starts as many queued commands as the limits allow. It returns those for which `is_stopped`
    /// is true, without sending them.
    pub fn start_pending(&mut self, is_stopped: impl Fn(&Command) -> bool) -> Vec<Command> {
        let now = Instant::now();
        self.recent_tasks.retain(|task| now < task.slow_at);
        let mut stopped_commands = Vec::new();
        while self.tasks.len() < MAX_IN_FLIGHT
            && let Some(command) = self.pop_next()
        {
            if is_stopped(&command) {
                stopped_commands.push(command);
                continue;
            }
            let task = self.tasks.spawn(execute_command(
                self.client.clone(),
                command,
                self.deadline.subscribe(),
            ));
            self.recent_tasks.push_back(RecentTask {
                id: task.id(),
                slow_at: now + SLOW_WRITE_THRESHOLD,
            });
        }
        stopped_commands
    }

    fn pop_next(&mut self) -> Option<Command> {
        let (&priority, _) = self.queues.iter().find(|(_, queue)| !queue.is_empty())?;
        if self.recent_tasks.len() >= priority.get_concurrency_limit() {
            return None;
        }
        // A status must get through a long series of Pod annotations, or Ready would stay true.
        if priority == Priority::PodAnnotation
            && let Some(command) = self.pop_queue(Priority::ConfigRollout)
        {
            return Some(command);
        }
        self.pop_queue(priority)
    }

    fn pop_queue(&mut self, priority: Priority) -> Option<Command> {
        self.queues.get_mut(&priority)?.pop_front()
    }

    /// The time after which [`Self::start_pending`] may start a command, even if no result arrives.
    pub fn get_next_timeout(&self) -> Option<Duration> {
        if self.queues.values().all(VecDeque::is_empty) {
            return None;
        }
        Some(
            self.recent_tasks
                .front()?
                .slow_at
                .saturating_duration_since(Instant::now()),
        )
    }

    pub fn get_status_capacity(&self) -> StatusWrites {
        let queued_count = self
            .queues
            .get(&Priority::ConfigRollout)
            .map_or(0, VecDeque::len);
        if queued_count < Priority::ConfigRollout.get_concurrency_limit() {
            StatusWrites::Allowed
        } else {
            StatusWrites::Deferred
        }
    }

    /// `None` if nothing is in flight.
    pub async fn wait_for_result(&mut self) -> Option<CommandResult> {
        let (id, result) = self
            .tasks
            .join_next_with_id()
            .await?
            .expect("no task is aborted, and a panic ends the process");
        self.recent_tasks.retain(|task| task.id != id);
        Some(result)
    }
}

async fn execute_command(
    client: ApiClient,
    command: Command,
    deadline: watch::Receiver<Option<Instant>>,
) -> CommandResult {
    let send = async {
        let body = client.send(build_request(&command)?).await?;
        Ok(decode_response(&command, &body))
    };
    let result = tokio::select! {
        biased;
        () = wait_for_deadline(deadline) => {
            Err(ApiError::transport("this replica no longer leads"))
        }
        result = send => result,
    };
    CommandResult { command, result }
}

/// Each renewal of the Lease moves the deadline.
async fn wait_for_deadline(deadline: watch::Receiver<Option<Instant>>) {
    loop {
        let current_deadline = *deadline.borrow();
        match current_deadline {
            Some(instant) if Instant::now() >= instant => return,
            Some(instant) => sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::time::SECOND;

    /// The server never responds.
    fn start_executor() -> (Executor, TcpListener) {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let client = ApiClient::new(kube::Config::new(url.parse().unwrap())).unwrap();
        (Executor::new(client), server)
    }

    fn build_command() -> Command {
        Command {
            namespace: "shop".into(),
            operation: Operation::DeleteConfigRollout {
                name: "app".into(),
                uid: uuid::Uuid::nil(),
            },
        }
    }

    #[tokio::test]
    async fn slow_writes_stop_counting_towards_the_limit() {
        let (mut executor, _server) = start_executor();
        let limit = Priority::ConfigRollout.get_concurrency_limit();
        for _ in 0..=limit {
            executor.enqueue(build_command());
        }
        executor.start_pending(|_| false);
        assert_eq!(executor.tasks.len(), limit);
        tokio::time::sleep(executor.get_next_timeout().unwrap()).await;
        executor.start_pending(|_| false);
        assert_eq!(executor.tasks.len(), limit + 1);
        assert_eq!(executor.get_next_timeout(), None);
    }

    #[tokio::test]
    async fn no_write_outlasts_the_deadline() {
        let (mut executor, server) = start_executor();
        for time_left in [SECOND, Duration::ZERO] {
            executor.enqueue(build_command());
            executor.set_deadline(Some(Instant::now() + time_left));
            executor.start_pending(|_| false);
            let error = executor
                .wait_for_result()
                .await
                .unwrap()
                .result
                .unwrap_err();
            assert_eq!(error.message, "this replica no longer leads");
            assert_eq!(server.accept().is_ok(), !time_left.is_zero());
        }
    }
}
