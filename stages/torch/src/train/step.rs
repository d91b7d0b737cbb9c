//! One step of training. On a GPU it is recorded once and replayed, since launching its hundreds of
//! small kernels one by one takes longer than running them.

use std::collections::HashMap;

use anyhow::Result;
use tch::{Kind, Reduction, Tensor};

use super::course::Course;
use super::optimiser::{Optimiser, Rule};
use super::{Model, Network};
use crate::parameters::{Group, Weights};
use crate::pass::{Mode, Pass};
use crate::shim::Graph;

/// Steps to run before recording one, so that the libraries have made their plans and workspaces.
const WARM_UP: usize = 2;

/// All that a step reads and writes. Each tensor stays at its address, as a recording needs.
struct State<'a, N> {
    model: &'a Model<'a, N>,
    weights: Weights,
    optimiser: Optimiser,
    coefficients: Tensor,
    loss_sum: Tensor,
    label_smoothing: f64,
}

/// The steps of one batch size.
struct Recording {
    rows: Tensor,
    uses: usize,
    graph: Option<Graph>,
}

pub struct Stepper<'a, N> {
    recordings: HashMap<i64, Recording>,
    state: State<'a, N>,
}

impl<'a, N: Network> Stepper<'a, N> {
    pub fn new(model: &'a Model<N>, weights: Weights, rule: Rule, course: &Course) -> Self {
        let trained = weights.parameters.narrow(0, 0, model.layout.len(..Group::Inert));
        let zeros = |length| Tensor::zeros([length], (Kind::Float, model.hardware.device));
        let decay = (course.l2 > 0.0).then(|| {
            model.layout.kernels(model.hardware.device).narrow(0, 0, trained.size()[0])
                * 2.0
                * course.l2
        });
        let state = State {
            model,
            weights,
            optimiser: Optimiser::new(rule, trained, decay),
            coefficients: zeros(2),
            loss_sum: zeros(1),
            label_smoothing: course.label_smoothing,
        };
        Self { recordings: HashMap::new(), state }
    }

    /// Learns from `rows`. On a GPU this returns at once.
    pub fn step(&mut self, rows: &Tensor, coefficients: &Tensor) -> Result<()> {
        let state = &mut self.state;
        let recording = self.recordings.entry(rows.size()[0]).or_insert_with(|| Recording {
            rows: rows.zeros_like(),
            uses: 0,
            graph: None,
        });
        recording.rows.copy_(rows);
        state.coefficients.copy_(coefficients);
        if recording.uses == WARM_UP && rows.device().is_cuda() {
            recording.graph = Graph::record(|| state.step(&recording.rows))?;
        }
        recording.uses += 1;
        match &recording.graph {
            Some(graph) => graph.replay()?,
            None => state.step(&recording.rows),
        }
        Ok(())
    }

    /// The loss summed over the rows since the last call. This waits for the device.
    pub fn take_loss(&mut self) -> f64 {
        let sum = self.state.loss_sum.double_value(&[0]);
        let _ = self.state.loss_sum.zero_();
        sum
    }

    /// Views of all that later steps depend on, and of `best`.
    pub fn tensors(&self, best: &Weights) -> Vec<Tensor> {
        let weights = [&self.state.weights, best].map(|own| [&own.parameters, &own.statistics]);
        let all = weights.into_iter().chain([self.state.optimiser.moments()]).flatten();
        all.map(Tensor::detach).collect()
    }

    /// A copy of the weights as they are now.
    pub fn weights(&self) -> Weights {
        let Weights { parameters, statistics } = &self.state.weights;
        Weights { parameters: parameters.copy(), statistics: statistics.copy() }
    }
}

impl<N: Network> State<'_, N> {
    fn step(&mut self, rows: &Tensor) {
        let (model, mode) = (self.model, Mode::Train { dropout: true });
        let pass = Pass::new(&model.layout, &self.weights, model.hardware, mode);
        let labels = model.labels.index_select(0, rows);
        let logits = model.logits(&pass, rows);
        let loss = logits.cross_entropy_loss::<Tensor>(
            &labels,
            None,
            Reduction::Mean,
            -100,
            self.label_smoothing,
        );
        self.optimiser.update(pass.gradient(&loss), &self.coefficients);
        self.loss_sum += loss.detach() * rows.size()[0];
    }
}
