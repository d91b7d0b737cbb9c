//! Applies `--set` and `--sweep` to a manifest.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::search;
use super::stages::StageSpec;
use super::value::{TableEntry, TomlData, TomlTable, TomlValue};
use super::variables::{Levels, Variable, Variables};
use crate::diagnostic::Span;
use crate::{Diagnostic, suggest};

/// Changes to a manifest, as typed on the command line.
#[derive(Debug, Default)]
pub struct Overrides {
    /// The argument of each `--set`: `VAR=VALUE`, `STAGE[.LABEL].PARAM=VALUE` or
    /// `search.NAME.KEY=VALUE`.
    pub set: Vec<String>,
    /// The argument of each `--sweep`: `VAR=A,B`.
    pub sweep: Vec<String>,
    /// A file whose `[slurm]` table goes over the manifest's.
    pub profile: Option<PathBuf>,
}

impl Overrides {
    /// Whether some option gives the variable `name` a value.
    pub(super) fn sets(&self, name: &str) -> bool {
        let arguments = self.set.iter().chain(&self.sweep);
        arguments.filter_map(|argument| argument.split_once('=')).any(|(left, _)| left == name)
    }
}

/// The two sides of an option's `NAME=VALUE`.
pub(crate) struct Assignment {
    pub name: Span,
    pub value: Span,
}

impl Assignment {
    /// Splits the `argument` of the option `flag` at its first `=`.
    pub fn parse(flag: &str, argument: &str) -> Result<Self, Diagnostic> {
        let whole = Span::option(flag, argument);
        match argument.find('=') {
            Some(equals) if equals + 1 < argument.len() => Ok(Self {
                name: whole.part(0..equals),
                value: whole.part(equals + 1..argument.len()),
            }),
            _ => Err(whole.diagnostic(format!("`{flag}` takes NAME=VALUE"))),
        }
    }
}

/// Applies one `--set`. A name with a dot is a stage's parameter or a search's key, and any other
/// is a variable.
pub(super) fn set(
    argument: &str,
    variables: &mut Variables,
    stages: &mut IndexMap<String, StageSpec>,
) -> Result<(), Diagnostic> {
    let Assignment { name: key, value } = Assignment::parse("--set", argument)?;
    let name = key.text().to_owned();
    let mut value = TomlValue::parse_argument(value);
    if let Some((stage, path)) = name.split_once('.') {
        let entry = TableEntry { key, value };
        let names_a_search =
            path.split('.').next().is_some_and(|search| variables.search_table(search).is_some());
        if stage == "search" && (names_a_search || !stages.contains_key(stage)) {
            return set_search_key(variables, path, entry);
        }
        return set_param(stages, stage, path, entry);
    }
    if let Some(levels) = variables.labelled_levels(&name)
        && value.label().is_some()
    {
        value = level_by_label(&name, levels, &value.at)?;
    }
    variables.insert(&name, Variable::Fixed(value), key);
    Ok(())
}

/// Sets a key of a search. The `path` is `NAME.KEY[.KEY]`.
fn set_search_key(
    variables: &mut Variables,
    path: &str,
    entry: TableEntry,
) -> Result<(), Diagnostic> {
    let at = entry.key.clone();
    let Some((name, path)) = path.split_once('.') else {
        return Err(at.diagnostic("a search's key is set as `search.NAME.KEY=VALUE`"));
    };
    let hint = suggest(name, variables.search_names());
    let Some(TomlValue { data: TomlData::Table(table), .. }) = variables.search_table_mut(name)
    else {
        return Err(at.diagnostic(format!("unknown search `{name}`")).hint(hint));
    };
    let first_step = path.split('.').next().unwrap_or(path);
    // A new field would be drawn and never used, and would move the points of the others.
    if !table.contains_key(first_step) && !search::OPTIONS.contains(&first_step) {
        let message = format!("`search.{name}` has no field `{first_step}`");
        return Err(at.diagnostic(message).hint(suggest(first_step, table.keys())));
    }
    set_nested(table, path, entry)
        .map_err(|step| at.diagnostic(format!("`search.{name}` has no range `{step}`")))
}

/// Sets a parameter of the stage `name`. The `path` is `[LABEL.]PARAM[.KEY...]`.
fn set_param(
    stages: &mut IndexMap<String, StageSpec>,
    name: &str,
    path: &str,
    entry: TableEntry,
) -> Result<(), Diagnostic> {
    let at = entry.key.clone();
    let Some(stage) = stages.get_mut(name) else {
        let diagnostic = at.diagnostic(format!("unknown stage `{name}`"));
        return Err(diagnostic.hint(suggest(name, stages.keys())));
    };
    // A label may hold dots, and so may the path to a key within a table. The longest label wins.
    let matching_variants = stage.variants.keys().filter_map(|label| {
        let rest = path.strip_prefix(label.as_str())?.strip_prefix('.')?;
        Some((label.clone(), rest))
    });
    let (table, path) = match matching_variants.min_by_key(|(_, rest)| rest.len()) {
        Some((label, rest)) => (&mut stage.variants[&label].keys, rest),
        None if path.contains('.') => (&mut stage.keys, path),
        None => {
            stage.set(path, entry);
            return Ok(());
        }
    };
    set_nested(table, path, entry).map_err(|step| {
        let diagnostic = at.diagnostic(format!("`{name}` has no variant or table `{step}`"));
        diagnostic.hint(suggest(step, stage.variants.keys()))
    })
}

/// Sets the key at a dotted `path` below `table`. Fails with the step that names no table.
fn set_nested<'a>(table: &mut TomlTable, path: &'a str, entry: TableEntry) -> Result<(), &'a str> {
    let Some((step, rest)) = path.split_once('.') else {
        table.insert(path.to_owned(), entry);
        return Ok(());
    };
    // The keys of `params` are the user's, and the manifest may leave them all to their defaults.
    if step == "params" && !table.contains_key(step) {
        let value = TomlValue { data: TomlData::Table(TomlTable::new()), at: entry.key.clone() };
        table.insert(step.to_owned(), TableEntry { key: entry.key.clone(), value });
    }
    let Some(outer) = table.get_mut(step) else { return Err(step) };
    let TomlData::Table(inner) = &mut outer.value.data else { return Err(step) };
    // The enclosing key now counts as overridden too.
    outer.key = entry.key.clone();
    set_nested(inner, rest, entry)
}

/// Applies one `--sweep`. For a labelled sweep, its items are the labels to keep. For any other
/// variable, they are the values.
pub(super) fn sweep(argument: &str, variables: &mut Variables) -> Result<(), Diagnostic> {
    let Assignment { name: key, value: list } = Assignment::parse("--sweep", argument)?;
    let name = key.text().to_owned();
    if let Some(levels) = variables.labelled_levels(&name) {
        let mut kept = Levels::new();
        for label in list.split(',') {
            kept.insert(label.text().to_owned(), level_by_label(&name, levels, &label)?);
        }
        if variables.search_table(&name).is_some() {
            variables.set_levels(&name, kept);
        } else {
            variables.insert(&name, Variable::Swept(kept), key);
        }
        return Ok(());
    }
    let items = list.split(',').map(TomlValue::parse_argument).collect();
    let value = TomlValue { data: TomlData::List(items), at: list };
    variables.define_swept(&name, &TableEntry { key, value })
}

/// Finds the value that the sweep `name` has for the `label` that the user typed.
fn level_by_label(name: &str, levels: &Levels, label: &Span) -> Result<TomlValue, Diagnostic> {
    levels.get(label.text()).cloned().ok_or_else(|| {
        let diagnostic = label.diagnostic(format!("`{name}` has no label `{}`", label.text()));
        diagnostic.hint(suggest(label.text(), levels.keys()))
    })
}
