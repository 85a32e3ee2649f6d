//! Starts a child process in its own process group, so that it can be stopped together with all of
//! its descendants.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::{
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

/// How long a process has to exit after its standard input is closed.
const EOF_GRACE_PERIOD: Duration = Duration::from_millis(250);
/// How long a process has to exit after each of SIGTERM and SIGKILL.
const SIGNAL_GRACE_PERIOD: Duration = Duration::from_millis(750);

/// The command line and the environment of a child process.
///
/// It holds credentials, so it does not implement `Debug`.
#[derive(Clone)]
pub struct LaunchConfig {
    /// The program: a name to look up on `PATH`, or a path that may be relative to `directory`.
    pub command: String,
    /// The arguments of the program.
    pub args: Vec<String>,
    /// The variables that are added to the environment that the process inherits.
    pub env: BTreeMap<String, String>,
    /// The working directory, or `None` to inherit that of toolkeel.
    pub directory: Option<PathBuf>,
    /// The variables of toolkeel's environment that the process does not inherit. `env` can still
    /// set them.
    pub withheld_variables: Arc<BTreeSet<String>>,
}

/// The comparison ignores `withheld_variables`, which depends on the configuration of other
/// servers. A change to those servers must not restart this one.
impl PartialEq for LaunchConfig {
    fn eq(&self, other: &Self) -> bool {
        self.command == other.command
            && self.args == other.args
            && self.env == other.env
            && self.directory == other.directory
    }
}

impl LaunchConfig {
    /// Returns the program to execute. A relative path is resolved against `directory`.
    fn resolve_program(&self) -> PathBuf {
        let is_path = Path::new(&self.command).components().count() > 1;
        let program = match &self.directory {
            Some(directory) if is_path => directory.join(&self.command),
            _ => PathBuf::from(&self.command),
        };
        // Windows itself searches only for `.exe` files, and `npx` is `npx.cmd`.
        #[cfg(windows)]
        let program = which::which(&program).unwrap_or(program);
        program
    }

    fn configure_command(&self, command: &mut Command, stdin_mode: StdinMode) {
        for name in self.withheld_variables.iter() {
            command.env_remove(name);
        }
        let stdin = match stdin_mode {
            StdinMode::Piped => Stdio::piped(),
            StdinMode::Null => Stdio::null(),
        };
        command
            .args(&self.args)
            .envs(&self.env)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
    }
}

/// What the standard input of a child process is connected to.
#[derive(Clone, Copy, PartialEq)]
pub enum StdinMode {
    /// A pipe, which is returned in [`Pipes::stdin`].
    Piped,
    /// The null device.
    Null,
}

/// The parent's ends of the standard streams of a child process.
pub struct Pipes {
    /// The standard input, or `None` with [`StdinMode::Null`].
    pub stdin: Option<ChildStdin>,
    /// The standard output.
    pub stdout: ChildStdout,
    /// The standard error.
    pub stderr: ChildStderr,
}

/// A child process and its descendants: a process group on Unix, and a job object on Windows.
///
/// Dropping it kills the whole group, because launchers such as `npx` leave their children running.
pub struct ProcessGroup {
    leader: Box<dyn ChildWrapper>,
    /// The shell that [`Self::start_watchdog`] started.
    watchdog: Option<Child>,
}

impl ProcessGroup {
    /// Starts the process that `launch` describes, with pipes for its output streams.
    pub fn spawn(launch: &LaunchConfig, stdin_mode: StdinMode) -> io::Result<(Self, Pipes)> {
        let mut command = CommandWrap::with_new(launch.resolve_program(), |command| {
            launch.configure_command(command, stdin_mode);
        });
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        // The kernel sends SIGTERM to the child when the thread that spawned it exits.
        #[cfg(target_os = "linux")]
        command.wrap(process_wrap::tokio::PropagateThreadDeath::default());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);

        let mut group = Self {
            leader: command.spawn()?,
            watchdog: None,
        };
        let pipes = Pipes {
            stdout: group
                .leader
                .stdout()
                .take()
                .ok_or(io::ErrorKind::BrokenPipe)?,
            stderr: group
                .leader
                .stderr()
                .take()
                .ok_or(io::ErrorKind::BrokenPipe)?,
            stdin: group.leader.stdin().take(),
        };
        Ok((group, pipes))
    }

    /// Ensures that the group is killed even if toolkeel itself receives SIGKILL.
    pub fn start_watchdog(&mut self) {
        #[cfg(unix)]
        {
            self.watchdog = self.leader.id().and_then(spawn_watchdog);
        }
    }

    /// Waits for the process to exit. Returns `None` if its exit status cannot be read.
    pub async fn wait_for_exit(&mut self) -> Option<ExitStatus> {
        self.leader.wait().await.ok()
    }

    /// Waits briefly for the process to exit by itself, and then terminates the group.
    ///
    /// The caller must close the standard input of the process first.
    pub async fn shut_down(mut self) {
        let _ = timeout(EOF_GRACE_PERIOD, self.wait_for_exit()).await;
        self.terminate().await;
    }

    /// Kills the group. On Unix it sends SIGTERM first, so that the process can remove its locks.
    pub async fn terminate(mut self) {
        #[cfg(unix)]
        if self.leader.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.leader.signal(libc::SIGTERM);
            let _ = timeout(SIGNAL_GRACE_PERIOD, self.wait_for_exit()).await;
        }
        let _ = self.leader.start_kill();
        let _ = timeout(SIGNAL_GRACE_PERIOD, self.wait_for_exit()).await;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Killing fails only if no process is left.
        let _ = self.leader.start_kill();
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.start_kill();
        }
    }
}

/// Starts a shell that kills the process group `group_id` when its standard input closes.
///
/// The operating system closes that pipe when toolkeel exits, even after SIGKILL.
///
/// In the script, `$0` is `group_id`, and its minus sign makes `kill` address the whole group.
#[cfg(unix)]
fn spawn_watchdog(group_id: u32) -> Option<Child> {
    Command::new("/bin/sh")
        .args([
            "-c",
            r#"read _; kill -s KILL -- "-$0""#,
            &group_id.to_string(),
        ])
        .env_clear()
        // In its own group, the shell survives a signal that is sent to toolkeel's group.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_launch(command: &str) -> LaunchConfig {
        LaunchConfig {
            command: command.to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            directory: Some("project".into()),
            withheld_variables: Arc::default(),
        }
    }

    #[test]
    fn launch_config_equality_ignores_withheld_variables() {
        let mut launch = build_launch("server");
        launch.withheld_variables = Arc::new(BTreeSet::from(["TOKEN".to_owned()]));
        assert!(launch == build_launch("server"));
    }

    #[test]
    fn relative_program_path_is_resolved_against_the_working_directory() {
        assert_eq!(
            build_launch("bin/server").resolve_program(),
            Path::new("project/bin/server")
        );
    }

    #[test]
    fn bare_program_name_is_not_resolved_against_the_working_directory() {
        assert_eq!(
            build_launch("no-such-server").resolve_program(),
            Path::new("no-such-server")
        );
    }
}
