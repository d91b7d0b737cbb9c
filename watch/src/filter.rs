//! The seccomp filter, and the descriptor on which its stopped calls arrive. See
//! `seccomp_unotify(2)`.
//!
//! A *stopped* call is a system call that the kernel holds up until the [`Listener`] has answered.

#![expect(unsafe_code, reason = "no maintained crate wraps these calls without a C library")]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter};

use crate::calls::{ARCHITECTURE, stopped_numbers};

/// The flag, new in Linux 6.6, that has the program and the listener wake each other on the same
/// CPU. It halves the cost of a stopped call.
const SYNC_WAKE_UP: u64 = 1;

/// The answer to a stopped call.
pub enum Verdict {
    /// The kernel carries the call out as usual.
    Continue,
    /// The call fails with this `errno`.
    Fail(i32),
}

/// The descriptor on which the kernel delivers the calls that one filter has stopped.
pub struct Listener(OwnedFd);

/// Turns the negative result of a failed system call into the error in `errno`.
fn check_errno(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Builds the filter. It stops three kinds of call:
///
/// - those that [`stopped_numbers`] lists, which are mostly the calls that take a path;
/// - `sigaction` for `SIGCHLD`, whose handler needs a flag, as [`crate::signals`] explains;
/// - every call of another architecture than this build's, whose numbers mean other calls.
///
/// Classic BPF has one register, and jumps only forwards by a count of statements. The program is:
///
/// ```text
/// load the architecture;    if it is another, go to STOP
/// load the call's number;   for each listed number: if equal, go to STOP
/// if it is not sigaction, go to ALLOW
/// load the signal;          if it is SIGCHLD, go to STOP
/// ALLOW
/// STOP
/// ```
fn program() -> Vec<sock_filter> {
    let statement = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset: usize| statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32);
    // Compares the register with `value`, and skips so many statements in either case.
    let jump = |value: u32, if_equal: usize, otherwise: usize| sock_filter {
        jt: if_equal as u8,
        jf: otherwise as u8,
        ..statement(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value)
    };
    let numbers = stopped_numbers().collect::<Vec<_>>();
    // x86-64 and AArch64 are little-endian, so the load gets the lower half of the first argument.
    let for_sigchld = [
        jump(libc::SYS_rt_sigaction as u32, 0, 2),
        load(offset_of!(seccomp_data, args)),
        jump(libc::SIGCHLD as u32, 1, 0),
    ];
    // Three statements come before the listed numbers: two loads, and the test of the architecture.
    let allow_position = 3 + numbers.len() + for_sigchld.len();
    let stop_position = allow_position + 1;
    // A jump counts from the statement that follows it.
    let skip_to_stop = |jump_position: usize| stop_position - (jump_position + 1);

    let mut program = vec![load(offset_of!(seccomp_data, arch))];
    program.push(jump(ARCHITECTURE, 0, skip_to_stop(program.len())));
    program.push(load(offset_of!(seccomp_data, nr)));
    for number in numbers {
        program.push(jump(number as u32, skip_to_stop(program.len()), 0));
    }
    program.extend(for_sigchld);
    program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
    program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF));
    program
}

impl Listener {
    /// Puts this thread under the filter for good. Another thread must serve the listener.
    pub fn install() -> io::Result<Self> {
        let mut program = program();
        let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        // An unprivileged thread may install a filter only once it can gain no new privileges.
        // SAFETY: this `prctl` takes no pointer.
        check_errno(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }.into())?;
        let install = |flags: libc::c_ulong| {
            // Without `SPEC_ALLOW`, some kernels turn on their mitigation of Spectre v4 for a
            // filtered program, which slows it down.
            let flags = flags
                | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: `program` and its statements outlive the call, which copies them.
            check_errno(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            })
        };
        // With this flag, no signal interrupts a call that the listener has received. Kernels
        // before 5.19 refuse it.
        let descriptor =
            install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
        // SAFETY: the kernel has just made the descriptor, and nothing else owns it.
        let listener = Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) });
        // An older kernel refuses this flag, and is only slower.
        // SAFETY: this `ioctl` takes no pointer.
        unsafe {
            libc::ioctl(descriptor as i32, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Ok(listener)
    }

    /// Gives this thread its own copy of the process's descriptors, without the listener. Only the
    /// other threads can use the listener from then on.
    ///
    /// A child holds copies of its thread's descriptors until it is executed, and that call is
    /// stopped. If this process is killed just then, the kernel fails the call only once the
    /// listener is closed. A child with a copy of the listener would therefore wait for ever, and
    /// keep the cache's locks. Kernels before 5.9 lack this call, and still have that risk.
    pub fn keep_from_children(&self) {
        let descriptor = self.0.as_raw_fd();
        // SAFETY: the call takes no pointer, and the descriptor stays open for the serving thread,
        // which is the one that uses and closes it.
        unsafe {
            libc::syscall(libc::SYS_close_range, descriptor, descriptor, libc::CLOSE_RANGE_UNSHARE)
        };
    }

    /// Waits for the next stopped call. Returns `None` once no process is left under the filter.
    pub fn next(&self) -> Option<seccomp_notif> {
        loop {
            let mut ready =
                libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: `ready` is the one entry that the count promises.
            let polled = unsafe { libc::poll(&mut ready, 1, -1) };
            if polled > 0 && ready.revents & libc::POLLIN != 0 {
                // SAFETY: the struct holds only integers, and the kernel demands that they are 0.
                let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
                // This fails if the caller was killed or interrupted since.
                if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).is_ok() {
                    return Some(call);
                }
            } else if ready.revents & libc::POLLHUP != 0 {
                return None;
            }
        }
    }

    /// Whether the call's thread is still stopped in it.
    pub fn is_waiting(&self, call: &seccomp_notif) -> bool {
        let mut id = call.id;
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).is_ok()
    }

    /// Lets the stopped call go on, or fails it.
    pub fn answer(&self, call: &seccomp_notif, verdict: Verdict) -> io::Result<()> {
        let (error, flags) = match verdict {
            Verdict::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Fail(errno) => (-errno, 0),
        };
        let mut response = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
    }

    /// Makes an `ioctl` on the listener.
    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller passes the type that its request is defined with.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) };
        check_errno(result.into())?;
        Ok(())
    }
}
