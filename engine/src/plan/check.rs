//! Checks each stage's keys against its kind, and makes its settings: one for each variant and
//! each combination of the sweeps that the variant mentions.
//!
//! A *kind* is the implementation that a stage names, such as `learn.simattack`. A *variant* is one
//! of the alternatives that a stage lists under `each`.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value as Json;

use super::axes::{Axes, Labels};
use super::bind::{Binder, Edge};
use super::node::{MAX_NODES, too_many_nodes};
use super::setting::Setting;
use crate::manifest::{
    SEED, StageSpec, TableEntry, TomlData, TomlTable, TomlValue, Variables, Variant,
};
use crate::param::ANY_ARTIFACT;
use crate::{Diagnostic, Diagnostics, Kind, Manifest, Registry, suggest};

/// What checking found out about a stage, even if some of it is wrong.
#[derive(Default)]
pub(super) struct CheckedStage {
    pub settings: Vec<Arc<Setting>>,
    /// The edges of settings that were wrong in some other way. They can still be checked.
    pub edges_of_wrong_settings: Vec<Edge>,
    /// The types of output that the stage's variants make.
    pub outputs: Vec<&'static str>,
}

/// The checked stages by name, in the order of the manifest.
pub(super) type CheckedStages<'a> = IndexMap<&'a str, CheckedStage>;

/// Checks every stage of the manifest, and adds its mistakes to `diagnostics`. The stages
/// `with_one_seed` default to the first of the swept seeds.
pub(super) fn check_stages<'a>(
    manifest: &'a Manifest,
    registry: &Registry,
    axes: &Axes,
    with_one_seed: &HashSet<String>,
    diagnostics: &mut Diagnostics,
) -> CheckedStages<'a> {
    let variables = &manifest.variables;
    let mut checker =
        Checker { registry, variables, axes, with_one_seed, diagnostics, settings_left: MAX_NODES };
    manifest
        .stages
        .iter()
        .map(|(name, stage)| (name.as_str(), checker.check(name, stage)))
        .collect()
}

struct Checker<'a> {
    registry: &'a Registry,
    variables: &'a Variables,
    axes: &'a Axes,
    with_one_seed: &'a HashSet<String>,
    diagnostics: &'a mut Diagnostics,
    /// How many more settings the manifest may have.
    settings_left: usize,
}

/// A variant, or a stage without any, with its kind looked up.
struct Branch<'a> {
    /// `stage` or `stage.label`.
    name: String,
    /// The variant's label on the stage's axis. It is empty for a stage without variants.
    labels: Labels<'a>,
    variant: &'a Variant,
    kind: Arc<Kind>,
}

/// What is left of a setting that has mistakes.
struct WrongSetting {
    diagnostics: Diagnostics,
    edges: Vec<Edge>,
}

impl Checker<'_> {
    fn check(&mut self, name: &str, stage: &StageSpec) -> CheckedStage {
        // A stage without `each` is treated as one variant that has no keys and no label.
        let only_variant = Variant { at: stage.at.clone(), keys: TomlTable::new() };
        let mut branches = Vec::new();
        if stage.variants.is_empty() {
            branches.extend(self.branch(name.to_owned(), Labels::new(), stage, &only_variant));
        }
        for (label, variant) in &stage.variants {
            let labels = Labels::from([(stage.axis_name(name), label.as_str())]);
            branches.extend(self.branch(format!("{name}.{label}"), labels, stage, variant));
        }
        // A key that fits no known kind may be meant for a kind that was misspelt.
        let all_kinds_are_known = branches.len() == stage.variants.len().max(1);
        if all_kinds_are_known {
            self.check_shared_keys(name, stage, &branches);
        }

        let mut checked = CheckedStage::default();
        for branch in &branches {
            self.add_settings(name, stage, branch, &mut checked);
        }
        let of_settings = checked.settings.iter().map(|setting| setting.properties.output);
        let of_kinds = branches.iter().map(|branch| branch.kind.output);
        checked.outputs = of_settings.chain(of_kinds).unique().collect();
        checked
    }

    /// Makes the branch of a variant, or reports that its kind is missing or unknown.
    fn branch<'b>(
        &mut self,
        name: String,
        labels: Labels<'b>,
        stage: &StageSpec,
        variant: &'b Variant,
    ) -> Option<Branch<'b>> {
        let kind = self.kind_of(&name, stage, variant);
        Some(Branch { name, labels, variant, kind: self.diagnostics.report(kind)? })
    }

    fn kind_of(
        &self,
        name: &str,
        stage: &StageSpec,
        variant: &Variant,
    ) -> Result<Arc<Kind>, Diagnostic> {
        let Some(entry) = variant.keys.get("kind").or(stage.keys.get("kind")) else {
            return Err(variant.at.diagnostic(format!("`{name}` has no `kind`")));
        };
        let value = self.variables.substitute(&entry.value, &Labels::new())?;
        let kind = value.text("kind")?;
        self.registry.get(kind).cloned().ok_or_else(|| {
            let hint = suggest(kind, self.registry.kinds().map(|kind| kind.name));
            value.at.diagnostic(format!("unknown kind `{kind}`")).hint(hint)
        })
    }

    /// Reports each of a stage's own keys that no variant accepts, and each override that would
    /// have no effect because every variant that accepts it has a value of its own.
    fn check_shared_keys(&mut self, name: &str, stage: &StageSpec, branches: &[Branch]) {
        for (key, entry) in &stage.keys {
            let accepts = |branch: &&Branch| key == "kind" || branch.kind.param(key).is_some();
            let accepting = branches.iter().filter(accepts).collect_vec();
            let Some(first) = accepting.first() else {
                self.diagnostics.add(unknown_key(key, entry, branches));
                continue;
            };
            let is_override = !entry.key.in_same_document(&stage.at);
            if is_override && accepting.iter().all(|branch| branch.variant.keys.contains_key(key)) {
                let message = format!("every variant of `{name}` has its own `{key}`");
                let hint = format!("name the variant, as in `--set {}.{key}=VALUE`", first.name);
                self.diagnostics.add(entry.key.diagnostic(message).hint(hint));
            }
        }
    }

    /// Adds a setting to `checked` for each point of the branch.
    fn add_settings(
        &mut self,
        name: &str,
        stage: &StageSpec,
        branch: &Branch,
        checked: &mut CheckedStage,
    ) {
        let keys = Arc::new(self.keys_of(name, stage, branch));
        let points = points_of(branch, &keys, self.variables, self.settings_left);
        let points = self.diagnostics.report(points).unwrap_or_default();
        self.settings_left -= points.len();
        let results: Vec<_> =
            points.par_iter().map(|labels| self.setting_at(name, branch, &keys, labels)).collect();
        let is_searched = points.first().is_some_and(|labels| self.has_search(labels));
        let mut has_mistake = false;
        for result in results {
            match result {
                Ok(setting) => checked.settings.push(setting),
                // A wrong range would be reported again for each number that is drawn from it.
                Err(_) if is_searched && has_mistake => {}
                Err(wrong) => {
                    has_mistake = true;
                    self.diagnostics.merge(wrong.diagnostics);
                    checked.edges_of_wrong_settings.extend(wrong.edges);
                }
            }
        }
    }

    /// Whether one of the axes of `labels` is that of a search.
    fn has_search(&self, labels: &Labels) -> bool {
        labels.keys().any(|axis| self.variables.search_table(axis).is_some())
    }

    /// Collects the keys that a branch is given. The variant's win over the stage's, and those over
    /// the default `seed = "${seed}"`. A key of the variant that its kind lacks is reported.
    fn keys_of(&mut self, name: &str, stage: &StageSpec, branch: &Branch) -> TomlTable {
        let mut keys = TomlTable::new();
        if self.takes_default_seed(stage, branch) {
            let at = &branch.variant.at;
            let value = match self.variables.levels(SEED).and_then(|seeds| seeds.first()) {
                Some((_, first)) if self.with_one_seed.contains(name) => first.clone(),
                _ => TomlValue { data: TomlData::Text(format!("${{{SEED}}}")), at: at.clone() },
            };
            keys.insert(SEED.to_owned(), TableEntry { key: at.clone(), value });
        }
        keys.extend(stage.keys.clone());
        keys.extend(branch.variant.keys.clone());
        keys.retain(|key, _| branch.kind.param(key).is_some());
        for (key, entry) in &branch.variant.keys {
            if key != "kind" && !keys.contains_key(key) {
                self.diagnostics.add(unknown_key(key, entry, std::slice::from_ref(branch)));
            }
        }
        keys
    }

    /// Whether the branch has a `seed` that defaults to the variable. A seed that is marked `x-if`
    /// does not while its flag is absent or false, so that a sweep over seeds does not repeat a
    /// stage that draws nothing.
    fn takes_default_seed(&self, stage: &StageSpec, branch: &Branch) -> bool {
        let Some(seed) = branch.kind.param(SEED) else { return false };
        let Some(flag) = &seed.only_if_flag else { return true };
        let Some(entry) = branch.variant.keys.get(flag).or(stage.keys.get(flag)) else {
            return false;
        };
        // A flag that is swept cannot be substituted here, and counts as set.
        let value = self.variables.substitute(&entry.value, &Labels::new());
        !matches!(value, Ok(TomlValue { data: TomlData::Bool(false), .. }))
    }

    /// Makes the setting of a branch at the point with these `labels`.
    fn setting_at(
        &self,
        stage: &str,
        branch: &Branch,
        keys: &Arc<TomlTable>,
        labels: &Labels,
    ) -> Result<Arc<Setting>, WrongSetting> {
        let mut binder = Binder::new(self.axes);
        let bound = self.bind_params(branch, keys, labels, &mut binder);
        let Binder { mut edges, files, .. } = binder;
        // Edges are joined in this order. Those in `after` go before any edge has brought axes, so
        // that the node waits for every node of those stages.
        edges.sort_by_key(Edge::is_input);
        let resolved = bound.and_then(|params| {
            branch.kind.resolve_defaults(params).map_err(|invalid| {
                let at = keys.get(invalid.param).map_or(&branch.variant.at, |entry| &entry.key);
                at.diagnostic(format!("`{}`: {}", branch.name, invalid.message)).into()
            })
        });
        let (params, properties) = match resolved {
            Ok(resolved) => resolved,
            Err(diagnostics) => return Err(WrongSetting { diagnostics, edges }),
        };
        for edge in &mut edges {
            if edge.expected_type == ANY_ARTIFACT && properties.gathers && !edge.is_at() {
                edge.gather = true;
            }
        }
        Ok(Arc::new(Setting {
            stage: stage.to_owned(),
            kind: branch.kind.clone(),
            params,
            edges,
            files,
            properties,
            point: self.axes.point(labels),
            is_searched: self.has_search(labels),
            branch: branch.name.clone(),
            keys: keys.clone(),
            at: branch.variant.at.clone(),
        }))
    }

    /// Substitutes the variables in `keys`, and checks each value against its parameter's type.
    fn bind_params(
        &self,
        branch: &Branch,
        keys: &TomlTable,
        labels: &Labels,
        binder: &mut Binder,
    ) -> Result<Json, Diagnostics> {
        let name = &branch.name;
        let mut diagnostics = Diagnostics::default();
        let mut params = serde_json::Map::new();
        for param in &branch.kind.params {
            let key = &param.name;
            let bound = match keys.get(key) {
                Some(entry) => self.variables.substitute(&entry.value, labels).and_then(|value| {
                    binder.bind(&format!("{name}.{key}"), format!("/{key}"), &param.ty, &value)
                }),
                None if param.takes_sweeps => Ok(self.variables.swept_fields()),
                None if param.required => {
                    let message = format!("`{name}` needs `{key}`: {}", param.ty);
                    Err(branch.variant.at.diagnostic(message))
                }
                None => continue,
            };
            if let Some(json) = diagnostics.report(bound) {
                params.insert(key.clone(), json);
            }
        }
        diagnostics.into_result(params.into())
    }
}

/// Lists the points of a branch: its own label, with each combination of labels of the sweeps that
/// its `keys` mention. Fails if there are more than `limit` combinations.
fn points_of<'a>(
    branch: &Branch<'a>,
    keys: &TomlTable,
    variables: &'a Variables,
    limit: usize,
) -> Result<Vec<Labels<'a>>, Diagnostic> {
    let mentioned = variables.mentioned(keys.values().map(|entry| &entry.value));
    let mut combinations: usize = 1;
    let mut choices_by_sweep = Vec::new();
    for (name, _) in variables.iter().filter(|(name, _)| mentioned.contains(*name)) {
        let Some(levels) = variables.levels(name) else { continue };
        combinations = combinations.saturating_mul(levels.len());
        let mut choices = levels.keys().map(|label| (name.as_str(), label.as_str())).collect_vec();
        // If the sweep has the name of the variants' axis, a variant meets only its own label.
        if let Some(variant_label) = branch.labels.get(name.as_str()) {
            choices.retain(|(_, label)| label == variant_label);
        }
        choices_by_sweep.push(choices);
    }
    if combinations > limit {
        return Err(too_many_nodes(&branch.variant.at));
    }
    let points = choices_by_sweep.into_iter().multi_cartesian_product();
    Ok(points.map(|chosen| chosen.into_iter().chain(branch.labels.clone()).collect()).collect())
}

/// The mistake that none of the `branches` has a parameter `key`.
fn unknown_key(key: &str, entry: &TableEntry, branches: &[Branch]) -> Diagnostic {
    let kinds = branches.iter().map(|branch| branch.kind.name).unique().join(" or ");
    let params = branches.iter().flat_map(|branch| &branch.kind.params);
    let diagnostic = entry.key.diagnostic(format!("unknown key `{key}` for {kinds}"));
    diagnostic.hint(suggest(key, params.map(|param| &param.name)))
}
