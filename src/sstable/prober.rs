//! What one lookup needs in order to ask many filters.

use crate::error::Result;
use crate::filter::frozen::{Bucket, BucketShape, Cpu, MAX_USUAL_GATE_BYTES};
use crate::fs::ImmutableFile;

/// It is aligned so that it never crosses a page, which would stall every copy and every check.
#[repr(C, align(512))]
pub struct Prober {
    /// The copy of one gate at a time, with room to read its last field as a whole word.
    gate: [u8; MAX_USUAL_GATE_BYTES + 8],
    pub(super) cpu: Cpu,
}

impl Prober {
    #[inline(always)]
    pub fn new(cpu: Cpu) -> Self {
        Self { gate: [0; _], cpu }
    }

    /// An unchecked copy of the gate at `at`. `None` if it is unusually long.
    #[inline(always)]
    pub(super) fn read_gate(
        &mut self,
        file: &ImmutableFile,
        at: u64,
        shape: BucketShape,
    ) -> Result<Option<Bucket<'_>>> {
        if shape.gate_bytes() > MAX_USUAL_GATE_BYTES {
            return Ok(None);
        }
        file.read(at, &mut self.gate[..shape.gate_bytes()])?;
        Ok(Some(Bucket::new(shape, &self.gate)))
    }
}
