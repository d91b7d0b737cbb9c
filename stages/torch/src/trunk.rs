//! A trunk, which is a run of convolutions that is described as a list of steps.
//!
//! A description lets the same layers be computed in two ways: by LibTorch, and on an x86 CPU by
//! the faster `packed` code. To the rest of a network, [`Trunk::apply`] is a layer like any other.

use crate::layers::{Activation, BatchNorm, Conv, Norm};
use crate::parameters::{Init, WeightLayout};
use crate::window::{Padding, Window};

/// What a convolution of a trunk reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The trunk's input, which is a network's features, padded with zeros:
    /// `[batch, channels, length]`, or `[batch, 2, length]` for a window over an image.
    Features,
    /// The trunk's input, which is `[batch, positions, channels]` from earlier layers.
    Activations,
    /// The output of the earlier step at this index.
    Step(usize),
}

#[derive(Clone, Copy)]
pub enum Pool {
    Max(Window),
    /// Its window has no padding.
    Average(Window),
}

impl Pool {
    pub fn window(self) -> Window {
        match self {
            Self::Max(window) | Self::Average(window) => window,
        }
    }
}

/// A convolution with its batch norm, and what it reads.
#[derive(Clone, Copy)]
pub struct Branch {
    pub source: Source,
    pub conv: Conv,
}

/// One step of a trunk. It adds up one or two terms, which are its branches and its shortcut, and
/// then applies its pool, its activation and its dropout, in that order.
///
/// Papers put the activation before the pool. ReLU and ELU rise monotonically, so with a max-pool
/// the result is the same, and after the pool there are fewer values to activate. Any other pool
/// after an activation is a step of its own, [`Step::pooling`].
#[derive(Clone)]
pub struct Step {
    pub branches: Vec<Branch>,
    /// The index of an earlier step, whose output is added as it is.
    pub shortcut: Option<usize>,
    /// Only a step with a single term can have a pool.
    pub pool: Option<Pool>,
    pub activation: Activation,
    /// The dropout rate.
    pub dropout: f64,
}

impl Step {
    /// A convolution, its batch norm and a ReLU.
    pub fn new(source: Source, conv: Conv) -> Self {
        Self {
            branches: vec![Branch { source, conv }],
            shortcut: None,
            pool: None,
            activation: Activation::Relu,
            dropout: 0.0,
        }
    }

    /// Nothing but a pool over the output of the `earlier` step.
    pub fn pooling(earlier: usize, pool: Pool) -> Self {
        Self {
            branches: Vec::new(),
            shortcut: Some(earlier),
            pool: Some(pool),
            activation: Activation::Identity,
            dropout: 0.0,
        }
    }
}

/// What a trunk returns of its last step.
#[derive(Clone, Copy, PartialEq)]
pub enum Readout {
    /// The mean over all positions, as `[batch, channels]`.
    Mean,
    /// Every position, as `[batch, positions, channels]`. An image's first row comes first.
    Positions,
}

impl Readout {
    /// How many of `length` positions are averaged into each value that is returned.
    pub fn averaged_positions(self, length: usize) -> usize {
        match self {
            Self::Mean => length,
            Self::Positions => 1,
        }
    }
}

/// A run of convolutions with their norms, shortcuts, pools, activations and dropouts.
#[derive(Clone)]
pub struct Trunk {
    /// [`Source::Features`] or [`Source::Activations`].
    input: Source,
    steps: Vec<Step>,
    pub readout: Readout,
}

impl Trunk {
    /// A trunk without steps that reads a network's features.
    pub fn on_features(readout: Readout) -> Self {
        Self { input: Source::Features, steps: Vec::new(), readout }
    }

    /// A trunk without steps that reads the output of earlier layers.
    pub fn on_activations(readout: Readout) -> Self {
        Self { input: Source::Activations, steps: Vec::new(), readout }
    }

    /// Appends a step. Returns its index, and panics on one that the packed convolutions would not
    /// compute as it is meant.
    pub fn push(&mut self, step: Step) -> usize {
        let terms = step.branches.len() + usize::from(step.shortcut.is_some());
        let most_terms = if step.pool.is_some() { 1 } else { 2 };
        assert!(terms <= most_terms, "a step adds up two terms, or pools one");
        if step.activation == Activation::Gelu {
            let is_one_conv = step.branches.len() == 1 && terms == 1 && step.pool.is_none();
            assert!(is_one_conv, "a GELU follows a single convolution, with no pool between");
        }
        if let Some(Pool::Average(window)) = step.pool {
            let is_alone = step.branches.is_empty() && step.activation == Activation::Identity;
            let is_unpadded = matches!(window.padding, Padding::Each(0));
            assert!(is_alone && is_unpadded, "an average pool is an unpadded step of its own");
        }
        for (index, branch) in step.branches.iter().enumerate() {
            let is_first = self.steps.is_empty() && index == 0;
            let can_read = match branch.source {
                Source::Features => {
                    self.reads_features() && (is_first || branch.conv.in_channels > 1)
                }
                Source::Activations => !self.reads_features(),
                Source::Step(earlier) => earlier < self.steps.len(),
            };
            assert!(
                can_read,
                "a branch reads an earlier step or the input; one channel, only once"
            );
        }
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Fits a trunk whose last step gives the logits to rows that have sets of labels.
    ///
    /// A softmax sees only the differences between logits, so a paper may end its network in a ReLU
    /// or a GELU. A sigmoid of such a logit could never be much below a half, so this removes the
    /// activation. It also starts the last norm's shift at the odds of one class among all, since a
    /// shift moves by no more than the learning rate in each step.
    pub fn fit_logits_to_label_sets(&mut self, layout: &mut WeightLayout) {
        let last = self.steps.last_mut().expect("a trunk has a step");
        last.activation = Activation::Identity;
        let Conv { norm, out_channels: classes, .. } = last.branches[0].conv;
        let (Norm::Batch(BatchNorm { shift, .. }) | Norm::Bias(shift)) = norm;
        layout.set_init(shift, Init::Constant(-(classes as f32).ln()));
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn reads_features(&self) -> bool {
        self.input == Source::Features
    }

    /// The last step's output as a source for the next step, or the input if there is no step yet.
    pub fn end(&self) -> Source {
        self.steps.len().checked_sub(1).map_or(self.input, Source::Step)
    }

    pub fn first_conv(&self) -> &Conv {
        &self.steps[0].branches[0].conv
    }

    /// The number of channels of the last step.
    pub fn out_channels(&self) -> i64 {
        self.channels_of(self.steps.len() - 1)
    }

    /// The number of channels of the step at `index`.
    pub fn channels_of(&self, index: usize) -> i64 {
        let step = &self.steps[index];
        match step.shortcut {
            Some(earlier) => self.channels_of(earlier),
            None => step.branches[0].conv.out_channels,
        }
    }

    /// How many activations training keeps for each value of the input: the output of each
    /// convolution, and that of each step.
    pub fn activations_per_cell(&self) -> f64 {
        let of_input = 1.0 / self.first_conv().in_channels as f64;
        // Each step's number of positions for one value of the input.
        let (mut total, mut positions) = (0.0, Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            let mut summed = step.shortcut.map_or(0.0, |earlier| positions[earlier]);
            for Branch { source, conv } in &step.branches {
                let read = match *source {
                    Source::Step(earlier) => positions[earlier],
                    Source::Features | Source::Activations => of_input,
                };
                summed = read / conv.window.stride as f64;
            }
            let pooled = summed / step.pool.map_or(1, |pool| pool.window().stride) as f64;
            total +=
                self.channels_of(index) as f64 * (summed * step.branches.len() as f64 + pooled);
            positions.push(pooled);
        }
        total
    }
}
