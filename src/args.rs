//! What the user can type.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser};
use pipe_engine::{Manifest, Overrides, Plan, Problems, Selection, Store};

/// Measures how much a privacy tool leaks.
#[derive(Parser)]
#[command(name = "pipe", version)]
pub enum Command {
    /// Compute what the cache lacks of an experiment, and publish its results
    Run(Run),
    /// Show what a run would compute
    Plan(Run),
    /// Check a manifest without running it
    Check(Experiment),
    /// List the kinds of stage, or describe one
    Stages {
        /// A kind, such as defense.tamaraw
        kind: Option<String>,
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
    /// Set a variable, or a parameter as STAGE[.LABEL].PARAM=VALUE
    #[arg(long, value_name = "VAR=VALUE")]
    pub set: Vec<String>,
    /// Give a variable several values
    #[arg(long, value_name = "VAR=A,B")]
    pub sweep: Vec<String>,
    /// Keep only these labels of an axis
    #[arg(long, value_name = "AXIS=LABEL")]
    pub only: Vec<String>,
}

impl Experiment {
    pub fn plan(&self) -> Result<Plan, Problems> {
        let overrides = Overrides { set: self.set.clone(), sweep: self.sweep.clone() };
        let selection = Selection {
            stages: self.stages.clone(),
            default_kind: pipe_report::KIND,
            only: self.only.clone(),
        };
        Plan::new(Manifest::read(&self.manifest, &overrides)?, &crate::registry(), &selection)
    }
}

#[derive(Args)]
pub struct Cache {
    /// The cache's folder
    #[arg(long, value_name = "DIR", env = "PIPE_CACHE", default_value = ".pipe")]
    cache: PathBuf,
}

impl Cache {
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
    /// How many nodes may run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Write the results here, instead of under results/
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}
