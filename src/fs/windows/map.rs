//! Nothing is mapped on Windows, so a map has no values.
//!
//! A device that fails under a map raises an exception, which Rust cannot catch. A map would also
//! keep its file from being shortened or removed.

use std::ops::Range;

pub enum MemoryMap {}

impl MemoryMap {
    pub fn load(&self, _offset: u64, _out: &mut [u8]) -> bool {
        match *self {}
    }

    pub fn load_unblocked(&self, _offset: u64, _out: &mut [u8]) -> bool {
        match *self {}
    }

    pub fn prefetch_fleeting(&self, _offset: u64, _len: usize) {}

    pub fn prefetch(&self, _offset: u64, _len: usize) {}

    pub fn read_ahead(&self, _range: Range<u64>) -> bool {
        match *self {}
    }

    pub fn pages(&self) -> Pages {
        match *self {}
    }
}

pub struct Pages;

impl Pages {
    pub fn mark_used(&self, _range: Range<u64>) {}
}
