//! What a data set is like, for someone who has not opened it yet.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::quantile;
use crate::{Queries, Samples};

/// It holds no query's text and no source id.
#[derive(Debug, Default, Serialize)]
pub struct Survey {
    /// By name.
    #[serde(flatten)]
    pub facts: IndexMap<&'static str, Value>,
    /// By the name of what varies.
    pub spreads: IndexMap<&'static str, Spread>,
}

/// How some amount varies.
#[derive(Debug, Serialize)]
pub struct Spread {
    /// The least, the median and the greatest.
    pub range: [f64; 3],
    /// Each bin's upper end, which belongs to it, and its count. The ends are 1, 3, 10 and so on.
    pub bins: Vec<(f64, usize)>,
}

impl Survey {
    /// With the hash of the samples, which is the same whatever layout they were read from.
    pub fn of(samples: &Samples) -> Self {
        let mut hasher = blake3::Hasher::new();
        samples.iter().for_each(|sample| _ = hasher.update(sample.id.as_bytes()));
        let mut survey = Self::default();
        survey.fact("content hash", format!("blake3:{}", &hasher.finalize().to_hex()[..32]));
        survey
    }

    /// Adds one.
    pub fn fact(&mut self, name: &'static str, value: impl Into<Value>) {
        self.facts.insert(name, value.into());
    }

    /// Adds one, unless there are no values.
    pub fn spread(&mut self, name: &'static str, values: impl Iterator<Item = f64>) {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let [Some(least), Some(median), Some(most)] =
            [0.0, 0.5, 1.0].map(|share| quantile(&values, share))
        else {
            return;
        };
        let ends = (0..).flat_map(|power| [1.0, 3.0].map(|step| step * 10f64.powi(power)));
        let mut counted = 0;
        let bins = ends.skip_while(|&end| end < least).map_while(|end| {
            let before = std::mem::replace(&mut counted, values.partition_point(|&own| own <= end));
            (before < values.len()).then_some((end, counted - before))
        });
        self.spreads.insert(name, Spread { range: [least, median, most], bins: bins.collect() });
    }
}

impl Queries {
    /// Describes them.
    pub fn survey(&self) -> Survey {
        let (mut survey, rows) = (Survey::of(&self.samples), 0..self.samples.len());
        let times = || rows.clone().map(|row| self.time(row));
        survey.fact("first", times().min().map(String::from));
        survey.fact("last", times().max().map(String::from));
        survey.fact(
            "distinct queries",
            HashSet::<&str>::from_iter(rows.clone().map(|row| self.text(row))).len(),
        );
        survey.spread("queries of a user", self.rows.iter().map(|own| own.len() as f64));
        survey.spread(
            "words of a query",
            rows.map(|row| self.text(row).split_whitespace().count() as f64),
        );
        survey
    }
}
