//! The area under one class's ROC curve.

/// The pairs of a row that has a class and a row that lacks it.
#[derive(Clone, Copy, Default)]
pub struct Pairs {
    /// The pairs in which the row that has the class scores higher. A tie counts half.
    in_order: f64,
    all: f64,
}

impl Pairs {
    /// Adds the pairs among one model's scores for the class: the `positives` of the rows that have
    /// it, and the `negatives` of the others.
    pub fn add(&mut self, mut positives: Vec<f32>, negatives: impl Iterator<Item = f32>) {
        // There are far fewer positives, so only they are sorted.
        positives.sort_unstable_by(f32::total_cmp);
        let Some(&lowest) = positives.first() else { return };
        let (mut negative_count, mut halves_out_of_order) = (0, 0);
        for negative in negatives {
            negative_count += 1;
            if negative < lowest {
                continue;
            }
            let below = positives.partition_point(|&positive| positive < negative);
            let is_tied = positives.get(below) == Some(&negative);
            let up_to =
                if is_tied { positives.partition_point(|&score| score <= negative) } else { below };
            halves_out_of_order += below + up_to;
        }
        let all = positives.len() as f64 * f64::from(negative_count);
        self.in_order += all - halves_out_of_order as f64 / 2.0;
        self.all += all;
    }

    /// The share of the pairs that are in order, or `None` if there are no pairs.
    pub fn auc(self) -> Option<f64> {
        (self.all > 0.0).then(|| self.in_order / self.all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_counts_half_and_a_class_needs_both_kinds_of_row() {
        let mut pairs = Pairs::default();
        pairs.add(vec![0.5], std::iter::empty());
        pairs.add(Vec::new(), [0.5].into_iter());
        assert_eq!(pairs.auc(), None);
        pairs.add(vec![0.9, 0.5, 0.5], [0.1, 0.5, 0.7, 1.0].into_iter());
        assert_eq!(pairs.auc(), Some((3.0 + 2.0 + 1.0 + 0.0) / 12.0));
    }
}
