//! Labels the rows of arrays whose traces have several tabs, and so each a set of sites.

use anyhow::{Context, Result};
use pipe_data::{Class, Name, Part};
use serde::Deserialize;

use crate::load::found::{FoundName, FoundTrace};
use crate::load::label::{Label, Site, TraceName, Word};

/// What `pipe export` writes, as JSON, in the place of the path of a trace with a set of labels.
#[derive(Deserialize)]
struct Exported {
    name: Name,
    labels: Vec<Class>,
    sources: Vec<Name>,
    part: Option<String>,
}

/// Restores the labels of traces that `pipe export` wrote with sets of labels. Gives nothing for
/// any other traces.
pub fn of_exported(traces: &[FoundTrace]) -> Option<Result<Vec<Label>>> {
    let descriptions = traces.iter().map(|trace| match &trace.name {
        FoundName::Exported(text) if text.starts_with('{') => Some(text),
        _ => None,
    });
    let descriptions: Vec<_> = descriptions.collect::<Option<_>>()?;
    let label = |description: &String| {
        let Exported { name, labels, sources, part } = serde_json::from_str(description)
            .context("its `pipe_names` are not those of traces")?;
        let name = TraceName::Tabs { name: Word::Text(name), labels, sources };
        Ok(Label { name, part: part.as_deref().and_then(Part::named), page: None })
    };
    Some(descriptions.into_iter().map(label).collect())
}

/// Whether any of `traces` has several sites. All of them then get sets of labels.
pub fn are_needed(traces: &[FoundTrace]) -> bool {
    traces.iter().any(|trace| matches!(trace.site, Some(Site::Several(_))))
}

/// Numbers `traces` in order, and gives each the set of its sites. The site `unmonitored_class`
/// stands for all unmonitored pages.
pub fn of_rows(traces: &[FoundTrace], unmonitored_class: Option<&Word>) -> Vec<Label> {
    let class_of = |site: &Word| (Some(site) != unmonitored_class).then(|| site.to_string().into());
    let label = |(number, trace): (u64, &FoundTrace)| {
        let mut labels = Vec::from_iter(trace.site.iter().flat_map(Site::names).map(class_of));
        if labels.is_empty() {
            labels.push(None);
        }
        let name = TraceName::Tabs { name: Word::Number(number), labels, sources: Vec::new() };
        Label { name, part: trace.part, page: None }
    };
    (0..).zip(traces).map(label).collect()
}
