//! The `pipe` program: it parses the command line, calls the engine, and prints what comes back.

mod args;
mod commands;
mod events;
#[cfg(test)]
mod every_parameter;
mod failure;
mod interrupt;
mod past_runs;
mod progress;
mod registry;
mod terminal;
mod time_left;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use args::Command;
use failure::Failure;
use registry::registry;

/// Stages work through their data batch by batch. The system's allocator would return each batch's
/// memory to the kernel, only to fault it in again for the next. mimalloc keeps it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn run_command(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(args) => commands::run::run(&args),
        Command::Plan(args) => commands::plan::plan(&args),
        Command::Debug(args) => commands::debug::debug(&args),
        Command::Check(experiment) => commands::plan::check(&experiment),
        Command::Graph(args) => commands::graph::graph(&args),
        Command::Show(args) => commands::show::show(&args),
        Command::Export(args) => commands::export::export(&args),
        Command::Inspect(args) => commands::inspect::inspect(&args),
        Command::Runs(args) => commands::runs::runs(&args),
        Command::Diff(args) => commands::diff::diff(&args),
        Command::Init { list: true, .. } => commands::init::list(),
        Command::Init { name, .. } => commands::init::init(&name),
        Command::Doctor(cache) => commands::doctor::doctor(&cache),
        Command::Job { key, patience_s, cache } => {
            let patience = Duration::try_from_secs_f64(patience_s).unwrap_or_default();
            let store = cache.store()?.for_a_run();
            Ok(pipe_engine::serve_job(key, &store, &registry(), patience)?)
        }
        Command::Stages { markdown: true, .. } => commands::stages::markdown(),
        Command::Stages { kind, .. } => commands::stages::stages(kind.as_deref()),
        Command::Schema => Ok(terminal::print_json(&registry().schema())?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "pipe", &mut script);
            Ok(terminal::print_bytes(&script)?)
        }
        Command::Cache { upkeep, cache } => commands::cache::cache(&cache.store()?, &upkeep),
    }
}

fn main() -> ExitCode {
    match run_command(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Mistakes(diagnostics)) => {
            terminal::log_diagnostics(&diagnostics);
            ExitCode::from(2)
        }
        Err(Failure::AlreadyReported) => ExitCode::FAILURE,
        Err(Failure::Other(error)) => {
            terminal::log(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
