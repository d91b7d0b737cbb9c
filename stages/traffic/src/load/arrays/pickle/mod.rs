//! Python's pickles, as data: lists, numbers, text and NumPy arrays. Nothing in one is ever called.
//!
//! serde-pickle takes 32 bytes for each direction, and DF's training set has 380 million.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::dtype::Dtype;

mod machine;

#[derive(Clone, Copy, Debug)]
pub enum Value {
    None,
    Number(f64),
    /// A position among the objects.
    Object(usize),
}

#[derive(Debug)]
pub enum Object {
    Text(String),
    /// A stretch of the pickle's bytes. Those that had to be decoded are appended to them.
    Bytes(Range<usize>),
    List(Vec<Value>),
    /// A list of numbers that each fit a signed byte.
    Small(Vec<u8>),
    /// What a pickle may ask for.
    Maker(Maker),
    /// As NumPy spells it.
    Dtype(String),
    Array {
        dtype: Value,
        shape: Value,
        is_fortran: bool,
        data: Value,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Maker {
    Array,
    FromBuffer,
    Scalar,
    Dtype,
    Latin1,
    EmptyBytes,
}

pub struct Pickle {
    bytes: Vec<u8>,
    objects: Vec<Object>,
    memo: HashMap<usize, Value>,
}

/// An array's type, its shape, whether it is in Fortran's order, and its bytes.
type Packed = (Dtype, Vec<u64>, bool, Value);

impl Pickle {
    /// Also returns what was pickled.
    pub fn read(bytes: Vec<u8>) -> Result<(Self, Value)> {
        let mut pickle = Self { bytes, objects: Vec::new(), memo: HashMap::new() };
        let root = machine::run(&mut pickle)?;
        Ok((pickle, root))
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(position) = value { self.objects.get(position) } else { None }
    }

    pub fn range(&self, value: Value) -> Result<Range<usize>> {
        let Some(Object::Bytes(range)) = self.object(value) else { bail!("expected bytes") };
        Ok(range.clone())
    }

    pub fn into_reader(self, range: Range<usize>) -> impl Read {
        let mut cursor = Cursor::new(self.bytes);
        cursor.set_position(range.start as u64);
        cursor.take(range.len() as u64)
    }

    pub fn bytes(&self, value: Value) -> Result<&[u8]> {
        Ok(&self.bytes[self.range(value)?])
    }

    /// Python 2's strings are bytes.
    fn text(&self, value: Value) -> Result<&str> {
        match self.object(value) {
            Some(Object::Text(text) | Object::Dtype(text)) => Ok(text),
            _ => Ok(str::from_utf8(self.bytes(value)?)?),
        }
    }

    /// Those of a list, a tuple or an array of objects.
    pub fn items(&self, value: Value) -> Result<Vec<Value>> {
        match self.object(value) {
            Some(Object::Array { data, shape, .. }) if self.list(*shape)?.len() == 1 => {
                self.list(*data)
            }
            _ => self.list(value),
        }
    }

    fn list(&self, value: Value) -> Result<Vec<Value>> {
        match self.object(value) {
            Some(Object::List(items)) => Ok(items.clone()),
            Some(Object::Small(all)) => {
                Ok(all.iter().map(|&own| Value::Number((own as i8).into())).collect())
            }
            _ => bail!("expected a list or an array"),
        }
    }

    /// That of a list, or of an array of numbers.
    pub fn length(&self, value: Value) -> Option<usize> {
        match self.object(value)? {
            Object::List(items) => Some(items.len()),
            Object::Small(items) => Some(items.len()),
            _ => self
                .packed(value)
                .ok()?
                .and_then(|(dtype, .., data)| Some(self.bytes(data).ok()?.len() / dtype.size)),
        }
    }

    /// Python's own or NumPy's.
    pub fn number(&self, value: Value) -> Option<f64> {
        if let Value::Number(number) = value {
            return Some(number);
        }
        let (dtype, .., data) = self.packed(value).ok()??;
        Some(dtype.number(self.bytes(data).ok().filter(|bytes| bytes.len() == dtype.size)?))
    }

    /// Nothing unless it is an array that does not hold objects.
    pub fn packed(&self, value: Value) -> Result<Option<Packed>> {
        let Some(&Object::Array { dtype, shape, is_fortran, data }) = self.object(value) else {
            return Ok(None);
        };
        let spelling = self.text(dtype)?;
        if spelling.contains('O') {
            return Ok(None);
        }
        let lengths = self.list(shape)?.into_iter().map(|length| match length {
            Value::Number(length) => Ok(length as u64),
            _ => bail!("an array's shape is damaged"),
        });
        Ok(Some((spelling.parse()?, lengths.collect::<Result<_>>()?, is_fortran, data)))
    }

    fn add(&mut self, object: Object) -> Value {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    fn add_bytes(&mut self, bytes: &[u8]) -> Value {
        self.bytes.extend_from_slice(bytes);
        self.add(Object::Bytes(self.bytes.len() - bytes.len()..self.bytes.len()))
    }

    fn maker(&mut self, module: &str, name: &str) -> Result<Value> {
        let maker = match (module.split('.').next().unwrap_or_default(), name) {
            ("numpy", "_reconstruct" | "ndarray") => Maker::Array,
            ("numpy", "_frombuffer") => Maker::FromBuffer,
            ("numpy", "scalar") => Maker::Scalar,
            ("numpy", "dtype") => Maker::Dtype,
            ("_codecs", "encode") => Maker::Latin1,
            ("builtins" | "__builtin__", "bytes") => Maker::EmptyBytes,
            _ => bail!(
                "it asks to run {:?}, and only lists and NumPy arrays are read",
                format!("{module}.{name}")
            ),
        };
        Ok(self.add(Object::Maker(maker)))
    }

    /// What calling `maker` would have made.
    fn make(&mut self, maker: Value, arguments: Value) -> Result<Value> {
        let Some(&Object::Maker(maker)) = self.object(maker) else {
            bail!("it calls what is no function")
        };
        ensure!(self.length(arguments) <= Some(5), "it has too many arguments");
        let object = match (maker, &self.list(arguments)?[..]) {
            (Maker::Array, _) => Object::List(Vec::new()),
            (Maker::FromBuffer, &[data, dtype, shape, order, ..]) => {
                Object::Array { dtype, shape, is_fortran: self.text(order)? == "F", data }
            }
            (Maker::Scalar, &[dtype, data]) => Object::Array {
                dtype,
                shape: self.add(Object::List(Vec::new())),
                is_fortran: false,
                data,
            },
            (Maker::Dtype, &[name, ..]) => {
                Object::Dtype(self.text(name)?.chars().take(16).collect())
            }
            (Maker::Latin1, &[Value::Object(text), _]) => {
                // In its place, so that asking again costs no more memory.
                if let Object::Text(own) = &self.objects[text] {
                    let bytes: Vec<_> = own
                        .chars()
                        .map(|c| u8::try_from(c).ok())
                        .collect::<Option<_>>()
                        .context("expected Latin-1")?;
                    self.add_bytes(&bytes);
                    self.objects.swap_remove(text);
                }
                return Ok(Value::Object(text));
            }
            (Maker::EmptyBytes, []) => Object::Bytes(0..0),
            _ => bail!("it has the wrong arguments for NumPy"),
        };
        Ok(self.add(object))
    }

    /// What `__setstate__` would have done.
    fn set_state(&mut self, target: Value, state: Value) -> Result<()> {
        let Value::Object(position) = target else { bail!("it sets the state of a number") };
        ensure!(self.length(state) <= Some(9), "it sets a state that is not NumPy's");
        self.objects[position] = match (&self.objects[position], &self.list(state)?[..]) {
            (Object::Dtype(name), &[_, order, ..]) if name.len() <= 16 => {
                Object::Dtype(self.text(order)?.chars().take(1).chain(name.chars()).collect())
            }
            (_, &[_, shape, dtype, Value::Number(fortran), data]) => {
                Object::Array { dtype, shape, is_fortran: fortran != 0.0, data }
            }
            _ => bail!("it sets a state that is not NumPy's"),
        };
        Ok(())
    }

    fn append(&mut self, list: Value, items: &[Value]) -> Result<()> {
        let small = |value: &Value| match *value {
            Value::Number(number) if f64::from(number as i8).to_bits() == number.to_bits() => {
                Some(number as i8 as u8)
            }
            _ => None,
        };
        let Value::Object(position) = list else { bail!("it appends to what is no list") };
        match &mut self.objects[position] {
            Object::Small(all) if items.iter().all(|own| small(own).is_some()) => {
                all.extend(items.iter().filter_map(small))
            }
            Object::List(all) => all.extend(items),
            _ => self.objects[position] = Object::List([&self.list(list)?, items].concat()),
        }
        Ok(())
    }
}
