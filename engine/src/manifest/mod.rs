//! A manifest as written, with its includes and the command line's overrides merged in.

mod overrides;
mod search;
mod stages;
mod value;
mod variables;

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value as Json, json};

pub(crate) use overrides::Assignment;
pub use overrides::Overrides;
pub(crate) use stages::{StageSpec, Variant};
pub(crate) use value::{TableEntry, TomlData, TomlTable, TomlValue};
pub use variables::SEED;
pub(crate) use variables::{Variable, Variables};

use crate::diagnostic::Span;
use crate::{Diagnostic, Diagnostics, suggest};

const SECTIONS: [&str; 9] =
    ["title", "include", "vars", "sweep", "search", "exclude", "stages", "slurm", "without"];

/// The largest manifest that is read. A larger file is data, given by mistake.
const MAX_BYTES: u64 = 16 << 20;

const MAX_INCLUDE_DEPTH: usize = 32;

/// An experiment as the user described it. [`Plan::new`](crate::Plan::new) checks it.
#[derive(Debug, Default)]
pub struct Manifest {
    /// The name of the manifest's file, without its extension.
    pub(crate) name: String,
    pub(crate) title: Option<TomlValue>,
    pub(crate) variables: Variables,
    /// The tables of `exclude`, each of which gives a label by axis.
    pub(crate) exclude: Vec<TomlTable>,
    pub(crate) stages: IndexMap<String, StageSpec>,
    /// All `[slurm]` tables, merged into one.
    pub(crate) slurm: Option<TomlValue>,
    /// The mistakes that still allow the rest to be checked, so that all can be shown at once.
    pub(crate) diagnostics: Diagnostics,
    /// The variables that some `[without.NAME]` is for.
    optional_variables: IndexSet<String>,
    /// Those of them that nothing sets, and whose `[without.NAME]` is therefore merged.
    unset_variables: IndexSet<String>,
    /// The canonical path of every file that has been merged. A file that two others include is
    /// merged once.
    merged: Vec<PathBuf>,
}

impl Manifest {
    /// Reads the manifest at `path`. Fails only if it, or a file it includes, cannot be parsed.
    pub fn read(path: &Path, overrides: &Overrides) -> Result<Self, Diagnostics> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut manifest = Self { name, ..Self::default() };
        manifest.merge_file(path, None, &[])?;
        // Whether a variable is set shows only once all files are merged. They are then merged
        // again, so that each `[without.NAME]` yields to the files that include its own.
        let mut unset_variables = manifest.optional_variables.clone();
        unset_variables
            .retain(|name| manifest.variables.get(name).is_none() && !overrides.sets(name));
        if !unset_variables.is_empty() {
            manifest = Self { name: manifest.name, unset_variables, ..Self::default() };
            manifest.merge_file(path, None, &[])?;
        }
        if let Some(profile) = &overrides.profile {
            manifest.merge_profile(profile)?;
        }
        manifest.apply(overrides);
        Ok(manifest)
    }

    /// Lays the `[slurm]` table of the file at `path` over the manifest's.
    fn merge_profile(&mut self, path: &Path) -> Result<(), Diagnostics> {
        let mut profile = Self::default();
        profile.merge_file(path, None, &[])?;
        let Some(slurm) = profile.diagnostics.into_result(profile.slurm)? else {
            return Err(Diagnostic::new(format!("{} has no [slurm] table", path.display())).into());
        };
        Ok(self.merge_slurm(&slurm)?)
    }

    /// Applies `--set` and `--sweep`, draws the searches' points, and then reports the variables
    /// that would have no effect.
    fn apply(&mut self, overrides: &Overrides) {
        // A search's ranges may refer to variables, so its points are drawn after those have been
        // overridden. An option that names the search picks among its points, and so comes last.
        let searches = self.variables.search_names();
        let names_a_search = |argument: &str| {
            argument.split_once('=').is_some_and(|(name, _)| searches.contains(name))
        };
        self.apply_those(overrides, |argument| !names_a_search(argument));
        let mut search_tables = Vec::new();
        for name in &searches {
            search_tables.extend(self.variables.search_table(name).cloned());
            let drawn = self.draw_points(name);
            self.diagnostics.report(drawn);
        }
        self.apply_those(overrides, names_a_search);

        let values = self.stages.values().flat_map(StageSpec::values);
        let values = values.chain(&self.title).chain(&self.slurm).chain(&search_tables);
        self.variables.report_unused(values, &mut self.diagnostics);
    }

    /// Applies the `overrides` whose arguments are `wanted`.
    fn apply_those(&mut self, overrides: &Overrides, wanted: impl Fn(&str) -> bool) {
        for argument in overrides.set.iter().filter(|argument| wanted(argument)) {
            let applied = overrides::set(argument, &mut self.variables, &mut self.stages);
            self.diagnostics.report(applied);
        }
        for argument in overrides.sweep.iter().filter(|argument| wanted(argument)) {
            self.diagnostics.report(overrides::sweep(argument, &mut self.variables));
        }
    }

    /// Gives the sweep of the search `name` its values.
    fn draw_points(&mut self, name: &str) -> Result<(), Diagnostic> {
        let table = self.variables.search_table(name).expect("the variable is a search");
        let table = self.variables.substitute(table, &IndexMap::new())?;
        self.variables.set_levels(name, search::draw_points(name, &table)?);
        Ok(())
    }

    /// Returns the merged manifest as JSON, in the shape of its TOML.
    pub(crate) fn to_json(&self) -> Json {
        let Self { title, exclude, .. } = self;
        let mut json =
            json!({ "title": title, "vars": {}, "sweep": {}, "exclude": exclude, "stages": {} });
        for (name, definition) in self.variables.iter() {
            match &definition.variable {
                Variable::Fixed(value) => json["vars"][name] = json!(value),
                Variable::Swept(levels) => json["sweep"][name] = json!(levels),
            }
        }
        for (name, stage) in &self.stages {
            let table = &mut json["stages"][name];
            *table = json!(stage.keys);
            if let Some(axis) = &stage.axis {
                table["axis"] = json!(axis);
            }
            for (label, variant) in &stage.variants {
                table["each"][label] = json!(variant.keys);
            }
        }
        json
    }

    /// Merges the file at `path`, after the files that it includes.
    ///
    /// `included_at` is where another manifest names this file, and `includers` are the canonical
    /// paths of the manifests through which it was reached.
    fn merge_file(
        &mut self,
        path: &Path,
        included_at: Option<&Span>,
        includers: &[PathBuf],
    ) -> Result<(), Diagnostic> {
        let blame = |message: String| match included_at {
            Some(span) => span.diagnostic(message),
            None => Diagnostic::new(message),
        };
        let unreadable = |error| blame(format!("cannot read {}: {error}", path.display()));
        let canonical = std::fs::canonicalize(path).map_err(unreadable)?;
        if includers.contains(&canonical) {
            return Err(blame(format!("{} includes itself", path.display())));
        }
        if self.merged.contains(&canonical) {
            return Ok(());
        }
        if includers.len() > MAX_INCLUDE_DEPTH {
            return Err(blame(format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")));
        }
        if !canonical.is_file() {
            return Err(blame(format!("{} is not a file", path.display())));
        }
        if canonical.metadata().map_err(unreadable)?.len() > MAX_BYTES {
            return Err(blame(format!("{} is over 16 MiB", path.display())));
        }
        let text = std::fs::read_to_string(path).map_err(unreadable)?;
        let sections = TomlValue::parse_document(&Span::file(path, text))?;

        let includers = [includers, std::slice::from_ref(&canonical)].concat();
        if let Some(include) = sections.get("include") {
            for file in include.value.list("include")? {
                let path = file.at.resolve(file.text("include")?);
                self.merge_file(&path, Some(&file.at), &includers)?;
            }
        }
        for (name, section) in &sections {
            let merged = self.merge_section(name, section);
            self.diagnostics.report(merged);
        }
        if let Some(without) = sections.get("without") {
            let merged = self.merge_without(&without.value);
            self.diagnostics.report(merged);
        }
        self.merged.push(canonical);
        Ok(())
    }

    /// Merges the `vars` and `stages` of each `[without.NAME]` whose variable is not set.
    fn merge_without(&mut self, without: &TomlValue) -> Result<(), Diagnostic> {
        for (variable, entry) in without.table("without")? {
            self.optional_variables.insert(variable.clone());
            for (name, section) in entry.value.table(&format!("without.{variable}"))? {
                match name.as_str() {
                    "vars" | "stages" if !self.unset_variables.contains(variable) => {}
                    "stages" => self.merge_section(name, section)?,
                    "vars" => {
                        for (name, TableEntry { key, value }) in section.value.table(name)? {
                            self.variables.insert(
                                name,
                                Variable::Fixed(value.clone()),
                                key.clone(),
                            );
                        }
                    }
                    _ => {
                        let message = format!("unknown key `{name}` in `without.{variable}`");
                        let hint = suggest(name, ["vars", "stages"]);
                        return Err(section.key.diagnostic(message).hint(hint));
                    }
                }
            }
        }
        Ok(())
    }

    /// Lays the keys of a `later` table over those of the `[slurm]` tables before it.
    fn merge_slurm(&mut self, later: &TomlValue) -> Result<(), Diagnostic> {
        let keys = later.table("slurm")?.clone();
        if let TomlData::Table(all) = &mut self.slurm.get_or_insert_with(|| later.clone()).data {
            all.extend(keys);
        }
        Ok(())
    }

    fn merge_section(&mut self, name: &str, section: &TableEntry) -> Result<(), Diagnostic> {
        let value = &section.value;
        match name {
            "include" | "without" => {}
            "slurm" => self.merge_slurm(value)?,
            "title" => self.title = Some(value.clone()),
            "vars" | "sweep" | "search" => {
                for (variable, entry) in value.table(name)? {
                    let defined = match name {
                        "sweep" => self.variables.define_swept(variable, entry),
                        "search" => self.variables.define_search(variable, entry),
                        _ => self.variables.define_fixed(variable, entry),
                    };
                    self.diagnostics.report(defined);
                }
            }
            "exclude" => {
                for point in value.list(name)? {
                    self.exclude.push(point.table(name)?.clone());
                }
            }
            "stages" => {
                for (stage, entry) in value.table(name)? {
                    let merged = stages::merge(&mut self.stages, stage, entry);
                    self.diagnostics.report(merged);
                }
            }
            _ => {
                let diagnostic = section.key.diagnostic(format!("unknown key `{name}`"));
                return Err(diagnostic.hint(suggest(name, SECTIONS)));
            }
        }
        Ok(())
    }
}
