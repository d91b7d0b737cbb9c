//! The objective, which is the second of the three parts that the training loop is given.

use tch::{Device, Kind, Reduction, Tensor};

/// What a network is trained towards: each row's target, the loss, the activation that turns logits
/// into probabilities, and the score by which validation judges an epoch.
pub trait Objective {
    /// The targets of these rows, on the device that `rows` is on.
    fn targets(&self, rows: &Tensor) -> Tensor;

    /// The mean loss of a batch. `label_smoothing` is the share of each target that is spread
    /// evenly over all classes.
    fn loss(&self, logits: &Tensor, targets: &Tensor, label_smoothing: f64) -> Tensor;

    /// Each class's probability, as `[rows, classes]`.
    fn probabilities(&self, logits: &Tensor) -> Tensor;

    /// Logits that give these probabilities. They are finite, even where a probability was rounded
    /// to 0 or 1.
    fn logits(&self, probabilities: &Tensor) -> Tensor;

    /// Each row's score, from 0 to 1. Their mean is the validation score.
    fn row_scores(&self, probabilities: &Tensor, targets: &Tensor) -> Tensor;

    /// The name of the metric that the validation score is, such as `accuracy`.
    fn score_name(&self) -> &'static str;
}

/// The objective for rows of one class each: softmax, cross-entropy and accuracy.
pub struct OneLabel {
    /// Each row's class.
    labels: Tensor,
}

impl OneLabel {
    /// `device` is where the lists of rows will be.
    pub fn new(labels: &[usize], device: Device) -> Self {
        let labels: Vec<_> = labels.iter().map(|&class| class as i64).collect();
        Self { labels: Tensor::from_slice(&labels).to(device) }
    }
}

impl Objective for OneLabel {
    fn targets(&self, rows: &Tensor) -> Tensor {
        self.labels.index_select(0, rows)
    }

    fn loss(&self, logits: &Tensor, targets: &Tensor, label_smoothing: f64) -> Tensor {
        // No row has this label, so LibTorch ignores none.
        const IGNORED_LABEL: i64 = -100;
        let weights = None::<Tensor>;
        logits.cross_entropy_loss(targets, weights, Reduction::Mean, IGNORED_LABEL, label_smoothing)
    }

    fn probabilities(&self, logits: &Tensor) -> Tensor {
        logits.softmax(1, Kind::Float)
    }

    fn logits(&self, probabilities: &Tensor) -> Tensor {
        probabilities.clamp_min(f64::from(f32::MIN_POSITIVE)).log()
    }

    fn row_scores(&self, probabilities: &Tensor, targets: &Tensor) -> Tensor {
        probabilities.argmax(1, false).eq_tensor(targets)
    }

    fn score_name(&self) -> &'static str {
        "accuracy"
    }
}

/// The objective for rows that each have a set of classes, as a trace of several tabs does: a
/// sigmoid of each logit, binary cross-entropy, and MAP@k.
///
/// MAP@k is the measure by which ARES and WFlib choose an epoch. With P@n the share of a row's n
/// most probable classes that are in its set, it is the mean of P@1 to P@k. Here k is the size of
/// the largest set, which stands for the number of tabs.
pub struct LabelSets {
    /// Each row's classes, as `[rows, k]`. A smaller set is filled up with the number of classes,
    /// which is no class. A column for each class would be far larger.
    sets: Tensor,
    classes: i64,
}

impl LabelSets {
    /// `device` is where the lists of rows will be.
    pub fn new(sets: &[Vec<usize>], classes: usize, device: Device) -> Self {
        let k = sets.iter().map(Vec::len).fold(1, usize::max);
        let mut padded = Vec::with_capacity(sets.len() * k);
        for set in sets {
            padded.extend((0..k).map(|index| *set.get(index).unwrap_or(&classes) as i64));
        }
        let sets = Tensor::from_slice(&padded).view([sets.len() as i64, k as i64]).to(device);
        Self { sets, classes: classes as i64 }
    }
}

impl Objective for LabelSets {
    /// A 1 for each class in a row's set and a 0 for the others, as `[rows, classes]`.
    fn targets(&self, rows: &Tensor) -> Tensor {
        let shape = [rows.size()[0], self.classes + 1];
        let zeros = Tensor::zeros(shape, (Kind::Float, self.sets.device()));
        zeros.scatter_value(1, &self.sets.index_select(0, rows), 1).narrow(1, 0, self.classes)
    }

    /// The mean is over rows and classes.
    fn loss(&self, logits: &Tensor, targets: &Tensor, label_smoothing: f64) -> Tensor {
        let smoothed = targets * (1.0 - label_smoothing) + label_smoothing / self.classes as f64;
        logits.binary_cross_entropy_with_logits::<Tensor>(&smoothed, None, None, Reduction::Mean)
    }

    fn probabilities(&self, logits: &Tensor) -> Tensor {
        logits.sigmoid()
    }

    fn logits(&self, probabilities: &Tensor) -> Tensor {
        probabilities.logit(f64::from(f32::EPSILON))
    }

    fn row_scores(&self, probabilities: &Tensor, targets: &Tensor) -> Tensor {
        let k = self.sets.size()[1];
        let (is_stable, is_descending) = (true, true);
        let best = probabilities.argsort_stable(is_stable, 1, is_descending).narrow(1, 0, k);
        let hits_so_far = targets.gather(1, &best, false).cumsum(1, Kind::Double);
        let guesses_so_far = Tensor::arange_start(1, k + 1, (Kind::Double, targets.device()));
        (hits_so_far / guesses_so_far).mean_dim(1, false, Kind::Double)
    }

    fn score_name(&self) -> &'static str {
        "map_at_k"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The objective and the targets of the sets {0, 2} and {1}, among three classes.
    fn two_rows() -> (LabelSets, Tensor) {
        let objective = LabelSets::new(&[vec![1], vec![2, 0]], 3, Device::Cpu);
        let targets = objective.targets(&Tensor::from_slice(&[1i64, 0]));
        assert_eq!(targets, Tensor::from_slice2(&[[1f32, 0., 1.], [0., 1., 0.]]));
        (objective, targets)
    }

    #[test]
    fn the_loss_of_sets_is_the_mean_binary_cross_entropy() {
        let (objective, targets) = two_rows();
        // Every class has the probability 3/4, and half of the targets are 1.
        let logits = targets.full_like(3f64.ln());
        assert!((objective.probabilities(&logits).double_value(&[1, 2]) - 0.75).abs() < 1e-6);
        for (smoothing, mean_target) in [(0.0, 0.5), (0.3, 0.7 * 0.5 + 0.1)] {
            let expected = -mean_target * 0.75f64.ln() - (1.0 - mean_target) * 0.25f64.ln();
            let loss = objective.loss(&logits, &targets, smoothing).double_value(&[]);
            assert!((loss - expected).abs() < 1e-6);
        }
    }

    #[test]
    fn the_loss_is_the_same_from_the_probabilities_as_from_the_logits() {
        let logits = Tensor::from_slice2(&[[0.5f32, -2.0, 3.0], [-6.0, 1.0, 0.0]]);
        let (of_sets, one_label) = (two_rows().0, OneLabel::new(&[2, 0], Device::Cpu));
        for objective in [&of_sets as &dyn Objective, &one_label] {
            let targets = objective.targets(&Tensor::from_slice(&[0i64, 1]));
            let loss = |logits: &Tensor| objective.loss(logits, &targets, 0.1).double_value(&[]);
            let round_trip = |logits: &Tensor| objective.logits(&objective.probabilities(logits));
            assert!((loss(&round_trip(&logits)) - loss(&logits)).abs() < 1e-5);
            assert!(loss(&round_trip(&(&logits * 1000))).is_finite());
        }
    }

    #[test]
    fn the_score_of_sets_is_the_mean_of_the_precisions_up_to_k() {
        let (objective, targets) = two_rows();
        // The first row's guesses are right and then wrong. The second's tie goes to class 0, so
        // its guesses are wrong and then right.
        let probabilities = Tensor::from_slice2(&[[0.1f32, 0.5, 0.9], [0.8, 0.8, 0.2]]);
        let scores = Vec::<f64>::try_from(objective.row_scores(&probabilities, &targets)).unwrap();
        assert_eq!(scores, [(1.0 + 0.5) / 2.0, (0.0 + 0.5) / 2.0]);
    }
}
