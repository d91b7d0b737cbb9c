//! What the user can type.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};
use pipe_engine::{
    Diagnostics, Digest, Manifest, Options, Overrides, Plan, Selection, Store, machine,
};

const DEFAULT_CACHE: &str = ".pipe";

/// Measures how much a privacy tool leaks.
#[derive(Parser)]
#[command(name = "pipe", version)]
pub enum Command {
    /// Compute what the cache lacks of an experiment, and publish its results
    Run(Run),
    /// Show what a run would compute, and why
    Plan(Run),
    /// Compute one node in the foreground, where `breakpoint()` and `print` work
    Debug(Debug),
    /// Check a manifest without running it
    Check(Experiment),
    /// Draw an experiment's graph
    Graph(Graph),
    /// Show the nodes of one stage: their parameters, logs and files
    Show(Show),
    /// Write one stage's traces, features, predictions or weights for other tools
    Export(Export),
    /// Describe a set of traces or a query log, and show how to load it
    Inspect(Inspect),
    /// List past runs, the latest first
    Runs(Runs),
    /// Compare two runs' parameters and results
    Diff(Diff),
    /// Write a shipped experiment into pipelines/, with all that it includes
    Init {
        /// Such as var-cnn/table-1
        #[arg(default_value = "openworld")]
        name: String,
        /// Only list the experiments
        #[arg(long)]
        list: bool,
    },
    /// Check LibTorch, the devices and the cache, and say how to mend any fault
    Doctor(Cache),
    /// Compute one node, as a Slurm job
    #[command(hide = true)]
    Job {
        key: Digest,
        #[arg(long)]
        patience_s: f64,
        #[command(flatten)]
        cache: Cache,
    },
    /// List the kinds of stage, or describe one
    Stages {
        /// A kind, such as defense.tamaraw
        kind: Option<String>,
        /// Describe them all, as a page of Markdown
        #[arg(long, conflicts_with = "kind")]
        markdown: bool,
    },
    /// Print the JSON Schema of manifests, for an editor
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Measure, check or shrink the cache
    Cache {
        #[command(subcommand)]
        upkeep: Upkeep,
        #[command(flatten)]
        cache: Cache,
    },
}

/// A manifest, with changes.
#[derive(Args)]
pub struct Experiment {
    /// The experiment's TOML file
    pub manifest: PathBuf,
    /// The stages to obtain [default: the reports, or else all]
    #[arg(value_name = "STAGE")]
    pub stages: Vec<String>,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args, Clone)]
struct Changes {
    /// Set a variable, or a parameter as STAGE[.LABEL].PARAM=VALUE
    #[arg(long, value_name = "VAR=VALUE")]
    pub set: Vec<String>,
    /// Give a variable several values
    #[arg(long, value_name = "VAR=A,B")]
    pub sweep: Vec<String>,
    /// Keep only these labels of an axis
    #[arg(long, value_name = "AXIS=LABEL")]
    pub only: Vec<String>,
    /// A file whose [slurm] table goes over the manifest's
    #[arg(long, value_name = "FILE", env = "PIPE_PROFILE")]
    profile: Option<PathBuf>,
}

impl Changes {
    /// `reuse` has what the command line says of cached results.
    fn plan(
        &self,
        manifest: &Path,
        stages: &[String],
        reuse: Selection,
    ) -> Result<Plan, Diagnostics> {
        let (set, sweep, profile) = (self.set.clone(), self.sweep.clone(), self.profile.clone());
        let overrides = Overrides { set, sweep, profile };
        let selection = Selection {
            stages: stages.to_vec(),
            default_kind: pipe_report::KIND,
            only: self.only.clone(),
            ..reuse
        };
        Plan::new(Manifest::read(manifest, &overrides)?, &crate::registry(), &selection)
    }
}

impl Experiment {
    /// The words of a command line that change the manifest as this one does, without `--only`.
    pub fn overrides_as_words(&self) -> Vec<String> {
        let Changes { set, sweep, .. } = &self.changes;
        let mut words = Vec::new();
        for (flag, values) in [("--set", set), ("--sweep", sweep)] {
            words.extend(values.iter().flat_map(|value| [flag.to_owned(), value.clone()]));
        }
        words
    }

    pub fn plan(&self) -> Result<Plan, Diagnostics> {
        self.changes.plan(&self.manifest, &self.stages, Selection::default())
    }
}

#[derive(Args)]
struct OldCode {
    /// Reuse results that differ only in code, be it pipe's or your scripts'. With =STAGE,STAGE,
    /// only for those stages
    #[arg(long, value_name = "STAGE", value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true)]
    accept_old_code: Option<Vec<String>>,
}

impl OldCode {
    fn selection(&self) -> Selection {
        Selection { accept_old_code: self.accept_old_code.clone(), ..Selection::default() }
    }
}

#[derive(Args)]
pub struct Cache {
    /// The cache's folder
    #[arg(long, value_name = "DIR", env = "PIPE_CACHE", default_value = DEFAULT_CACHE, global = true)]
    cache: PathBuf,
}

impl Cache {
    /// The words of a command line that name this cache. The default one needs none.
    pub fn as_words(&self) -> Vec<String> {
        if self.cache == Path::new(DEFAULT_CACHE) {
            return Vec::new();
        }
        vec!["--cache".to_owned(), self.cache.display().to_string()]
    }

    pub fn store(&self) -> anyhow::Result<Store> {
        Store::at(&self.cache)
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub experiment: Experiment,
    #[command(flatten)]
    pub cache: Cache,
    /// Compute this stage even where it is cached, and say whether its bytes changed
    #[arg(long, value_name = "STAGE")]
    force: Vec<String>,
    #[command(flatten)]
    old_code: OldCode,
    /// How many nodes may run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Where nodes are computed
    #[arg(long, default_value = "local", env = "PIPE_EXECUTOR")]
    pub executor: Executor,
    /// Write the results here, instead of under results/
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
    /// Print events for the Python package instead of a table
    #[arg(long, hide = true, conflicts_with = "json")]
    pub events: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Executor {
    /// On this machine
    Local,
    /// As jobs, but for the small ones
    Slurm,
}

impl Run {
    pub fn plan(&self) -> Result<Plan, Diagnostics> {
        let Experiment { manifest, stages, changes } = &self.experiment;
        let reuse = Selection { force: self.force.clone(), ..self.old_code.selection() };
        changes.plan(manifest, stages, reuse)
    }

    pub fn options(&self) -> Options {
        let jobs = self.jobs.map_or(machine().cores, usize::from);
        Options { jobs, read: pipe_report::READ }
    }
}

#[derive(Args)]
pub struct Graph {
    #[command(flatten)]
    pub experiment: Experiment,
    /// The language to write
    #[arg(long, default_value = "mermaid")]
    pub format: GraphFormat,
    /// Draw each node, instead of each stage
    #[arg(long)]
    pub nodes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Mermaid,
    Dot,
}

/// The nodes of one stage.
#[derive(Args)]
pub struct OneStage {
    /// The experiment's TOML file
    manifest: PathBuf,
    /// One of its stages
    pub stage: String,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    pub cache: Cache,
    #[command(flatten)]
    old_code: OldCode,
}

impl OneStage {
    pub fn plan(&self) -> Result<Plan, Diagnostics> {
        self.plan_with(None)
    }

    /// Plans the stage together with a `second` one, whose output is needed too.
    pub fn plan_with(&self, second: Option<&str>) -> Result<Plan, Diagnostics> {
        let stages: Vec<_> =
            [self.stage.as_str()].into_iter().chain(second).map(String::from).collect();
        self.changes.plan(&self.manifest, &stages, self.old_code.selection())
    }

    /// Plans these other `stages`, at the labels in `only`, each written as `AXIS=LABEL`.
    pub fn plan_others(&self, stages: &[String], only: Vec<String>) -> Result<Plan, Diagnostics> {
        let changes = Changes { only, ..self.changes.clone() };
        changes.plan(&self.manifest, stages, self.old_code.selection())
    }

    pub fn options(&self) -> Options {
        Options { jobs: machine().cores, read: &[] }
    }
}

#[derive(Args)]
pub struct Debug {
    #[command(flatten)]
    pub stage: OneStage,
    /// Call your function only on the trace or the user of this name
    #[arg(long, value_name = "NAME")]
    pub sample: Option<String>,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pub stage: OneStage,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub stage: OneStage,
    /// A new or empty folder. Several nodes each get a folder within it
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// What to write [default: wang for traces, wflib for a split, npz or csv]
    #[arg(long)]
    pub format: Option<pipe_export::Format>,
    /// Cut WFlib's rows to this many cells [default: room for the longest trace]
    #[arg(long, value_name = "CELLS")]
    pub length: Option<NonZeroUsize>,
    /// Divide traces into the training, validation and test rows of this stage
    #[arg(long, value_name = "STAGE")]
    pub split: Option<String>,
}

#[derive(Args)]
pub struct Inspect {
    /// A file, a folder or an archive
    pub path: PathBuf,
    /// Set a parameter of traffic.load or queries.load. Lines of a manifest work too
    #[arg(long, value_name = "PARAM=VALUE")]
    pub set: Vec<String>,
    /// Read it as a query log, even if it does not look like one
    #[arg(long)]
    pub queries: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Runs {
    /// Only the runs of this experiment
    pub manifest: Option<PathBuf>,
    #[command(flatten)]
    pub cache: Cache,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Diff {
    /// The old run and the new, each an id or a folder of results [default: the last two]
    #[arg(value_name = "RUN", num_args = 0..=2)]
    pub runs: Vec<String>,
    #[command(flatten)]
    pub cache: Cache,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Upkeep {
    /// Show how much it holds
    Size,
    /// Read every output, and remove those that are damaged
    Verify,
    /// Drop outputs, except those of running and pinned runs
    Gc(Gc),
    /// Keep a run's outputs from gc
    Pin {
        /// An id from `pipe runs`, or a folder of results
        run: String,
    },
    /// Undo a pin
    Unpin {
        /// An id from `pipe runs`, or a folder of results
        run: String,
    },
}

#[derive(Args)]
pub struct Gc {
    /// Drop what no run has used for this long [default: 30d, unless --max-size is given]
    #[arg(long, value_name = "AGE")]
    pub older_than: Option<jiff::Span>,
    /// Drop the longest unused until this much is left, such as 50GB
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<ByteSize>,
    /// Only say what would go
    #[arg(long)]
    pub dry_run: bool,
}
