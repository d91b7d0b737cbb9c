//! A file that is read through a memory map, without ever being resident as a whole.
#![expect(unsafe_code, reason = "mapping a file, and lending it to Arrow, have no safe form")]

use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::Result;
use arrow_buffer::Buffer;
use memmap2::{Advice, Mmap, UncheckedAdvice};

/// After reading this much, the process gives its pages back. The system still caches them.
const RESIDENT: usize = 256 << 20;

/// What the system maps on either side of a page that is read.
const AROUND: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Mapping {
    map: Arc<Mmap>,
    /// Each part's size, and whether it was read since the pages were last given back.
    parts: Vec<(usize, AtomicBool)>,
    resident: AtomicUsize,
}

impl Mapping {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the cache's files are read-only, and are replaced by rename but never rewritten.
        let map = unsafe { Mmap::map(fs_err::File::open(path)?.file())? };
        Ok(Self { map: map.into(), parts: Vec::new(), resident: 0.into() })
    }

    pub fn bytes(&self) -> Buffer {
        let start = NonNull::from(&self.map[..]).cast();
        // SAFETY: the buffer shares the map, so these bytes live as long as it does.
        unsafe { Buffer::from_custom_allocation(start, self.map.len(), self.map.clone()) }
    }

    /// Counts a further part of the file, which is about to be read.
    pub fn add_part(&mut self, size: usize) {
        self.parts.push((size + AROUND, false.into()));
        self.touch(self.parts.len() - 1);
    }

    #[inline]
    pub fn touch(&self, part: usize) {
        let (size, is_read) = &self.parts[part];
        if !is_read.load(Relaxed) {
            if self.resident.fetch_add(*size, Relaxed) > RESIDENT {
                self.give_back();
            }
            is_read.store(true, Relaxed);
        }
    }

    fn give_back(&self) {
        self.resident.store(0, Relaxed);
        self.parts.iter().for_each(|(_, is_read)| is_read.store(false, Relaxed));
        // SAFETY: the next read of a shared map brings the same bytes back.
        unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }

    /// Whether its pages may well have to come from the disk again and again.
    pub fn is_large(&self) -> bool {
        self.map.len() > RESIDENT
    }

    /// Has the system start to read `values` from the disk.
    pub fn prefetch<T>(&self, values: &[T]) {
        if self.map.as_ptr_range().contains(&values.as_ptr().cast()) {
            let start = values.as_ptr().addr() - self.map.as_ptr().addr();
            self.map.advise_range(Advice::WillNeed, start, size_of_val(values)).ok();
        }
    }
}
