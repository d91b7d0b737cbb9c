//! The features that a network reads. They stay ragged, and are padded one batch at a time.

use std::borrow::Cow;

use anyhow::{Result, bail};
use itertools::Itertools;
use pipe_data::{Features, Shape, TrainingTask};
use pipe_engine::Input;
use tch::{Device, Kind, Tensor};

use crate::shim;

/// How many rows are copied to a GPU at a time.
const ROWS_PER_COPY: usize = 4096;

/// The ways in which a network can read features.
#[derive(Clone, Copy, PartialEq)]
enum InputKind {
    /// One value for each cell, padded with zeros. Training may augment it.
    Sequence,
    /// Channels by length, with the values as they are.
    Channels,
    /// Flat columns, each standardised by its mean and deviation over the training rows.
    Columns,
    /// Any dense features in their own shape, with the values as they are.
    AsStored,
}

/// One input that a network asks for.
pub struct InputSpec<'a> {
    /// The input's key in the manifest.
    key: &'static str,
    edge: &'a Input<Features>,
    kind: InputKind,
}

impl<'a> InputSpec<'a> {
    /// An input that the network gets as `[batch, 1, length]`.
    pub fn sequence(key: &'static str, edge: &'a Input<Features>) -> Self {
        Self { key, edge, kind: InputKind::Sequence }
    }

    /// An input that the network gets as `[batch, channels, length]`.
    pub fn channels(key: &'static str, edge: &'a Input<Features>) -> Self {
        Self { key, edge, kind: InputKind::Channels }
    }

    /// An input that the network gets as `[batch, columns]`, standardised. Each value of features
    /// with channels is a column.
    pub fn columns(key: &'static str, edge: &'a Input<Features>) -> Self {
        Self { key, edge, kind: InputKind::Columns }
    }

    /// An input that the network gets as `[batch, channels, length]` or `[batch, columns]`,
    /// whichever its features are.
    pub fn as_stored(key: &'static str, edge: &'a Input<Features>) -> Self {
        Self { key, edge, kind: InputKind::AsStored }
    }

    /// The dimensions in which the network gets features of this shape, if it can read them.
    fn dimensions(&self, shape: &Shape) -> Result<Dimensions> {
        let key = self.key;
        let sizes = match (self.kind, shape) {
            (InputKind::Sequence, Shape::Sequence { .. }) => shape.dimensions(),
            (InputKind::Sequence, _) => bail!("`{key}` must be a features.sequence"),
            (InputKind::Channels, Shape::Channels { .. }) => shape.dimensions(),
            (InputKind::Channels, _) => bail!("`{key}` must be channels, as from features.tam"),
            (InputKind::Columns, Shape::Columns { .. } | Shape::Channels { .. }) => {
                vec![shape.width()]
            }
            (InputKind::Columns, _) => bail!("`{key}` must be columns, as from features.metadata"),
            (InputKind::AsStored, Shape::Words { .. }) => {
                bail!("`{key}` must be a sequence, channels or columns, and not words")
            }
            (InputKind::AsStored, _) => shape.dimensions(),
        };
        Ok(Dimensions(sizes.into_iter().map(|size| size as i64).collect()))
    }
}

/// The dimensions of one row of an input: `[columns]` or `[channels, length]`.
#[derive(Clone, PartialEq)]
pub struct Dimensions(pub Vec<i64>);

impl Dimensions {
    /// The number of values in a row.
    pub fn values(&self) -> i64 {
        self.0.iter().product()
    }

    /// The length of each channel.
    pub fn length(&self) -> i64 {
        self.0[self.0.len() - 1]
    }

    pub fn channels(&self) -> i64 {
        self.values() / self.length()
    }
}

/// Each column's mean and standard deviation over the training rows. They belong to the model.
pub struct Standardisation {
    pub mean: Tensor,
    pub deviation: Tensor,
}

/// The rows of one input, from which batches are made.
pub struct InputRows {
    /// The input's key in the manifest.
    pub key: &'static str,
    pub dimensions: Dimensions,
    /// The standardisation of the model in use, if the input is columns.
    pub standardisation: Option<Standardisation>,
    kind: InputKind,
    features: Features,
    /// A copy on the GPU. Without one, each batch is read from the mapped file.
    on_device: Option<DeviceRows>,
    /// The device that batches are wanted on.
    pub device: Device,
}

impl InputRows {
    /// Opens all the inputs of a network.
    pub fn open(specs: &[InputSpec], task: &mut TrainingTask, device: Device) -> Result<Vec<Self>> {
        let edges = specs.iter().map(|spec| (spec.key, spec.edge)).collect_vec();
        let mut inputs = Vec::new();
        for (spec, features) in specs.iter().zip(task.features(&edges)?) {
            inputs.push(Self {
                key: spec.key,
                dimensions: spec.dimensions(&features.shape)?,
                standardisation: None,
                kind: spec.kind,
                features,
                on_device: None,
                device,
            });
        }
        Ok(inputs)
    }

    pub fn is_sequence(&self) -> bool {
        self.kind == InputKind::Sequence
    }

    pub fn is_standardised(&self) -> bool {
        self.kind == InputKind::Columns
    }

    /// How many values these rows have, without their padding.
    pub fn count_values(&self, rows: impl Iterator<Item = usize>) -> usize {
        rows.map(|row| self.features.row(row).len()).sum()
    }

    /// Copies to the device the rows that are marked in `is_used`.
    pub fn copy_to_device(&mut self, is_used: &[bool]) {
        let row = |row| if is_used[row] { self.features.row(row) } else { Cow::default() };
        let copy = DeviceRows::new(is_used.len(), row, self.dimensions.values(), self.device);
        self.on_device = Some(copy);
    }

    /// Fits the standardisation on these training rows, if the input has one. A constant column
    /// becomes zero.
    pub fn fit_standardisation(&mut self, train: &Tensor) {
        if self.is_standardised() {
            let rows = self.padded(train).to_kind(Kind::Double);
            let (deviation, mean) = rows.std_mean_dim(0, false, false);
            let deviation = deviation.masked_fill(&deviation.eq(0), 1).to_kind(Kind::Float);
            let mean = mean.to_kind(Kind::Float);
            self.standardisation = Some(Standardisation { mean, deviation });
        }
    }

    /// Starts to read from the disk the rows of a later batch.
    pub fn prefetch(&self, rows: &[u32]) {
        if self.on_device.is_none() {
            for &row in rows {
                self.features.prefetch(row as usize);
            }
        }
    }

    /// These rows as the network reads them, on its device.
    pub fn batch(&self, rows: &Tensor) -> Tensor {
        let mut batch = self.padded(rows);
        if let Some(Standardisation { mean, deviation }) = &self.standardisation {
            batch = (batch - mean) / deviation;
        }
        batch.unflatten(1, &self.dimensions.0)
    }

    /// These rows as they are stored, padded to `[rows, values]`.
    fn padded(&self, rows: &Tensor) -> Tensor {
        match &self.on_device {
            Some(copy) => copy.padded(rows),
            None => {
                let width = self.dimensions.values();
                pad_on_host(rows, |row| self.features.row(row), width).to(self.device)
            }
        }
    }
}

/// Pads each of `rows` with zeros to `width`. `values_of` gives a row's values.
fn pad_on_host<'a>(
    rows: &Tensor,
    values_of: impl Fn(usize) -> Cow<'a, [f32]>,
    width: i64,
) -> Tensor {
    let rows = Vec::<i64>::try_from(rows).expect("a list of rows");
    shim::new_floats(&[rows.len() as i64, width], |batch| {
        for (padded, &row) in batch.chunks_mut(width as usize).zip(&rows) {
            let values = values_of(row as usize);
            padded[..values.len()].copy_from_slice(&values);
        }
    })
}

/// Ragged rows on a device, from which it pads a batch without waiting for the host.
struct DeviceRows {
    /// Row after row, each followed by one zero.
    values: Tensor,
    /// The index in `values` at which each row starts.
    starts: Tensor,
    /// The index in `values` of each row's zero.
    ends: Tensor,
    /// The numbers from 0 up to the padded width.
    positions: Tensor,
}

impl DeviceRows {
    fn new<'a>(
        row_count: usize,
        values_of: impl Fn(usize) -> Cow<'a, [f32]>,
        width: i64,
        device: Device,
    ) -> Self {
        let mut starts = vec![0];
        for row in 0..row_count {
            starts.push(starts[row] + values_of(row).len() as i64 + 1);
        }
        let values = Tensor::empty([starts[row_count]], (Kind::Float, device));
        for first in (0..row_count).step_by(ROWS_PER_COPY) {
            let mut part = Vec::new();
            for row in first..row_count.min(first + ROWS_PER_COPY) {
                part.extend_from_slice(&values_of(row));
                part.push(0.0);
            }
            values.narrow(0, starts[first], part.len() as i64).copy_(&Tensor::from_slice(&part));
        }
        Self {
            values,
            starts: Tensor::from_slice(&starts).to(device),
            ends: Tensor::from_slice(&starts[1..]).to(device) - 1,
            positions: Tensor::arange(width, (Kind::Int64, device)),
        }
    }

    /// Gathers `rows` as `[rows, width]`. All positions past a row's end read its zero.
    fn padded(&self, rows: &Tensor) -> Tensor {
        let starts = self.starts.index_select(0, rows).unsqueeze(1);
        let ends = self.ends.index_select(0, rows).unsqueeze(1);
        self.values.take(&(starts + &self.positions).minimum(&ends))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_the_same_from_the_device_and_from_the_file() {
        let values = [1.0, 2.0, 3.0, 4.0, 5.0];
        let values_of = |row: usize| Cow::from(&values[row % 3..][..row % 4]);
        let rows = Tensor::from_slice(&[3i64, 4096, 4097, 4099, 2]);
        let padded = pad_on_host(&rows, values_of, 3);
        assert_eq!(DeviceRows::new(4100, values_of, 3, Device::Cpu).padded(&rows), padded);
        assert_eq!(padded.get(4), Tensor::from_slice(&[3.0f32, 4.0, 0.0]));
    }
}
