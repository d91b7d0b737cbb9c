//! What a stage tells the engine about a node, beyond the node's parameters.

use std::fmt;

use crate::python::Signature;
use crate::{Invalid, ResourceNeeds};

/// How the engine is to plan, key and schedule a node.
#[derive(Debug)]
pub struct StageProperties {
    /// The cores, memory and GPUs to reserve for the node.
    pub needs: ResourceNeeds,
    /// Whether the node applies the model of its first input. If that model was trained on the
    /// shared thread pool, the node gets the model's `needs` in the place of its own.
    pub applies_input: bool,
    /// The name of the output's type.
    pub output: &'static str,
    /// Whether each [`AnyInput`](crate::AnyInput) takes all nodes of its stage at once.
    pub gathers: bool,
    /// The things outside the cache, other than named files, that the output depends on.
    pub probes: Vec<Probe>,
    /// Whether a cached result may stand in for running the node.
    pub cacheable: bool,
    /// Whether the node is quick to compute. See [`Artifact::QUICK`](crate::Artifact::QUICK).
    pub quick: bool,
    /// Whether readers stream the output. See [`Artifact::STREAMED`](crate::Artifact::STREAMED).
    pub streamed: bool,
    /// Whether the output sets rows aside. See [`Artifact::HOLDS_OUT`](crate::Artifact::HOLDS_OUT).
    pub holds_out: bool,
    /// Whether the node writes a [`Choice`](crate::Choice), so that other stages can run `at` it.
    pub chooses: bool,
    /// Whether a node that chooses may read the output, because it says nothing of how a model does
    /// on the test rows.
    pub may_guide_choice: bool,
    /// What the node needs from its inputs, beyond their usual output.
    pub request: Option<Request>,
    /// What the node needs from its inputs, and the manifest must ask for in so many words, because
    /// it changes their results for other readers too.
    pub prerequisite: Option<Request>,
    /// How the node answers a reader's [`Request`], if it has no parameter of that request's flag.
    pub reply: Reply,
    /// What `auto` means in a parameter of the nodes that read this one.
    pub resolves: Option<Resolution>,
    /// Set if the node runs a user's program, with [`Job::supervise`](crate::Job::supervise).
    pub reading: Option<ReadTracking>,
}

/// How to learn what a user's program reads.
///
/// For a stage that has this, each [`UserPath`](crate::UserPath) is part of the key only by its
/// name. Its content is checked with the rest of what the program read.
#[derive(Debug)]
pub struct ReadTracking {
    /// The parameter that names the program. The program runs in the folder of the manifest that
    /// sets this parameter.
    pub param: &'static str,
    /// The program's arguments. Those that name files or folders count as read.
    pub arguments: Vec<String>,
    /// Whether the program's system calls may be watched.
    pub is_watched: bool,
    /// How the user's function or class is called, if the program is a Python stage's.
    pub python: Option<Signature>,
}

/// The value that a reader's `auto` stands for, given one kind of input.
///
/// Planning fills it in, so that the reader has the same key as one that spells the value out.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// The name of the reader's parameter.
    pub param: &'static str,
    /// The value that takes the place of `auto`.
    pub value: &'static str,
}

/// Extra work, such as calibration, that a node needs from its inputs and that they otherwise skip.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The parameter that planning sets to `true` in each input that has it.
    pub flag: &'static str,
    /// The words that complete "`stage` needs ...", for the message when an input cannot comply.
    pub need: &'static str,
    /// If only an input that has the flag can comply, the reason why any other cannot. Otherwise
    /// such an input's [`Reply`] decides.
    pub refusal: Option<&'static str>,
}

/// How a stage that lacks the flag of a [`Request`] answers that request.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    /// The stage's output always has what was asked for.
    AlreadyMet,
    /// The stage's own inputs have to meet the request.
    PassedOn,
    /// The stage cannot comply, for this reason. The manifest is then refused.
    Refused(&'static str),
}

/// Something outside the cache whose content is part of a key.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// The executable of this name.
    Program(String),
    /// The value of this environment variable.
    Variable(String),
    /// What this command prints.
    Printed(Vec<String>),
    /// The part of pipe's own Python package that serves this module.
    PythonPackage(&'static str),
}

impl Probe {
    /// How the name of a [`Self::Variable`] starts. All other probes describe code, and so
    /// `--accept-old-code` may pass over a change in them.
    pub(crate) const VARIABLE_PREFIX: &str = "variable ";

    /// Checks the value of a stage's parameter `env`, which lists environment variables.
    pub fn validate_variables(names: &[String]) -> Result<(), Invalid> {
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        Invalid::unless(names.iter().all(is_name), "env", "`env` lists names, without values")
    }
}

/// Writes the probe's name. Names are part of keys, so they must not change.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(name) => write!(f, "program {name}"),
            Self::Variable(name) => write!(f, "{}{name}", Self::VARIABLE_PREFIX),
            Self::Printed(words) => write!(f, "output of {}", words.join(" ")),
            Self::PythonPackage(_) => write!(f, "package pipe_privacy"),
        }
    }
}
