//! Maps of files. Bytes are only ever copied in or out, and a copy that the file cannot back fails.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};

use super::sigbus::{self, Region};
use crate::fs::WriteMap;
use crate::prefetch::{prefetch_bytes, prefetch_fleeting};

/// Part of a file in memory.
pub struct MemoryMap {
    region: Region,
    pages: Pages,
    _address_space: AddressSpace,
}

impl MemoryMap {
    /// `None` if the file cannot be mapped, or could not be used safely if it were.
    pub fn for_reading(file: &File, size_bytes: u64) -> Option<Self> {
        let map = Self::new(size_bytes, false, |options| options.map_raw_read_only(file))?;
        // Advice is only a hint, here and below. Without this, each fault would read many pages.
        let _ = map.pages.0.advise(Advice::Random);
        Some(map)
    }

    fn new(
        size_bytes: u64,
        is_writable: bool,
        map: impl FnOnce(&mut MmapOptions) -> std::io::Result<MmapRaw>,
    ) -> Option<Self> {
        let len = usize::try_from(size_bytes).ok().filter(|&len| len > 0)?;
        let address_space = AddressSpace::reserve(size_bytes)?;
        // This thread may not be the one that uses the map, but its answer is brought up to date.
        (sigbus::check_thread() || sigbus::is_handler_in_place()).then_some(())?;
        let raw = map(MmapOptions::new().len(len)).ok()?;
        // SAFETY: the region lives as long as the map, and this type makes no reference into that.
        let region = unsafe { Region::new(raw.as_ptr(), raw.len(), is_writable) };
        Some(Self { region, pages: Pages(Arc::new(raw)), _address_space: address_space })
    }

    /// Copies bytes out, and says whether they are the file's. They are not if they lie outside the
    /// map, if this thread cannot catch `SIGBUS`, or if any access to the map has ever failed.
    #[inline(always)]
    #[must_use]
    pub fn load(&self, offset: u64, out: &mut [u8]) -> bool {
        self.loader(offset, out).is_some_and(|load| self.region.touch(load))
    }

    /// As [`Self::load`], but also in a thread that blocks `SIGBUS`, at the cost of system calls.
    #[must_use]
    pub fn load_unblocked(&self, offset: u64, out: &mut [u8]) -> bool {
        self.loader(offset, out).is_some_and(|load| self.region.touch_unblocked(load))
    }

    #[inline(always)]
    fn loader(&self, offset: u64, out: &mut [u8]) -> Option<impl FnOnce()> {
        let source = self.address_of(offset, out.len())?;
        // SAFETY: the place lies within the map, which `out` cannot overlap.
        Some(move || unsafe { source.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) })
    }

    /// `None` unless `len` bytes from there on lie within the map.
    #[inline(always)]
    fn address_of(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let fits = offset.checked_add(len as u64)? <= self.region.size_bytes() as u64;
        fits.then(|| self.region.start().wrapping_add(offset as usize))
    }

    #[inline(always)]
    pub fn prefetch_fleeting(&self, offset: u64, len: usize) {
        prefetch_fleeting(self.region.start().wrapping_add(offset as usize), len);
    }

    #[inline(always)]
    pub fn prefetch(&self, offset: u64, len: usize) {
        prefetch_bytes(self.region.start().wrapping_add(offset as usize), len);
    }

    /// Asks the disk for `range`, unless the map no longer shows the file.
    pub fn read_ahead(&self, range: Range<u64>) -> bool {
        !self.region.is_lost() && self.pages.advise(Advice::WillNeed, range)
    }

    pub fn pages(&self) -> Pages {
        self.pages.clone()
    }
}

/// A map's pages, to give the system hints about. It keeps them mapped.
#[derive(Clone)]
pub struct Pages(Arc<MmapRaw>);

impl Pages {
    /// Reads `range` in, and makes its pages count as used twice, which is what Linux keeps.
    pub fn mark_used(&self, range: Range<u64>) {
        self.advise(Advice::WillNeed, range.clone());
        #[cfg(target_os = "linux")]
        for _ in 0..2 {
            // Unlike a load, this is noted as a use, and fails without a signal.
            self.advise(Advice::PopulateRead, range.clone());
        }
    }

    fn advise(&self, advice: Advice, range: Range<u64>) -> bool {
        let len = range.end.saturating_sub(range.start) as usize;
        range.start.max(range.end) <= self.0.len() as u64
            && self.0.advise_range(advice, range.start as usize, len).is_ok()
    }
}

/// A map that may be stored to.
pub struct WritableMemoryMap(MemoryMap);

impl WritableMemoryMap {
    /// `range` starts at a multiple of the page size, and may reach past the end of the file.
    pub fn new(file: &File, range: Range<u64>) -> Option<Self> {
        let map = |options: &mut MmapOptions| options.offset(range.start).map_raw(file);
        MemoryMap::new(range.end - range.start, true, map).map(Self)
    }
}

impl WriteMap for WritableMemoryMap {
    fn suits_this_thread(&self) -> bool {
        sigbus::check_thread()
    }

    fn store(&mut self, offset: u64, bytes: &[u8]) -> bool {
        self.0.address_of(offset, bytes.len()).is_some_and(|target| {
            // SAFETY: the place lies within the map, which `bytes` cannot overlap.
            let store = || unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            self.0.region.touch(store)
        })
    }
}

/// A share of the addresses that all of the process's databases may map. The rest is the heap's: a
/// file that is not mapped is only slower to read, while a failed allocation aborts.
struct AddressSpace {
    size_bytes: u64,
}

static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);
static MAPS: AtomicU64 = AtomicU64::new(0);

impl AddressSpace {
    /// Linux allows a process 65,530 maps by default.
    const MAX_MAPS: u64 = 50_000;
    /// Under a limit on addresses, maps get a quarter of what exceeds this.
    const HEAP_ONLY_BYTES: u64 = 1 << 30;

    fn reserve(size_bytes: u64) -> Option<Self> {
        let limit_bytes = getrlimit(Resource::As).current.unwrap_or(usize::MAX as u64);
        let allowed_bytes = limit_bytes.saturating_sub(Self::HEAP_ONLY_BYTES) / 4;
        let mapped_bytes = MAPPED_BYTES.fetch_add(size_bytes, Relaxed).saturating_add(size_bytes);
        let maps = MAPS.fetch_add(1, Relaxed) + 1;
        let reserved = Self { size_bytes };
        (mapped_bytes <= allowed_bytes && maps <= Self::MAX_MAPS).then_some(reserved)
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        MAPPED_BYTES.fetch_sub(self.size_bytes, Relaxed);
        MAPS.fetch_sub(1, Relaxed);
    }
}
