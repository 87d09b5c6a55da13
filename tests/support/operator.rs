//! The operator as a child process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread;

use super::cluster::{OPERATOR_BINARY, run_command};
use super::{TestContext, wait_for};

/// Dropping it kills the process, and fails the test if the process had exited unexpectedly.
#[must_use = "the operator is killed when this is dropped"]
pub struct Operator {
    child: Child,
    log_path: PathBuf,
    is_exit_expected: bool,
}

impl TestContext {
    /// Starts an operator for this namespace, and waits until it has synced.
    #[track_caller]
    pub fn start_operator(&self, flags: &[&str]) -> Operator {
        let mut operator = self
            .spawn_operator(|command| command.args(["--namespaces", &self.namespace]).args(flags));
        operator.wait_for_log("synced");
        operator
    }

    /// Starts an operator with only the flags that `configure` adds, and does not wait for it.
    /// Without `--namespaces` it reconciles the objects of every test, which requires
    /// [`TestContext::new_exclusive`].
    pub fn spawn_operator(&self, configure: impl FnOnce(&mut Command) -> &mut Command) -> Operator {
        let log_path = (1..)
            .map(|index| self.work_directory.join(format!("operator-{index}.log")))
            .find(|path| !path.exists())
            .unwrap();
        let log_file = File::create(&log_path).unwrap();
        let mut command = Command::new(OPERATOR_BINARY);
        command
            .env_clear()
            .env("KUBECONFIG", self.work_directory.join("kubeconfig"))
            .stdout(log_file.try_clone().unwrap())
            .stderr(log_file);
        Operator {
            child: configure(&mut command).spawn().unwrap(),
            log_path,
            is_exit_expected: false,
        }
    }
}

impl Operator {
    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    /// Waits for a complete log line that contains `substring`, and returns the line.
    #[track_caller]
    pub fn wait_for_log(&mut self, substring: &str) -> String {
        wait_for(&format!("the operator to log {substring:?}"), || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the operator exited");
            self.read_log()
                .split_inclusive('\n')
                .find(|line| line.contains(substring) && line.ends_with('\n'))
                .map(String::from)
        })
    }

    /// Sends SIGTERM, and asserts that the process exits with code 0.
    #[track_caller]
    pub fn stop(mut self) {
        let script = format!("kill -TERM {}", self.get_pid());
        run_command(Command::new("bash").args(["-c", &script]));
        let status = wait_for("the operator to exit", || self.poll_exit_status());
        assert!(
            status.success(),
            "the operator exited with {status} after SIGTERM"
        );
    }

    /// Returns the exit status if the process has exited. That exit then does not fail the test.
    pub fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.is_exit_expected = true;
        Some(status)
    }

    /// Sends SIGKILL.
    pub fn kill(self) {
        drop(self);
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let exit_status = self.child.try_wait().ok().flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if let Some(status) = exit_status
            && !self.is_exit_expected
            && !thread::panicking()
        {
            panic!("the operator exited unexpectedly with {status}");
        }
    }
}
