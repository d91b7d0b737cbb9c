//! What every Python stage has in common: its parameters, its properties, and starting Python.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::{Value, json};

use super::channel::{Channel, Stopped, inherit};
use super::check::Signature;
use super::package;
use crate::{Invalid, Job, Probe, ReadTracking, StageProperties, UserPath};

/// The memory that is set aside for an interpreter and its packages.
const INTERPRETER_BYTES: u64 = 512 << 20;

/// The variables by which numerical libraries learn how many threads to start.
const THREAD_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

/// The parameters that every Python stage has.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PythonOptions {
    /// The keyword arguments that your function or class is called with.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    /// The environment variables that your code's result depends on.
    #[serde(default)]
    env: Vec<String>,
    /// All the files that your code reads, for a system on which pipe cannot watch that.
    #[serde(default)]
    files: Vec<UserPath>,
    /// Whether pipe watches what your code reads and imports. Otherwise the stage runs every time,
    /// unless `files` lists all of that.
    #[serde_inline_default(true)]
    #[schemars(extend("x-resource" = true))]
    record_reads: bool,
}

/// How a stage calls the user's function or class.
pub struct PythonCall<'a> {
    /// The module of `pipe_privacy` whose `serve(target, params, channel)` answers the stage.
    pub module: &'static str,
    /// The name of the stage's parameter that holds the target.
    pub key: &'static str,
    /// The target, as `FILE.py:NAME` or `package.module:NAME`.
    pub target: &'a str,
    /// The names of the positional arguments that the target is given before its `params`.
    pub arguments: &'static [&'static str],
    /// The stage's common parameters.
    pub options: &'a PythonOptions,
}

impl PythonCall<'_> {
    /// Checks what can be checked without Python.
    pub fn validate(&self) -> Result<(), Invalid> {
        let parts = self.target.rsplit_once(':');
        let is_whole = parts.is_some_and(|(place, name)| !place.is_empty() && !name.is_empty());
        let message = format!("`{}` must be FILE.py:NAME or package.module:NAME", self.key);
        Invalid::unless(is_whole, self.key, &message)?;
        Probe::validate_variables(&self.options.env)
    }

    /// Adds to a stage's `properties` what running Python brings: the node is checked before the
    /// run, is never taken for a quick one, and is computed again when what it read has changed.
    pub fn properties(&self, mut properties: StageProperties) -> StageProperties {
        properties.probes.push(Probe::PythonPackage(self.module));
        properties.probes.extend(self.options.env.iter().cloned().map(Probe::Variable));
        properties.quick = false;
        properties.needs.memory += INTERPRETER_BYTES;
        let place = self.target.rsplit_once(':').map_or("", |(place, _)| place);
        properties.reading = Some(ReadTracking {
            param: self.key,
            arguments: Vec::from_iter(place.ends_with(".py").then(|| place.to_owned())),
            is_watched: self.options.record_reads,
            python: Some(Signature {
                module: self.module,
                target: self.target.to_owned(),
                arguments: self.arguments,
                keywords: self.options.params.keys().cloned().collect(),
            }),
        });
        properties
    }

    /// Starts Python, and calls `work` with a channel to each of that many `processes`. Python
    /// ends when the channels are dropped. `configure` may change the command before it starts.
    ///
    /// The target is loaded once, and the process then forks. A library's threads do not survive
    /// that, so several processes need [`use_one_thread`].
    pub fn run<T>(
        &self,
        job: &Job,
        processes: usize,
        configure: impl FnOnce(&mut Command),
        work: impl FnOnce(Vec<Channel>) -> Result<T>,
    ) -> Result<T> {
        let unpacked = tempfile::tempdir_in(job.scratch()?)?;
        let order = json!({
            "module": self.module,
            "target": self.target,
            "params": self.options.params,
            "is_debugged": job.debugging().is_some(),
        });
        let mut command = package::command(unpacked.path(), "serve", &order, job.folder())?;
        let mut channels = Vec::new();
        for _ in 0..processes {
            let (ours, theirs) = UnixStream::pair()?;
            channels.push(Channel::from(ours));
            let descriptor = inherit(&mut command, theirs.into());
            command.arg(descriptor.to_string());
        }
        job.lend_gpus(&mut command);
        configure(&mut command);

        let (worked, ended) = std::thread::scope(|scope| {
            let python = scope.spawn(|| job.supervise(command));
            // The first message says that the target was loaded, or why it was not.
            let loaded = channels[0].receive();
            let worked = loaded.and_then(move |_| work(channels));
            (worked, python.join().expect("supervising does not panic"))
        });
        // Python reports the user's exceptions on a channel, and then ends well. So if it has
        // failed, it crashed, and the work knows only at which sample.
        match (ended, worked) {
            (Ok(()), worked) => worked,
            (Err(crash), Ok(_)) => Err(crash),
            (Err(crash), Err(error)) => match error.downcast() {
                Ok(Stopped { at: Some(sample) }) => Err(crash.context(sample)),
                _ => Err(crash),
            },
        }
    }
}

/// Keeps the numerical libraries in the program of `command` from starting threads.
pub fn use_one_thread(command: &mut Command) {
    command.envs(THREAD_VARIABLES.map(|name| (name, "1")));
}
