//! A training after an epoch, as bytes: a line of JSON, and then each tensor's numbers.

use anyhow::{Context, Result};
use tch::{Kind, Tensor};

use super::fit::Epoch;

pub fn encode(history: &[Epoch], tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(history)?;
    bytes.push(b'\n');
    for tensor in tensors {
        let start = bytes.len();
        bytes.resize(start + size(tensor), 0);
        tensor.f_copy_data_u8(&mut bytes[start..], tensor.numel())?;
    }
    Ok(bytes)
}

/// Overwrites `tensors`, and returns the epochs so far.
pub fn decode(bytes: &[u8], tensors: &mut [Tensor]) -> Result<Vec<Epoch>> {
    let end = bytes.iter().position(|&byte| byte == b'\n').context("it has no history")?;
    let mut numbers = &bytes[end + 1..];
    for tensor in tensors {
        let own = numbers.split_off(..size(tensor)).context("it is too short")?;
        tensor.f_copy_(&Tensor::f_from_data_size(own, &tensor.size(), Kind::Float)?)?;
    }
    Ok(serde_json::from_slice(&bytes[..end])?)
}

fn size(tensor: &Tensor) -> usize {
    tensor.numel() * size_of::<f32>()
}
