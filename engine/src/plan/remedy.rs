//! The options that shrink an experiment to its data.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Labels, Plan};
use crate::manifest::{Data, Value};
use crate::{Outcome, Outcomes};

impl Plan {
    /// What to add to the command, if nodes failed for want of data.
    pub fn remedy(&self, outcomes: &Outcomes) -> Option<String> {
        let (mut sets, mut sweeps) = (IndexMap::new(), IndexMap::<_, Vec<_>>::new());
        for id in self.ids() {
            let Outcome::Failed { limits, .. } = &outcomes[id] else { continue };
            let setting = &self[id].setting;
            for &(param, most) in limits {
                let written = setting.keys.get(param).map(|entry| &entry.value);
                let swept = written.and_then(|value| self.fitting_labels(value, most));
                if let Some((name, labels)) = swept {
                    let kept = sweeps.entry(name).or_insert_with(|| labels.clone());
                    kept.retain(|label| labels.contains(label));
                } else {
                    let variable = written.and_then(|value| self.whole_variable(value));
                    let name = variable.map_or(format!("{}.{param}", setting.branch), Into::into);
                    let least = sets.entry(name).or_insert(most);
                    *least = most.min(*least);
                }
            }
        }
        let sets = sets.iter().map(|(name, most)| format!("--set {name}={most}"));
        let sweeps = sweeps.iter().map(|(name, kept)| format!("--sweep {name}={}", kept.join(",")));
        Some(sets.chain(sweeps).join(" ")).filter(|options| !options.is_empty())
    }

    /// The variable that `value` is, unless it is only one of its fields.
    fn whole_variable<'a>(&self, value: &'a Value) -> Option<&'a str> {
        self.variables.behind(value).filter(|_| !value.spelling().is_some_and(|s| s.contains('.')))
    }

    /// The sweep behind `value` and those of its labels that keep it within `most`, if any do.
    fn fitting_labels<'a>(
        &'a self,
        value: &'a Value,
        most: usize,
    ) -> Option<(&'a str, Vec<&'a str>)> {
        let name = self.variables.behind(value)?;
        let labels = self.variables.levels(name)?.keys().map(String::as_str).filter(|label| {
            let value = self.variables.substitute(value, &Labels::from([(name, *label)]));
            matches!(value.map(|value| value.data), Ok(Data::Integer(n)) if n <= most as i64)
        });
        Some((name, labels.collect_vec())).filter(|(_, labels)| !labels.is_empty())
    }
}
