//! Tells which files a program and all its children touch, whatever their language.
//!
//! A seccomp filter stops each system call that names a path. The kernel notifies a thread of this
//! process, which reads the path from the stopped program's memory, tells a [`Watcher`], and lets
//! the call go on. That needs Linux 5.5, and no privilege.
//!
//! `pipe` uses this to learn which files a cached result of a user's program depends on.
//!
//! - An [`Access`] is one path with its [`Use`], such as reading or writing.
//! - The watcher may refuse an access, and the file then seems not to exist. That serves to hide
//!   Python's cached bytecode, so that the source is read. It is no security boundary.
//! - The list of accesses is *incomplete* if some may have gone unseen. The watcher is told why,
//!   since such a list cannot show that a cached result still holds.

mod access;
mod calls;
mod decode;
mod filter;
mod memory;
mod signals;

use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::thread;

pub use access::{Access, Use, Watcher};
use decode::Unobservable;
use filter::{Listener, Verdict};

/// Programs start one at a time, or two that are both starting could hold each other's listener.
/// [`Listener::keep_from_children`] explains why none may hold its own.
static STARTING: Mutex<()> = Mutex::new(());

/// Starts `command` under `watcher`. If the system forbids that, the watcher is told, and the
/// command is started all the same.
///
/// The command must not use `Stdio::piped`, since descriptors that are made while it starts do not
/// reach the caller's thread. A pipe that was made beforehand works.
pub fn spawn(command: &mut Command, watcher: Arc<dyn Watcher>) -> io::Result<Child> {
    // The serving thread starts first, so that it is not under the filter itself. It serves for as
    // long as any of the program's children lives, so nobody joins it.
    let (sender, receiver) = channel::<Listener>();
    let serving_watcher = watcher.clone();
    thread::spawn(move || {
        if let Ok(listener) = receiver.recv() {
            serve(&listener, &*serving_watcher);
        }
    });

    // A filter can never be removed from the thread that installs it, and passes to that thread's
    // children. So a short-lived thread installs it and starts the program. The outer result says
    // whether the filter works, and the inner one whether the program started.
    let spawn_under_filter = || -> io::Result<io::Result<Child>> {
        let _starting = STARTING.lock();
        let listener = Listener::install()?;
        listener.keep_from_children();
        sender.send(listener).map_err(io::Error::other)?;
        // The filter stops this `stat` like any other, which tries it out before the program runs.
        // It fails on a kernel that cannot let a stopped call go on.
        Path::new("/proc/self").metadata()?;
        Ok(command.spawn())
    };
    let joined = thread::scope(|scope| scope.spawn(spawn_under_filter).join());
    match joined.expect("starting a program does not panic") {
        Ok(started) => started,
        Err(error) => {
            watcher.mark_incomplete(format!("this system does not let pipe use seccomp: {error}"));
            command.spawn()
        }
    }
}

/// Answers stopped calls until no process is left under the filter.
fn serve(listener: &Listener, watcher: &dyn Watcher) {
    while let Some(call) = listener.next() {
        if signals::sets_sigchld_handler(&call) {
            // Without `SA_RESTART`, a child's end would interrupt its parent's stopped call.
            // If this fails for lack of permission, so does reading the process's next path, and
            // that is reported.
            signals::add_restart_flag(&call).ok();
        }
        let verdict = match decode::accesses(&call) {
            Ok(accesses) => {
                let is_allowed = accesses.into_iter().all(|access| watcher.allows(access));
                if is_allowed { Verdict::Continue } else { Verdict::Fail(libc::ENOENT) }
            }
            // The program takes the kernel to lack `io_uring`, and uses calls that can be watched.
            Err(Unobservable::IoUring) => Verdict::Fail(libc::ENOSYS),
            Err(Unobservable::Because(reason)) => {
                // A process that was killed meanwhile cannot be read, and touches nothing.
                if listener.is_waiting(&call) {
                    watcher.mark_incomplete(reason);
                }
                Verdict::Continue
            }
        };
        // Before Linux 5.5, `Continue` is refused. The call must then fail, or it would hang.
        if listener.answer(&call, verdict).is_err() && listener.is_waiting(&call) {
            listener.answer(&call, Verdict::Fail(libc::ENOSYS)).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Collects what a program's descriptors refer to just before it is executed.
    #[derive(Default)]
    struct Descriptors(Mutex<Vec<String>>);

    impl Watcher for Descriptors {
        fn allows(&self, access: Access) -> bool {
            if access.usage == Use::Execute {
                let entries = std::fs::read_dir(format!("/proc/{}/fd", access.thread)).unwrap();
                let targets = entries.map(|entry| entry.unwrap().path().read_link().unwrap());
                self.0.lock().unwrap().extend(targets.map(|target| target.display().to_string()));
            }
            true
        }

        fn mark_incomplete(&self, reason: String) {
            panic!("{reason}");
        }
    }

    #[test]
    fn a_program_that_is_starting_does_not_hold_the_listener_that_it_waits_for() {
        let watcher = Arc::new(Descriptors::default());
        let mut child = spawn(&mut Command::new("/bin/true"), watcher.clone()).unwrap();
        assert!(child.wait().unwrap().success());
        let targets = watcher.0.lock().unwrap();
        assert!(!targets.is_empty());
        assert!(!targets.iter().any(|target| target.contains("seccomp")), "{targets:?}");
    }
}
