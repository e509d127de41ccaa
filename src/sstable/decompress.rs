//! Decompresses a table's frames with its dictionaries.

use std::sync::Arc;

use super::compression::{self, Codec, Dictionary, Undecodable};
use super::frame::Packing;
use super::table::Table;
use crate::error::Result;
use crate::slice::fill_shared;

impl Table {
    /// Runs `decode` with the dictionary that the frame at `at` needs.
    #[inline(always)]
    pub(super) fn decompress(
        &self,
        Packing { codec, uses_dictionary, .. }: Packing,
        at: u64,
        decode: impl FnOnce(Codec, Option<&Dictionary>) -> Result<(), Undecodable>,
    ) -> Result<()> {
        let dictionary = if uses_dictionary { Some(self.dictionary(codec)?) } else { None };
        decode(codec, dictionary.as_deref()).map_err(|fault| self.undecodable(fault, at))
    }

    /// The value whose checked bytes are `stored`.
    pub(super) fn decompress_value(
        &self,
        packing: Packing,
        at: u64,
        stored: &[u8],
    ) -> Result<Arc<[u8]>> {
        fill_shared(packing.raw_len, |out| {
            self.decompress(packing, at, |codec, dictionary| {
                compression::decompress(codec, dictionary, stored, out)
            })
        })
    }
}
