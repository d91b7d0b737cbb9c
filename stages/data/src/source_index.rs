//! Carries a split over from the rows that it was made on to other rows of the same sources.
//!
//! A split is usually made on loaded traces, and a model reads rows that were derived from those.
//! Each such *new row* must go where its sources went, or a model would be tested on a page load
//! that it had trained on.
//!
//! - A row's *sources* are the loaded samples that it was made from. A *merged* row has several.
//! - A *copy* is one simulation of a random defense. Copy 0 is the first, and is defended too.
//! - A *sub-trace* is what one path carries of a load. One copy may consist of several.
//! - A *problem* is the rows of one model, in three *parts*: training, validation and test.

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;

use crate::{Part, Problem, Samples};

/// The sources of the rows of a split, and of the new rows that it is to be applied to.
pub(crate) struct SourceIndex<'a> {
    new_rows: &'a Samples,
    /// The id of each source. The lists below hold positions in this set.
    ids: IndexSet<&'a str>,
    sources_of_split_rows: Vec<Vec<usize>>,
    sources_of_new_rows: Vec<Vec<usize>>,
}

/// For each source, the position of its first row in one part of a problem, if it is in that part.
type Ranks = Vec<Option<usize>>;

impl<'a> SourceIndex<'a> {
    /// Fails unless `split_rows` and `new_rows` were made from the same loaded samples. A merge
    /// need not draw every sample, so some may be missing if all new rows are merged and the split
    /// was made before the merge.
    /// `input_name` is the parameter that the new rows came from, for messages.
    pub fn new(split_rows: &'a Samples, new_rows: &'a Samples, input_name: &str) -> Result<Self> {
        let mismatch = format!("`{input_name}` and `split` hold different samples");
        let mut ids = IndexSet::new();
        let mut sources_of_split_rows = Vec::with_capacity(split_rows.len());
        // For each source, a row of the split that was made from that source alone.
        let mut unmerged_rows = Vec::new();
        for row in 0..split_rows.len() {
            let sources = Vec::from_iter(split_rows.sources(row).map(|id| ids.insert_full(id).0));
            unmerged_rows.resize(ids.len(), None);
            if let [source] = sources[..] {
                unmerged_rows[source] = Some(row);
            }
            sources_of_split_rows.push(sources);
        }

        let mut sources_of_new_rows = Vec::with_capacity(new_rows.len());
        let mut is_in_new_rows = vec![false; ids.len()];
        for row in 0..new_rows.len() {
            let mut sources = Vec::new();
            for id in new_rows.sources(row) {
                let Some(source) = ids.get_index_of(id) else {
                    bail!("{mismatch}: `split` has nothing made from {id}");
                };
                is_in_new_rows[source] = true;
                sources.push(source);
            }
            if let [source] = sources[..]
                && let Some(split_row) = unmerged_rows[source]
            {
                let is_same_class = new_rows.label_set(row) == split_rows.label_set(split_row);
                ensure!(is_same_class, "{mismatch}: {} has another class in each", ids[source]);
            }
            sources_of_new_rows.push(sources);
        }

        let is_merged = |sources: &Vec<usize>| sources.len() > 1;
        let may_lack_samples = sources_of_new_rows.iter().all(is_merged)
            && !sources_of_split_rows.iter().any(is_merged);
        if !may_lack_samples && let Some(missing) = is_in_new_rows.iter().position(|is_in| !is_in) {
            bail!("{mismatch}: `{input_name}` has nothing made from {}", ids[missing]);
        }
        Ok(Self { new_rows, ids, sources_of_split_rows, sources_of_new_rows })
    }

    /// Translates a problem over the split's rows into one over the new rows.
    ///
    /// A new row is in the part that has all of its sources, and is left out if the problem does
    /// not use one of them. Only training gets the copies after copy 0. Each part lists copy 0
    /// first, and within a copy keeps the order of the split, which is shuffled.
    pub fn translate(&self, problem: &Problem) -> Result<Problem> {
        let mut translated = Problem::default();
        let ranks_by_part = Part::ALL.map(|part| (part, self.ranks(problem.rows(part))));
        let test_ranks = self.ranks(&problem.test);
        for (row, sources) in self.sources_of_new_rows.iter().enumerate() {
            self.ensure_in_one_part(row, &ranks_by_part)?;
            // No split has a source in two parts. But a clusterer, which sees no labels, makes its
            // test rows its training rows too, and is to get no further copies of them. One source
            // tells, since a row is taken only if all of its sources are in the part.
            let is_tested = test_ranks[sources[0]].is_some();
            let is_first_copy = self.new_rows.copy(row) == 0;
            for (part, ranks) in &ranks_by_part {
                let has_all_sources = sources.iter().all(|&source| ranks[source].is_some());
                if has_all_sources && (is_first_copy || *part == Part::Train && !is_tested) {
                    translated.rows_mut(*part).push(row as u32);
                }
            }
        }
        for (part, ranks) in &ranks_by_part {
            let rows = translated.rows_mut(*part);
            rows.sort_by_cached_key(|&row| {
                let first_source = self.sources_of_new_rows[row as usize][0];
                (self.new_rows.copy(row as usize), ranks[first_source])
            });
            // A model can do without validation rows, but not without either of the others.
            ensure!(
                !rows.is_empty() || problem.rows(*part).is_empty() || *part == Part::Validation,
                "no row is made only from the split's `{}` samples",
                part.name()
            );
        }
        Ok(translated)
    }

    /// The [`Ranks`] of the part that has these rows of the split.
    fn ranks(&self, split_rows: &[u32]) -> Ranks {
        let mut ranks = vec![None; self.ids.len()];
        for (position, &row) in split_rows.iter().enumerate() {
            for &source in &self.sources_of_split_rows[row as usize] {
                ranks[source].get_or_insert(position);
            }
        }
        ranks
    }

    /// Fails if a merged row has sources in two parts. A source that a clusterer has in both
    /// training and test counts as in training.
    fn ensure_in_one_part(&self, row: usize, ranks_by_part: &[(Part, Ranks)]) -> Result<()> {
        let mut first_used = None;
        for &source in &self.sources_of_new_rows[row] {
            let found = ranks_by_part.iter().find(|(_, ranks)| ranks[source].is_some());
            let Some(&(part, _)) = found else { continue };
            let (first_source, first_part) = *first_used.get_or_insert((source, part));
            ensure!(
                part == first_part,
                "the split separates the sources of {}: {} is in `{}` and {} in `{}`; merge only \
                 samples from one side of the split",
                self.new_rows.at(row).id,
                self.ids[first_source],
                first_part.name(),
                self.ids[source],
                part.name()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Six loaded samples, as (sources, copy). Each letter is one source, so `"ab"` is a merge.
    const LOADED: [(&str, u32); 6] = [("a", 0), ("b", 0), ("c", 0), ("d", 0), ("e", 0), ("f", 0)];

    fn translate(problem: &Problem, new_rows: &[(&str, u32)]) -> Result<Problem> {
        let (split_rows, new_rows) = (Samples::derived(&LOADED), Samples::derived(new_rows));
        SourceIndex::new(&split_rows, &new_rows, "features")?.translate(problem)
    }

    /// Trains on `b` and `a`, validates on `c`, tests on `d` and `e`, and does not use `f`.
    fn problem() -> Problem {
        Problem { train: vec![1, 0], validation: vec![2], test: vec![3, 4] }
    }

    #[test]
    fn copies_only_train_and_every_subtrace_is_tested() {
        let further_rows = [("a", 1), ("b", 1), ("c", 1), ("d", 1), ("d", 0)];
        let translated = translate(&problem(), &[&LOADED[..], &further_rows].concat()).unwrap();
        let expected =
            Problem { train: vec![1, 0, 7, 6], validation: vec![2], test: vec![3, 10, 4] };
        assert_eq!(translated, expected);
    }

    #[test]
    fn a_merged_row_follows_its_sources_or_is_refused() {
        let translated = translate(&problem(), &[("ab", 0), ("af", 0), ("ed", 0)]).unwrap();
        assert_eq!(translated, Problem { train: vec![0], validation: vec![], test: vec![2] });
        let error = translate(&problem(), &[("ab", 0), ("fad", 0)]).unwrap_err().to_string();
        assert!(error.contains("a is in `train` and d in `test`"), "{error}");
    }

    #[test]
    fn rows_of_other_sources_are_refused() {
        let error = |new_rows| translate(&problem(), new_rows).unwrap_err().to_string();
        assert!(error(&[("z", 0)]).ends_with("`split` has nothing made from z"));
        assert!(error(&LOADED[1..]).ends_with("`features` has nothing made from a"));
    }

    #[test]
    fn one_merged_row_does_not_excuse_missing_samples() {
        let error = translate(&problem(), &[("ab", 0), ("d", 0), ("e", 0)]).unwrap_err();
        assert!(error.to_string().ends_with("`features` has nothing made from c"));

        let split_rows = Samples::derived(&[("ab", 0), ("cd", 0)]);
        let fewer_merges = Samples::derived(&[("ab", 0)]);
        assert!(SourceIndex::new(&split_rows, &fewer_merges, "features").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_source_is_ever_on_two_sides(
            parts in prop::collection::vec(prop::sample::select(&Part::ALL[..]), LOADED.len()),
            further_rows in prop::collection::vec(("[a-f]{1,2}", 0..3u32), 0..5),
        ) {
            let mut problem = Problem::default();
            for (row, &part) in parts.iter().enumerate() {
                problem.rows_mut(part).push(row as u32);
            }
            let mut new_rows = LOADED.to_vec();
            new_rows.extend(further_rows.iter().map(|(sources, copy)| (sources.as_str(), *copy)));
            let part_of = |letter: u8| parts[usize::from(letter - b'a')];
            let is_separated = new_rows.iter().any(|(sources, _)| {
                sources.bytes().any(|letter| part_of(letter) != part_of(sources.as_bytes()[0]))
            });

            let translated = translate(&problem, &new_rows);
            prop_assert_eq!(translated.is_err(), is_separated);
            let Ok(translated) = translated else { return Ok(()) };
            for part in Part::ALL {
                for (row, &(sources, copy)) in (0..).zip(&new_rows) {
                    let belongs = sources.bytes().all(|letter| part_of(letter) == part)
                        && (copy == 0 || part == Part::Train);
                    prop_assert_eq!(translated.rows(part).contains(&row), belongs);
                }
            }
        }
    }
}
