//! The measured child processes, and their resource usage.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{panicking, sleep};
use std::time::{Duration, Instant};

use crate::get_release_path;
use crate::support::cluster::get_state_directory;
use crate::support::wait_for_with_timeout;

/// Only a failing run reaches this timeout.
pub const TIMEOUT: Duration = Duration::from_secs(300);
const PRINTED_LOG_LINE_COUNT: usize = 10;

/// Dropping it kills the process.
pub struct Process {
    child: Child,
    log_path: PathBuf,
}

impl Process {
    /// Starts the operator with `--settle=0s`, and waits until it has synced.
    pub fn start_operator(flags: &[&str]) -> Self {
        Self::start_operator_with_kubeconfig(&get_state_directory().join("kubeconfig"), flags)
    }

    pub fn start_operator_with_kubeconfig(kubeconfig: &Path, flags: &[&str]) -> Self {
        Self::start_and_sync(
            Command::new(get_release_path("configrollout"))
                .env("KUBECONFIG", kubeconfig)
                .args(["--settle=0s", "--listen=127.0.0.1:0"])
                .args(flags),
        )
    }

    /// Starts `examples/baseline.rs`, and waits until it has synced.
    pub fn start_baseline(arguments: &[&str]) -> Self {
        Self::start_and_sync(Command::new(get_release_path("examples/baseline")).args(arguments))
    }

    fn start_and_sync(command: &mut Command) -> Self {
        let mut process = Self::spawn(command);
        wait_for_with_timeout(TIMEOUT, "the initial lists", || {
            let exit_status = process.child.try_wait().unwrap();
            assert_eq!(exit_status, None, "{command:?} exited");
            let log = fs::read_to_string(&process.log_path).unwrap();
            log.contains("synced").then_some(())
        });
        process
    }

    fn spawn(command: &mut Command) -> Self {
        static NEXT_INDEX: AtomicU32 = AtomicU32::new(0);
        let index = NEXT_INDEX.fetch_add(1, Ordering::Relaxed);
        let log_path = get_state_directory().join(format!("bench-{index}.log"));
        let child = command
            .stdout(Stdio::null())
            .stderr(File::create(&log_path).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log_path }
    }

    /// Returns the peak resident set size, which includes the pages of the binary.
    pub fn read_peak_rss_mib(&self) -> f64 {
        self.try_read_peak_rss_mib().expect("the process exited")
    }

    /// Returns `None` if the process has exited.
    fn try_read_peak_rss_mib(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let (_, field) = status.split_once("VmHWM:")?;
        let kibibytes: f64 = field.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes / 1024.0)
    }

    /// Returns the total CPU time of the process's threads.
    pub fn read_cpu_seconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let mut seconds = 0.0;
        for thread in threads.flatten() {
            if let Ok(schedstat) = fs::read_to_string(thread.path().join("schedstat")) {
                let nanoseconds: f64 = schedstat.split(' ').next().unwrap().parse().unwrap();
                seconds += nanoseconds / 1e9;
            }
        }
        seconds
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if panicking() {
            let log = fs::read_to_string(&self.log_path).unwrap_or_default();
            let skipped_count = log.lines().count().saturating_sub(PRINTED_LOG_LINE_COUNT);
            for line in log.lines().skip(skipped_count) {
                eprintln!("{line}");
            }
        }
    }
}

pub struct CommandUsage {
    pub elapsed_seconds: f64,
    pub peak_rss_mib: f64,
}

/// Runs `command` to completion, and asserts that it succeeds.
pub fn measure_command(command: &mut Command) -> CommandUsage {
    let start = Instant::now();
    let mut process = Process::spawn(command);
    let mut peak_rss_mib = 0.0;
    loop {
        peak_rss_mib = process.try_read_peak_rss_mib().unwrap_or(peak_rss_mib);
        if let Some(status) = process.child.try_wait().unwrap() {
            assert!(status.success(), "{command:?}: {status}");
            return CommandUsage {
                elapsed_seconds: start.elapsed().as_secs_f64(),
                peak_rss_mib,
            };
        }
        sleep(Duration::from_millis(2));
    }
}
