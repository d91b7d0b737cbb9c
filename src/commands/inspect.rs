//! `pipe inspect`. It runs the very stage that it recommends, in a temporary cache.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use itertools::{Itertools, chain};
use pipe_data::{Queries, Spread, Survey, Traces};
use pipe_engine::{Artifact, Manifest, Messages, Options, Overrides, Plan, Selection, Store};
use serde_json::{Value, json};

use crate::progress::Progress;
use crate::{Failure, args, terminal};

/// The width of a histogram's longest bar, and of the column of facts' names.
const BAR_WIDTH: usize = 30;
const NAME_WIDTH: usize = 18;

/// The stage that loads a path.
#[derive(Clone, Copy, PartialEq)]
enum Loader {
    Traces,
    Log,
}

impl Loader {
    fn stage(self) -> &'static str {
        if self == Self::Log { "log" } else { "traces" }
    }

    /// The first lines of the stage in a manifest.
    fn heading(self) -> String {
        let kind = if self == Self::Log { "queries.load" } else { "traffic.load" };
        format!("[stages.{}]\nkind = \"{kind}\"", self.stage())
    }
}

/// All that is shown of a data set.
struct Description<'a> {
    messages: &'a Messages,
    survey: Survey,
    /// The stage that loads the data set, as TOML.
    manifest: String,
}

pub fn inspect(args: &args::Inspect) -> Result<(), Failure> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let path = format!("path={}", json!(args.path.to_string_lossy()));
    let settings = chain([path], args.set.iter().flat_map(|text| settings_in(text))).collect_vec();
    let mut keys =
        settings.iter().filter_map(|setting| Some(setting.split_once('=')?.0)).collect_vec();
    let is_log = args.queries
        || keys.iter().any(|key| key.ends_with("_column"))
        || first_file_is_a_log(&args.path, scratch.path())?;
    let loader = if is_log { Loader::Log } else { Loader::Traces };

    let plan = plan(loader, &settings, scratch.path())?;
    let store = Store::at(&scratch.path().join("cache"))?.for_a_run();
    let options = Options { jobs: 1, read: &[] };
    let outcomes = pipe_engine::run(&plan, &store, options, None, &Progress::new(&plan, &store));
    let finished =
        plan.ids().find_map(|node| outcomes[node].finished()).ok_or(Failure::AlreadyReported)?;
    let folder = finished.path.as_deref().ok_or_else(|| anyhow!("the output is gone"))?;
    let survey = match loader {
        Loader::Log => Queries::open(folder)?.survey(),
        Loader::Traces => pipe_traffic::survey(&Traces::open(folder)?),
    };

    let messages = &finished.messages;
    let count = |name: &str| messages.stats.get(name).and_then(Value::as_u64).unwrap_or(0);
    if loader == Loader::Traces && count("dropped") > 0 {
        // Where most traces are bad, the layout has been mistaken and `skip_bad` is no remedy.
        if 2 * count("dropped") > count("read") && !keys.contains(&"skip_bad") {
            return Err(anyhow!("{}", messages.warnings.join("\n")).into());
        }
        keys.push("skip_bad");
    }
    let stage = &plan.manifest()["stages"][loader.stage()];
    let lines = keys.iter().unique().map(|key| format!("{key} = {}", as_toml(&stage[key])));
    let manifest = chain([loader.heading()], lines).join("\n");
    let description = Description { messages, survey, manifest };
    Ok(terminal::print(&if args.json { description.json() } else { description.text() })?)
}

/// Turns an argument of `--set` into `KEY=VALUE`. It may be lines of a manifest, as a loader offers
/// them.
fn settings_in(text: &str) -> impl Iterator<Item = String> {
    let lines =
        text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| match line.split_once(" = ") {
        Some((key, value)) if !key.contains('=') => format!("{key}={value}"),
        _ => line.to_owned(),
    })
}

/// A file that cannot be judged, such as a failed download, is left to the loader of traces, which
/// names it and describes the others.
fn first_file_is_a_log(path: &Path, scratch: &Path) -> Result<bool> {
    let first = pipe_files::list_first(path, scratch)?;
    Ok(first.is_some_and(|file| pipe_queries::is_log(&file).unwrap_or(false)))
}

/// Plans the loader alone. Bad traces are passed over, so that the others can be described.
fn plan(loader: Loader, settings: &[String], scratch: &Path) -> Result<Plan, Failure> {
    let file = scratch.join("inspect.toml");
    fs_err::write(&file, loader.heading()).context("cannot make a manifest")?;
    let skip_bad = (loader == Loader::Traces).then_some("skip_bad=true");
    let settings = chain(skip_bad, settings.iter().map(String::as_str));
    let set = settings.map(|setting| format!("{}.{setting}", loader.stage())).collect();
    let manifest = Manifest::read(&file, &Overrides { set, ..Overrides::default() })?;
    Ok(Plan::new(manifest, &crate::registry(), &Selection::default())?)
}

fn as_toml(value: &Value) -> String {
    toml::Value::try_from(value).map_or_else(|_| value.to_string(), |value| value.to_string())
}

impl Description<'_> {
    /// What the loader reported, and then what its output shows.
    fn facts(&self) -> impl Iterator<Item = (&str, &Value)> {
        let stats = self.messages.stats.iter().map(|(name, value)| (name.as_str(), value));
        stats.chain(self.survey.facts.iter().map(|(name, value)| (*name, value)))
    }

    fn json(&self) -> String {
        let description = json!({
            "facts": Value::from_iter(self.facts().map(|(name, value)| (name, value.clone()))),
            "spreads": self.survey.spreads,
            "notes": self.messages.notes,
            "warnings": self.messages.warnings,
            "manifest": self.manifest,
        });
        format!("{description:#}")
    }

    fn text(&self) -> String {
        let facts = self.facts().map(|(name, value)| (name.replace('_', " "), in_words(value)));
        let facts = facts.filter(|(_, value)| !value.is_empty());
        let mut paragraphs =
            vec![facts.map(|(name, value)| format!("{name:NAME_WIDTH$}{value}")).join("\n")];
        paragraphs.extend(self.survey.spreads.iter().map(|(name, spread)| histogram(name, spread)));
        let Messages { notes, warnings, .. } = self.messages;
        paragraphs.extend(notes.iter().map(|text| terminal::wrap(&format!("Note: {text}."))));
        paragraphs.extend(warnings.iter().map(|text| terminal::wrap(&format!("Warning: {text}."))));
        paragraphs.push(self.manifest.clone());
        paragraphs.join("\n\n")
    }
}

fn in_words(value: &Value) -> String {
    match value {
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(items) => items.iter().map(in_words).join(&format!("\n{:NAME_WIDTH$}", "")),
        other => other.to_string(),
    }
}

fn histogram(name: &str, spread: &Spread) -> String {
    let [least, median, most] = spread.range.map(|value| (value * 100.0).round() / 100.0);
    let mut lines = vec![format!("{name}: {least} to {most}, median {median}")];
    if spread.bins.len() > 1 {
        let tallest = spread.bins.iter().map(|(_, count)| *count).fold(1, usize::max);
        for (upper_end, count) in &spread.bins {
            let bar = "#".repeat((count * BAR_WIDTH).div_ceil(tallest));
            lines.push(format!("  up to {upper_end:<8}{count:>9}  {bar}").trim_end().to_owned());
        }
    }
    lines.join("\n")
}
