//! The `command` stage: its parameters, and the environment in which its program runs.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use pipe_data::AllowedChanges;
use pipe_engine::{
    AnyInput, Invalid, Job, Probe, ReadTracking, ResourceNeeds, Stage, StageProperties, Threads,
    UserPath, program,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::output::{Files, Output};

/// Runs your own program, in the manifest's folder. It reads each input in `$PIPE_IN_NAME` and its
/// parameters in `$PIPE_PARAMS`, and writes into the empty folder `$PIPE_OUT`. What it saves in
/// `$PIPE_CHECKPOINTS` is still there if it is killed and run again. It runs again when a file that
/// it read has changed, or the version of a Python package that it imported.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Command {
    /// The program and its arguments.
    run: Vec<String>,
    /// The stages whose outputs the program reads, each under a name of your choice.
    #[serde(default)]
    inputs: BTreeMap<String, AnyInput>,
    /// Whether each input brings all nodes of its stage. The input is then a folder for each node,
    /// and `index.json` with their labels.
    #[serde(default)]
    gather: bool,
    /// Values that the program is given as JSON, in `$PIPE_PARAMS`.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    /// What the program writes.
    #[serde_inline_default(Output::Files)]
    output: Output,
    /// Whether a defense leaves real cells out on purpose. Otherwise that is an error.
    #[serde(default)]
    #[schemars(extend("x-added" = [false, true]))]
    drops_cells: bool,
    /// Whether a defense sends real cells earlier than they were on purpose. Otherwise that is an
    /// error.
    #[serde(default)]
    #[schemars(extend("x-added" = [false, true]))]
    reorders_cells: bool,
    /// Files or folders that the program reads where pipe cannot see that: in a container, through
    /// a daemon, or on a system that forbids watching a program.
    #[serde(default)]
    files: Vec<UserPath>,
    /// Whether pipe watches what the program reads. Otherwise the program runs every time, unless
    /// `files` lists all that it reads.
    #[serde_inline_default(true)]
    #[schemars(extend("x-resource" = true))]
    record_reads: bool,
    /// The environment variables that the program's output depends on.
    #[serde(default)]
    env: Vec<String>,
    /// A command such as `["Rscript", "--version"]`. The program runs again when what this command
    /// prints has changed.
    #[serde(default)]
    version: Vec<String>,
    /// Whether the program draws random numbers, and so is given `$PIPE_SEED`.
    #[serde(default)]
    random: bool,
    /// The seed in `$PIPE_SEED`, if `random` is set. By default it is the variable `seed`.
    #[schemars(extend("x-if" = "random"))]
    seed: Option<u64>,
    /// Whether a cached result will do. Otherwise the program runs every time.
    #[serde_inline_default(true)]
    cache: bool,
    /// The number of cores to keep free for the program.
    #[schemars(range(min = 1, max = 4096), extend("x-resource" = true))]
    threads: Option<usize>,
    /// The memory to keep free for the program. By default it is three times the size of its
    /// inputs.
    #[schemars(range(min = 0, max = 1e6), extend("x-resource" = true))]
    memory_gb: Option<f64>,
    /// The number of GPUs that the program has to itself, through `CUDA_VISIBLE_DEVICES`, as far as
    /// the machine has any.
    #[serde(default)]
    #[schemars(range(max = 64), extend("x-resource" = true))]
    gpus: usize,
}

impl Stage for Command {
    const KIND: &str = "command";
    type Output = Files;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.run.is_empty(), "run", "`run` needs a program")?;
        let is_word = |name: &String| {
            name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
        };
        Invalid::unless(
            self.inputs.keys().all(is_word)
                && self.inputs.keys().map(|name| input_variable(name)).all_unique(),
            "inputs",
            "inputs' names hold only letters, digits, `-` and `_`, and differ in more than case",
        )?;
        Probe::validate_variables(&self.env)?;
        for (key, is_set) in
            [("drops_cells", self.drops_cells), ("reorders_cells", self.reorders_cells)]
        {
            let message = format!("`{key}` needs `output = \"traces\"`");
            Invalid::unless(!is_set || self.output == Output::Traces, key, &message)?;
        }
        Invalid::unless(self.random == self.seed.is_some(), "seed", "`seed` needs `random = true`")
    }

    fn properties(&self) -> StageProperties {
        let reading = ReadTracking {
            param: "run",
            arguments: self.possible_paths(),
            is_watched: self.record_reads,
            python: None,
        };
        StageProperties {
            needs: self.resource_needs(),
            output: self.output.artifact_name(),
            gathers: self.gather,
            probes: self.probes(),
            cacheable: self.cache,
            reading: Some(reading),
            ..StageProperties::of::<Self>()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut command = program::command(&self.run, job.folder())?;
        // If pipe itself runs as a `command`, it must not pass on its own inputs and seed.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PIPE_IN_") || name == "PIPE_SEED" {
                command.env_remove(name);
            }
        }
        let mut scratch = Scratch { job, root: None };
        for (name, input) in &self.inputs {
            let variable = input_variable(name);
            match input {
                AnyInput::One(folder) => command.env(variable, folder),
                AnyInput::All(nodes) => {
                    let folder = scratch.new_folder(&variable)?;
                    link_nodes(&folder, nodes)?;
                    command.env(variable, folder)
                }
            };
        }
        // Plain files go straight into the job's output. Anything else is checked first.
        let out = match self.output {
            Output::Files => job.out().to_owned(),
            _ => scratch.new_folder("out")?,
        };
        command.env("PIPE_OUT", &out).env("PIPE_PARAMS", json!(self.params).to_string());
        let checkpoints = std::path::absolute(job.scratch()?.join("program"))?;
        fs_err::create_dir_all(&checkpoints)?;
        command.env("PIPE_CHECKPOINTS", checkpoints);
        if let Some(seed) = self.seed {
            command.env("PIPE_SEED", seed.to_string());
        }
        job.lend_gpus(&mut command);
        job.supervise(command)?;
        let Self { drops_cells, reorders_cells, .. } = *self;
        self.output.store(&out, AllowedChanges { drops_cells, reorders_cells }, job)
    }
}

impl Command {
    fn resource_needs(&self) -> ResourceNeeds {
        let mut needs = ResourceNeeds { gpus: self.gpus, ..ResourceNeeds::default() };
        needs.threads = self.threads.map_or(Threads::Single, Threads::Exclusive);
        if let Some(gigabytes) = self.memory_gb {
            needs.memory = (gigabytes * 1e9) as u64;
            needs.max_memory = needs.memory;
        }
        needs
    }

    /// What the output depends on beside the parameters, the inputs and the files that are read.
    fn probes(&self) -> Vec<Probe> {
        let mut probes = vec![Probe::Program(self.run[0].clone())];
        probes.extend(self.env.iter().cloned().map(Probe::Variable));
        if !self.version.is_empty() {
            probes.push(Probe::Printed(self.version.clone()));
        }
        probes
    }

    /// The words of the command line that may name files: each argument, and the value of each one
    /// that has the form `--option=value`.
    fn possible_paths(&self) -> Vec<String> {
        let mut words = Vec::new();
        for argument in &self.run[1..] {
            words.push(argument.clone());
            if let Some((_, value)) = argument.split_once('=') {
                words.push(value.to_owned());
            }
        }
        words
    }
}

/// Temporary folders, which are removed when this is dropped. Nothing is created until one is
/// needed.
struct Scratch<'a> {
    job: &'a Job<'a>,
    /// The folder that holds them all, once there is one.
    root: Option<TempDir>,
}

impl Scratch<'_> {
    fn new_folder(&mut self, name: &str) -> Result<PathBuf> {
        let root = match &self.root {
            Some(root) => root,
            None => self.root.insert(tempfile::tempdir_in(self.job.scratch()?)?),
        };
        let folder = root.path().join(name);
        fs_err::create_dir(&folder)?;
        Ok(folder)
    }
}

/// The name of the environment variable that holds the folder of the input with this name.
fn input_variable(input: &str) -> String {
    format!("PIPE_IN_{}", input.to_ascii_uppercase().replace('-', "_"))
}

/// Links the output of each of `nodes` into `folder`, under names that sort as the nodes do, and
/// lists their labels in `index.json`.
fn link_nodes(folder: &Path, nodes: &[(impl Serialize, PathBuf)]) -> Result<()> {
    let digits = nodes.len().to_string().len();
    let mut index = Vec::new();
    for (position, (axes, output)) in nodes.iter().enumerate() {
        let name = format!("{position:0digits$}");
        symlink(output, folder.join(&name))?;
        index.push(json!({ "folder": name, "axes": axes }));
    }
    Ok(fs_err::write(folder.join("index.json"), serde_json::to_vec_pretty(&index)?)?)
}
