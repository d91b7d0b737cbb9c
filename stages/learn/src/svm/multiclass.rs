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
    pub binary: P,
    pub kernel: Kernel,
    pub rule: Rule,
    /// Is told the share of the machines that one is, when it is done.
    pub tick: &'a (dyn Fn(f64) + Sync),
}

pub struct Model {
    rule: Rule,
    /// Those that had training rows.
    classes: Vec<u32>,
    pub bank: Bank,
}

impl<P> Fit<Rows, Classes, Error> for Multiclass<'_, P>
where
    P: Fit<Contested, Vec<bool>, Error, Object = Machine> + Sync,
{
    type Object = Model;

    fn fit(&self, data: &Labelled) -> Result<Model, Error> {
        let (rows, labels) = (&data.records, &data.targets.labels);
        let (classes, members) = (data.targets.present(), data.targets.members());
        let fit = |sides: Sides, machines: usize| {
            self.binary.fit(&sides).inspect(|_| (self.tick)(1.0 / machines as f64))
        };
        let machines: Result<_, _> = if self.rule == Rule::Pairs {
            let pairs = classes.iter().tuple_combinations().collect_vec();
            let fit = |&(&first, &second): &(&usize, &usize)| {
                let both = || members[first].iter().chain(&members[second]).copied();
                let sides = both().map(|position| labels[position] == first).collect();
                fit(Sides::new(Contested::new(rows.subset(both())), sides), pairs.len())
            };
            // Machines differ much in size, so threads take few at a time.
            pairs.par_iter().with_max_len(16).map(fit).collect()
        } else if classes.len() > 1 {
            let all = Contested::new(rows.clone());
            let sides = |class: usize| labels.iter().map(|&own| own == class).collect();
            let fit = |&class| fit(Sides::new(all.clone(), sides(class)), classes.len());
            classes.par_iter().with_max_len(1).map(fit).collect()
        } else {
            Ok(vec![Machine { bias: 1.0, converged: true, ..Machine::default() }])
        };
        Ok(Model {
            rule: self.rule,
            classes: classes.into_iter().map(|class| class as u32).collect(),
            bank: Bank::new(self.kernel, &rows.matrix, machines?),
        })
    }
}

impl Model {
    fn answers(&self, rows: &Rows) -> Answers {
        self.bank.map(rows, |_, values| {
            let claim = || values.iter().position(|&value| value > 0.0);
            let mut answer = match self.rule {
                Rule::Pairs => Answer::by_scores(&votes(values, self.classes.len())),
                Rule::Margin => Answer::by_scores(values),
                Rule::Claim => Answer::only(claim().unwrap_or(0)),
                Rule::ClaimOrAbstain => claim().map(Answer::only).unwrap_or_default(),
            };
            answer.ranking.to_mut().iter_mut().for_each(|own| *own = self.classes[*own as usize]);
            answer
        })
    }
}

predicts!(Model);

/// A value above zero is a vote for the first of its pair.
fn votes(mut values: &[f32], classes: usize) -> Vec<u32> {
    let mut votes = vec![0; classes];
    for first in 0..classes {
        let own = values.split_off(..classes - first - 1).expect("a value for each pair");
        izip!(&mut votes[first + 1..], own)
            .for_each(|(second, &value)| *second += u32::from(value <= 0.0));
        votes[first] += own.iter().map(|&value| u32::from(value > 0.0)).sum::<u32>();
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
