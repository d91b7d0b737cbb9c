//! Chooses the device and the number type that a training gets.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pipe_engine::Job;
use pipe_neural::install::PYTORCH;
use pipe_neural::{Device, Precision, TrainingParams};
use tch::{Cuda, Kind, Tensor};

use crate::shim;
#[cfg(target_arch = "x86_64")]
pub use crate::simd::{CpuKernels, cpu_has_bfloat16};

/// Only x86 CPUs have packed convolutions, so elsewhere this type has no value.
#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy, Debug)]
pub enum CpuKernels {}

#[cfg(not(target_arch = "x86_64"))]
impl CpuKernels {
    pub fn available(_: Kind) -> Vec<Self> {
        Vec::new()
    }

    fn choose(kind: Kind) -> Option<Self> {
        Self::available(kind).pop()
    }

    fn name(self) -> &'static str {
        match self {}
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn cpu_has_bfloat16() -> bool {
    false
}

/// What a network is computed with.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub device: tch::Device,
    /// The number type of activations, and of the weights that multiply them.
    pub kind: Kind,
    /// The instructions for the packed convolutions, or `None` to use LibTorch's.
    pub kernels: Option<CpuKernels>,
}

impl Hardware {
    /// The best that this machine has of what was asked for.
    pub fn choose(device: Device, precision: Precision) -> Result<Self> {
        let on_gpu = uses_gpu(device);
        if on_gpu {
            // Falling back to the CPU would turn minutes into days.
            prepare_gpu().context("cannot use the GPU (`device = \"cpu\"` does without)")?;
        }
        let has_bfloat16 = if on_gpu { shim::gpu_has_bfloat16() } else { cpu_has_bfloat16() };
        let kind =
            if uses_bfloat16(has_bfloat16, precision)? { Kind::BFloat16 } else { Kind::Float };
        Ok(match on_gpu {
            true => Self { device: tch::Device::Cuda(0), kind, kernels: None },
            false => Self { device: tch::Device::Cpu, kind, kernels: CpuKernels::choose(kind) },
        })
    }

    /// Describes the choice as names and values, for a node's statistics and for `pipe doctor`.
    pub fn facts(self) -> Vec<(&'static str, &'static str)> {
        let device = if self.device.is_cuda() { "cuda" } else { "cpu" };
        let precision = if self.kind == Kind::BFloat16 { "bfloat16" } else { "float32" };
        let mut facts = vec![("device", device), ("precision", precision)];
        if let Some(kernels) = self.kernels {
            facts.push(("kernels", kernels.name()));
        }
        if self.device.is_cuda() {
            facts.push(("cuda_graphs", if shim::has_cuda_graphs() { "on" } else { "off" }));
        }
        facts
    }

    /// Chooses the hardware, sets this process up for it, and notes it in the node's statistics.
    pub fn set_up(training: &TrainingParams, job: &Job) -> Result<Self> {
        shim::keep_freed_memory();
        let hardware = Self::choose(training.device, training.precision)?;
        let cores = training.cores(hardware.device.is_cuda());
        tch::set_num_threads(cores as i32);
        rayon::ThreadPoolBuilder::new().num_threads(cores).use_current_thread().build_global()?;
        for (name, value) in hardware.facts() {
            job.stat(name, value);
        }
        job.stat("threads", cores);
        Ok(hardware)
    }
}

/// Whether a training that asks for this `device` goes to the GPU.
pub fn uses_gpu(device: Device) -> bool {
    if device == Device::Auto { offers_gpu() } else { device == Device::Cuda }
}

/// Whether a training that asks for this `precision` computes in bfloat16.
pub fn uses_bfloat16(has_bfloat16: bool, precision: Precision) -> Result<bool> {
    ensure!(
        has_bfloat16 || precision != Precision::Bfloat16,
        "this hardware has no bfloat16, and emulating it is over 100 times slower"
    );
    Ok(has_bfloat16 && precision != Precision::Float32)
}

/// Whether there is an NVIDIA driver, whose GPUs the user has not hidden on purpose.
fn offers_gpu() -> bool {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES");
    let is_hidden = visible.is_ok_and(|devices| devices.is_empty() || devices == "-1");
    let driver_files = ["/dev/nvidiactl", "/proc/driver/nvidia/version"];
    let has_driver = driver_files.iter().any(|file| Path::new(file).exists());
    !is_hidden && (has_driver || Cuda::is_available())
}

/// Sets the GPU up, and checks that it can compute.
fn prepare_gpu() -> Result<()> {
    shim::load_cuda()?;
    let remedy = format!(
        "PyTorch's default wheel needs a driver for CUDA 13, and a card of compute capability 7.5 \
         or more. With an older driver, or a V100, P100 or GTX 1080 Ti, install \
         `torch=={PYTORCH}+cu126` from PyTorch's own index"
    );
    ensure!(Cuda::is_available(), "LibTorch finds no CUDA device. {remedy}");
    shim::prepare_gpu()?;
    // A card for which the wheel has no code counts as available until a kernel is launched.
    if let Err(error) = launch_kernel(tch::Device::Cuda(0)) {
        let message = error.to_string();
        let cause = message.lines().next().unwrap_or_default();
        if cause.contains("no kernel image") {
            bail!("{cause}. {remedy}");
        }
        bail!("{cause}");
    }
    Ok(())
}

/// Computes something small on the device, and waits for it.
fn launch_kernel(device: tch::Device) -> Result<()> {
    let ones = Tensor::f_ones([8], (Kind::Float, device))?;
    let sum = ones.f_sum(Kind::Float)?.f_double_value(&[])?;
    ensure!(sum == 8.0, "it adds up eight ones to {sum}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_runs_on_a_device_that_works_and_is_an_error_on_any_other() {
        assert!(launch_kernel(tch::Device::Cpu).is_ok());
        assert!(launch_kernel(tch::Device::Cuda(99)).is_err());
    }
}
