//! Sequences as another visit might have had them.

use pipe_neural::Augmentation;
use tch::{Kind, Tensor};

/// Reads each row of `[batch, length]` with random jumps forth and back.
pub fn augment(batch: &Tensor, Augmentation { jumps, longest_jump }: Augmentation) -> Tensor {
    let (length, chance) = (batch.size()[1], jumps / 1000.0);
    // A draw that falls below the chance is still uniform there, and so gives the jump too.
    let draws = batch.rand_like() * (2.0 / chance) - 1.0;
    let sizes = (draws.abs().clamp_max(1) * (longest_jump as f64 + 1.0).ln()).exp().floor();
    let sizes = sizes.clamp_max(longest_jump as i64);
    let shifts = (sizes * draws.sign() * draws.lt(1)).cumsum(1, Kind::Float).to_kind(Kind::Int64);
    let positions = shifts + Tensor::arange(length, (Kind::Int64, batch.device()));
    batch.constant_pad_nd([0, 1]).gather(1, &positions.clamp(0, length), false)
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn jumps_come_as_often_and_go_as_far_as_they_are_told() {
        let batch = Tensor::arange(4000, (Kind::Float, Device::Cpu)).repeat([200, 1]);
        let read =
            augment(&batch, Augmentation { jumps: 20.0, longest_jump: 7 }).narrow(1, 500, 3000);
        let jumps = read.narrow(1, 1, 2999) - read.narrow(1, 0, 2999) - 1;
        let [forth, back, single] = [jumps.gt(0), jumps.lt(0), jumps.eq(1)]
            .map(|own| own.mean(Kind::Double).double_value(&[]));
        assert!((forth - 0.01).abs() < 1e-3 && (back - 0.01).abs() < 1e-3);
        assert!((single / forth - 1.0 / 3.0).abs() < 0.05);
        assert_eq!(jumps.abs().max().double_value(&[]), 7.0);
    }
}
