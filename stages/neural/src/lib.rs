//! Network stages and their parameters. This crate does not link LibTorch: its stages run in the
//! `pipe-torch` worker, which reads these same structs.

mod df;
mod mlp;
mod training;
mod var_cnn;

use anyhow::{Result, ensure};
use pipe_engine::{Job, Kind, Stage, worker};

pub use df::Df;
pub use mlp::Mlp;
pub use training::{Device, Plateau, Precision, Schedule, Training};
pub use var_cnn::{Convolutions, VarCnn};

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![Kind::of::<VarCnn>(), Kind::of::<Df>(), Kind::of::<Mlp>()]
}

/// Runs `stage` in the worker that stands beside this program.
fn run_in_worker(stage: &impl Stage, job: &Job) -> Result<()> {
    let program = std::env::current_exe()?.with_file_name("pipe-torch");
    ensure!(
        program.exists(),
        "networks need the worker {}; `make build` builds it",
        program.display()
    );
    worker::hand_over(&program, stage, job)
}
