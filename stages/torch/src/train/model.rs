//! A built-in network together with its inputs and its objective.

use anyhow::Result;
use pipe_engine::machine;
use tch::{Device, Tensor};

use super::backend::TestOutputs;
use crate::hardware::Hardware;
use crate::inputs::InputRows;
use crate::network::Network;
use crate::objective::Objective;
use crate::parameters::{WeightLayout, Weights};
use crate::pass::{ForwardPass, Mode};

/// Below so many multiplications in a step, threads spend longer synchronising than working.
const MULTIPLICATIONS_WORTH_THREADS: i64 = 1 << 23;

/// Everything of a model but its weights, which differ from problem to problem and epoch to epoch.
pub struct Model {
    pub network: Box<dyn Network>,
    pub layout: WeightLayout,
    pub inputs: Vec<InputRows>,
    pub objective: Box<dyn Objective>,
    pub hardware: Hardware,
    /// Where batches are put together: on the GPU if the rows were copied there, else on the CPU.
    pub row_device: Device,
}

impl Model {
    fn has_convolutions(&self) -> bool {
        self.network.activations_per_cell() > 0.0
    }

    /// Keeps LibTorch to one thread if steps of `batch_size` rows are too small for more.
    pub fn limit_threads(&self, batch_size: usize) {
        let multiplications = self.layout.parameter_count() * batch_size as i64;
        if !self.has_convolutions() && multiplications < MULTIPLICATIONS_WORTH_THREADS {
            tch::set_num_threads(1);
        }
    }

    /// Fails if a training step on these rows cannot fit in this machine's memory.
    pub fn ensure_room_for_step(&self, rows: &[u32]) -> Result<()> {
        /// The parameters, their gradient, two moments, and the copies of the last and best epochs.
        const COPIES_OF_PARAMETERS: usize = 6;
        if self.hardware.device.is_cuda() {
            return Ok(());
        }
        let cells = self.inputs[0].count_values(rows.iter().map(|&row| row as usize));
        let activations = self.network.activations_per_cell() * cells as f64;
        let activation_bytes = activations * self.hardware.kind.elt_size_in_bytes() as f64;
        let parameters = COPIES_OF_PARAMETERS * self.layout.parameter_count() as usize;
        let parameter_bytes = (parameters * size_of::<f32>()) as f64;
        machine().ensure_memory(activation_bytes + parameter_bytes, "lower `batch_size` or `width`")
    }

    /// These rows of each input, on the network's device.
    pub fn batch(&self, rows: &Tensor) -> Vec<Tensor> {
        self.inputs.iter().map(|input| input.batch(rows)).collect()
    }

    /// The targets of these rows, on the network's device.
    pub fn targets(&self, rows: &Tensor) -> Tensor {
        self.objective.targets(rows).to(self.hardware.device)
    }

    /// Sets batch norm's statistics in `weights` to their mean over these batches of rows.
    pub fn average_statistics(&self, weights: &Weights, batches: &[Tensor]) {
        let pass = ForwardPass::new(&self.layout, weights, self.hardware, Mode::MeasureStatistics);
        for rows in batches {
            let _ = self.network.forward(&pass, &self.batch(rows));
        }
    }

    /// Applies the network to at least one row.
    pub fn test_outputs(&self, weights: &Weights, rows: &Tensor) -> TestOutputs {
        let pass = ForwardPass::new(&self.layout, weights, self.hardware, Mode::Test);
        // A GPU is fastest when it has much to do. On a CPU, 64 rows are enough to pay for the
        // blank trace and for laying out the convolutions' weights, which each batch needs once.
        let is_on_gpu = self.hardware.device.is_cuda();
        let batch_size = if is_on_gpu || !self.has_convolutions() { 256 } else { 64 };
        let (mut logits, mut embeddings) = (Vec::new(), Vec::new());
        for mut rows in rows.split(batch_size, 0) {
            let count = rows.size()[0];
            if is_on_gpu {
                // cuDNN makes a plan for each new size, which takes longer than thousands of rows.
                // So a short batch is filled up with row 0.
                rows = rows.constant_pad_nd([0, batch_size - count]);
            }
            let of_batch = self.network.forward(&pass, &self.batch(&rows));
            let embedding = pass.take_embedding().unwrap_or_else(|| of_batch.shallow_clone());
            logits.push(of_batch.narrow(0, 0, count));
            embeddings.push(embedding.narrow(0, 0, count));
        }
        TestOutputs {
            probabilities: self.objective.probabilities(&Tensor::cat(&logits, 0)),
            embeddings: Tensor::cat(&embeddings, 0),
        }
    }
}
