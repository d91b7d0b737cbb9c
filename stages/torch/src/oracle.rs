//! Holds each network to an independent PyTorch model, `tests/oracle.py`, in 32 bits.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use pipe_data::Rng;
use pipe_neural::{Df, VarCnn};
use rand::SeedableRng;
use serde_json::{Value, from_value, json};
use tch::{Device, Kind, Tensor};

use crate::layers::{Mode, Pass};
use crate::networks::{Network, Trainable};
use crate::parameters::{Group, Layout, Weights};
use crate::shim;

const CLASSES: i64 = 5;

fn stage<S: Trainable>(mut params: Value) -> S {
    (params["features"], params["split"]) = (json!(""), json!(""));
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

fn assert_close(what: &str, ours: &Tensor, theirs: &Tensor, tolerance: f64) {
    assert_eq!(ours.size(), theirs.size(), "{what}");
    let error = (ours.to(Device::Cpu) - theirs).norm().double_value(&[]);
    let size = theirs.norm().double_value(&[]);
    assert!(error <= tolerance * size + 1e-6, "{what}: off by {error} in {size}");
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
    let weights = layout.draw(&mut Rng::seed_from_u64(0), device);
    let named = layout.named(&weights);
    assert_eq!(named.len(), theirs.keys().filter(|name| name.starts_with("weight/")).count());
    for (name, mut ours) in named {
        ours.copy_(&theirs[&format!("weight/{name}")]);
    }
    let inputs = (0..widths.len()).map(|i| theirs[&format!("input/{i}")].to(device));
    let inputs: Vec<_> = inputs.collect();

    let pass = Pass::new(&layout, &weights, Kind::Float, Mode::Test);
    assert_close("test logits", &network.forward(&pass, &inputs), &theirs["test"], 1e-4);

    let mode = Mode::Train { momentum: 0.01, dropout: false };
    let pass = Pass::new(&layout, &weights, Kind::Float, mode);
    let logits = network.forward(&pass, &inputs);
    assert_close("training logits", &logits, &theirs["train"], 1e-4);
    let gradient = pass.gradient(&logits.cross_entropy_for_logits(&theirs["labels"].to(device)));
    let gradients = Weights {
        parameters: gradient.constant_pad_nd([0, layout.len(Group::Inert..)]),
        statistics: weights.statistics.shallow_clone(),
    };
    for (name, ours) in layout.named(&gradients) {
        if !name.contains("running_") {
            assert_close(name, &ours, &theirs[&format!("gradient/{name}")], 1e-3);
        }
    }
}

#[test]
fn var_cnn_agrees_with_pytorch() {
    compare::<VarCnn>(json!({ "metadata": "", "width": 64 }), &[5000, 7]);
}

#[test]
fn var_cnn_agrees_on_an_odd_length_without_metadata() {
    compare::<VarCnn>(json!({ "width": 8 }), &[333]);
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
fn parameter_counts_are_the_published_networks() {
    fn count<S: Trainable>(params: Value, widths: &[i64], classes: i64) -> i64 {
        let mut layout = Layout::default();
        stage::<S>(params).build(&mut layout, widths, classes).unwrap();
        layout.len(..)
    }
    assert_eq!(count::<VarCnn>(json!({ "metadata": "" }), &[5000, 7], 101), 4_408_576 + 1025 * 101);
    assert_eq!(count::<VarCnn>(json!({}), &[5000], 101), 3_848_128 + 513 * 101);
    assert_eq!(count::<Df>(json!({}), &[5000], 95), 3_930_176 + 513 * 95);
    let unpadded = count::<Df>(json!({ "pad_pools": false }), &[5000], 95);
    assert_eq!(unpadded, 3_930_176 - (5120 - 4608) * 512 + 513 * 95);
}
