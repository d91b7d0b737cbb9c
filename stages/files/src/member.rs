//! One file, wherever its bytes are.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use crate::guard::{Expanding, Room, ShortLines};

const BLOCK: u64 = 1 << 18;

const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";

/// A file in a folder or an archive. It prints as the user would find it.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its path below what the user named, less `.gz` or `.xz`. An archive counts as a folder. A file
    /// that was named itself has none, since only its content is part of a key.
    pub name: String,
    pub(crate) shown: String,
    pub(crate) place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Disk(PathBuf),
    Unpacked(Window),
}

/// A stretch of an open file, with a position of its own.
#[derive(Clone, Debug)]
pub struct Window {
    file: Arc<File>,
    range: Range<u64>,
    position: u64,
}

impl Window {
    pub(crate) fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, range, position: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = (buffer.len() as u64).min(self.len().saturating_sub(self.position)) as usize;
        let offset = self.range.start + self.position.min(self.len());
        let count = self.file.read_at(&mut buffer[..room], offset)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.shown.fmt(f)
    }
}

impl Member {
    /// The file at `path`.
    pub fn at(path: &Path) -> Self {
        Self {
            name: String::new(),
            shown: path.display().to_string(),
            place: Place::Disk(path.into()),
        }
    }

    /// Where it is, unless that is in an archive.
    pub fn path(&self) -> Option<&Path> {
        if let Place::Disk(path) = &self.place { Some(path) } else { None }
    }

    /// Its bytes as they are stored.
    pub fn raw(&self) -> Result<Window> {
        Ok(match &self.place {
            Place::Disk(path) => {
                let file = fs_err::File::open(path)?;
                let length = file.metadata()?.len();
                Window::new(file.into_file().into(), 0..length)
            }
            Place::Unpacked(window) => window.clone(),
        })
    }

    /// Its bytes, decompressed if need be, and how many they are if not.
    pub(crate) fn open(&self) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
        let raw = self.raw()?;
        let (length, mut bytes) = (raw.len(), BufReader::new(raw));
        let room = Room::for_packed(length);
        Ok(match bytes.fill_buf().with_context(|| self.to_string())? {
            start if start.starts_with(GZIP) => {
                (Box::new(Expanding(MultiGzDecoder::new(bytes), room)), None)
            }
            start if start.starts_with(XZ) => {
                (Box::new(Expanding(XzReader::new_mem_limit(bytes, true, 1 << 20), room)), None)
            }
            _ => (Box::new(bytes), Some(length)),
        })
    }

    /// Whether it is not compressed.
    pub fn is_plain(&self) -> bool {
        self.open().is_ok_and(|(_, length)| length.is_some())
    }

    /// Its first bytes, as far as they can be read.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        // Reading the whole will meet the same fault, and knows where.
        self.open()?.0.take(count).read_to_end(&mut head).ok();
        Ok(head)
    }

    /// All its bytes, which must be no more than so many MiB.
    pub fn read(&self, most_mib: u64) -> Result<Vec<u8>> {
        let ((reader, length), most) = (self.open()?, most_mib << 20);
        let refusal = || anyhow!("{self}: expected at most {most_mib} MiB");
        ensure!(length.unwrap_or(0) <= most, refusal());
        let mut bytes = Vec::with_capacity(length.unwrap_or(0) as usize + 1);
        reader.take(most + 1).read_to_end(&mut bytes).with_context(|| self.to_string())?;
        ensure!(bytes.len() as u64 <= most, refusal());
        Ok(bytes)
    }

    /// Its bytes in a form that can be read in any order, by way of `scratch` if they are compressed.
    pub fn seekable(&self, scratch: &Path) -> Result<Window> {
        let (mut reader, None) = self.open()? else { return self.raw() };
        let mut file = tempfile::tempfile_in(scratch)?;
        let length = io::copy(&mut reader, &mut file).with_context(|| self.to_string())?;
        Ok(Window::new(file.into(), 0..length))
    }

    /// Its text as UTF-8, in lines of at most 16 MiB. A byte-order mark overrules `encoding`, and bad
    /// bytes become U+FFFD.
    pub fn lines(&self, encoding: &'static Encoding) -> Result<impl BufRead + Send + use<>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.encoding(Some(encoding)).bom_override(true).build(self.open()?.0);
        Ok(BufReader::with_capacity(1 << 16, ShortLines(text, 0)))
    }

    /// Calls `visit` with each line that is not blank. An error is given the file and the line.
    pub fn each_line(
        &self,
        encoding: &'static Encoding,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        self.each_numbered_line(encoding, |_, line| visit(line))
    }

    /// The same, with each line's number.
    pub fn each_numbered_line(
        &self,
        encoding: &'static Encoding,
        mut visit: impl FnMut(usize, &str) -> Result<()>,
    ) -> Result<()> {
        let (mut text, mut block, mut number) = (self.lines(encoding)?, Vec::new(), 1);
        loop {
            block.clear();
            // Whole lines. Those before a fault are still read, so that it is given the right one.
            let read = text
                .by_ref()
                .take(BLOCK)
                .read_to_end(&mut block)
                .and_then(|_| text.read_until(b'\n', &mut block));
            let (block, mut start) = (encoding_rs::UTF_8.decode_without_bom_handling(&block).0, 0);
            // A lone carriage return ends a line too, as old spreadsheets for the Mac save them.
            let ends = memchr::memchr2_iter(b'\n', b'\r', block.as_bytes());
            for end in ends.chain(read.is_ok().then_some(block.len())) {
                let line = &block[std::mem::replace(&mut start, end + 1)..end];
                if !line.trim_start().is_empty() {
                    visit(number, line).with_context(|| format!("{self}:{number}"))?;
                }
                number += usize::from(end < block.len() && !block[end..].starts_with("\r\n"));
            }
            read.with_context(|| format!("{self}:{number}: cannot read on"))?;
            if block.is_empty() {
                return Ok(());
            }
        }
    }
}
