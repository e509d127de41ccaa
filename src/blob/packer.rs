//! Decides which values are large, and gets them ready for a blob file.

use std::borrow::Cow;

use parking_lot::Mutex;

use crate::codec::checksum;
use crate::entry::BlobRef;
use crate::fs::FileId;
use crate::sstable::{Codec, Compression, Compressor, Effort, pays};

/// Unsynced writes gain from about half of this. But a synced one then needs a second sync, and the
/// value loses its table's dictionary, which both weigh more the shorter it is.
const LARGE_VALUE_BYTES: usize = 8 << 10;
/// On a simulated disk, a value is large from this share of a memtable, so that short histories
/// put several in one file.
const SIMULATED_SHARE: usize = 8;
/// This many compressors are kept for the next caller, each with a buffer of at most this size.
const IDLE_PER_CODEC: usize = 4;
const MAX_IDLE_BUFFER_BYTES: usize = 2 << 20;

/// A value as a blob file will store it.
pub struct PackedValue<'v> {
    pub(super) stored: Cow<'v, [u8]>,
    /// Complete but for the place.
    pub(super) blob: BlobRef,
}

impl PackedValue<'_> {
    pub fn stored_bytes(&self) -> u64 {
        self.blob.stored_len.into()
    }
}

struct Workspace {
    compressor: Compressor,
    buffer: Vec<u8>,
}

/// Any number of threads may use it at once.
pub struct Packer {
    large_value_bytes: usize,
    /// Longer values are not compressed, since that takes a copy.
    packed_value_bytes: usize,
    idle: [Mutex<Vec<Workspace>>; 2],
}

impl Packer {
    pub fn new(packed_value_bytes: usize) -> Self {
        Self { large_value_bytes: LARGE_VALUE_BYTES, packed_value_bytes, idle: Default::default() }
    }

    pub fn scaled_to_simulated(self, memtable_bytes: usize) -> Self {
        Self { large_value_bytes: LARGE_VALUE_BYTES.min(memtable_bytes / SIMULATED_SHARE), ..self }
    }

    /// A value this long goes to a blob file.
    #[inline]
    pub fn large_value_bytes(&self) -> usize {
        self.large_value_bytes
    }

    /// Whether a value of this length is short enough to be compressed.
    pub fn compresses(&self, len: usize) -> bool {
        len <= self.packed_value_bytes
    }

    pub fn pack<'v>(&self, value: &'v [u8], compression: Compression) -> PackedValue<'v> {
        let codec = Codec::of_setting(compression.code());
        let codec = codec.filter(|_| self.compresses(value.len()));
        let compressed = codec.and_then(|codec| self.compress(codec, value));
        let stored = compressed.map_or(Cow::Borrowed(value), Cow::Owned);
        let blob = BlobRef {
            file: FileId(0),
            offset: 0,
            stored_len: stored.len() as u32,
            raw_len: value.len() as u32,
            crc: checksum(0, &stored),
            compression: compression.code(),
        };
        PackedValue { stored, blob }
    }

    /// `None` if it does not pay.
    fn compress(&self, codec: Codec, value: &[u8]) -> Option<Vec<u8>> {
        let idle = &self.idle[codec as usize];
        let workspace = idle.lock().pop();
        let Workspace { mut compressor, mut buffer } = workspace.unwrap_or_else(|| Workspace {
            compressor: Compressor::new(codec, &[]),
            buffer: Vec::new(),
        });
        let packed = compressor.compress(value, Effort::Quick, &mut buffer);
        let len = packed.map(|packed| packed.len).filter(|&len| pays(len, value.len()));
        let compressed = if value.len() > MAX_IDLE_BUFFER_BYTES.min(self.packed_value_bytes / 4) {
            let mut whole = std::mem::take(&mut buffer);
            len.map(|len| {
                whole.truncate(len);
                whole.shrink_to_fit();
                whole
            })
        } else {
            len.map(|len| buffer[..len].to_vec())
        };
        let mut idle = idle.lock();
        if idle.len() < IDLE_PER_CODEC {
            idle.push(Workspace { compressor, buffer });
        }
        compressed
    }
}
