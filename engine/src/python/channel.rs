//! The connection between a stage and one Python process.
//!
//! A message is a header in JSON, and any number of arrays as raw bytes. It is sent as the number
//! of its parts, the length of each, and then the parts, with all numbers in 64 bits. The other end
//! is `python/pipe_privacy/_stage/channel.py`.

use std::io::{BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};
use bytemuck::Pod;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::Serialize;
use serde_json::Value;

use crate::FailedSample;

/// The error for a process that has closed its channel without saying why.
#[derive(Debug)]
pub(super) struct Stopped {
    /// The sample at which the first process of a pool stopped.
    pub at: Option<FailedSample>,
}

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Python stopped")
    }
}

impl std::error::Error for Stopped {}

/// The stage's end of a connection. Dropping it tells Python that the work is done.
pub struct Channel(BufReader<UnixStream>);

/// What Python has sent.
pub struct Message {
    /// The message's JSON.
    pub header: Value,
    arrays: Vec<Vec<u8>>,
}

impl Message {
    /// The array at this position, which is empty if Python sent fewer.
    pub fn array<T: Pod>(&self, position: usize) -> Vec<T> {
        self.arrays.get(position).map_or(Vec::new(), |bytes| bytemuck::pod_collect_to_vec(bytes))
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }
}

/// Gives the socket up, for another process to use. Python must have no message under way.
impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into_inner().into()
    }
}

impl Channel {
    /// Sends a request, and waits for its answer.
    pub fn ask(&mut self, header: &impl Serialize, arrays: &[&[u8]]) -> Result<Message> {
        self.send(header, arrays)?;
        self.receive()
    }

    /// Sends a message.
    pub fn send(&mut self, header: &impl Serialize, arrays: &[&[u8]]) -> Result<()> {
        let header = serde_json::to_vec(header)?;
        let mut sizes = vec![1 + arrays.len() as u64, header.len() as u64];
        sizes.extend(arrays.iter().map(|array| array.len() as u64));
        // One write wakes Python once.
        let bytes = [&[bytemuck::cast_slice(&sizes), &header[..]], arrays].concat().concat();
        if self.0.get_mut().write_all(&bytes).is_err() {
            // Python may have said why it stopped.
            self.receive()?;
            bail!(Stopped { at: None });
        }
        Ok(())
    }

    /// Waits for a message. If the user's code has failed, the error has its traceback.
    pub fn receive(&mut self) -> Result<Message> {
        let mut arrays = self.read_parts().map_err(|_| Stopped { at: None })?;
        let header: Value = serde_json::from_slice(&arrays.remove(0))?;
        if let Some(error) = header["error"].as_str() {
            bail!("{error}");
        }
        Ok(Message { header, arrays })
    }

    fn read_parts(&mut self) -> std::io::Result<Vec<Vec<u8>>> {
        let mut count = [0; 8];
        self.0.read_exact(&mut count)?;
        let mut sizes = vec![0_u64; u64::from_ne_bytes(count) as usize];
        self.0.read_exact(bytemuck::cast_slice_mut(&mut sizes))?;
        let mut parts = Vec::new();
        for size in sizes {
            let mut part = vec![0; size as usize];
            self.0.read_exact(&mut part)?;
            parts.push(part);
        }
        Ok(parts)
    }
}

/// The channels to several equal processes, which threads share.
pub struct ChannelPool {
    state: Mutex<PoolState>,
    state_changed: Condvar,
}

struct PoolState {
    idle: Vec<Channel>,
    /// The number of processes that have not stopped, be they idle or busy.
    living: usize,
    /// The sample at which a process first stopped.
    stopped_at: Option<FailedSample>,
}

impl ChannelPool {
    /// Pools these `channels`.
    pub fn new(channels: Vec<Channel>) -> Self {
        let state = PoolState { living: channels.len(), idle: channels, stopped_at: None };
        Self { state: Mutex::new(state), state_changed: Condvar::new() }
    }

    /// Sends a request about `sample` to any idle process, and waits for its answer.
    pub fn ask(
        &self,
        sample: &FailedSample,
        header: &impl Serialize,
        arrays: &[&[u8]],
    ) -> Result<Message> {
        let mut state = self.state.lock();
        self.state_changed
            .wait_while(&mut state, |state| state.idle.is_empty() && state.living > 0);
        if let Some(mut channel) = state.idle.pop() {
            let answer = MutexGuard::unlocked(&mut state, || channel.ask(header, arrays));
            self.state_changed.notify_all();
            if !answer.as_ref().is_err_and(|error| error.is::<Stopped>()) {
                state.idle.push(channel);
                return answer;
            }
            state.living -= 1;
            state.stopped_at.get_or_insert_with(|| sample.clone());
        }
        // A request that finds no process left must not get the blame for that.
        bail!(Stopped { at: state.stopped_at.clone() })
    }
}

/// Lets the program of `command`, and no other, inherit `descriptor`. Returns the number under
/// which the program finds it. This process keeps it open until the command is dropped.
pub fn inherit(command: &mut Command, descriptor: OwnedFd) -> RawFd {
    let number = descriptor.as_raw_fd();
    let keep_open = move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?);
    #[expect(unsafe_code, reason = "the standard library passes on only three descriptors")]
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(keep_open);
    }
    number
}
