//! Labels the traces below one path: by the user's pattern or table, by what their files say, or
//! by their paths.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::first_few;
use pipe_engine::{Invalid, Job, UserPath};
use pipe_files::{Member, Undecided};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::claims::{Claim, keep_only_distinct_visits, number_visits};
use super::labels_table::LabelsTable;
use super::paths::{TracePath, trailing_number};
use super::pattern::Pattern;
use super::{convention, from_paths, label_sets};
use crate::load::extensions::split_extension;
use crate::load::format::Format;
use crate::load::found::{FoundName, FoundTrace};
use crate::load::label::{Label, Site, TraceName, Word};

/// The value of `unmonitored_class` for a data set without unmonitored pages.
const NO_CLASS: &str = "none";

/// The parameters of `traffic.load` that say which trace is a visit to which site.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NamingOptions {
    /// A regular expression for each file's path in the folder, with the groups `site`, and perhaps
    /// `visit`, `page` and `part`. A match without a `site` is unmonitored, and files that do not
    /// match are passed over and counted. A pattern without groups only chooses the files.
    pattern: Option<String>,
    /// A CSV file with the columns `file` and `site`, and perhaps `page` and `part`. A `site` that
    /// is empty, -1 or a mark such as `NA` is unmonitored.
    labels: Option<UserPath>,
    /// The label or site that stands for all unmonitored pages, or "none".
    unmonitored_class: Option<String>,
}

impl NamingOptions {
    pub fn check(&self) -> Result<(), Invalid> {
        match self.pattern.as_deref().map(Pattern::new) {
            Some(Err(error)) => Invalid::unless(false, "pattern", &error.to_string()),
            Some(Ok(pattern)) => {
                let is_one_source = !pattern.names_sites() || self.labels.is_none();
                Invalid::unless(is_one_source, "labels", "give either `pattern` or `labels`")
            }
            None => Ok(()),
        }
    }
}

pub struct Naming<'a> {
    pattern: Option<Pattern>,
    table: Option<LabelsTable>,
    unmonitored_class: Option<&'a str>,
    /// Whether this is the second path, to which none of the options applies.
    all_unmonitored: bool,
    job: &'a Job<'a>,
}

impl<'a> Naming<'a> {
    pub fn new(
        options: &'a NamingOptions,
        all_unmonitored: bool,
        job: &'a Job<'a>,
    ) -> Result<Self> {
        let mut naming =
            Self { pattern: None, table: None, unmonitored_class: None, all_unmonitored, job };
        if !all_unmonitored {
            naming.pattern = options.pattern.as_deref().map(Pattern::new).transpose()?;
            naming.table =
                options.labels.as_ref().map(|path| LabelsTable::read(&path.0)).transpose()?;
            naming.unmonitored_class = options.unmonitored_class.as_deref();
        }
        Ok(naming)
    }

    fn site_pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref().filter(|pattern| pattern.names_sites())
    }

    /// Whether the user has said how the traces are named.
    pub fn is_custom(&self) -> bool {
        self.site_pattern().is_some() || self.table.is_some()
    }

    /// Takes the table of labels out of `files`, if it lies among them, and returns its name.
    pub fn take_out_table(&self, files: &mut Vec<Member>) -> Option<String> {
        let table = self.table.as_ref()?;
        let position = files.iter().position(|file| table.is_file(file))?;
        Some(files.remove(position).name)
    }

    /// Keeps the `items` whose paths match the pattern, and counts the others in a warning. Returns
    /// whether any matches; if none does, all are kept.
    pub fn keep_matching<T>(
        &self,
        items: &mut Vec<T>,
        path: impl Fn(&T) -> &str,
        what: &str,
    ) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        if !items.iter().any(|item| pattern.matches(path(item))) {
            return false;
        }
        let count = items.len();
        let others = items.extract_if(.., |item| !pattern.matches(path(item))).collect_vec();
        if !others.is_empty() {
            let names = others.iter().map(|item| path(item).to_owned()).collect_vec();
            self.job.stat("not_matched", names.len());
            self.job.warn(format!(
                "{} of {count} {what} do not match `pattern`, and were passed over: {}",
                names.len(),
                first_few(&names, 5, ", ")
            ));
        }
        true
    }

    fn decided(&self, source: &str) {
        if !self.all_unmonitored {
            self.job.stat("sites_from", source);
        }
    }

    /// Labels traces by their paths, which all match the pattern.
    pub fn of_paths(&self, paths: &[&str], format: Format) -> Result<Vec<Label>> {
        let labels = if let Some(pattern) = self.site_pattern() {
            self.decided("`pattern`");
            number_visits(pattern.claims(paths)?, 0)
        } else if let Some(table) = &self.table {
            self.decided("`labels`");
            number_visits(table.claims(paths)?, 0)
        } else {
            let found = from_paths::labels(paths, format, self.all_unmonitored)?;
            match &found.pattern {
                Some(pattern) => self.decided(&format!("the paths, as {pattern}")),
                None => self.decided("names such as 3-17"),
            }
            if found.merges_folders {
                self.job.note("visits in different folders were taken for one crawl".to_owned());
            }
            found.labels
        };
        self.with_unmonitored_class(labels)
    }

    /// Labels the traces of files that hold many. The first `numbered_pages` numbers of unmonitored
    /// pages are taken already.
    pub fn of_found(
        &self,
        traces: &[FoundTrace],
        format: Format,
        numbered_pages: usize,
    ) -> Result<Vec<Label>> {
        let exported = traces.iter().map(|trace| match &trace.name {
            FoundName::Exported(path) => Some(TracePath::of(path)),
            _ => None,
        });
        let paths = traces.iter().map(|trace| trace.name.path()).collect::<Option<Vec<_>>>();
        ensure!(
            paths.is_some() || !self.is_custom(),
            "`pattern` and `labels` cannot name the rows of an array"
        );
        if !self.all_unmonitored
            && let Some(labels) = label_sets::of_exported(traces)
        {
            self.decided("the exported names");
            ensure!(
                self.unmonitored_class.is_none_or(|class| class == NO_CLASS),
                "exported sets of labels say themselves which pages are unmonitored; leave out \
                 `unmonitored_class`"
            );
            return labels;
        }
        if let Some(exported) = exported.collect::<Option<Vec<_>>>() {
            self.decided("the exported names");
            let labels =
                convention::labels(&exported, Format::Wang, self.all_unmonitored).into_iter();
            let labels = labels
                .collect::<Option<_>>()
                .context("its `pipe_names` are not those of traces")?;
            return self.with_unmonitored_class(labels);
        }
        // Only a file that could not be read lacks a label among files that have them.
        let labelled = traces.iter().filter(|trace| trace.site.is_some()).count();
        let unlabelled = traces.iter().find(|trace| trace.site.is_none() && !trace.is_bad());
        match paths {
            Some(paths) if self.is_custom() || labelled == 0 => {
                let mut labels = self.of_paths(&paths, format)?;
                for (label, trace) in labels.iter_mut().zip(traces) {
                    label.part = label.part.or(trace.part);
                }
                Ok(labels)
            }
            paths => {
                let sites = traces.iter().filter_map(|trace| trace.site.as_ref()?.monitored());
                if let (Some(paths), Ok(site)) = (paths, sites.clone().all_equal_value())
                    && sites.count() == labelled
                    && !self.all_unmonitored
                {
                    from_paths::doubt_single_label(&paths, &site.to_string())?;
                }
                let path = unlabelled.and_then(|trace| trace.name.path()).unwrap_or_default();
                ensure!(unlabelled.is_none(), "{path} has no label, although other traces have");
                self.decided("the labels in the data");
                self.of_labels(traces, format, numbered_pages)
            }
        }
    }

    fn of_labels(
        &self,
        traces: &[FoundTrace],
        format: Format,
        numbered_pages: usize,
    ) -> Result<Vec<Label>> {
        let site_of = |trace: &FoundTrace| trace.site.as_ref().and_then(Site::monitored).cloned();
        let all_sites = traces.iter().flat_map(|trace| &trace.site).flat_map(Site::names);
        let visit_counts = all_sites.cloned().counts();
        let unmonitored_class =
            self.unmonitored_class.filter(|&class| class != NO_CLASS).map(Word::from);
        if let Some(class) = &unmonitored_class {
            ensure!(
                visit_counts.contains_key(class),
                "no trace has the label that `unmonitored_class` names"
            );
        } else if self.unmonitored_class.is_none()
            && !self.all_unmonitored
            && format.may_number_the_unmonitored()
        {
            doubt_highest_label(visit_counts.into_iter().sorted().collect())?;
        }
        if !self.all_unmonitored && label_sets::are_needed(traces) {
            return Ok(label_sets::of_rows(traces, unmonitored_class.as_ref()));
        }
        let claim = |trace: &FoundTrace| Claim {
            site: site_of(trace)
                .filter(|site| !self.all_unmonitored && Some(site) != unmonitored_class.as_ref()),
            page: trace.page.clone(),
            visit: trace.name.path().and_then(|path| trailing_number(split_extension(path).0)),
            part: trace.part,
        };
        let mut claims = traces.iter().map(claim).collect_vec();
        keep_only_distinct_visits(&mut claims);
        if numbered_pages > 0 {
            claims
                .iter_mut()
                .filter(|claim| claim.site.is_none())
                .for_each(|claim| claim.visit = None);
        }
        Ok(number_visits(claims, numbered_pages as u64))
    }

    /// Makes each visit to `unmonitored_class` an unmonitored page.
    fn with_unmonitored_class(&self, mut labels: Vec<Label>) -> Result<Vec<Label>> {
        let Some(class) = self.unmonitored_class.filter(|&class| class != NO_CLASS) else {
            return Ok(labels);
        };
        let class = Word::from(class);
        let mut visits =
            labels.iter_mut().filter(|label| label.name.site() == Some(&class)).peekable();
        ensure!(visits.peek().is_some(), "no trace has the site that `unmonitored_class` names");
        for label in visits {
            label.name = TraceName::Unmonitored(Word::Text(label.name.to_string().into()));
        }
        Ok(labels)
    }
}

/// Open-world sets often give all unmonitored pages the highest label, which is then far commoner
/// than the rest. `visit_counts` are in order of site.
fn doubt_highest_label(visit_counts: Vec<(Word, usize)>) -> Result<(), Undecided> {
    let Some((Word::Number(highest), count)) = visit_counts.last() else { return Ok(()) };
    let middle = (visit_counts.len() - 1) / 2;
    let usual = visit_counts.iter().map(|(_, count)| *count).sorted().nth(middle).unwrap_or(0);
    if *count < 3 * usual {
        return Ok(());
    }
    Err(Undecided::new(format!(
        "the highest label has {count} traces, and most have about {usual}"
    ))
    .choice(format!("unmonitored_class = {highest}"), "it stands for the unmonitored pages")
    .choice(format!("unmonitored_class = {NO_CLASS:?}"), "it is a monitored site like the others"))
}
