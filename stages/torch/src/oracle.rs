//! Holds each network to an independent PyTorch model, `tests/oracle.py`.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use pipe_data::Rng;
use pipe_neural::{Df, Mlp, Rf, VarCnn};
use rand::SeedableRng;
use serde_json::{Value, from_value, json};
use tch::{Device, Kind, Tensor};

use crate::hardware::Hardware;
use crate::networks::{Network, Trainable};
use crate::parameters::{Group, Layout, Weights};
use crate::pass::{Mode, Pass};
use crate::shim;

const CLASSES: i64 = 5;

/// How far outputs and gradients may be off, as a share of their size. In 32 bits at full size,
/// PyTorch's own channels-last kernels are off by 2e-4 and 1e-2.
const TOLERANCES: [(Kind, f64, f64); 2] = [(Kind::Double, 1e-9, 1e-8), (Kind::Float, 5e-4, 3e-2)];

pub fn stage<S: Trainable>(mut params: Value) -> S {
    if params["features"].is_null() {
        params["features"] = json!("");
    }
    params["split"] = json!("");
    from_value(params).unwrap()
}

/// The oracle's weights, inputs, outputs and gradients for a stage with these parameters.
fn ask_pytorch(kind: &str, params: &Value, length: i64) -> HashMap<String, Tensor> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = std::env::var_os("PIPE_TEST_PYTHON");
    let python = python.map_or(here.join("../../.venv/bin/python"), Into::into);
    let file = tempfile::NamedTempFile::new().unwrap();
    let status = Command::new(python)
        .arg(here.join("tests/oracle.py"))
        .args([kind, &params.to_string(), &length.to_string(), &CLASSES.to_string()])
        .arg(file.path())
        .status()
        .expect("`make test` installs PyTorch");
    assert!(status.success());
    Tensor::read_safetensors(file.path()).unwrap().into_iter().collect()
}

pub fn assert_close(what: &str, ours: &Tensor, theirs: &Tensor, tolerance: f64) {
    assert_eq!(ours.size(), theirs.size(), "{what}");
    let error = (ours.to(Device::Cpu) - theirs).norm().double_value(&[]);
    let size = theirs.norm().double_value(&[]);
    assert!(error <= tolerance * (size + 1e-3), "{what}: off by {error} in {size}");
}

fn compare<S: Trainable>(params: Value, widths: &[i64]) {
    let theirs = ask_pytorch(S::KIND, &params, widths[0]);
    let (stage, mut layout) = (stage::<S>(params), Layout::default());
    let network = stage.build(&mut layout, widths, CLASSES).unwrap();
    shim::load_cuda().ok();
    let device = Device::cuda_if_available();
    if device.is_cuda() {
        shim::prepare_gpu().unwrap();
    }
    for (kind, outputs_off, gradients_off) in TOLERANCES {
        let hardware = Hardware { device, kind, kernels: None };
        let Weights { parameters, statistics } = layout.draw(&mut Rng::seed_from_u64(0), device);
        let weights =
            Weights { parameters: parameters.to_kind(kind), statistics: statistics.to_kind(kind) };
        let named = layout.named(&weights);
        assert_eq!(named.len(), theirs.keys().filter(|name| name.starts_with("weight/")).count());
        for (name, mut ours) in named {
            ours.copy_(&theirs[&format!("weight/{name}")]);
        }
        let input = |position| theirs[&format!("input/{position}")].to(device).to_kind(kind);
        let inputs: Vec<_> = (0..widths.len()).map(input).collect();

        let logits = network.forward(&Pass::new(&layout, &weights, hardware, Mode::Test), &inputs);
        assert_close("test logits", &logits, &theirs["test"], outputs_off);

        let pass = Pass::new(&layout, &weights, hardware, Mode::Train { dropout: false });
        let logits = network.forward(&pass, &inputs);
        assert_close("training logits", &logits, &theirs["train"], outputs_off);
        let gradient =
            pass.gradient(&logits.log_softmax(1, kind).nll_loss(&theirs["labels"].to(device)));
        let parameters = gradient.constant_pad_nd([0, layout.len(Group::Inert..)]);
        for (name, ours) in layout.named(&Weights { parameters, ..weights }) {
            if !name.contains("running_") {
                assert_close(name, &ours, &theirs[&format!("gradient/{name}")], gradients_off);
            }
        }
    }
}

#[test]
fn var_cnn_agrees_with_pytorch() {
    compare::<VarCnn>(json!({ "features": [""], "metadata": "", "width": 64 }), &[5000, 7]);
}

#[test]
fn plain_var_cnn_agrees_on_an_odd_length_without_metadata() {
    compare::<VarCnn>(json!({ "features": [""], "width": 8, "convolutions": "plain" }), &[333]);
}

#[test]
fn joint_var_cnn_agrees_with_and_without_shared_weights() {
    for shared in [false, true] {
        let params =
            json!({ "features": ["", ""], "metadata": "", "width": 4, "share_weights": shared });
        compare::<VarCnn>(params, &[333, 333, 7]);
    }
}

#[test]
fn mlp_agrees_with_pytorch() {
    compare::<Mlp>(json!({ "hidden": [32, 16] }), &[50]);
}

#[test]
fn df_agrees_with_pytorch() {
    compare::<Df>(json!({ "width": 32, "pad_pools": true }), &[5000]);
}

#[test]
fn df_agrees_with_unpadded_pools() {
    compare::<Df>(json!({ "width": 8, "pad_pools": false }), &[1111]);
}

#[test]
fn rf_agrees_with_pytorch() {
    compare::<Rf>(json!({ "width": 32 }), &[3600]);
}

#[test]
fn parameter_counts_are_the_published_networks() {
    fn count<S: Trainable>(params: Value, widths: &[i64], classes: i64) -> i64 {
        let mut layout = Layout::default();
        stage::<S>(params).build(&mut layout, widths, classes).unwrap();
        layout.len(..)
    }
    assert_eq!(
        count::<VarCnn>(json!({ "features": [""], "metadata": "" }), &[5000, 7], 101),
        4_408_576 + 1025 * 101
    );
    assert_eq!(count::<VarCnn>(json!({ "features": [""] }), &[5000], 101), 3_848_128 + 513 * 101);
    assert_eq!(count::<Df>(json!({}), &[5000], 95), 3_930_176 + 513 * 95);
    assert_eq!(count::<Rf>(json!({}), &[3600], 95), 883_584 + 1539 * 95);
    let unpadded = count::<Df>(json!({ "pad_pools": false }), &[5000], 95);
    assert_eq!(unpadded, 3_930_176 - (5120 - 4608) * 512 + 513 * 95);
}
