//! Networks and their training loop. This is the only crate that uses tch.
//!
//! The one loop, in `train`, is given three parts, each of which can change alone:
//!
//! - a *network* (`network`), which has the layers. Those that are built in are in `networks`;
//! - an *objective* (`objective`), which has the loss, the output activation and the validation
//!   score;
//! - a *training plan* (`plan`), which has the optimiser, the schedule, clipping, and which epoch's
//!   weights are kept.
//!
//! A network may use any operation of LibTorch. Its convolutions may also be described as a
//! `trunk`, which on an x86 CPU is computed by the faster code in `packed`.

mod attention;
#[cfg(target_arch = "x86_64")]
mod autograd;
mod hardware;
mod inputs;
mod kernel;
mod layers;
mod network;
mod networks;
mod objective;
mod optimizer;
#[cfg(test)]
mod oracle;
#[cfg(target_arch = "x86_64")]
mod packed;
mod parameters;
mod pass;
mod plan;
mod shim;
#[cfg(target_arch = "x86_64")]
mod simd;
mod train;
mod trunk;
mod trunk_forward;
mod window;

use std::process::ExitCode;

use anyhow::{Context, Result};
use pipe_engine::{Job, worker};
use pipe_neural::{Device, Precision};
use serde_json::Value;

use hardware::Hardware;
use train::Trainable;

/// How the worker runs the nodes of one kind.
struct Runner {
    kind: &'static str,
    run: fn(Value, &Job) -> Result<()>,
}

fn runner<N: Trainable>() -> Runner {
    Runner { kind: N::KIND, run: |params, job| serde_json::from_value::<N>(params)?.run_node(job) }
}

/// The `main` of the worker. `digests` lists the digest of each network's code.
pub fn serve(digests: &str) -> ExitCode {
    // A LibTorch without CUDA is a fault only once a training asks for the GPU.
    shim::load_cuda().ok();
    if std::env::args_os().nth(1).is_some_and(|flag| flag == "--describe") {
        return describe(digests);
    }
    let code_of = |kind: &str| pipe_neural::code_of(kind, digests);
    worker::serve(code_of, |kind, params, job| {
        let runners = pipe_neural::for_each_network!(runner);
        let runner = runners.iter().find(|runner| runner.kind == kind);
        let runner = runner.with_context(|| format!("this worker does not know {kind}"))?;
        (runner.run)(params, job)
    })
}

/// Prints what a training would run on, one fact on each line, for `pipe doctor`.
fn describe(digests: &str) -> ExitCode {
    println!("code {digests}");
    match Hardware::choose(Device::Auto, Precision::Auto) {
        Ok(hardware) => {
            for (name, value) in hardware.facts() {
                println!("{name} {value}");
            }
        }
        Err(error) => println!("fault {}", format!("{error:#}").replace('\n', " ")),
    }
    ExitCode::SUCCESS
}
