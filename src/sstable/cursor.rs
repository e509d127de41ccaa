//! A place in one table, by ordinal. Gets, scans, merges and checks all read rows through it.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::block::{BlockCursor, SLACK_BYTES};
use super::frame_reader::{Found, FrameReader, MAX_WINDOW_BYTES, Request};
use super::index::Partition;
use super::layout::Layout;
use super::read_ahead::ReadAhead;
use super::table::{Item, Table};
use crate::cache::{Caching, Held};
use crate::entry::{Direction, Stamp, StoredKey, common_prefix_len};
use crate::error::{Error, Result};
use crate::filter::frozen::Ordinal;
use crate::slice::Bytes;

/// A group comes from the disk in one request, up to this size.
pub const MAX_FETCHED_GROUP_BYTES: u64 = 64 << 10;

/// The last large value that was looked for in the current block, from which the next is found.
#[derive(Clone, Copy, Default)]
struct ValueMark {
    /// Its entry, and the large values before that.
    entry: usize,
    number: usize,
    /// The last one whose frame was found, by its number and place.
    frame: Option<(usize, u64)>,
}

/// After an error, go to a row again.
pub struct TableCursor<'a> {
    table: &'a Table,
    layout: Held<'a, Layout>,
    caching: Caching,
    frames: FrameReader,
    block: BlockCursor,
    /// The keys of the current block. Empty if there is none.
    ordinals: Range<Ordinal>,
    ordinal: Ordinal,
    /// Where the current block's group is. Empty if the block came from the cache.
    group: Range<u64>,
    /// Up to this key, blocks are as long as the current one and bypass the cache.
    uncached_until: Ordinal,
    value_mark: Cell<ValueMark>,
    read_ahead: ReadAhead,
}

impl<'a> TableCursor<'a> {
    #[inline]
    pub fn new(table: &'a Table, layout: Held<'a, Layout>, caching: Caching) -> Self {
        Self {
            table,
            layout,
            caching,
            frames: FrameReader::default(),
            block: BlockCursor::default(),
            ordinals: 0..0,
            ordinal: 0,
            group: 0..0,
            uncached_until: 0,
            value_mark: Cell::default(),
            read_ahead: ReadAhead::default(),
        }
    }

    pub fn open(table: &'a Table, caching: Caching) -> Result<Self> {
        Ok(Self::new(table, table.layout()?, caching))
    }

    #[inline]
    pub fn table(&self) -> &'a Table {
        self.table
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn ordinal(&self) -> Ordinal {
        self.ordinal
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.block.key()
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        self.block.stamp()
    }

    #[inline(always)]
    pub fn value(&self) -> Result<Bytes<'_>> {
        match self.block.inline_value(self.frames.bytes()) {
            Some(value) => Ok(Bytes::Borrowed(value)),
            None => Ok(Bytes::Shared(self.large_value()?)),
        }
    }

    #[inline]
    pub fn step_older(&mut self) -> Result<bool> {
        self.block.step_older(self.frames.bytes()).ok_or_else(|| self.malformed())
    }

    /// Goes to a key's newest version.
    #[inline]
    pub fn go_to(&mut self, ordinal: Ordinal) -> Result<()> {
        self.jump_to_block_of(ordinal)?;
        self.enter(ordinal)
    }

    /// Goes to the first key from `from` on that is at or above `key`, and says whether there is one.
    pub fn seek(&mut self, mut from: Ordinal, key: &[u8]) -> Result<bool> {
        while from < self.table.summary().keys {
            match from == self.ordinals.end && from > 0 {
                true => self.load_next_block()?,
                false => self.jump_to_block_of(from)?,
            }
            let below = self.block.rows_below(self.frames.bytes(), key);
            let below = below.ok_or_else(|| self.malformed())?;
            if below < self.ordinals.len() {
                return self.enter(self.ordinals.start + below as Ordinal).map(|()| true);
            }
            from = self.ordinals.end;
        }
        Ok(false)
    }

    /// Goes to the next key, and says how many bytes the two share. `None` at the table's end.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<usize>> {
        if self.ordinal + 1 >= self.ordinals.end {
            return self.enter_next_block();
        }
        self.ordinal += 1;
        match self.block.next_key(self.frames.bytes()) {
            Some(shared) => Ok(Some(shared)),
            None => Err(self.malformed()),
        }
    }

    /// As [`Self::next`], for the key before.
    pub fn previous(&mut self) -> Result<Option<usize>> {
        let Some(ordinal) = self.ordinal.checked_sub(1) else { return Ok(None) };
        if self.ordinals.contains(&ordinal) {
            self.ordinal = ordinal;
            let shared = self.block.previous_key(self.frames.bytes());
            return shared.map(Some).ok_or_else(|| self.malformed());
        }
        let passed = StoredKey::from(self.key());
        self.load_block_of(ordinal, None)?;
        self.read_ahead.pass(self.table, self.group.clone(), Direction::Backward);
        self.enter(ordinal)?;
        Ok(Some(common_prefix_len(&passed, self.key())))
    }

    #[inline]
    pub fn read_ahead(&mut self) -> &mut ReadAhead {
        &mut self.read_ahead
    }

    /// The keys of the current block.
    pub fn block_ordinals(&self) -> Range<Ordinal> {
        self.ordinals.clone()
    }

    /// Where the current block's group is. Empty if the block came from the cache.
    pub fn group(&self) -> Range<u64> {
        self.group.clone()
    }

    /// About how much of the current group the current version takes.
    pub fn stored_bytes(&self) -> Result<usize> {
        let bytes = self.frames.bytes();
        if self.block.inline_value(bytes).is_some() {
            return Ok(self.block.entry_bytes(bytes));
        }
        Ok(self.find_value(&mut FrameReader::default(), self.value_number())?.header.stored_len)
    }

    /// An error that points at the current block.
    #[cold]
    pub fn damage(&self, reason: &str) -> Error {
        self.table.damage_at(self.group.start, reason)
    }

    #[inline]
    fn enter(&mut self, ordinal: Ordinal) -> Result<()> {
        self.ordinal = ordinal;
        let row = (ordinal - self.ordinals.start) as usize;
        self.block.go_to(self.frames.bytes(), row).ok_or_else(|| self.malformed())
    }

    #[inline(never)]
    fn enter_next_block(&mut self) -> Result<Option<usize>> {
        if self.ordinals.end >= self.table.summary().keys {
            return Ok(None);
        }
        self.load_next_block()?;
        self.ordinal = self.ordinals.start;
        self.block.go_to_first(self.frames.bytes()).map(Some).ok_or_else(|| self.malformed())
    }

    #[inline(always)]
    fn load_next_block(&mut self) -> Result<()> {
        let (first, at) = (self.ordinals.end, self.group.end);
        let ordinals = first..first + (first - self.ordinals.start);
        if ordinals.end <= self.uncached_until {
            self.ordinals = 0..0;
            let read = self.frames.read_block(self.table, self.request_next(first))?;
            self.group = at..read.frame_end;
            self.open_block(ordinals, read.extent)?;
        } else {
            self.load_block_of(first, (!self.group.is_empty()).then(|| self.request_next(first)))?;
        }
        self.read_ahead.pass(self.table, self.group.clone(), Direction::Forward);
        Ok(())
    }

    #[inline]
    fn jump_to_block_of(&mut self, ordinal: Ordinal) -> Result<()> {
        if self.ordinals.contains(&ordinal) {
            return Ok(());
        }
        self.read_ahead.restart(self.table.file().is_cold());
        self.load_block_of(ordinal, None)
    }

    /// `follows` is the request for the group, if its place is known from the one before it.
    #[inline]
    fn load_block_of(&mut self, ordinal: Ordinal, follows: Option<Request>) -> Result<()> {
        let table = self.table;
        (self.ordinals, self.group, self.uncached_until) = (0..0, 0..0, 0);
        let (ordinals, extent) = match &*self.layout {
            Layout::Blocks(index) => {
                let partition = index.partition_of(ordinal).ok_or_else(|| self.malformed())?;
                let ordinals = partition.ordinals_of(partition.block_of(ordinal));
                let item = Item::Block(ordinals.start).into();
                let caching = partition.caching(self.caching);
                if let Some(block) = table.tenant().get(item, caching) {
                    (ordinals, self.frames.adopt(block))
                } else {
                    let request =
                        follows.map_or_else(|| self.request(partition, ordinals.start), Ok)?;
                    let read = self.frames.read_block(table, request)?;
                    self.group = request.at..read.frame_end;
                    if caching == Caching::Never {
                        self.uncached_until = partition.ordinals().end;
                    }
                    if caching != Caching::Never
                        && table.tenant().admits(read.extent.len(), caching)
                    {
                        let block = read.extent.start..read.extent.end + SLACK_BYTES;
                        table.tenant().insert(item, self.frames.bytes()[block].into());
                    }
                    (ordinals, read.extent)
                }
            }
            Layout::Format1(index) => {
                let (group, block) = index.read_as_block(table, ordinal)?;
                self.group = group;
                (ordinal..ordinal + 1, self.frames.adopt(block))
            }
        };
        self.open_block(ordinals, extent)
    }

    #[inline(always)]
    fn open_block(&mut self, ordinals: Range<Ordinal>, extent: Range<usize>) -> Result<()> {
        let least_seq = self.table.loaded_at().unwrap_or_default();
        self.value_mark.take();
        self.block.open(self.frames.bytes(), extent, least_seq).ok_or_else(|| self.malformed())?;
        self.ordinals = ordinals;
        Ok(())
    }

    /// For the group after the current one, whose first key is `first`.
    #[inline]
    fn request_next(&self, first: Ordinal) -> Request {
        let Range { start, end } = self.group;
        let expected_bytes = self.read_ahead.window_bytes(self.table, end - start);
        let (salt, is_cold) = (self.table.salts().block(first), self.read_ahead.is_cold());
        Request { at: end, expected_bytes, salt, is_cold }
    }

    #[inline(always)]
    fn request(&self, partition: &Partition, first: Ordinal) -> Result<Request> {
        let (file, salt) = (self.table.file(), self.table.salts().block(first));
        let Range { start, end } = partition.group_extent(file, partition.block_of(first))?;
        // A long group starts with a large value, which may not be wanted.
        let size_bytes = usize::try_from(end.saturating_sub(start)).unwrap_or(usize::MAX);
        let expected_bytes = if size_bytes > MAX_WINDOW_BYTES { 0 } else { size_bytes };
        let is_cold = self.read_ahead.is_cold();
        if is_cold && size_bytes > MAX_WINDOW_BYTES {
            file.read_ahead(start..end.min(start.saturating_add(MAX_FETCHED_GROUP_BYTES)));
        }
        Ok(Request { at: start, expected_bytes, salt, is_cold })
    }

    #[inline(never)]
    fn large_value(&self) -> Result<Arc<[u8]>> {
        let (table, first, number) = (self.table, self.ordinals.start, self.value_number());
        let item = Item::Value(first, number).into();
        if let Some(value) = table.tenant().get(item, self.caching) {
            return Ok(value);
        }
        let mut frames = FrameReader::default();
        let found = self.find_value(&mut frames, number)?;
        let value = frames.read_payload(table, found, table.salts().value(first, number))?;
        if table.tenant().admits(value.len(), self.caching) {
            table.tenant().insert(item, value.clone());
        }
        Ok(value)
    }

    /// How many large values the block has before the current one.
    fn value_number(&self) -> usize {
        let entry = self.block.entry();
        let mark =
            Some(self.value_mark.get()).filter(|mark| mark.entry <= entry).unwrap_or_default();
        let number = mark.number + self.block.values_apart(self.frames.bytes(), mark.entry..entry);
        self.value_mark.set(ValueMark { entry, number, ..mark });
        number
    }

    fn find_value(&self, frames: &mut FrameReader, number: usize) -> Result<Found> {
        let mark = self.value_mark.get();
        let (passed, at) = mark.frame.map_or_else(|| self.group_start().map(|at| (0, at)), Ok)?;
        let found = frames.find_value(self.table, at, number - passed)?;
        self.value_mark.set(ValueMark { frame: Some((number, found.at)), ..mark });
        Ok(found)
    }

    fn group_start(&self) -> Result<u64> {
        match &*self.layout {
            Layout::Blocks(index) if self.group.is_empty() => {
                let partition = index.partition_of(self.ordinal).ok_or_else(|| self.malformed())?;
                Ok(partition
                    .group_extent(self.table.file(), partition.block_of(self.ordinal))?
                    .start)
            }
            _ => Ok(self.group.start),
        }
    }

    #[cold]
    fn malformed(&self) -> Error {
        self.damage("a block is malformed")
    }
}
