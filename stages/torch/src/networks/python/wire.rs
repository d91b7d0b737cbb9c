//! The requests that the loop makes of Python, and the named tensors that go with them.
//!
//! A request names a method of `Server` in `python/pipe_privacy/_net/server.py`. A message's header
//! has the name, the type and the shape of each of its arrays.

use std::cell::RefCell;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_engine::python::Channel;
use pipe_neural::python::CHANNEL_VARIABLE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

/// The types that a model's file can hold, by PyTorch's names.
const TYPES: [(&str, Kind); 10] = [
    ("bool", Kind::Bool),
    ("uint8", Kind::Uint8),
    ("int8", Kind::Int8),
    ("int16", Kind::Int16),
    ("int32", Kind::Int),
    ("int64", Kind::Int64),
    ("bfloat16", Kind::BFloat16),
    ("float16", Kind::Half),
    ("float32", Kind::Float),
    ("float64", Kind::Double),
];

/// Tensors on the CPU, by name.
pub type Tensors = IndexMap<String, Tensor>;

/// How to read the bytes of one tensor.
#[derive(Serialize, Deserialize)]
struct TensorHeader {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    shape: Vec<i64>,
}

impl TensorHeader {
    fn of(name: &str, tensor: &Tensor) -> Result<Self> {
        let found = TYPES.iter().find(|(_, kind)| *kind == tensor.kind());
        let (type_name, _) = found.with_context(|| format!("{name} has an unknown type"))?;
        Ok(Self { name: name.to_owned(), type_name: (*type_name).to_owned(), shape: tensor.size() })
    }

    fn kind(&self) -> Result<Kind> {
        let found = TYPES.iter().find(|(name, _)| *name == self.type_name);
        Ok(found.with_context(|| format!("{} has an unknown type", self.name))?.1)
    }

    /// Takes this tensor's bytes off the front of `bytes`.
    fn read(&self, bytes: &mut &[u8]) -> Result<Tensor> {
        let kind = self.kind()?;
        let size = self.shape.iter().product::<i64>() as usize * kind.elt_size_in_bytes();
        let data = bytes.split_off(..size).with_context(|| format!("{} is cut off", self.name))?;
        Ok(Tensor::f_from_data_size(data, &self.shape, kind)?)
    }
}

fn headers_of(tensors: &Tensors) -> Result<Vec<TensorHeader>> {
    tensors.iter().map(|(name, tensor)| TensorHeader::of(name, tensor)).collect()
}

fn bytes_of(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
    tensor.f_copy_data_u8(&mut bytes, tensor.numel())?;
    Ok(bytes)
}

/// Appends `tensors` to a checkpoint: their headers as one line of JSON, and then their bytes.
pub fn write_tensors(tensors: &Tensors, bytes: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *bytes, &headers_of(tensors)?)?;
    bytes.push(b'\n');
    for tensor in tensors.values() {
        bytes.append(&mut bytes_of(tensor)?);
    }
    Ok(())
}

/// Takes what [`write_tensors`] wrote off the front of `bytes`.
pub fn read_tensors(bytes: &mut &[u8]) -> Result<Tensors> {
    let line_end = bytes.iter().position(|&byte| byte == b'\n');
    let line_end = line_end.context("the checkpoint is too short")?;
    let headers: Vec<TensorHeader> = serde_json::from_slice(&bytes[..line_end])?;
    *bytes = &bytes[line_end + 1..];
    headers.iter().map(|header| Ok((header.name.clone(), header.read(bytes)?))).collect()
}

/// The connection to the Python process that holds the module.
pub struct Server(RefCell<Channel>);

/// What Python has answered.
pub struct Answer {
    values: Value,
    pub tensors: Tensors,
}

impl Answer {
    /// The answer's value of this name.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(&self.values[name]).with_context(|| format!("Python's `{name}`"))
    }
}

impl Server {
    /// Takes over the socket that `pipe` has passed to this process. It must be called only once.
    pub fn inherited() -> Result<Self> {
        let descriptor = std::env::var(CHANNEL_VARIABLE).context(CHANNEL_VARIABLE)?.parse()?;
        #[expect(unsafe_code, reason = "the standard library knows only three inherited files")]
        // SAFETY: `pipe` has left this descriptor open for this one use.
        let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
        Ok(Self(RefCell::new(socket.into())))
    }

    /// Calls a method that takes no tensors, with the fields of the object `arguments`.
    pub fn call(&self, method: &str, arguments: Value) -> Result<Answer> {
        self.call_with(method, &Tensors::new(), arguments)
    }

    /// Calls a method with `tensors`, and with the fields of the object `arguments`.
    pub fn call_with(&self, method: &str, tensors: &Tensors, arguments: Value) -> Result<Answer> {
        let header =
            json!({ "method": method, "arguments": arguments, "tensors": headers_of(tensors)? });
        let arrays: Vec<_> = tensors.values().map(bytes_of).try_collect()?;
        let arrays = arrays.iter().map(Vec::as_slice).collect_vec();
        let message = self.0.borrow_mut().ask(&header, &arrays)?;

        let mut tensors = Tensors::new();
        let headers = Vec::<TensorHeader>::deserialize(&message.header["tensors"])?;
        for (position, header) in headers.into_iter().enumerate() {
            let tensor = header.read(&mut &message.array::<u8>(position)[..])?;
            tensors.insert(header.name, tensor);
        }
        Ok(Answer { values: message.header, tensors })
    }
}
