//! An array from any container, read one row at a time.

use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use npyz::{DType, NpyHeader, Order};
use pipe_data::MAX_CELLS;

use crate::load::dtype::Dtype;
use crate::load::label::{Site, Word, is_missing_mark, without_point_zero};
use crate::load::pickle::{self, Object, Pickle, Value};

pub const MAX_ROWS: u64 = 50_000_000;

/// One row of an array: a trace's numbers, or one label.
pub enum Item {
    Packed(Dtype, Vec<u8>),
    Number(f64),
    Text(String),
    Missing,
}

pub struct Array<'a> {
    /// The number of rows.
    pub count: usize,
    /// The length of every row, where they share one.
    pub width: Option<usize>,
    pub items: Box<dyn Iterator<Item = Result<Item>> + 'a>,
}

/// Reads a label of an array. -1 stands for the unmonitored pages.
fn site_of_number(number: f64) -> Result<Site> {
    ensure!(
        number.fract() == 0.0 && number >= -1.0,
        "expected a whole number as its label, found {number}"
    );
    Ok(if number < 0.0 { Site::Unmonitored } else { Site::Monitored(Word::Number(number as u64)) })
}

/// Reads a label that has a 1 for the site in each tab of a trace, and a 0 for every other site.
fn site_of_marks(marks: &[f64]) -> Result<Site> {
    if let Some(other) = marks.iter().find(|&&mark| mark != 0.0 && mark != 1.0) {
        bail!("expected one label, or a 0 or 1 for each site, and found {other} among several");
    }
    let sites = marks.iter().positions(|&mark| mark == 1.0).map(|site| Word::Number(site as u64));
    let sites = sites.collect_vec();
    match &sites[..] {
        [] => bail!("it has no label, since it has a 0 for every site"),
        [site] => Ok(Site::Monitored(site.clone())),
        _ => Ok(Site::Several(sites)),
    }
}

fn site_of_text(text: &str) -> Result<Site> {
    ensure!(!is_missing_mark(text), "it has no label");
    Ok(if without_point_zero(text) == "-1" {
        Site::Unmonitored
    } else {
        Site::Monitored(text.into())
    })
}

impl Item {
    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        if let Self::Packed(_, bytes) = self { bytes.len() } else { 0 }
    }

    /// Whether it is a row of several numbers, as a trace is and a label is not.
    pub fn is_sequence(&self) -> bool {
        matches!(self, Self::Packed(dtype, bytes) if bytes.len() != dtype.size)
    }

    /// Its element type, and its numbers without the zeros that pad them.
    pub fn numbers(&self) -> Result<(Dtype, Vec<f64>)> {
        match self {
            Self::Packed(dtype, bytes) if !dtype.is_text() => {
                Ok((*dtype, dtype.unpadded_numbers(bytes)))
            }
            _ => bail!("expected a row of numbers"),
        }
    }

    pub fn text(&self) -> Result<String> {
        match self {
            Self::Packed(dtype, bytes) if dtype.is_text() => dtype.text(bytes),
            Self::Text(text) => Ok(text.clone()),
            _ => bail!("expected text"),
        }
    }

    /// Reads it as a label, which may be a 0 or 1 for each site.
    pub fn site(&self) -> Result<Site> {
        match self {
            Self::Packed(dtype, _) if dtype.is_text() => site_of_text(&self.text()?),
            Self::Packed(dtype, bytes) if bytes.len() == dtype.size => {
                site_of_number(dtype.number(bytes))
            }
            Self::Packed(..) => site_of_marks(&self.numbers()?.1),
            Self::Number(number) => site_of_number(*number),
            Self::Text(text) => site_of_text(text),
            Self::Missing => bail!("it has no label"),
        }
    }

    fn of_pickled(pickle: &Pickle, value: Value) -> Result<Self> {
        if let Some(array) = pickle.packed(value)? {
            let bytes = &pickle.all_bytes()[array.bytes];
            ensure!(bytes.len().is_multiple_of(array.dtype.size), "an array is cut short");
            let axes = array.shape.iter().filter(|&&length| length != 1).count();
            ensure!(axes <= 1, "expected a row of numbers, found the shape {:?}", array.shape);
            return Ok(Self::Packed(array.dtype, bytes.to_vec()));
        }
        if let Some(text) = pickle.scalar_text(value) {
            return Ok(Self::Text(text));
        }
        Ok(match (value, pickle.object(value)) {
            (Value::Number(number), _) => Self::Number(number),
            (Value::None, _) => Self::Missing,
            (_, Some(Object::ByteList(bytes))) => Self::Packed(Dtype::I8, bytes.clone()),
            _ => {
                let items = pickle.items(value)?;
                let numbers =
                    items.into_iter().map(|item| pickle.number(item).map(f64::to_le_bytes));
                let bytes: Vec<_> =
                    numbers.collect::<Option<_>>().context("expected a row of numbers")?;
                Self::Packed(Dtype::F64, bytes.into_flattened())
            }
        })
    }
}

/// A stretch of a pickle's bytes, which keeps the pickle alive.
struct PickledBytes(Arc<Pickle>, std::ops::Range<usize>);

impl AsRef<[u8]> for PickledBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0.all_bytes()[self.1.clone()]
    }
}

/// Whether a file that starts with `head` is an `.npy`.
pub fn is_npy(head: &[u8]) -> bool {
    head.starts_with(b"\x93NUMPY")
}

/// The header of an `.npy` file.
pub struct NpyLayout {
    /// Nothing for an array of Python objects, which is a pickle.
    pub dtype: Option<Dtype>,
    pub shape: Vec<u64>,
    pub is_fortran: bool,
}

impl NpyLayout {
    /// Reads the header, and leaves `reader` at the elements.
    pub fn read(reader: &mut impl Read) -> Result<Self> {
        let mut start = [0; 12];
        reader.read_exact(&mut start)?;
        // From version 2 the header's length has four bytes, and that much would be allocated.
        ensure!(start[6] == 1 || start[10..] == [0, 0], "its header is over 64 KiB");
        let header = NpyHeader::from_reader(Cursor::new(start).chain(reader))?;
        let DType::Plain(spelling) = header.dtype() else {
            bail!("expected an array without fields")
        };
        let dtype = (!header.uses_pickled_array()).then(|| spelling.to_string().parse());
        let is_fortran = header.order() == Order::Fortran;
        Ok(Self { dtype: dtype.transpose()?, shape: header.shape().to_vec(), is_fortran })
    }
}

impl<'a> Array<'a> {
    /// Takes a row, and tells whether it is a single value, as a label or a cell's time is.
    pub fn is_flat(&mut self) -> bool {
        self.items.next().is_none_or(|row| row.is_ok_and(|row| !row.is_sequence()))
    }

    /// Reads NumPy's own format.
    pub fn npy(mut reader: impl Read + 'a) -> Result<Self> {
        let NpyLayout { dtype, shape, is_fortran } = NpyLayout::read(&mut reader)?;
        if let Some(dtype) = dtype {
            return Self::packed(dtype, &shape, is_fortran, reader);
        }
        let mut bytes = Vec::new();
        reader.take(pickle::MAX_MIB << 20).read_to_end(&mut bytes)?;
        let pickle = Arc::new(pickle::unpickle(bytes)?);
        Self::pickled(pickle.clone(), pickle.root)
    }

    /// Reads a list or a NumPy array within a pickle.
    pub fn pickled(pickle: Arc<Pickle>, value: Value) -> Result<Self> {
        if let Some(array) = pickle.packed(value)? {
            let reader = Cursor::new(PickledBytes(pickle, array.bytes));
            return Self::packed(array.dtype, &array.shape, array.is_fortran, reader);
        }
        let rows = pickle.items(value)?;
        let width = rows.iter().map(|&row| pickle.length(row)).all_equal_value().ok().flatten();
        let count = rows.len();
        let items = rows.into_iter().map(move |row| Item::of_pickled(&pickle, row));
        Ok(Self { count, width, items: Box::new(items) })
    }

    /// Reads elements that stand end to end. Axes of length 1 after the first are passed over.
    pub fn packed(
        dtype: Dtype,
        shape: &[u64],
        is_fortran: bool,
        mut reader: impl Read + 'a,
    ) -> Result<Self> {
        let (&count, row_shape) = shape.split_first().context("expected a row for each trace")?;
        let width = row_shape.iter().copied().filter(|&length| length != 1).at_most_one().ok();
        let width = width
            .with_context(|| format!("expected a row for each trace, found the shape {shape:?}"))?;
        let width = width.unwrap_or(1) as usize;
        ensure!(
            count <= MAX_ROWS && width <= MAX_CELLS,
            "expected at most {MAX_ROWS} rows of {MAX_CELLS}"
        );
        ensure!(width == 1 || !dtype.is_text(), "expected a row of numbers for each trace");
        let count = count as usize;
        let row_bytes = width * dtype.size;
        let mut read = move |length: usize| {
            let mut bytes = Vec::with_capacity(length.min(1 << 20));
            reader.by_ref().take(length as u64).read_to_end(&mut bytes)?;
            ensure!(bytes.len() == length, "it is cut short");
            Ok(bytes)
        };
        let rows: Box<dyn Iterator<Item = _>> = if is_fortran && width > 1 {
            let fits = count * row_bytes <= (pickle::MAX_MIB as usize) << 20;
            ensure!(fits, "save so large an array in C order");
            let columns = read(count * row_bytes)?;
            let gather = move |row| {
                let elements = columns.chunks(dtype.size).skip(row).step_by(count);
                Ok(elements.flatten().copied().collect())
            };
            Box::new((0..count).map(gather))
        } else {
            Box::new((0..count).map(move |row| {
                let bytes = read(row_bytes)?;
                // A zip checks its checksum only when it is read to its end.
                match (row + 1 == count).then(|| read(1)) {
                    Some(Err(error)) if error.is::<std::io::Error>() => Err(error),
                    _ => Ok(bytes),
                }
            }))
        };
        let items = Box::new(rows.map_ok(move |bytes| Item::Packed(dtype, bytes)));
        Ok(Self { count, width: Some(width), items })
    }
}
