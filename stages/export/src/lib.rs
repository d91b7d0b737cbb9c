//! A node's output, in the formats that the field's other tools read.

mod features;
mod npz;
mod predictions;
mod traces;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use itertools::Itertools;
use pipe_data::{Class, Features, Predictions, Samples, Traces};
use pipe_engine::Artifact;

/// What to write. The first that fits an output is its default.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    /// Traces, as a folder with a file of times and directions for each
    Wang,
    /// Traces, as X and y in traces.npz
    Wflib,
    /// Traces, as a folder of logs for each site
    Maybenot,
    /// Features, as X and y in features.npz; words as a SciPy sparse matrix
    Npz,
    /// Features, as features.libsvm and classes.csv
    Libsvm,
    /// Features, as features.arff
    Arff,
    /// Predictions, as predictions.csv
    Csv,
    /// The weights of the models behind predictions
    Safetensors,
}

impl Format {
    /// `asked`, or else the default, if an output of this type can be written so.
    pub fn choose(artifact: &str, asked: Option<Self>) -> Result<Self> {
        let fitting: &[Self] = match artifact {
            Traces::NAME => &[Self::Wang, Self::Wflib, Self::Maybenot],
            Features::NAME => &[Self::Npz, Self::Libsvm, Self::Arff],
            Predictions::NAME => &[Self::Csv, Self::Safetensors],
            _ => anyhow::bail!(
                "it makes {artifact}; traces, features and predictions can be exported"
            ),
        };
        let names = || fitting.iter().map(|own| format!("{own:?}").to_lowercase()).join(", ");
        let chosen = fitting.iter().find(|&&own| asked.is_none_or(|asked| asked == own));
        chosen
            .copied()
            .with_context(|| format!("it makes {artifact}, whose formats are {}", names()))
    }

    /// Writes the output in `source` into `folder`. Only an array of traces is cut to `length`.
    pub fn export(self, source: &Path, folder: &Path, length: Option<usize>) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        match self {
            Self::Wang | Self::Maybenot => traces::folder(Traces::open(source)?, self, folder),
            Self::Wflib => traces::wflib(&Traces::open(source)?, length, folder),
            Self::Npz => features::npz(&Features::open(source)?, folder),
            Self::Libsvm => features::libsvm(&Features::open(source)?, folder),
            Self::Arff => features::arff(&Features::open(source)?, folder),
            Self::Csv => predictions::csv(&Predictions::open(source)?, folder),
            Self::Safetensors => predictions::weights(source, folder),
        }
    }
}

/// A name from the user's data as that of one file, which is not hidden and leads nowhere else.
pub fn file_name(name: &str) -> String {
    let escaped = name.char_indices().map(|(place, c)| {
        match "/\\%".contains(c) || c.is_control() || (place, c) == (0, '.') {
            true => format!("%{:02X}", u32::from(c)),
            false => c.to_string(),
        }
    });
    escaped.collect()
}

fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut file = BufWriter::new(fs_err::File::create_new(path)?);
    fill(&mut file)?;
    Ok(file.flush()?)
}

/// The classes' names, with the unmonitored pages last, and each row's position among them.
fn labels(samples: &Samples) -> (Vec<String>, Vec<i64>) {
    let classes = samples.classes(|_| true);
    let labels = samples.labels(&classes).into_iter().map(|label| label as i64).collect();
    (classes.iter().map(|class| class_name(class).to_owned()).collect(), labels)
}

fn class_name(class: &Class) -> &str {
    class.as_deref().unwrap_or("unmonitored")
}
