//! Counts the votes of an all-vs-all SVM.
//!
//! The decision values come in the order of their pairs of classes: (0, 1), (0, 2) and so on, and
//! then (1, 2). A value above zero is a win for the pair's first class, and any other for its
//! second.

use itertools::izip;

/// How each class fared in its contests with some *rival* classes.
#[derive(Clone)]
pub struct Tally {
    /// The number of rivals that each class beat.
    pub votes: Vec<u32>,
    /// Each class's least margin over any rival, which serves as its score. It is negative if a
    /// rival beat the class.
    pub margins: Vec<f32>,
}

impl Tally {
    /// Tallies every class against the classes for which `is_rival` is 1. The others have 0. With
    /// numbers in place of booleans the loops are vectorised.
    pub fn new(pair_values: &[f32], is_rival: &[u32]) -> Self {
        tally(pair_values, is_rival)
    }

    /// Counts each class's contest with one more `rival`.
    pub fn add_rival(&mut self, pair_values: &[f32], rival: usize) {
        let class_count = self.votes.len();
        let value_of_pair = |first: usize, second: usize| {
            let earlier_pairs = first * class_count - first * (first + 1) / 2;
            pair_values[earlier_pairs + (second - first - 1)]
        };
        for class in (0..class_count).filter(|&class| class != rival) {
            let is_first = class < rival;
            let margin =
                if is_first { value_of_pair(class, rival) } else { -value_of_pair(rival, class) };
            self.votes[class] += u32::from(margin > 0.0 || (margin == 0.0 && !is_first));
            self.margins[class] = self.margins[class].min(margin);
        }
    }
}

/// The body of [`Tally::new`], compiled for each width of vector instructions.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn tally(mut pair_values: &[f32], is_rival: &[u32]) -> Tally {
    let class_count = is_rival.len();
    let mut votes = vec![0; class_count];
    let mut margins = vec![f32::MAX; class_count];
    for first in 0..class_count {
        let seconds = first + 1..class_count;
        let values = pair_values.split_off(..seconds.len()).expect("each pair has a value");

        // Count these pairs for their second classes.
        if is_rival[first] == 1 {
            let tallies = izip!(&mut votes[seconds.clone()], &mut margins[seconds.clone()]);
            for ((votes, margin), &value) in tallies.zip(values) {
                *votes += u32::from(value <= 0.0);
                *margin = if -value < *margin { -value } else { *margin };
            }
        }

        // Count them for their first class. The compiler vectorises a minimum of integers but
        // not one of floats, so the margins are compared as integers.
        let mut wins = 0;
        let mut least_margin = to_ordered(margins[first]);
        for (&value, &is_rival) in izip!(values, &is_rival[seconds]) {
            wins += is_rival & u32::from(value > 0.0);
            let margin = if is_rival == 1 { to_ordered(value) } else { i32::MAX };
            least_margin = least_margin.min(margin);
        }
        votes[first] += wins;
        margins[first] = from_ordered(least_margin);
    }
    Tally { votes, margins }
}

/// Maps a float to an integer that sorts as the float does.
fn to_ordered(value: f32) -> i32 {
    flip_if_negative(value.to_bits() as i32)
}

/// The inverse of [`to_ordered`].
fn from_ordered(ordered: i32) -> f32 {
    f32::from_bits(flip_if_negative(ordered) as u32)
}

/// Inverts all bits but the sign bit, if that is set.
fn flip_if_negative(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rivals_count_alike_whether_they_come_at_once_or_one_by_one() {
        let pair_values = [0.5, -2.0, 0.0, -0.25, 3.0, 1.5];
        let at_once = Tally::new(&pair_values, &[1; 4]);
        let mut one_by_one = Tally::new(&pair_values, &[0, 1, 0, 0]);
        for rival in [0, 2, 3] {
            one_by_one.add_rival(&pair_values, rival);
        }
        for tally in [at_once, one_by_one] {
            assert_eq!(tally.votes, [1, 1, 3, 1]);
            assert_eq!(tally.margins, [-2.0, -0.5, 0.25, -3.0]);
        }
    }
}
