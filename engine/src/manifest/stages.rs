//! The `[stages]` tables, and how a later one replaces, patches or adds to an included one.

use indexmap::IndexMap;
use itertools::Itertools;

use super::value::{TableEntry, TomlTable, TomlValue};
use crate::diagnostic::Span;
use crate::{Diagnostic, suggest};

/// One table under `[stages]`.
#[derive(Debug)]
pub(crate) struct StageSpec {
    /// Where the stage's name is written.
    pub at: Span,
    /// The stage's own keys, `kind` among them.
    pub keys: TomlTable,
    /// The name of the axis that the variants make, if that is not the stage's name.
    pub axis: Option<TomlValue>,
    /// The variants in the stage's `each`, by label.
    pub variants: IndexMap<String, Variant>,
    /// The labels of the variants that an included stage of this name had, and that this one lacks.
    pub dropped_labels: Vec<String>,
}

/// One table under a stage's `each`.
#[derive(Debug)]
pub(crate) struct Variant {
    pub at: Span,
    pub keys: TomlTable,
}

impl StageSpec {
    /// Sets or replaces one of the stage's own keys.
    pub fn set(&mut self, name: &str, entry: TableEntry) {
        if name == "axis" {
            self.axis = Some(entry.value);
        } else {
            self.keys.insert(name.to_owned(), entry);
        }
    }

    /// The name of the axis that the variants make, given the stage's `name`.
    pub fn axis_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.axis.as_ref().and_then(TomlValue::spelling).unwrap_or(name)
    }

    /// Says which variants of an included stage this one has dropped by replacing it, if any.
    pub fn replacement_note(&self, name: &str) -> Option<String> {
        let dropped = self.dropped_labels.iter().map(|label| format!("`{label}`")).join(", ");
        let file = self.at.source_name();
        let mut note = format!(
            "{file} replaces the included stage `{name}`, and drops its variants {dropped}."
        );
        if !self.variants.is_empty() {
            note += " To keep them, write `add` in the place of `each`.";
        }
        (!dropped.is_empty()).then_some(note)
    }

    /// Adds the variants in the table `add` to those that the stage has.
    fn add_variants(&mut self, name: &str, add: &TableEntry) -> Result<(), Diagnostic> {
        if self.variants.is_empty() {
            let message = format!("stage `{name}` has no variants to add to");
            let hint = "`each` replaces the stage by variants".to_owned();
            return Err(add.key.diagnostic(message).hint(Some(hint)));
        }
        for (label, variant) in parse_variants("add", add)? {
            if self.variants.contains_key(&label) {
                let message = format!("stage `{name}` has a variant `{label}` already");
                let hint = format!("`--set {name}.{label}.KEY=VALUE` changes it");
                return Err(variant.at.diagnostic(message).hint(Some(hint)));
            }
            self.dropped_labels.retain(|dropped| *dropped != label);
            self.variants.insert(label, variant);
        }
        Ok(())
    }

    /// Iterates over the values of all keys of the stage and of its variants.
    pub fn values(&self) -> impl Iterator<Item = &TomlValue> {
        let variants = self.variants.values().flat_map(|variant| variant.keys.values());
        self.keys.values().chain(variants).map(|entry| &entry.value)
    }
}

/// Merges the table of the stage `name` into `stages`.
///
/// A table with `kind` or `each` defines the stage, and replaces any earlier one. Any other table
/// patches the keys of a stage that an included file has defined, and its `add` gives that stage
/// more variants.
pub(super) fn merge(
    stages: &mut IndexMap<String, StageSpec>,
    name: &str,
    table: &TableEntry,
) -> Result<(), Diagnostic> {
    // Any other character would be ambiguous in an edge or in `--set`.
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        let message = "a stage's name holds only letters, digits, `-` and `_`";
        return Err(table.key.diagnostic(message));
    }
    let keys = table.value.table(name)?;
    if keys.contains_key("kind") || keys.contains_key("each") {
        let variants = keys.get("each").map(|each| parse_variants("each", each));
        let variants = variants.transpose()?.unwrap_or_default();
        let replaced_labels = stages.get(name).into_iter().flat_map(|stage| stage.variants.keys());
        let dropped_labels = replaced_labels.filter(|&label| !variants.contains_key(label));
        let stage = StageSpec {
            at: table.key.clone(),
            keys: TomlTable::new(),
            axis: None,
            dropped_labels: dropped_labels.cloned().collect(),
            variants,
        };
        stages.insert(name.to_owned(), stage);
    }
    let Some(stage) = stages.get_mut(name) else {
        let message = format!("stage `{name}` has no `kind`, and patches no included stage");
        return Err(table.key.diagnostic(message).hint(suggest(name, stages.keys())));
    };
    for (key, entry) in keys {
        match key.as_str() {
            "each" => {}
            "add" => stage.add_variants(name, entry)?,
            _ => stage.set(key, entry.clone()),
        }
    }
    Ok(())
}

/// Reads the variants in `entry`, which is a stage's `each` or `add`, as `key` says.
fn parse_variants(key: &str, entry: &TableEntry) -> Result<IndexMap<String, Variant>, Diagnostic> {
    let table = entry.value.table(key)?;
    if table.is_empty() {
        return Err(entry.value.mismatch(key, "at least one variant"));
    }
    let mut variants = IndexMap::new();
    for (label, entry) in table {
        let keys = entry.value.table(&format!("{key}.{label}"))?.clone();
        variants.insert(label.clone(), Variant { at: entry.key.clone(), keys });
    }
    Ok(variants)
}
