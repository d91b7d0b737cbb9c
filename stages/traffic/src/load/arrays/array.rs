//! An array from any container, one row at a time.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use npyz::{DType, NpyHeader, Order};
use pipe_data::MAX_CELLS;

use super::dtype::{Dtype, number_label, text_label};
use super::pickle::{Object, Pickle, Value};
use super::{MAX_MIB, MAX_ROWS};
use crate::load::names::Word;

/// One trace's numbers, or one label.
pub enum Item {
    Packed(Dtype, Vec<u8>),
    Number(f64),
    Text(String),
    Missing,
}

pub struct Array<'a> {
    pub count: usize,
    /// The length of every row, where they share one.
    pub width: Option<usize>,
    pub items: Box<dyn Iterator<Item = Result<Item>> + 'a>,
}

impl Item {
    pub fn size(&self) -> usize {
        if let Self::Packed(_, bytes) = self { bytes.len() } else { 0 }
    }

    /// Its type, and its numbers less their padding.
    pub fn numbers(&self) -> Result<(Dtype, Vec<f64>)> {
        match self {
            Self::Packed(dtype, bytes) if !dtype.is_text() => Ok((*dtype, dtype.numbers(bytes))),
            _ => bail!("expected a row of numbers"),
        }
    }

    pub fn label(&self) -> Result<Option<Word>> {
        match self {
            Self::Packed(dtype, bytes) if bytes.len() == dtype.size => dtype.label(bytes),
            Self::Packed(..) => match self.numbers()?.1.split_last() {
                Some((1.0, before)) if before.iter().all(|&own| own == 0.0) => {
                    number_label(before.len() as f64)
                }
                _ => bail!("expected one label, and not those of several tabs"),
            },
            Self::Number(number) => number_label(*number),
            Self::Text(text) => text_label(text),
            Self::Missing => bail!("it has no label"),
        }
    }
}

impl<'a> Array<'a> {
    /// Reads NumPy's own format.
    pub fn npy(mut reader: impl Read + 'a) -> Result<Self> {
        let mut start = [0; 12];
        reader.read_exact(&mut start)?;
        // From version 2 the header's length has four bytes, and that much would be allocated.
        ensure!(start[6] == 1 || start[10..] == [0, 0], "its header is over 64 KiB");
        let mut reader = std::io::Cursor::new(start).chain(reader);
        let header = NpyHeader::from_reader(&mut reader)?;
        let DType::Plain(spelling) = header.dtype() else {
            bail!("expected an array without fields")
        };
        if header.uses_pickled_array() {
            let mut bytes = Vec::new();
            reader.take(MAX_MIB << 20).read_to_end(&mut bytes)?;
            return Self::pickled(bytes);
        }
        Self::packed(
            spelling.to_string().parse()?,
            header.shape(),
            header.order() == Order::Fortran,
            reader,
        )
    }

    /// Reads a list, or a NumPy array.
    pub fn pickled(bytes: Vec<u8>) -> Result<Self> {
        let (pickle, root) = Pickle::read(bytes)?;
        if let Some((dtype, shape, is_fortran, bytes)) = pickle.packed(root)? {
            let range = pickle.range(bytes)?;
            return Self::packed(dtype, &shape, is_fortran, pickle.into_reader(range));
        }
        let values = pickle.items(root)?;
        let count = values.len();
        let width = |&value: &Value| pickle.length(value);
        let width = values.iter().map(width).all_equal_value().ok().flatten();
        Ok(Self {
            count,
            width,
            items: Box::new(values.into_iter().map(move |own| item(&pickle, own))),
        })
    }

    fn packed(
        dtype: Dtype,
        shape: &[u64],
        is_fortran: bool,
        mut reader: impl Read + 'a,
    ) -> Result<Self> {
        let (&count, rest) = shape.split_first().context("expected a row for each trace")?;
        let width = rest.iter().copied().filter(|&length| length != 1).at_most_one().ok();
        let width = width
            .with_context(|| format!("expected a row for each trace, found the shape {shape:?}"))?;
        let width = width.unwrap_or(1) as usize;
        ensure!(
            count <= MAX_ROWS && width <= MAX_CELLS,
            "expected at most {MAX_ROWS} rows of {MAX_CELLS}"
        );
        ensure!(width == 1 || !dtype.is_text(), "expected a row of numbers for each trace");
        let (count, size) = (count as usize, dtype.size);
        let mut read = move |length: usize| {
            let mut bytes = Vec::with_capacity(length.min(1 << 20));
            reader.by_ref().take(length as u64).read_to_end(&mut bytes)?;
            ensure!(bytes.len() == length, "it is cut short");
            Ok(bytes)
        };
        let items: Box<dyn Iterator<Item = _>> = if is_fortran && width > 1 {
            ensure!(
                count * width * size <= (MAX_MIB as usize) << 20,
                "save so large an array in C order"
            );
            let all = read(count * width * size)?;
            let row =
                move |row| all.chunks(size).skip(row).step_by(count).flatten().copied().collect();
            Box::new((0..count).map(row).map(Ok))
        } else {
            Box::new((0..count).map(move |row| {
                let bytes = read(width * size)?;
                // Only at its end does a zip check its checksum.
                match (row + 1 == count).then(|| read(1)) {
                    Some(Err(error)) if error.is::<std::io::Error>() => Err(error),
                    _ => Ok(bytes),
                }
            }))
        };
        Ok(Self {
            count,
            width: Some(width),
            items: Box::new(items.map_ok(move |own| Item::Packed(dtype, own))),
        })
    }
}

fn item(pickle: &Pickle, value: Value) -> Result<Item> {
    if let Some((dtype, _, _, bytes)) = pickle.packed(value)? {
        let bytes = pickle.bytes(bytes)?;
        ensure!(bytes.len().is_multiple_of(dtype.size), "an array is cut short");
        return Ok(Item::Packed(dtype, bytes.to_vec()));
    }
    Ok(match (value, pickle.object(value)) {
        (Value::Number(number), _) => Item::Number(number),
        (Value::None, _) => Item::Missing,
        (_, Some(Object::Text(text))) => Item::Text(text.clone()),
        (_, Some(Object::Bytes(_))) => {
            Item::Text(String::from_utf8_lossy(pickle.bytes(value)?).into_owned())
        }
        (_, Some(Object::Small(numbers))) => Item::Packed(Dtype::I8, numbers.clone()),
        _ => {
            let numbers = pickle
                .items(value)?
                .into_iter()
                .map(|own| pickle.number(own).map(f64::to_le_bytes));
            let bytes = numbers.collect::<Option<Vec<_>>>().context("expected a row of numbers")?;
            Item::Packed(Dtype::F64, bytes.into_flattened())
        }
    })
}
