//! Starting the user's programs.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// How many of its last lines a failed program's error shows.
const ERROR_LINES: usize = 20;

/// A longer line is passed on in pieces of this size.
const MAX_LINE_BYTES: u64 = 4096;

/// How long a program's children may keep its output open after it has ended.
const LINGER: Duration = Duration::from_secs(1);

/// The process groups that can be used again. Starting a group's shell costs as much as a short
/// command does.
static IDLE_GROUPS: Mutex<Vec<ProcessGroup>> = Mutex::new(Vec::new());

/// Finds the executable that a shell in `folder` would run for `program`.
pub(crate) fn locate(program: &str, folder: &Path) -> Result<PathBuf> {
    let found = which::which_in(program, std::env::var_os("PATH"), std::path::absolute(folder)?);
    let hint = if program.contains(' ') { "; each argument is an item of the list" } else { "" };
    found.ok().with_context(|| format!("cannot find an executable `{program}`{hint}"))
}

/// Builds the command that runs `words`, a program and its arguments, in `folder`.
pub fn command(words: &[String], folder: &Path) -> Result<Command> {
    let (program, arguments) = words.split_first().context("there is no program to run")?;
    let mut command = Command::new(locate(program, folder)?);
    command.args(arguments).current_dir(folder).stdin(Stdio::null());
    pipe_cache::keep_users_umask(&mut command);
    Ok(command)
}

/// Starts `command` with `spawn`, runs it to its end, and calls `on_line` for each line it prints.
///
/// The program runs in a [`ProcessGroup`], so all that it starts is killed when this process ends.
/// That happens at once if the program fails, or if a child keeps its output open past [`LINGER`].
pub(crate) fn supervise(
    mut command: Command,
    spawn: impl FnOnce(&mut Command) -> Result<Child>,
    on_line: impl Fn(&str) + Send,
) -> Result<()> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_owned();
    let (reader, writer) = std::io::pipe()?;
    let idle_group = IDLE_GROUPS.lock().pop();
    let group = idle_group.map_or_else(ProcessGroup::new, Ok)?;
    command.process_group(group.leader.id() as i32).stdout(writer.try_clone()?).stderr(writer);
    let mut child =
        spawn(&mut command).with_context(|| format!("cannot start {}", name.display()))?;
    // The command holds the pipe's writing end, and so would keep the output from ever ending.
    drop(command);
    let (status, last_lines) = std::thread::scope(|scope| {
        let (sender, output_ended) = channel();
        scope.spawn(move || sender.send(read_lines(reader, on_line)));
        let status = child.wait();
        let last_lines = output_ended.recv_timeout(LINGER).ok();
        if last_lines.is_some() && status.as_ref().is_ok_and(ExitStatus::success) {
            IDLE_GROUPS.lock().push(group);
        } else {
            // This kills whatever the program left running, and so ends the output.
            drop(group);
        }
        (status, last_lines.unwrap_or_else(|| output_ended.recv().expect("reading does not panic")))
    });
    let status = status?;
    ensure!(status.success(), "{} failed ({status}){}", name.display(), last_lines?.concat());
    Ok(())
}

/// Runs `command` to its end, with this process's input and outputs.
pub(crate) fn run_in_foreground(mut command: Command) -> Result<()> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_owned();
    // Ctrl-C is for the program, whose debugger may go on after it.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let child = command.stdin(Stdio::inherit()).spawn();
    // The command may hold descriptors that must close when the program ends.
    drop(command);
    let status = child.with_context(|| format!("cannot start {}", name.display()))?.wait()?;
    ensure!(status.success(), "{} failed ({status})", name.display());
    Ok(())
}

/// Calls `on_line` for each line of `output`. Returns the last lines, each indented and after a
/// line break, to be appended to an error.
fn read_lines(output: impl Read, on_line: impl Fn(&str)) -> Result<Vec<String>> {
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    let mut last_lines = Vec::new();
    while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        let line = String::from_utf8_lossy(&bytes);
        // A progress bar redraws its line after each carriage return, and only the last counts.
        let line = line.trim_end().rsplit('\r').next().unwrap_or_default();
        on_line(line);
        last_lines.drain(..last_lines.len().saturating_sub(ERROR_LINES - 1));
        last_lines.push(format!("\n  {line}"));
        bytes.clear();
    }
    Ok(last_lines)
}

/// A process group that cannot outlive this process.
///
/// Its leader is a shell that waits for its input to close, and then kills the whole group. The
/// input closes when this value is dropped, or when this process ends. That includes `kill -9`,
/// which no signal handler would see.
struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    fn new() -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' HUP INT TERM; read line; kill -KILL 0"]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { leader: shell.spawn().context("cannot start /bin/sh")? })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // `wait` closes the leader's input first.
        self.leader.wait().ok();
    }
}
