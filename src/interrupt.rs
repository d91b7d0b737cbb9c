//! What a run says on Ctrl-C.

use std::io;

use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::args::Executor;
use crate::terminal;

const HOW_TO_RESUME: &str = "The finished nodes are cached, and networks have a checkpoint of \
    their last epoch. The same command goes on from there.";

/// On Ctrl-C, calls `clear_display` and says how to resume. A local run then ends as the signal
/// would have ended it. With Slurm, the engine ends the run once it has cancelled the jobs.
pub fn explain_ctrl_c(
    executor: Executor,
    clear_display: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    if is_ctrl_c_ignored() {
        return Ok(());
    }
    let mut signals = Signals::new([SIGINT])?;
    std::thread::spawn(move || {
        signals.forever().next();
        clear_display();
        match executor {
            Executor::Local => {
                terminal::log(&format!("Interrupted. {HOW_TO_RESUME}"));
                emulate_default_handler(SIGINT).ok();
            }
            Executor::Slurm => {
                terminal::log(&format!("Interrupted, and cancelling the jobs. {HOW_TO_RESUME}"));
            }
        }
    });
    Ok(())
}

/// Whether this process was started with Ctrl-C ignored, as a script's background jobs are. A
/// handler would undo that.
fn is_ctrl_c_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & (1 << (SIGINT - 1)) != 0)
}
