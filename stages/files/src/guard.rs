//! Readers that give up on input which would never end.

use std::io::{Error, Read, Result};

/// Far above the longest query, headline or article.
const MAX_LINE: usize = 16 << 20;

/// Padded arrays shrink about 200 times. Only a file that was made to harm shrinks much more.
const MAX_RATIO: u64 = 500;
const FREE_BYTES: u64 = 64 << 20;

/// What compressed bytes may still expand to.
pub struct Room(u64);

impl Room {
    pub fn for_packed(bytes: u64) -> Self {
        Self(bytes.saturating_mul(MAX_RATIO).max(FREE_BYTES))
    }

    pub fn take(&mut self, bytes: u64) -> Result<()> {
        let refusal = || Error::other(format!("it expands more than {MAX_RATIO} times"));
        self.0 = self.0.checked_sub(bytes).ok_or_else(refusal)?;
        Ok(())
    }
}

pub struct Expanding<R>(pub R, pub Room);

impl<R: Read> Read for Expanding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.take(count as u64).map(|()| count)
    }
}

/// Text, and the bytes since its last line break.
pub struct ShortLines<R>(pub R, pub usize);

impl<R: Read> Read for ShortLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = self.0.read(buffer)?;
        let since = buffer[..count].iter().rev().position(|byte| matches!(byte, b'\n' | b'\r'));
        self.1 = since.unwrap_or(self.1 + count);
        if self.1 > MAX_LINE { Err(Error::other("a line is over 16 MiB")) } else { Ok(count) }
    }
}
