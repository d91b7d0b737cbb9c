//! `features.words`: a sparse bag of words for each query.
//!
//! A *term* is whatever gets a column: a word, a run of words, or a run of characters. The columns
//! start with any numeric features, such as the query's length, and go on with the terms in
//! alphabetical order.
//!
//! Words are cut at spaces and punctuation, as by the default tokenizer of WEKA, the toolkit that
//! Peddinti and Saxena used. Every term of the log gets a column here, with plain counts. A learner
//! later picks and weights columns by its training rows alone, so the test rows have no say.

use std::num::NonZeroU8;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::{
    DAY_MS, FeatureInfo, Features, NEEDS_NO_SCALE, Name, Queries, Shape, Timestamp, WordRow,
    grouped,
};
use pipe_engine::{Input, Invalid, Job, Stage, StageProperties};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::text::{stem, words};

/// The start of 2006, from which the `date` feature counts. A feature has only 24 significant bits,
/// so counting from near the logs' own dates keeps the time of day.
const DATE_ORIGIN_MS: i64 = 13_149 * DAY_MS;

const HOUR_MS: f64 = 3.6e6;

/// How often each word occurs in a query, with WEKA's tokens. The learner chooses the vocabulary
/// and the weighting, by its training rows.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Words {
    /// The log whose queries get features.
    queries: Input<Queries>,
    /// A named set of defaults to use in place of WEKA's.
    preset: Option<WordsPreset>,
    /// Whether the features include the query's words. Turn it off to use only its length or time.
    #[serde_inline_default(true)]
    words: bool,
    /// Whether each word is reduced to its English stem, in lower case.
    #[serde(default)]
    stem: bool,
    /// The length of the longest run of successive words that gets a column. At 2, pairs of words
    /// are counted as well as single words.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 8))]
    ngrams: usize,
    /// The lengths of the runs of characters within a word that also get columns. Text without
    /// spaces, such as Chinese, needs 2.
    #[serde(default)]
    character_grams: Vec<NonZeroU8>,
    /// With `words`, whether each whole query gets a column too, so that an exact repeat stands out
    /// from a query that only shares some words.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    whole_query: bool,
    /// With `words`, whether a query's number of words counts as one more of its words. That tells
    /// users apart a little even where all the words are new.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    length_word: bool,
    /// Whether to add a column with the number of words in the query.
    #[serde(default)]
    length: bool,
    /// Whether to add a column with the time of the query, in days.
    #[serde(default)]
    date: bool,
    /// The width in hours of the windows into which the day is cut, from midnight. Each window gets
    /// a column, which is 1 for the queries sent in it.
    #[schemars(range(min = 0.01, max = 24))]
    window_hours: Option<f64>,
    /// Whether results may name words of the log, such as those that a forest found important.
    #[serde(default)]
    show_words: bool,
}

// The engine sets the parameters in a variant's `x-sets` before it makes the stage, so no code here
// reads `preset`. `strong` is for a stronger attack than the published one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum WordsPreset {
    /// These features are meant for `learn.svm` with its own `strong` preset.
    #[schemars(extend("x-sets" = { "ngrams": 2, "whole_query": true, "length_word": true }))]
    Strong,
}

impl Stage for Words {
    const KIND: &str = "features.words";
    type Output = Features;

    fn properties(&self) -> StageProperties {
        // A learner that reads these features with `scale = "auto"` is to leave them unscaled.
        StageProperties { resolves: Some(NEEDS_NO_SCALE), ..StageProperties::of::<Self>() }
    }

    // No default depends on another, so this only checks the parameters.
    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let has_terms = self.words || !self.character_grams.is_empty();
        let has_columns = has_terms || !self.numeric_columns().is_empty();
        let message = "without words it needs `length`, `date` or `window_hours`";
        Invalid::unless(has_columns, "words", message)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.queries.open()?;
        // Most queries, and nearly all decoys, are repeats, so each distinct text is cut only once.
        let mut texts = DistinctTexts::default();
        let mut text_of_row = Vec::with_capacity(queries.samples.len());
        for row in 0..queries.samples.len() {
            let (text_index, _) = texts.insert_full(queries.text(row));
            text_of_row.push(text_index as u32);
        }

        let mut columns = self.numeric_columns();
        let numeric_count = columns.len();
        let term_columns = self.assign_term_columns(&texts, &mut columns);
        let term_count = columns.len() - numeric_count;
        job.stat("words", term_count);

        let shape = Shape::Words { columns, numbers: numeric_count, shown: self.show_words };
        // `predict` sees only the features, and needs to know which rows an obfuscator covered.
        let info = FeatureInfo { obfuscation: queries.obfuscation(), ..shape.into() };
        let first_of_day = first_rows_of_day(&queries, &text_of_row);
        Features::write_sparse(job, &queries.samples, info, |row| {
            let numeric = self.numeric_values(queries.text(row), queries.time(row));
            let term_counts = term_columns.counts(text_of_row[row] as usize);
            let entries = numeric.chain(term_counts).filter(|&(_column, value)| value != 0.0);
            let (columns, values) = entries.unzip();
            WordRow { columns, values, first_of_day: first_of_day[row] }
        })
    }
}

/// For each row, the first one in which its user sent the same text on the same day.
fn first_rows_of_day(queries: &Queries, text_of_row: &[u32]) -> Vec<u32> {
    let of_user = |rows: &std::ops::Range<usize>| {
        let mut first_rows = FxHashMap::default();
        rows.clone().map(move |row| {
            let day = queries.time(row).0.div_euclid(DAY_MS);
            *first_rows.entry((day, text_of_row[row])).or_insert(row as u32)
        })
    };
    queries.rows.par_iter().flat_map_iter(of_user).collect()
}

type DistinctTexts<'a> = IndexSet<&'a str, FxBuildHasher>;

/// One occurrence of a term in one of the distinct texts.
struct Occurrence {
    /// The term's first eight bytes, as a number that sorts as they do. It settles most comparisons
    /// without a look at the term.
    prefix: u64,
    /// The term, as a string that needs no allocation while it is short.
    term: Name,
    text_index: u32,
}

impl Occurrence {
    fn new(term: Name, text_index: usize) -> Self {
        let bytes = std::array::from_fn(|index| term.as_bytes().get(index).copied().unwrap_or(0));
        Self { prefix: u64::from_be_bytes(bytes), term, text_index: text_index as u32 }
    }

    fn sort_key(&self) -> (u64, &Name) {
        (self.prefix, &self.term)
    }
}

/// The column of each term of each distinct text.
struct TermColumns {
    /// The columns of the first text, then those of the second, and so on. A text's columns are in
    /// ascending order, and one is repeated if its term is.
    columns: Vec<u32>,
    /// Where each text's part of `columns` starts, and at the end where the last one stops.
    starts: Vec<u32>,
}

impl TermColumns {
    /// Returns each column that a text has, and how often its term occurs in the text.
    fn counts(&self, text_index: usize) -> impl Iterator<Item = (u32, f32)> {
        let (start, end) = (self.starts[text_index], self.starts[text_index + 1]);
        let repeats = self.columns[start as usize..end as usize].chunk_by(u32::eq);
        repeats.map(|repeats| (repeats[0], repeats.len() as f32))
    }
}

impl Words {
    /// Appends each distinct term of `texts` to `column_names`, and returns each text's columns.
    ///
    /// Equal terms are found by sorting all occurrences. That reads memory in order, which a hash
    /// map of millions of terms would not.
    fn assign_term_columns(
        &self,
        texts: &DistinctTexts,
        column_names: &mut Vec<String>,
    ) -> TermColumns {
        let occurrences_in = |text_index: usize| {
            let terms = self.terms(texts[text_index]);
            terms.into_iter().map(move |term| Occurrence::new(term, text_index))
        };
        let mut occurrences: Vec<_> =
            (0..texts.len()).into_par_iter().flat_map_iter(occurrences_in).collect();
        occurrences.par_sort_unstable_by(|a, b| a.sort_key().cmp(&b.sort_key()));

        let mut texts_and_columns = Vec::with_capacity(occurrences.len());
        for of_one_term in occurrences.chunk_by(|a, b| a.sort_key() == b.sort_key()) {
            let column = column_names.len() as u32;
            column_names.push(of_one_term[0].term.as_str().to_owned());
            let text_indices = of_one_term.iter().map(|occurrence| occurrence.text_index);
            texts_and_columns.extend(text_indices.map(|text_index| (text_index, column)));
        }
        drop(occurrences);

        // This is a stable counting sort by text, so each text's columns stay in ascending order.
        let pairs = texts_and_columns.iter().map(|&(text, column)| (text as usize, column));
        let (columns, starts) = grouped(texts.len(), pairs);
        TermColumns { columns, starts }
    }

    /// Returns the terms of `text`, with repeats.
    fn terms(&self, text: &str) -> Vec<Name> {
        let mut terms = Vec::new();
        if self.words {
            let normalise = |word| if self.stem { stem(word).into() } else { Name::from(word) };
            let tokens = words(text).map(normalise).collect_vec();
            for run in (1..=self.ngrams).flat_map(|length| tokens.windows(length)) {
                terms.push(Itertools::intersperse(run.iter().map(Name::as_str), " ").collect());
            }
            // No word has a quotation mark or a bracket, which keep these terms apart from words.
            if self.whole_query {
                terms.push(format!("\"{}\"", words(text).join(" ")).into());
            }
            if self.length_word {
                terms.push(format!("({} words)", words(text).count()).into());
            }
        }
        for length in &self.character_grams {
            for word in words(text) {
                for run in word.chars().collect_vec().windows(length.get().into()) {
                    // No word has a colon, so a leading one keeps these terms apart from words.
                    terms.push([&':'].into_iter().chain(run).collect());
                }
            }
        }
        terms
    }

    /// Returns the names of the columns that come before the terms. No word has a full stop, so a
    /// leading one keeps these names apart from words.
    fn numeric_columns(&self) -> Vec<String> {
        let mut names = Vec::new();
        if self.length {
            names.push(".length".to_owned());
        }
        if self.date {
            names.push(".date".to_owned());
        }
        if let Some(hours) = self.window_hours {
            let windows = (24.0 / hours).ceil() as usize;
            names.extend((0..windows).map(|window| format!(".window_{window}")));
        }
        names
    }

    /// Returns the column and value of each numeric feature of a query. Of the windows of the day,
    /// only the query's own is returned.
    fn numeric_values(&self, text: &str, time: Timestamp) -> impl Iterator<Item = (u32, f32)> {
        let Timestamp(time_ms) = time;
        let date_column = u32::from(self.length);
        let first_window_column = date_column + u32::from(self.date);

        let length = self.length.then(|| (0, words(text).count() as f32));
        let days = (time_ms - DATE_ORIGIN_MS) as f64 / DAY_MS as f64;
        let date = self.date.then_some((date_column, days as f32));
        let window = self.window_hours.map(|hours| {
            let window = time_ms.rem_euclid(DAY_MS) as f64 / (hours * HOUR_MS);
            (first_window_column + window as u32, 1.0)
        });
        [length, date, window].into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stage(mut options: Value) -> Words {
        options["queries"] = "".into();
        serde_json::from_value(options).unwrap()
    }

    #[test]
    fn terms_are_stems_and_runs_of_them_or_runs_of_characters() {
        let pairs_of_stems = stage(json!({ "stem": true, "ngrams": 2 }));
        let expected = ["bake", "cake", "com", "bake cake", "cake com"];
        assert_eq!(pairs_of_stems.terms("Baking cakes.com"), expected);

        let pairs_of_characters = stage(json!({ "words": false, "character_grams": [2] }));
        assert_eq!(pairs_of_characters.terms("天气好 a"), [":天气", ":气好"]);

        let whole = stage(json!({ "whole_query": true, "length_word": true }));
        assert_eq!(whole.terms("cakes.com"), ["cakes", "com", "\"cakes com\"", "(2 words)"]);
    }

    #[test]
    fn length_date_and_window_have_their_columns() {
        let stage = stage(json!({ "length": true, "date": true, "window_hours": 5 }));
        assert_eq!(stage.numeric_columns().len(), 7);
        let values = stage.numeric_values("a b a", "2006-01-03 21:00".parse().unwrap());
        assert_eq!(values.collect_vec(), [(0, 3.0), (1, 2.875), (6, 1.0)]);
    }
}
