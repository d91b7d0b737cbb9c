//! Many classes from machines of two sides.

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use linfa::Error;
use linfa::traits::Fit;
use pipe_data::Answer;
use rayon::prelude::*;

use super::bank::Bank;
use super::kernel::Kernel;
use super::machine::{Contested, Machine, Sides};
use crate::arrays::{Arrays, Stored};
use crate::learner::Tick;
use crate::rows::{Answers, Classes, Labelled, Rows, predicts};

/// Which machines there are, and how they choose a class. The first class wins any tie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// One for each pair of classes; the most votes win.
    Pairs,
    /// One for each class; the greatest value wins.
    Margin,
    /// One for each class; a positive value is a claim, and with none the first class wins.
    Claim,
    /// As `Claim`, but with none there is no answer.
    ClaimOrAbstain,
}

const RULES: [Rule; 4] = [Rule::Pairs, Rule::Margin, Rule::Claim, Rule::ClaimOrAbstain];

pub struct Multiclass<'a, P> {
    /// What fits a machine whose positive side is this class.
    pub binary: &'a (dyn Fn(usize) -> P + Sync),
    pub kernel: Kernel,
    pub rule: Rule,
    pub tick: Tick<'a>,
}

pub struct Model {
    rule: Rule,
    /// Those that had training rows.
    classes: Vec<u32>,
    pub bank: Bank,
}

impl<P: Fit<Contested, Vec<bool>, Error, Object = Machine>> Multiclass<'_, P> {
    /// Over the rows of the data's own matrix.
    pub fn machines(&self, data: &Labelled) -> Result<Vec<Machine>, Error> {
        let (rows, labels) = (&data.records, &data.targets.labels);
        let (classes, members) = (data.targets.present(), data.targets.members());
        let fit = |class: usize, sides: Sides, machines: usize| {
            (self.binary)(class).fit(&sides).inspect(|_| (self.tick)(1.0 / machines as f64))
        };
        if self.rule == Rule::Pairs {
            let pairs = classes.iter().tuple_combinations().collect_vec();
            let fit = |&(&first, &second): &(&usize, &usize)| {
                let both = || members[first].iter().chain(&members[second]).copied();
                let sides = both().map(|position| labels[position] == first).collect();
                fit(first, Sides::new(Contested::new(rows.subset(both())), sides), pairs.len())
            };
            // Machines differ much in size, so threads take few at a time.
            pairs.par_iter().with_max_len(4).map(fit).collect()
        } else if classes.len() > 1 {
            let all = Contested::new(rows.clone());
            let sides = |class: usize| labels.iter().map(|&own| own == class).collect();
            let fit = |&class| fit(class, Sides::new(all.clone(), sides(class)), classes.len());
            classes.par_iter().with_max_len(1).map(fit).collect()
        } else {
            Ok(vec![Machine { bias: 1.0, converged: true, ..Machine::default() }])
        }
    }
}

impl<P: Fit<Contested, Vec<bool>, Error, Object = Machine>> Fit<Rows, Classes, Error>
    for Multiclass<'_, P>
{
    type Object = Model;

    fn fit(&self, data: &Labelled) -> Result<Model, Error> {
        Ok(Model {
            rule: self.rule,
            classes: data.targets.present().into_iter().map(|class| class as u32).collect(),
            bank: Bank::new(self.kernel, &data.records.matrix, self.machines(data)?),
        })
    }
}

impl Model {
    /// Of a linear one-vs-all model: each column's weight for this class, if it has a machine.
    pub fn weights(&self, class: usize) -> Vec<f64> {
        let machine = self.classes.iter().position(|&own| own as usize == class);
        machine.map(|own| self.bank.weights(own)).unwrap_or_default()
    }

    fn answers(&self, rows: &Rows) -> Answers {
        let everyone = vec![1; self.classes.len()];
        self.bank.map(rows, |values| {
            let claim = || values.iter().position(|&value| value > 0.0);
            let mut answer = match self.rule {
                Rule::Pairs => Answer::by_scores(&votes(values, &everyone)),
                Rule::Margin => Answer::by_scores(values),
                Rule::Claim => Answer::only(claim().unwrap_or(0)),
                Rule::ClaimOrAbstain => claim().map(Answer::only).unwrap_or_default(),
            };
            self.name(&mut answer);
            answer
        })
    }

    fn name(&self, answer: &mut Answer) {
        answer.ranking.to_mut().iter_mut().for_each(|own| *own = self.classes[*own as usize]);
    }

    /// For each row, what pairs would answer if there were only the `core` and each set of `extras`.
    pub fn answers_among(
        &self,
        rows: &Rows,
        core: &[usize],
        extras: &[Vec<usize>],
    ) -> Vec<Answers> {
        let count = self.classes.len();
        let in_core =
            self.classes.iter().map(|&class| core.contains(&(class as usize)).into()).collect_vec();
        let place =
            |&class: &usize| self.classes.partition_point(|&other| (other as usize) < class);
        let extras = extras.iter().map(|own| own.iter().map(place).collect_vec()).collect_vec();
        self.bank.map(rows, |values| {
            let value = |first: usize, second: usize| {
                values[first * count - first * (first + 3) / 2 + second - 1]
            };
            let against_core = votes(values, &in_core);
            let answers = extras.iter().map(|extras| {
                // A class that is absent scores 0, and one that is present one more than its votes.
                let (mut scores, mut present) = (against_core.clone(), in_core.clone());
                for &extra in extras {
                    present[extra] = 1;
                    (0..extra)
                        .for_each(|class| scores[class] += u32::from(value(class, extra) > 0.0));
                    (extra + 1..count)
                        .for_each(|class| scores[class] += u32::from(value(extra, class) <= 0.0));
                }
                izip!(&mut scores, present)
                    .for_each(|(score, present)| *score = (*score + 1) * present);
                let mut answer = Answer::by_scores(&scores);
                answer.ranking.to_mut().retain(|&class| scores[class as usize] > 0);
                self.name(&mut answer);
                answer
            });
            answers.collect()
        })
    }
}

predicts!(Model);

/// Each class's wins over those marked 1 in `rivals`. A value above zero is a win for the first of
/// its pair.
fn votes(mut values: &[f32], rivals: &[u32]) -> Vec<u32> {
    let mut votes = vec![0; rivals.len()];
    for (first, &counts) in rivals.iter().enumerate() {
        let own = values.split_off(..rivals.len() - first - 1).expect("a value for each pair");
        izip!(&mut votes[first + 1..], own)
            .for_each(|(second, &value)| *second += counts & u32::from(value <= 0.0));
        votes[first] += izip!(own, &rivals[first + 1..])
            .map(|(&value, counts)| counts & u32::from(value > 0.0))
            .sum::<u32>();
    }
    votes
}

impl Stored for Model {
    fn store(&self, arrays: &mut Arrays) {
        arrays.put("rule", &[self.rule as u32]);
        arrays.put("classes", &self.classes);
        self.bank.store(arrays);
    }

    fn restore(arrays: &Arrays) -> Result<Self> {
        let rule = *RULES.get(arrays.one::<u32>("rule")? as usize).context("unknown rule")?;
        Ok(Self { rule, classes: arrays.get("classes"), bank: Bank::restore(arrays)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blobs::rows;

    /// The answer of machines that always give these values, among the classes 2, 5 and 7.
    fn answer(rule: Rule, values: [f64; 3]) -> Option<usize> {
        let rows = rows(&[vec![1.0]], false);
        let machines = values.map(|bias| Machine { bias, ..Machine::default() });
        let bank = Bank::new(Kernel::Linear, &rows.matrix, machines.into());
        Model { rule, classes: vec![2, 5, 7], bank }.answers(&rows)[0].class()
    }

    #[test]
    fn the_rules_differ_where_several_machines_claim_a_row_or_none_does() {
        let rules = [Rule::Margin, Rule::Claim, Rule::ClaimOrAbstain];
        assert_eq!(rules.map(|rule| answer(rule, [-1.0, 0.5, 2.0])), [Some(7), Some(5), Some(5)]);
        assert_eq!(rules.map(|rule| answer(rule, [-3.0, -0.5, -2.0])), [Some(5), Some(2), None]);
    }

    #[test]
    fn pairs_vote_as_in_libsvm() {
        assert_eq!(answer(Rule::Pairs, [0.0, 1.0, 1.0]), Some(5));
        assert_eq!(answer(Rule::Pairs, [-1.0, 1.0, -1.0]), Some(2));
    }
}
