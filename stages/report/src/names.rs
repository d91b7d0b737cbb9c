//! The names under which tables and figures show labels, axes and metrics.
//!
//! The command line, `results.csv` and the names of files keep the manifest's own words.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::node::is_name;

/// The names of attacks, defenses and learners whose usual labels are the same in lower case.
const SPELLINGS: &[&str] = &[
    "ADTree",
    "ARES",
    "AWF",
    "BAPM",
    "Break-Pad",
    "BuFLO",
    "CUMUL",
    "DF",
    "DynaFlow",
    "FRONT",
    "GooPIR",
    "Interspace",
    "k-FP",
    "k-NN",
    "Laserbeak",
    "Logistic",
    "Maybenot",
    "MLP",
    "None",
    "Palette",
    "RegulaTor",
    "RF",
    "Rocket",
    "SimAttack",
    "SVM",
    "Tamaraw",
    "Tik-Tok",
    "TMWF",
    "Tor",
    "TrackMeNot",
    "TrafficSliver",
    "Var-CNN",
    "WFCAT",
    "WTF-PAD",
    "X-Search",
    "ZeroR",
];

/// Usual labels that say too little alone, each as `AXIS=LABEL` with its name.
const FULL_NAMES: [(&str, &str); 10] = [
    ("attack=counts", "Cell counts"),
    ("attack=guess", "Guess"),
    ("attack=new-text", "New text"),
    ("attack=silence", "Silence"),
    ("attack=strong-svm", "Strong SVM"),
    ("defense=none", "Undefended"),
    ("obfuscator=tor", "Tor (sender hidden)"),
    ("obfuscator=x-search", "X-Search (sender hidden)"),
    ("world=closed", "Closed world"),
    ("world=open", "Open world"),
];

/// The manifest's display names, by the label, `AXIS=LABEL`, axis, metric or stage that they name.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Names(BTreeMap<String, String>);

impl Names {
    /// Returns the name of a `label` on an `axis`. A published method is spelled as in its paper.
    pub fn label(&self, axis: &str, label: &str) -> String {
        let qualified = format!("{axis}={label}");
        let given = self.0.get(&qualified).or(self.0.get(label)).map(String::as_str);
        let full_name = FULL_NAMES.iter().find(|(key, _)| *key == qualified).map(|(_, name)| *name);
        given.or(full_name).or(spelling_in_papers(label)).unwrap_or(label).to_owned()
    }

    /// Returns the name of a `label` in a `group` of a detail table. Such a label is data: a site
    /// or a word may be called "tor". So it changes only if the manifest names it with its group.
    pub fn group_label(&self, group: &str, label: &str) -> String {
        self.0.get(&format!("{group}={label}")).map_or(label, String::as_str).to_owned()
    }

    /// Returns the name of an axis, group or swept field as it stands within a phrase.
    pub fn field(&self, field: &str) -> String {
        self.0.get(field).cloned().unwrap_or_else(|| field.replace(['_', '.'], " "))
    }

    /// Returns the name of an axis, group or swept field as a heading.
    pub fn heading(&self, field: &str) -> String {
        self.0.get(field).cloned().unwrap_or_else(|| capitalised(&self.field(field)))
    }

    /// Returns the heading of the metric called `name`, whose stage gave it `default`. The column
    /// of a detail table has its name as its default.
    pub fn metric(&self, name: &str, default: &str) -> String {
        if name == default && !name.starts_with("p_") {
            return self.heading(name);
        }
        self.0.get(name).map_or(default, String::as_str).to_owned()
    }

    /// Returns the name of a stage.
    pub fn stage(&self, stage: &str) -> String {
        self.label("stage", stage)
    }

    /// Puts the name of its field before a `label` that is a number, which says nothing alone.
    pub fn with_field(&self, field: &str, label: String) -> String {
        if is_name(&label) { label } else { format!("{} {label}", self.field(field)) }
    }
}

fn spelling_in_papers(label: &str) -> Option<&'static str> {
    let letters = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
    let wanted = letters(label);
    SPELLINGS.iter().copied().find(|spelling| letters(spelling) == wanted)
}

fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifests_names_win_and_data_keeps_its_spelling() {
        let given = [("df", "Deep Fingerprinting"), ("attack=mine", "Ours"), ("site=tor", "Home")];
        let names = Names(given.map(|(key, name)| (key.into(), name.into())).into());
        let of_attack = |label| names.label("attack", label);
        assert_eq!(["kfp", "df", "mine"].map(of_attack), ["k-FP", "Deep Fingerprinting", "Ours"]);
        assert_eq!(names.label("defense", "mine"), "mine");
        assert_eq!(names.group_label("word", "tor"), "tor");
        assert_eq!(names.group_label("site", "tor"), "Home");
        assert_eq!(names.heading("scale.per_site"), "Scale per site");
    }
}
