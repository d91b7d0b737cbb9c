//! Named sets of defaults: the choices of a `preset` parameter that have `x-sets`.

use itertools::Itertools;
use serde_json::{Map, Value};

const PRESET: &str = "preset";

/// What each of a stage's presets sets.
#[derive(Debug, Default)]
pub(crate) struct Presets(Vec<(Value, Map<String, Value>)>);

impl Presets {
    /// Finds them in a stage's schema, and adds what they set to their descriptions. Stages may share
    /// their choices, so one that sets a key which this stage lacks is removed.
    pub fn of(schema: &mut Value) -> Self {
        let keys = schema["properties"].clone();
        let choices = schema.pointer_mut(&format!("/properties/{PRESET}/anyOf/0/oneOf"));
        let mut presets = Self::default();
        choices.and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()).retain_mut(|choice| {
            let Some(sets) = choice["x-sets"].as_object().cloned() else { return true };
            let listed = sets.iter().map(|(key, value)| format!("`{key} = {value}`")).join(", ");
            choice["description"] =
                format!("{} It sets {listed}.", crate::param::doc(choice)).into();
            let fits = sets.keys().all(|key| keys.get(key).is_some());
            presets.0.extend(fits.then(|| (choice["const"].clone(), sets)));
            fits
        });
        presets
    }

    /// Adds what the chosen one sets and `params` do not.
    pub fn fill(&self, params: &mut Value) {
        if let Some((_, sets)) = self.0.iter().find(|(name, _)| params[PRESET] == *name) {
            for (key, value) in sets {
                if params[key].is_null() {
                    params[key] = value.clone();
                }
            }
        }
    }
}
