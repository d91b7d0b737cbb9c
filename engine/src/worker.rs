//! Hands one node to a worker: a second program, which links what `pipe` itself does not.
//!
//! The worker reads one line of JSON, the request. It answers with a line for each event and a last
//! one for the result. `pipe` keeps the worker's input open for as long as it lives, and the worker
//! exits when that input closes.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::panic::catch_panic;
use crate::{Event, Job, Recipe, Registry, Stage, machine};

/// How many of a crashed worker's last lines the error shows.
const ERROR_LINES: usize = 10;

/// The parts of a [`Job`] that a worker needs, and the stage's parameters.
#[derive(Serialize, Deserialize)]
struct WorkerRequest {
    recipe: Recipe,
    reused: Option<PathBuf>,
    code: String,
    params: Value,
    out: PathBuf,
    #[serde(rename = "kept")]
    checkpoint_folder: PathBuf,
}

/// One line of a worker's output. Any other line, such as a library's warning, is kept for the
/// error in case the worker crashes.
#[derive(Serialize, Deserialize)]
enum WorkerReply {
    Event(Event),
    Finished(Result<(), String>),
}

/// Runs `stage` in the program of `command`, which must call [`serve`].
pub fn hand_over<S: Stage>(mut command: Command, stage: &S, job: &Job) -> Result<()> {
    let request = serde_json::to_string(&WorkerRequest {
        recipe: job.recipe.clone(),
        reused: job.reused.map(Path::to_owned),
        code: job.code.to_owned(),
        params: serde_json::to_value(stage)?,
        out: job.out.to_owned(),
        checkpoint_folder: job.checkpoint_folder.to_owned(),
    })?;
    let (replies, output) = std::io::pipe()?;
    let program = PathBuf::from(command.get_program());
    job.lend_gpus(&mut command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(output.try_clone()?)
        .stderr(output)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    // The command holds the pipe's writing end, and so would keep the replies from ever ending.
    drop(command);
    let mut worker_input = child.stdin.take().expect("its input is piped");
    // If the worker is dead already, what it printed says more than a broken pipe does.
    writeln!(worker_input, "{request}").ok();

    let mut result = None;
    let mut other_lines = Vec::new();
    for line in BufReader::new(replies).split(b'\n') {
        let line = line?;
        match serde_json::from_slice(&line) {
            Ok(WorkerReply::Event(event)) => (job.listener)(event),
            Ok(WorkerReply::Finished(finished)) => result = Some(finished),
            Err(_) => other_lines.push(String::from_utf8_lossy(&line).into_owned()),
        }
    }
    let status = child.wait()?;
    match result {
        Some(result) => result.map_err(|message| anyhow!(message)),
        None => {
            let last = other_lines[other_lines.len().saturating_sub(ERROR_LINES)..].join("\n");
            bail!("{} stopped ({status})\n{last}", program.display())
        }
    }
}

/// Serves one request, as the `main` of a worker.
///
/// `code_of` gives the digest of the worker's code for a kind, which must be the one in the node's
/// key. `run` is called with the node's kind and parameters.
pub fn serve<'a>(
    code_of: impl Fn(&str) -> &'a str,
    run: impl FnOnce(&str, Value, &Job) -> Result<()>,
) -> ExitCode {
    let reply = |reply: WorkerReply| {
        let line = serde_json::to_string(&reply).expect("a reply is plain data");
        // A worker whose run is gone exits when its input closes, so a failed write is ignored.
        writeln!(std::io::stdout(), "{line}").ok();
    };
    let result = receive().and_then(|request| {
        let code = code_of(&request.recipe.kind);
        ensure!(
            request.code == code,
            "the worker was built from other code than pipe; build the two together"
        );
        let job = Job {
            out: &request.out,
            checkpoint_folder: &request.checkpoint_folder,
            folder: Path::new("."),
            gpus: &machine().gpus,
            code,
            recipe: &request.recipe,
            inputs: &[],
            reused: request.reused.as_deref(),
            runner: &Registry::default(),
            recorder: None,
            debugging: None,
            listener: &|event| reply(WorkerReply::Event(event)),
        };
        catch_panic(|| run(&request.recipe.kind, request.params, &job))
    });
    let status = ExitCode::from(u8::from(result.is_err()));
    reply(WorkerReply::Finished(result.map_err(|error| format!("{error:#}"))));
    status
}

/// Reads the request, and starts the thread that ends this process when its input closes.
fn receive() -> Result<WorkerRequest> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let request = serde_json::from_str(&line).context("this program is started by `pipe run`")?;
    // The input closes when the run ends, even by `kill -9`.
    std::thread::spawn(|| {
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
        std::process::exit(1);
    });
    Ok(request)
}
