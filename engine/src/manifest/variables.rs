//! `[vars]`, `[sweep]` and `[search]`, and the `${name}` that refers to any of them.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::json;

use super::value::{TableEntry, TomlData, TomlValue};
use crate::diagnostic::{Span, nearest};
use crate::{Diagnostic, Diagnostics, suggest};

/// The name of the variable from which every random stage takes its seed, unless it is given one.
pub const SEED: &str = "seed";

/// How deep variables may refer to variables.
const MAX_DEPTH: usize = 16;

/// How many references one value may expand. A few lines could otherwise multiply them for ever.
const MAX_REFERENCES: usize = 10_000;

/// The values of a sweep, by label.
pub(crate) type Levels = IndexMap<String, TomlValue>;

/// The label that is chosen on each swept variable, by the variable's name.
type ChosenLabels<'a> = IndexMap<&'a str, &'a str>;

#[derive(Debug)]
pub(crate) enum Variable {
    Fixed(TomlValue),
    Swept(Levels),
}

/// A variable, and where it was last given a value.
#[derive(Debug)]
pub(crate) struct Definition {
    pub variable: Variable,
    pub at: Span,
    /// The table `[search.NAME]`, if the variable is a sweep whose values are drawn from that.
    search: Option<TomlValue>,
}

/// Every variable of a manifest, by name.
#[derive(Debug)]
pub(crate) struct Variables(IndexMap<String, Definition>);

impl Default for Variables {
    /// Defines only [`SEED`], as 1.
    fn default() -> Self {
        let at = Span::option("--set seed", "1");
        let variable = Variable::Fixed(TomlValue::parse_argument(at.clone()));
        Self(IndexMap::from([(SEED.to_owned(), Definition { variable, at, search: None })]))
    }
}

impl Variables {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Definition)> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.0.get(name)
    }

    /// Defines a variable, or replaces it.
    pub fn insert(&mut self, name: &str, variable: Variable, at: Span) {
        self.0.insert(name.to_owned(), Definition { variable, at, search: None });
    }

    /// Defines a variable from an entry of `[vars]`.
    pub fn define_fixed(&mut self, name: &str, entry: &TableEntry) -> Result<(), Diagnostic> {
        self.refuse_second_definition(name, &entry.key)?;
        self.insert(name, Variable::Fixed(entry.value.clone()), entry.key.clone());
        Ok(())
    }

    /// Defines a variable from an entry of `[sweep]`.
    pub fn define_swept(&mut self, name: &str, entry: &TableEntry) -> Result<(), Diagnostic> {
        self.refuse_second_definition(name, &entry.key)?;
        // It is defined even if its values are wrong, or else each use would be reported as well.
        self.insert(name, Variable::Swept(Levels::new()), entry.key.clone());
        let levels = parse_levels(name, &entry.value)?;
        self.insert(name, Variable::Swept(levels), entry.key.clone());
        Ok(())
    }

    /// Defines a variable from an entry of `[search]`. It has no values until [`Self::set_levels`].
    pub fn define_search(&mut self, name: &str, entry: &TableEntry) -> Result<(), Diagnostic> {
        self.refuse_second_definition(name, &entry.key)?;
        if name == SEED {
            return Err(entry.key.diagnostic(format!("a search cannot be named `{SEED}`")));
        }
        self.insert(name, Variable::Swept(Levels::new()), entry.key.clone());
        self.0[name].search = Some(entry.value.clone());
        Ok(())
    }

    /// Replaces the values of the sweep `name`. A search stays one.
    pub fn set_levels(&mut self, name: &str, levels: Levels) {
        self.0[name].variable = Variable::Swept(levels);
    }

    /// The names of the variables that are searches.
    pub fn search_names(&self) -> IndexSet<String> {
        self.0.keys().filter(|name| self.search_table(name).is_some()).cloned().collect()
    }

    /// The table `[search.NAME]` as written, if the variable `name` is a search.
    pub fn search_table(&self, name: &str) -> Option<&TomlValue> {
        self.get(name)?.search.as_ref()
    }

    /// Does as [`Self::search_table`], for the command line to change the table.
    pub fn search_table_mut(&mut self, name: &str) -> Option<&mut TomlValue> {
        self.0.get_mut(name)?.search.as_mut()
    }

    /// A later file may redefine a variable, but one file may define it only once.
    fn refuse_second_definition(&self, name: &str, at: &Span) -> Result<(), Diagnostic> {
        if self.get(name).is_some_and(|earlier| earlier.at.in_same_document(at)) {
            return Err(at.diagnostic(format!(
                "`{name}` is in more than one of [vars], [sweep] and [search]"
            )));
        }
        Ok(())
    }

    /// The values of the variable `name`, if it is swept.
    pub fn levels(&self, name: &str) -> Option<&Levels> {
        match &self.get(name)?.variable {
            Variable::Swept(levels) => Some(levels),
            Variable::Fixed(_) => None,
        }
    }

    /// The values of the sweep `name`, if they have labels other than themselves. The command line
    /// names such values by label.
    pub fn labelled_levels(&self, name: &str) -> Option<&Levels> {
        let levels = self.levels(name)?;
        levels.iter().any(|(label, value)| value.label().as_ref() != Some(label)).then_some(levels)
    }

    /// Returns the scalar fields of the labelled sweeps, each with its values by label, as in
    /// `{ "scale.sites": { "small": 2, "large": 4 } }`.
    pub fn swept_fields(&self) -> serde_json::Value {
        let mut swept = json!({});
        for name in self.0.keys() {
            for (label, level) in self.levels(name).into_iter().flatten() {
                let Ok(level) = self.substitute(level, &ChosenLabels::new()) else { continue };
                let TomlData::Table(fields) = level.data else { continue };
                for (field, entry) in &fields {
                    let is_scalar = entry.value.label().is_some();
                    if is_scalar {
                        swept[format!("{name}.{field}")][label] = json!(entry);
                    }
                }
            }
        }
        swept
    }

    /// Returns the names of the variables that `values` refer to, directly or through others.
    pub fn mentioned<'a>(
        &self,
        values: impl IntoIterator<Item = &'a TomlValue>,
    ) -> IndexSet<String> {
        let mut names = IndexSet::new();
        for value in values {
            self.collect_mentions(value, &mut names);
        }
        names
    }

    fn collect_mentions(&self, value: &TomlValue, names: &mut IndexSet<String>) {
        let mut nested: Vec<&TomlValue> = Vec::new();
        match &value.data {
            TomlData::List(items) => nested.extend(items),
            TomlData::Table(table) => nested.extend(table.values().map(|entry| &entry.value)),
            TomlData::Text(text) => {
                for piece in split_at_references(text).unwrap_or_default() {
                    if let Piece::Reference(path) = piece {
                        self.collect_variable(variable_of(path), names);
                    }
                }
            }
            _ => {}
        }
        for value in nested {
            self.collect_mentions(value, names);
        }
    }

    /// Adds `name` to `names` and, if it is new there, all that its own values mention.
    fn collect_variable(&self, name: &str, names: &mut IndexSet<String>) {
        if !names.insert(name.to_owned()) {
            return;
        }
        match self.get(name).map(|definition| &definition.variable) {
            Some(Variable::Fixed(value)) => self.collect_mentions(value, names),
            Some(Variable::Swept(levels)) => {
                for level in levels.values() {
                    self.collect_mentions(level, names);
                }
            }
            None => {}
        }
    }

    /// Reports each variable that is swept, or set on the command line, and that none of `values`
    /// mentions. A misspelt name would otherwise quietly give the unchanged experiment's results.
    pub fn report_unused<'a>(
        &self,
        values: impl IntoIterator<Item = &'a TomlValue>,
        diagnostics: &mut Diagnostics,
    ) {
        let mut used = self.mentioned(values);
        used.insert(SEED.to_owned());
        for (name, Definition { variable, at, .. }) in self.iter() {
            let must_be_used = at.is_option() || matches!(variable, Variable::Swept(_));
            if must_be_used && !used.contains(name) {
                let hint = nearest(name, &used).unwrap_or_else(|| {
                    let used = used.iter().join(", ");
                    format!(
                        "expected one of: {used}; or for a parameter, `--set STAGE.{name}=VALUE`"
                    )
                });
                let message = format!("no stage uses the variable `{name}`");
                diagnostics.add(at.diagnostic(message).hint(hint));
            }
        }
    }

    /// Returns the variable's name if `value` is just `"${name}"` or `"${name.field}"`.
    pub fn sole_reference(value: &TomlValue) -> Option<&str> {
        match split_at_references(value.spelling()?)?[..] {
            [Piece::Reference(path)] => Some(variable_of(path)),
            _ => None,
        }
    }

    /// Replaces every reference in `value`. A swept variable gives its value at the label that
    /// `labels` choose for it, and is a mistake if they choose none.
    pub fn substitute(
        &self,
        value: &TomlValue,
        labels: &ChosenLabels,
    ) -> Result<TomlValue, Diagnostic> {
        Substitution { variables: self, labels, references: 0 }.expand(value, 0)
    }
}

/// One call of [`Variables::substitute`]. In its methods, `depth` is the number of variables
/// through which the present value was reached.
struct Substitution<'a> {
    variables: &'a Variables,
    labels: &'a ChosenLabels<'a>,
    /// How many references have been expanded so far.
    references: usize,
}

impl Substitution<'_> {
    fn expand(&mut self, value: &TomlValue, depth: usize) -> Result<TomlValue, Diagnostic> {
        let mut value = value.clone();
        match &mut value.data {
            TomlData::Text(text) => return self.interpolate(text, &value.at, depth),
            TomlData::List(items) => {
                for item in items {
                    *item = self.expand(item, depth)?;
                }
            }
            TomlData::Table(table) => {
                for entry in table.values_mut() {
                    entry.value = self.expand(&entry.value, depth)?;
                }
            }
            _ => {}
        }
        Ok(value)
    }

    /// Replaces the references in a string. One that is the whole string keeps its value's type.
    fn interpolate(
        &mut self,
        text: &str,
        at: &Span,
        depth: usize,
    ) -> Result<TomlValue, Diagnostic> {
        let pieces = split_at_references(text).ok_or_else(|| {
            let hint = "write `$${` for the characters themselves".to_owned();
            at.diagnostic("`${` is never closed").hint(hint)
        })?;
        if let [Piece::Reference(path)] = pieces[..] {
            return self.look_up(path, at, depth);
        }
        let mut joined = String::new();
        let mut origin = at.clone();
        for (position, piece) in pieces.into_iter().enumerate() {
            match piece {
                Piece::Literal(text) => joined += text,
                Piece::Reference(path) => {
                    let value = self.look_up(path, at, depth)?;
                    let spelling = value.spelling();
                    joined += spelling.ok_or_else(|| value.mismatch(path, "text or a number"))?;
                    // The path "${data}/monitored" is relative to the file that sets `data`.
                    if position == 0 {
                        origin = value.at;
                    }
                }
            }
        }
        Ok(TomlValue { data: TomlData::Text(joined), at: origin })
    }

    /// Returns the expanded value of the reference `${path}`, which is written `at` that place.
    fn look_up(&mut self, path: &str, at: &Span, depth: usize) -> Result<TomlValue, Diagnostic> {
        let name = variable_of(path);
        if depth == MAX_DEPTH {
            return Err(at.diagnostic(format!("variable `{name}` refers to itself")));
        }
        self.references += 1;
        if self.references > MAX_REFERENCES {
            return Err(
                at.diagnostic(format!("this expands more than {MAX_REFERENCES} references"))
            );
        }
        let Some(definition) = self.variables.get(name) else {
            let mut hint = format!("give it a value with `--set {name}=VALUE`");
            if let Some(did_you_mean) = nearest(name, self.variables.0.keys()) {
                hint = format!("{did_you_mean} Otherwise {hint}");
            }
            return Err(at.diagnostic(format!("variable `{name}` is not set")).hint(hint));
        };
        let unexpanded = match (&definition.variable, self.labels.get(name)) {
            (Variable::Fixed(value), _) => value,
            (Variable::Swept(levels), Some(&label)) => &levels[label],
            (Variable::Swept(_), None) => {
                return Err(at.diagnostic(format!("`{name}` is swept, and this cannot vary")));
            }
        };
        let mut value = self.expand(unexpanded, depth + 1)?;
        for field in path.split('.').skip(1) {
            let table = value.table(name)?;
            let entry = table.get(field).ok_or_else(|| {
                let diagnostic = at.diagnostic(format!("`{name}` has no field `{field}`"));
                diagnostic.hint(suggest(field, table.keys()))
            })?;
            value = entry.value.clone();
        }
        Ok(value)
    }
}

/// The variable in the path of a reference: `scale` in `scale.sites`.
fn variable_of(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

/// Reads the values of the sweep `name`. A table's keys are their labels, and a list's items label
/// themselves.
fn parse_levels(name: &str, sweep: &TomlValue) -> Result<Levels, Diagnostic> {
    let mut levels = Levels::new();
    match &sweep.data {
        TomlData::Table(table) => {
            levels.extend(table.iter().map(|(label, entry)| (label.clone(), entry.value.clone())));
        }
        TomlData::List(items) => {
            for item in items {
                let Some(label) = item.label().filter(|label| !label.contains("${")) else {
                    let hint = format!("label the values: `{name} = {{ small = …, large = … }}`");
                    return Err(item.mismatch(name, "a plain word or number").hint(hint));
                };
                if levels.insert(label, item.clone()).is_some() {
                    return Err(item.at.diagnostic(format!("`{name}` has this value twice")));
                }
            }
        }
        _ => {}
    }
    if levels.is_empty() {
        return Err(sweep.mismatch(name, "a list of values, or a table of labelled ones"));
    }
    Ok(levels)
}

/// A part of a string that may have references.
enum Piece<'a> {
    Literal(&'a str),
    /// The path between `${` and `}`.
    Reference(&'a str),
}

/// Splits a string at its references. Returns `None` if one is never closed.
fn split_at_references(mut text: &str) -> Option<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        // `$${` is the escape for the two characters themselves.
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("${")]);
            text = after;
        } else {
            let (path, rest) = after.split_once('}')?;
            pieces.extend([Piece::Literal(before), Piece::Reference(path)]);
            text = rest;
        }
    }
    pieces.push(Piece::Literal(text));
    pieces.retain(|piece| !matches!(piece, Piece::Literal("")));
    Some(pieces)
}
