//! Compares the packed convolutions, in each instruction set that this CPU has, with LibTorch's in
//! 64 bits, on batches with every kind of padding.

use pipe_data::Rng;
use pipe_neural::ares::Ares;
use pipe_neural::df::Df;
use pipe_neural::laserbeak::Laserbeak;
use pipe_neural::rf::Rf;
use pipe_neural::var_cnn::VarCnn;
use pipe_neural::wfcat::Wfcat;
use pipe_simd::x86::Avx2;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use super::batch::RaggedBatch;
use super::pointwise::{DropoutMask, dropout};
use super::shape::RaggedShape;
use crate::hardware::Hardware;
use crate::layers::{Conv, LayerOptions};
use crate::network::Architecture;
use crate::oracle::{BuiltNetwork, assert_close, build};
use crate::parameters::{WeightLayout, Weights};
use crate::pass::{ForwardPass, Mode};
use crate::simd::CpuKernels;
use crate::simd::lanes::Lanes;
use crate::simd::product::InstructionSet;
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, Window};

const CLASSES: i64 = 3;

/// Random traces of these lengths, padded to `[traces, 1, padded_length]`. Each ends in a spike, as
/// a sequence of times does.
fn random_batch(lengths: &[i64], padded_length: i64, rng: &mut Rng) -> Tensor {
    let mut values = Vec::new();
    for &length in lengths {
        values.extend((0..padded_length).map(|position| match length - position {
            ..=0 => 0.0,
            1 => -5.0,
            _ => rng.random_range(-1.0..1.0f32),
        }));
    }
    Tensor::from_slice(&values).view([-1, 1, padded_length])
}

fn on_cpu(kind: Kind, kernels: Option<CpuKernels>) -> Hardware {
    Hardware { device: Device::Cpu, kind, kernels }
}

/// What a network computes from `input` in each mode, by name.
fn results(
    built: &BuiltNetwork,
    hardware: Hardware,
    input: &Tensor,
) -> [(&'static str, Tensor); 4] {
    let BuiltNetwork { network, layout } = built;
    let stored = if hardware.kind == Kind::Double { Kind::Double } else { Kind::Float };
    let Weights { parameters, statistics } = layout.init(&mut Rng::seed_from_u64(0), Device::Cpu);
    // Noise on all but the kernels gives the norms scales of both signs, and shifts that are not 0.
    let noise = (Tensor::arange(parameters.numel() as i64, (Kind::Float, Device::Cpu)) * 0.7).sin();
    let parameters = parameters + noise * (layout.kernel_mask(Device::Cpu) - 1) * 1.2;
    let weights =
        Weights { parameters: parameters.to_kind(stored), statistics: statistics.to_kind(stored) };
    let pass = |mode| ForwardPass::new(layout, &weights, hardware, mode);
    let inputs = [input.to_kind(stored)];

    let training = pass(Mode::Train { dropout: false });
    let logits = network.forward(&training, &inputs);
    let labels = Tensor::arange(input.size()[0], (Kind::Int64, Device::Cpu)).remainder(CLASSES);
    let gradient = training.gradient(&logits.log_softmax(1, stored).nll_loss(&labels));
    let measuring = pass(Mode::MeasureStatistics);
    for _ in 0..2 {
        let _ = network.forward(&measuring, &inputs);
    }
    [
        ("training logits", logits.detach()),
        ("gradient", gradient),
        ("statistics", weights.statistics.copy()),
        ("test logits", network.forward(&pass(Mode::Test), &inputs)),
    ]
}

/// Compares the two ways of computing a network whose input has `rows` rows of `row_length`.
fn compare<A: Architecture>(params: Value, rows: i64, row_length: i64) {
    compare_on::<A>(params, rows, row_length, |batch| batch.view([-1, rows, row_length]));
}

/// As [`compare`], where `arrange` gives the input's shape to flat rows that end in zeros.
fn compare_on<A: Architecture>(
    params: Value,
    rows: i64,
    row_length: i64,
    arrange: impl Fn(Tensor) -> Tensor,
) {
    let built = build::<A>(params, &[&[rows, row_length]], CLASSES);
    let (length, mut rng) = (rows * row_length, Rng::seed_from_u64(1));
    let ragged = [1, length, 2, length / 2, length - 1, 37, length / 7, 0];
    let (unpadded, all_short) = ([length; 6], [1, 9, 20, 33, 50, 70]);
    for lengths in [&ragged[..], &unpadded, &all_short] {
        let input = arrange(random_batch(lengths, length, &mut rng));
        let exact = results(&built, on_cpu(Kind::Double, None), &input);
        for kind in [Kind::Float, Kind::BFloat16] {
            for kernels in CpuKernels::available(kind) {
                let packed = results(&built, on_cpu(kind, Some(kernels)), &input);
                let libtorch = results(&built, on_cpu(kind, None), &input);
                for ((name, exact), (_, packed), (_, libtorch)) in
                    itertools::izip!(&exact, packed, libtorch)
                {
                    // No further off than LibTorch is in that type, within the luck of rounding.
                    let libtorch_error = (libtorch - exact).norm() / exact.norm();
                    let tolerance = 3.0 * libtorch_error.double_value(&[]) + 1e-3;
                    let what = format!("{name}, {kernels:?}, {lengths:?}");
                    assert_close(&what, &packed, exact, tolerance);
                }
            }
        }
    }
}

#[test]
fn var_cnn_is_the_same_when_packed() {
    compare::<VarCnn>(json!({ "features": [""], "width": 12 }), 1, 3000);
}

#[test]
fn convolutions_that_read_the_right_edge_are_the_same_when_packed() {
    compare::<VarCnn>(json!({ "features": [""], "width": 3, "convolutions": "plain" }), 1, 1001);
}

#[test]
fn df_is_the_same_when_packed() {
    compare::<Df>(json!({ "width": 5 }), 1, 2999);
    compare::<Df>(json!({ "width": 8, "pad_pools": false }), 1, 1111);
}

#[test]
fn rf_is_the_same_when_packed() {
    compare::<Rf>(json!({ "width": 5 }), 2, 401);
}

#[test]
fn wfcat_is_the_same_when_packed() {
    compare::<Wfcat>(json!({ "width": 5 }), 4, 331);
}

#[test]
fn ares_is_the_same_when_packed() {
    compare::<Ares>(json!({ "width": 5 }), 3, 1111);
}

/// Laserbeak's channels all end where the trace does. A channel that was zero in the whole batch
/// would leave its group's batch norms little but rounding errors to normalise.
#[test]
fn laserbeak_is_the_same_when_packed() {
    for variant in ["df-multi", "tuned"] {
        let cell_by_cell = |batch: Tensor| batch.view([-1, 101, 2]).transpose(1, 2);
        compare_on::<Laserbeak>(json!({ "variant": variant }), 2, 101, cell_by_cell);
    }
}

#[test]
fn dropout_drops_its_share_independently_and_keeps_the_mean() {
    /// Two traces of 500 positions and 32 channels.
    const VALUES: usize = 32_000;
    let Some(instructions) = Avx2::detect() else { return };
    let mut ones = RaggedBatch::<Lanes>::new(RaggedShape::new(500, 1, [3, 500].into_iter()), 2);
    ones.fill(instructions, |_, rows| rows.fill(1.0.into()));
    let with_seed = |seed| -> Vec<f32> {
        let batch = dropout(instructions, &ones, 2, DropoutMask { rate: 0.2, seed });
        (0..1000).flat_map(|row| batch.row(row)).flat_map(|block| block.0).collect()
    };
    let share = |holds: &dyn Fn(usize) -> bool| {
        (0..VALUES).filter(|&index| holds(index)).count() as f64 / VALUES as f64
    };
    let values = with_seed(1);
    assert_eq!(values, with_seed(1));
    assert!(values.iter().all(|value| [0.0, 1.25].contains(value)));
    assert!((share(&|index| values[index] == 0.0) - 0.2).abs() < 0.01);
    // Another seed, the next channel, the next position, and the next trace.
    for other in [&with_seed(2)[..], &values[1..], &values[32..], &values[15_968..]] {
        let both = share(&|index| values[index] == 0.0 && other[index % other.len()] == 0.0);
        assert!((both - 0.2 * 0.2).abs() < 0.005);
    }
}

/// A trunk of one step with four channels, a pool and this dropout rate.
fn small_trunk(layout: &mut WeightLayout, dropout: f64) -> Trunk {
    let window = Window::new(3, Padding::Same);
    let options = LayerOptions { has_bias: false, ..LayerOptions::KERAS };
    let conv = Conv::new(layout, "a", 1, 4, window, options);
    let mut trunk = Trunk::on_features(Readout::Positions);
    trunk.push(Step { pool: Some(Pool::Max(window)), dropout, ..Step::new(trunk.end(), conv) });
    trunk
}

/// At a rate of a half, each output that is kept and above zero moves twice as far as the norm's
/// shift does.
#[test]
fn the_gradient_passes_through_the_values_that_dropout_kept() {
    let Some(&kernels) = CpuKernels::available(Kind::Float).first() else { return };
    let (mut layout, mut rng) = (WeightLayout::default(), Rng::seed_from_u64(0));
    let trunk = small_trunk(&mut layout, 0.5);
    let weights = layout.init(&mut rng, Device::Cpu);
    let hardware = on_cpu(Kind::Float, Some(kernels));
    let pass = ForwardPass::new(&layout, &weights, hardware, Mode::Train { dropout: true });
    let output = trunk.apply(&pass, &random_batch(&[5, 40], 40, &mut rng));
    let kept = output.view([-1, 4]).gt(0).sum_dim_intlist(0, false, Kind::Float);
    // The shifts come after the 12 weights and the 4 scales.
    let of_shifts = pass.gradient(&output.sum(Kind::Float)).narrow(0, 16, 4);
    assert_close("shifts", &of_shifts, &(kept * 2), 1e-6);
}

#[test]
fn features_that_earlier_layers_made_get_their_gradient() {
    let (mut layout, mut rng) = (WeightLayout::default(), Rng::seed_from_u64(0));
    let trunk = small_trunk(&mut layout, 0.0);
    let weights = layout.init(&mut rng, Device::Cpu);
    let input = random_batch(&[5, 40], 40, &mut rng).set_requires_grad(true);
    let gradient_with = |kernels| {
        let hardware = on_cpu(Kind::Float, kernels);
        let pass = ForwardPass::new(&layout, &weights, hardware, Mode::Train { dropout: false });
        let loss = trunk.apply(&pass, &input).square().sum(Kind::Float);
        Tensor::run_backward(&[loss], &[&input], false, false).remove(0)
    };
    let fastest = CpuKernels::available(Kind::Float).first().copied();
    assert_close("gradient", &gradient_with(fastest), &gradient_with(None), 1e-5);
}

#[test]
fn the_statistics_of_a_trunk_that_is_used_twice_are_the_mean_of_both_uses() {
    let (mut layout, mut rng) = (WeightLayout::default(), Rng::seed_from_u64(0));
    let trunk = small_trunk(&mut layout, 0.0);
    let weights = layout.init(&mut rng, Device::Cpu);
    let (short, long) = (random_batch(&[5, 9], 40, &mut rng), random_batch(&[30], 40, &mut rng));
    for kernels in [None, CpuKernels::available(Kind::Float).first().copied()] {
        let measured_on = |inputs: &[&Tensor]| {
            let hardware = on_cpu(Kind::Float, kernels);
            let pass = ForwardPass::new(&layout, &weights, hardware, Mode::MeasureStatistics);
            for input in inputs {
                let _ = trunk.apply(&pass, input);
            }
            weights.statistics.copy()
        };
        let mean = (measured_on(&[&short]) + measured_on(&[&long])) / 2;
        assert_close("statistics", &measured_on(&[&short, &long]), &mean, 1e-6);
    }
}
