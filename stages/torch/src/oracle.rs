//! Compares each network with an independent PyTorch model of it, which is in `tests/oracle.py`.

mod twin;

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use pipe_data::Rng;
use pipe_neural::ares::Ares;
use pipe_neural::df::Df;
use pipe_neural::laserbeak::Laserbeak;
use pipe_neural::mlp::Mlp;
use pipe_neural::rf::Rf;
use pipe_neural::var_cnn::VarCnn;
use pipe_neural::wfcat::Wfcat;
use rand::SeedableRng;
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::hardware::{CpuKernels, Hardware};
use crate::inputs::Dimensions;
use crate::network::{Architecture, Network};
use crate::parameters::{WeightLayout, Weights};
use crate::pass::{ForwardPass, Mode};
use crate::shim;
use twin::TwinNetwork;

const CLASSES: i64 = 5;

/// How far results may be from PyTorch's in 64 bits, as a share of their norm.
#[derive(Clone, Copy)]
struct Tolerance {
    logits: f64,
    gradients: f64,
}

const IN_64_BITS: Tolerance = Tolerance { logits: 1e-9, gradients: 1e-8 };

/// In 32 bits at full size, PyTorch's own channels-last kernels are off by 2e-4 and 1e-2.
const IN_32_BITS: Tolerance = Tolerance { logits: 5e-4, gradients: 3e-2 };

/// A network with the layout of its weights.
pub struct BuiltNetwork {
    pub network: Box<dyn Network>,
    pub layout: WeightLayout,
}

/// Builds the network of a stage with these parameters. The stage's edges lead nowhere.
pub fn build<A: Architecture>(mut params: Value, inputs: &[&[i64]], classes: i64) -> BuiltNetwork {
    if params["features"].is_null() {
        params["features"] = json!("");
    }
    params["split"] = json!("");
    let stage: A = serde_json::from_value(params).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|sizes| Dimensions(sizes.to_vec())).collect();
    let mut layout = WeightLayout::default();
    let network = stage.build(&mut layout, &inputs, classes).unwrap();
    BuiltNetwork { network, layout }
}

pub fn assert_close(what: &str, ours: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(ours.size(), expected.size(), "{what}");
    let error = (ours.to(Device::Cpu) - expected).norm().double_value(&[]);
    let size = expected.norm().double_value(&[]);
    assert!(error <= tolerance * (size + 1e-3), "{what}: off by {error} in {size}");
}

/// What `oracle.py` wrote for one network: weights, inputs, labels, logits and gradients, by name.
struct Oracle(HashMap<String, Tensor>);

impl Oracle {
    fn ask(kind: &str, params: &Value, inputs: &[&[i64]]) -> Self {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let python = std::env::var_os("PIPE_TEST_PYTHON");
        let python = python.map_or(here.join("../../.venv/bin/python"), Into::into);
        let file = tempfile::NamedTempFile::new().unwrap();
        let status = Command::new(python)
            .arg(here.join("tests/oracle.py"))
            .args([kind, &params.to_string(), &json!(inputs).to_string(), &CLASSES.to_string()])
            .arg(file.path())
            .status()
            .expect("`make test` installs PyTorch");
        assert!(status.success());
        Self(Tensor::read_safetensors(file.path()).unwrap().into_iter().collect())
    }

    /// The number of tensors whose names start with `prefix`.
    fn count(&self, prefix: &str) -> usize {
        self.0.keys().filter(|name| name.starts_with(prefix)).count()
    }

    /// The oracle's weights in our layout, on this hardware and in its number type.
    fn weights(&self, layout: &WeightLayout, Hardware { device, kind, .. }: Hardware) -> Weights {
        let Weights { parameters, statistics } = layout.init(&mut Rng::seed_from_u64(0), device);
        let weights =
            Weights { parameters: parameters.to_kind(kind), statistics: statistics.to_kind(kind) };
        let named = layout.named(&weights);
        assert_eq!(named.len(), self.count("weight/"));
        for (name, mut view) in named {
            view.copy_(&self.0[&format!("weight/{name}")]);
        }
        weights
    }

    /// Checks a network's logits in testing and in training, and the gradient of each parameter.
    fn check(&self, built: &BuiltNetwork, hardware: Hardware, tolerance: Tolerance) {
        let (BuiltNetwork { network, layout }, Self(expected)) = (built, self);
        let Hardware { device, kind, .. } = hardware;
        let weights = self.weights(layout, hardware);
        let input = |index| expected[&format!("input/{index}")].to(device).to_kind(kind);
        let inputs: Vec<_> = (0..self.count("input/")).map(input).collect();

        let pass = ForwardPass::new(layout, &weights, hardware, Mode::Test);
        let logits = network.forward(&pass, &inputs);
        assert_close("test logits", &logits, &expected["test"], tolerance.logits);

        let pass = ForwardPass::new(layout, &weights, hardware, Mode::Train { dropout: false });
        let logits = network.forward(&pass, &inputs);
        assert_close("training logits", &logits, &expected["train"], tolerance.logits);
        let loss = logits.log_softmax(1, kind).nll_loss(&expected["labels"].to(device));
        // With zeros for the untrained parameters, the gradient can be named as weights are.
        let untrained = layout.parameter_count() - layout.trained_count();
        let parameters = pass.gradient(&loss).constant_pad_nd([0, untrained]);
        for (name, gradient) in layout.named(&Weights { parameters, ..weights }) {
            if !name.contains("running_") {
                let expected = &expected[&format!("gradient/{name}")];
                assert_close(name, &gradient, expected, tolerance.gradients);
            }
        }
    }

    /// Checks a network with LibTorch's convolutions, on the GPU if there is one.
    fn check_with_libtorch(&self, built: &BuiltNetwork) {
        shim::load_cuda().ok();
        let device = Device::cuda_if_available();
        if device.is_cuda() {
            shim::prepare_gpu().unwrap();
        }
        self.check(built, Hardware { device, kind: Kind::Double, kernels: None }, IN_64_BITS);
        self.check(built, Hardware { device, kind: Kind::Float, kernels: None }, IN_32_BITS);
    }
}

fn compare<A: Architecture>(params: Value, inputs: &[&[i64]]) {
    let oracle = Oracle::ask(A::KIND, &params, inputs);
    let built = build::<A>(params, inputs, CLASSES);
    oracle.check_with_libtorch(&built);
    if let Some(&kernels) = CpuKernels::available(Kind::Float).first() {
        let hardware = Hardware { device: Device::Cpu, kind: Kind::Float, kernels: Some(kernels) };
        oracle.check(&built, hardware, IN_32_BITS);
    }
}

#[test]
fn var_cnn_agrees_with_pytorch() {
    let params = json!({ "features": [""], "metadata": "", "width": 64 });
    compare::<VarCnn>(params, &[&[1, 5000], &[7]]);
}

#[test]
fn plain_var_cnn_agrees_on_an_odd_length_without_metadata() {
    let params = json!({ "features": [""], "width": 8, "convolutions": "plain" });
    compare::<VarCnn>(params, &[&[1, 333]]);
}

#[test]
fn joint_var_cnn_agrees_with_and_without_shared_weights() {
    for shared in [false, true] {
        let params =
            json!({ "features": ["", ""], "metadata": "", "width": 4, "share_weights": shared });
        compare::<VarCnn>(params, &[&[1, 333], &[1, 333], &[7]]);
    }
}

#[test]
fn mlp_agrees_with_pytorch() {
    compare::<Mlp>(json!({ "hidden": [32, 16] }), &[&[50]]);
}

#[test]
fn df_agrees_with_pytorch() {
    compare::<Df>(json!({ "width": 32, "pad_pools": true }), &[&[1, 5000]]);
}

#[test]
fn df_agrees_with_unpadded_pools() {
    compare::<Df>(json!({ "width": 8, "pad_pools": false }), &[&[1, 1111]]);
}

#[test]
fn rf_agrees_with_pytorch() {
    compare::<Rf>(json!({ "width": 32 }), &[&[2, 1800]]);
}

#[test]
fn wfcat_agrees_with_pytorch() {
    compare::<Wfcat>(json!({}), &[&[18, 1800]]);
}

/// The length leaves 29 positions, so that each query hides 9 of its keys.
#[test]
fn ares_agrees_with_pytorch() {
    compare::<Ares>(json!({ "width": 8 }), &[&[8, 8000]]);
}

/// The length leaves 4 positions to the last stage, whose shortcut the authors then cut.
#[test]
fn each_variant_of_laserbeak_agrees_with_pytorch() {
    for variant in ["df-multi", "tuned", "attention"] {
        compare::<Laserbeak>(json!({ "variant": variant }), &[&[6, 801]]);
    }
}

#[test]
fn a_trunk_that_is_used_twice_before_attention_has_pytorchs_gradients() {
    let mut layout = WeightLayout::default();
    let network = Box::new(TwinNetwork::new(&mut layout, CLASSES));
    let built = BuiltNetwork { network, layout };
    let oracle = Oracle::ask("twin", &json!({}), &[&[1, 121], &[1, 121]]);
    oracle.check_with_libtorch(&built);
    for kernels in CpuKernels::available(Kind::Float) {
        let hardware = Hardware { device: Device::Cpu, kind: Kind::Float, kernels: Some(kernels) };
        oracle.check(&built, hardware, Tolerance { logits: 1e-5, gradients: 1e-3 });
    }
}

#[test]
fn parameter_counts_are_the_published_networks() {
    fn count<A: Architecture>(params: Value, inputs: &[&[i64]], classes: i64) -> i64 {
        build::<A>(params, inputs, classes).layout.parameter_count()
    }
    let cells: &[i64] = &[1, 5000];
    let with_metadata = json!({ "features": [""], "metadata": "" });
    assert_eq!(count::<VarCnn>(with_metadata, &[cells, &[7]], 101), 4_408_576 + 1025 * 101);
    assert_eq!(count::<VarCnn>(json!({ "features": [""] }), &[cells], 101), 3_848_128 + 513 * 101);
    assert_eq!(count::<Df>(json!({}), &[cells], 95), 3_930_176 + 513 * 95);
    assert_eq!(count::<Rf>(json!({}), &[&[2, 1800]], 95), 883_584 + 1539 * 95);
    assert_eq!(count::<Wfcat>(json!({}), &[&[18, 1800]], 100), 4_943_928);
    assert_eq!(count::<Ares>(json!({}), &[&[8, 8000]], 100), 4_150_916);
    for (variant, expected) in
        [("df-multi", 5_031_332), ("tuned", 4_360_736), ("attention", 5_092_466)]
    {
        assert_eq!(count::<Laserbeak>(json!({ "variant": variant }), &[&[6, 7000]], 100), expected);
    }
    let unpadded = count::<Df>(json!({ "pad_pools": false }), &[cells], 95);
    assert_eq!(unpadded, 3_930_176 - (5120 - 4608) * 512 + 513 * 95);
}
