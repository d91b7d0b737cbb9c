//! `traffic.load`, which reads traces in the layouts that labs keep them in.
//!
//! Where the files settle a question, they load with no option. Where they do not, the load fails
//! with [`Undecided`], which shows the lines that would settle it. What was decided is among the
//! node's statistics, which `pipe inspect` prints.
//!
//! [`entries`] lists the traces and [`names`] labels them. [`reading`] then reads each to its
//! cells, and a [`Tally`] of all catches what no single trace shows.

mod arrays;
mod capture;
mod cell_lines;
mod decimal;
mod dtype;
mod entries;
mod extensions;
mod fields;
mod format;
mod found;
mod gtt23;
mod hdf5;
mod label;
mod names;
mod nested;
mod options;
mod pickle;
mod raw_trace;
mod reading;
mod recognise;
mod spool;
mod table;
mod tally;
mod trace_files;

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use parking_lot::Mutex;
use pipe_data::{Facts, Sample, SampleLayout, Trace, Traces, first_few};
use pipe_engine::{Invalid, Job, ResourceNeeds, Stage, StageProperties, UserPath};
use pipe_files::Undecided;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use capture::CaptureSummary;
use entries::{Content, Entry, Finder};
use format::Format;
use label::{Label, TraceName};
use names::{Naming, NamingOptions};
use options::ReadOptions;
use raw_trace::{OVER_AN_HOUR, RawTrace};
use reading::EntryReader;
use spool::{Spool, skippable};
use tally::Tally;

/// The number of bad traces that a warning names, and of files that are shown with their sites.
const NAMED_TRACES: usize = 10;
const EXAMPLES: usize = 4;

/// Reads traces: text, captures, tables, JSON, NumPy's files, pickles or HDF5, in folders that may
/// be zipped or tarred. `pipe inspect` shows what it makes of a path.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// The file or folder. In a folder, `3-17` is visit 17 to monitored site 3, and `42` is an
    /// unmonitored page. A folder for each site, and most other plain names, are read too.
    path: UserPath,
    /// A second file or folder, whose traces are all unmonitored.
    unmonitored: Option<UserPath>,
    /// The layout of the files. By default it is recognised.
    format: Option<Format>,
    #[serde(flatten)]
    naming: NamingOptions,
    #[serde(flatten)]
    reading: ReadOptions,
    /// Whether a trace that fills its row of an array counts as whole. Otherwise it counts as cut,
    /// and stages that need all of it refuse it.
    #[serde(default)]
    whole: bool,
    /// Whether to pass over empty and damaged traces, and name them in the report. Otherwise they
    /// are errors.
    #[serde(default)]
    skip_bad: bool,
}

/// What reading the traces has shown so far.
#[derive(Default)]
struct Findings {
    /// The traces whose directions the files give, and those that were made from captures.
    signed: Tally,
    captured: Tally,
    captures: CaptureSummary,
    /// The position and the error of each trace that was passed over.
    bad: Vec<(usize, String)>,
}

impl Stage for Load {
    const KIND: &str = "traffic.load";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.naming.check()?;
        // tcpdump and Wireshark may have put names in the place of addresses.
        let is_host =
            |text: &String| text.parse::<IpAddr>().is_ok() || text.contains(char::is_alphabetic);
        let ReadOptions { client, peer, .. } = &self.reading;
        Invalid::unless(
            client.iter().all(is_host),
            "client",
            "`client` takes addresses such as 10.0.2.15",
        )?;
        Invalid::unless(
            peer.iter().all(is_host),
            "peer",
            "`peer` takes addresses such as 192.0.2.7",
        )
    }

    /// Files are streamed, however large they are.
    fn properties(&self) -> StageProperties {
        let needs = ResourceNeeds { max_memory: 3 << 30, ..ResourceNeeds::default() };
        StageProperties { needs, ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let spool = Spool::new(job.scratch()?, self.skip_bad)?;
        let entries = self.entries(&spool, job)?;
        let reader = EntryReader::new(&entries, &self.reading, &spool)?;
        let findings = Mutex::new(Findings::default());
        let layout = layout_of(&entries);
        Traces::write_with_layout(job, layout, entries.len(), |position| {
            let entry = &entries[position];
            match reader.read(&entry.content) {
                Ok((trace, summary)) => {
                    let tally = Tally::of(&trace);
                    findings.lock().add(tally, summary);
                    Ok(Some(self.trace(&entry.label, trace, layout)))
                }
                Err(error) if pipe_engine::is_transient(&error) || error.is::<Undecided>() => {
                    Err(error)
                }
                Err(error) if self.skip_bad => {
                    findings.lock().bad.push((position, format!("{error:#}")));
                    Ok(None)
                }
                Err(error) => Err(skippable(&error)),
            }
        })?;
        job.stat("examples", examples(&entries));
        self.report(findings.into_inner(), entries.len(), job)
    }
}

impl Findings {
    fn add(&mut self, tally: Tally, summary: Option<CaptureSummary>) {
        match summary {
            Some(summary) => {
                self.captured.add(tally);
                self.captures.add(summary);
            }
            None => self.signed.add(tally),
        }
    }
}

impl Load {
    /// Lists the traces of both paths, in order of name.
    fn entries(&self, spool: &Spool, job: &Job) -> Result<Vec<Entry>> {
        let finder = |all_unmonitored| {
            let naming = Naming::new(&self.naming, all_unmonitored, job)?;
            anyhow::Ok(Finder {
                format: self.format,
                options: &self.reading,
                naming,
                all_unmonitored,
                spool,
                job,
            })
        };
        let mut entries = finder(false)?.entries(&self.path.0, 0)?;
        if let Some(UserPath(path)) = &self.unmonitored {
            let numbered_pages =
                entries.iter().filter(|entry| entry.label.name.site().is_none()).count();
            entries.extend(finder(true)?.entries(path, numbered_pages)?);
        }
        entries.sort_by(|a, b| a.label.cmp(&b.label));
        if let Some((first, second)) =
            entries.iter().tuple_windows().find(|(a, b)| a.label == b.label)
        {
            let place = |entry: &Entry| match &entry.content {
                Content::File(file, _) => file.to_string(),
                Content::Stored(_) => entry.path.clone().unwrap_or("a row".to_owned()),
            };
            bail!(
                "{} and {} are both trace {}; `pattern` can tell them apart",
                place(first),
                place(second),
                first.label.name
            );
        }
        Ok(entries)
    }

    fn trace(&self, label: &Label, raw: RawTrace, layout: SampleLayout) -> Trace {
        let RawTrace { mut cells, mut facts, .. } = raw;
        if layout.has_label_sets {
            facts.lineage = label.name.lineage_with_label_set();
        }
        if !self.reading.sizes {
            cells.iter_mut().for_each(|cell| cell.size = 1);
        }
        let sample = Sample::of_trace(&label.name.to_string(), label.name.class(), &cells);
        let cut = facts.cut && !self.whole;
        Trace {
            sample,
            cells,
            facts: Facts { cut, page: label.page.clone(), part: label.part, ..facts },
        }
    }

    /// Checks what all traces show together, and tells the user of it.
    fn report(&self, findings: Findings, trace_count: usize, job: &Job) -> Result<()> {
        let Findings { signed: mut tally, captured, captures, bad } = findings;
        let bad = bad.into_iter().sorted().map(|(_, error)| error).collect_vec();
        ensure!(bad.len() < trace_count, "{}", bad[0]);
        // Many long traces mean another unit, in which the short ones have been misread.
        let too_long = bad.iter().filter(|error| error.ends_with(OVER_AN_HOUR)).collect_vec();
        ensure!(too_long.len() < 2 || 10 * too_long.len() < trace_count, "{}", too_long[0]);
        let in_path = || self.path.0.display().to_string();
        tally.check_signs(&self.reading).with_context(in_path)?;
        tally.add(captured);
        tally.check_times(&self.reading).with_context(in_path)?;

        job.stat("read", trace_count);
        job.stat("dropped", bad.len());
        if !bad.is_empty() {
            let named = first_few(&bad, NAMED_TRACES, "; ");
            job.warn(format!("{} of {trace_count} traces were passed over: {named}", bad.len()));
            bad.iter().for_each(|error| job.print(error));
        }
        tally.report(job);
        captures.report(job);
        Ok(())
    }
}

fn layout_of(entries: &[Entry]) -> SampleLayout {
    let mut layout = SampleLayout::loaded(false);
    for entry in entries {
        if let TraceName::Tabs { sources, .. } = &entry.label.name {
            layout.has_label_sets = true;
            layout.is_derived |= !sources.is_empty();
        }
    }
    layout
}

/// Shows a few traces from all over the data set, each with the site that it was given.
fn examples(entries: &[Entry]) -> Vec<String> {
    let last = entries.len() - 1;
    let positions = (0..EXAMPLES).map(|step| step * last / (EXAMPLES - 1)).dedup();
    let example = |entry: &Entry| {
        let path = entry.path.as_ref()?;
        Some(match entry.label.name.site() {
            Some(site) => format!("{path} is site {site}"),
            None => format!("{path} is unmonitored"),
        })
    };
    positions.filter_map(|position| example(&entries[position])).collect()
}
