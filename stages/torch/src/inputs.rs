//! A network's features, resident on its device.

use anyhow::{Result, ensure};
use pipe_data::{Assignment, Features, Shape};
use pipe_engine::Input;
use tch::{Device, Kind, Tensor};

/// An edge of a network: what it must carry, and its key in the manifest.
pub enum Edge<'a> {
    Sequence(&'static str, &'a Input<Features>),
    /// These are standardised.
    Columns(&'static str, &'a Input<Features>),
}

/// The rows of one edge. They stay ragged, and are padded a batch at a time.
pub struct Rows {
    name: &'static str,
    pub width: i64,
    /// Row after row, each followed by one zero.
    values: Tensor,
    /// Where each row starts, and where its zero is.
    starts: Tensor,
    ends: Tensor,
    positions: Tensor,
    standardised: bool,
}

/// The mean and the standard deviation of each column.
pub type Scale = Option<[Tensor; 2]>;

impl Rows {
    /// Rows that no problem uses are left empty.
    pub fn load(edge: &Edge, assignment: &mut Assignment, device: Device) -> Result<Self> {
        let (&(Edge::Sequence(name, input) | Edge::Columns(name, input)), standardised) =
            (edge, matches!(edge, Edge::Columns(..)));
        let (features, used) = (assignment.features(name, input)?, assignment.split.used());
        ensure!(
            matches!(
                (edge, &features.shape),
                (Edge::Sequence(..), Shape::Sequence { .. })
                    | (Edge::Columns(..), Shape::Columns { .. })
            ),
            "`{name}` must be {}",
            if standardised { "columns, as from features.metadata" } else { "a features.sequence" }
        );
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        let rows = (0..used.len()).map(|row| if used[row] { features.row(row) } else { &[] });
        let mut values = Vec::with_capacity(rows.clone().map(|row| row.len() + 1).sum());
        for row in rows {
            starts.push(values.len() as i64);
            values.extend_from_slice(row);
            ends.push(values.len() as i64);
            values.push(0.0);
        }
        let width = features.shape.width() as i64;
        Ok(Self {
            name,
            width,
            values: Tensor::from_slice(&values).to(device),
            starts: Tensor::from_slice(&starts).to(device),
            ends: Tensor::from_slice(&ends).to(device),
            positions: Tensor::arange(width, (Kind::Int64, device)),
            standardised,
        })
    }

    /// Fits the scale on training rows alone. A constant column becomes zero.
    pub fn scale(&self, train: &Tensor) -> Scale {
        self.standardised.then(|| {
            let rows = self.batch(train, &None).to_kind(Kind::Double);
            let (deviation, mean) = rows.std_mean_dim(0, false, false);
            [mean, deviation.masked_fill(&deviation.eq(0), 1)].map(|t| t.to_kind(Kind::Float))
        })
    }

    /// The names of its scale's parts in a saved model.
    pub fn scale_names(&self) -> Option<[String; 2]> {
        self.standardised
            .then(|| ["mean", "deviation"].map(|part| format!("scale.{}.{part}", self.name)))
    }

    /// These rows as `[rows, width]`. Positions past a row's end all read its zero.
    pub fn batch(&self, rows: &Tensor, scale: &Scale) -> Tensor {
        let [starts, ends] =
            [&self.starts, &self.ends].map(|t| t.index_select(0, rows).unsqueeze(1));
        let batch = self.values.take(&(starts + &self.positions).minimum(&ends));
        match scale {
            Some([mean, deviation]) => (batch - mean) / deviation,
            None => batch,
        }
    }
}
