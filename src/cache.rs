//! The part of the memory budget that writes leave free, spent on what is costly to read again.
//!
//! Everything here was checked when it was read, and is a copy: a later change to its file cannot
//! reach it. Memtables and jobs take [`Reservation`]s, and the cache shrinks to make room for them.

use std::any::Any;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter};

use crate::counters::Counters;
use crate::error::Result;

/// What the cache spends on an item besides its bytes.
const ITEM_OVERHEAD_BYTES: usize = 128;
/// No item is larger than a shard, so small caches have few.
const SHARD_BYTES: usize = 32 << 20;
const MAX_SHARDS: usize = 16;
/// The capacity moves in steps of this share of the budget, since each change locks every shard.
const CAPACITY_STEPS: usize = 256;
/// Tables' indexes and dictionaries may always take this share of the budget.
const PINNED_SHARE: usize = 16;

/// Whether a read puts what it decodes into the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// It may push other items out.
    Always,
    /// It takes only room that is free, so that a scan flushes nothing.
    IfRoom,
    /// It neither fills the cache nor reads from it.
    Never,
}

/// Names an item among those of one [`Tenant`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ItemId(pub u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    tenant: u64,
    item: ItemId,
}

#[derive(Clone)]
enum Item {
    Bytes(Arc<[u8]>),
    Part { part: Arc<dyn Any + Send + Sync>, size_bytes: usize },
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Item> for BySize {
    fn weight(&self, _: &Key, item: &Item) -> u64 {
        let size_bytes = match item {
            Item::Bytes(bytes) => bytes.len(),
            Item::Part { size_bytes, .. } => *size_bytes,
        };
        (size_bytes + ITEM_OVERHEAD_BYTES) as u64
    }
}

struct Ledger {
    reserved_bytes: usize,
    capacity_bytes: usize,
}

/// How full the cache is, and how it has answered.
pub struct Usage {
    /// The memory that the items and the pinned parts take, and may take just now.
    pub size_bytes: u64,
    pub capacity_bytes: u64,
    pub hits: u64,
    pub misses: u64,
}

pub struct Cache {
    items: quick_cache::sync::Cache<Key, Item, BySize>,
    budget_bytes: usize,
    ledger: Mutex<Ledger>,
    pinned_bytes: AtomicUsize,
    max_pinned_bytes: usize,
    tenants: AtomicU64,
    hits_and_misses: Counters<2>,
}

impl Cache {
    /// Writes may come to reserve `for_writes_bytes` of the budget.
    pub fn new(budget_bytes: usize, for_writes_bytes: usize) -> Arc<Self> {
        let shards = 1 << (budget_bytes / SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2();
        let options = OptionsBuilder::new()
            .shards(shards)
            .estimated_items_capacity((budget_bytes >> 14).clamp(64, 1 << 16))
            .weight_capacity(0)
            .build()
            .expect("the options are complete");
        let (hasher, lifecycle) = Default::default();
        let cache = Self {
            items: quick_cache::sync::Cache::with_options(options, BySize, hasher, lifecycle),
            budget_bytes,
            ledger: Mutex::new(Ledger { reserved_bytes: 0, capacity_bytes: 0 }),
            pinned_bytes: AtomicUsize::new(0),
            max_pinned_bytes: (budget_bytes / PINNED_SHARE)
                .max(budget_bytes.saturating_sub(for_writes_bytes) / 2),
            tenants: AtomicU64::new(0),
            hits_and_misses: Counters::default(),
        };
        cache.change_reserved(0, 0);
        Arc::new(cache)
    }

    /// Takes memory away from the cache until the result is dropped.
    pub fn reserve(self: &Arc<Self>, size_bytes: usize) -> Reservation {
        self.change_reserved(0, size_bytes);
        Reservation { cache: self.clone(), size_bytes }
    }

    pub fn usage(&self) -> Usage {
        let [hits, misses] = self.hits_and_misses.total();
        let pinned_bytes = self.pinned_bytes.load(Relaxed) as u64;
        Usage {
            size_bytes: self.items.weight() + pinned_bytes,
            capacity_bytes: self.items.capacity() + pinned_bytes,
            hits,
            misses,
        }
    }

    fn change_reserved(&self, from_bytes: usize, to_bytes: usize) {
        let mut ledger = self.ledger.lock();
        ledger.reserved_bytes = ledger.reserved_bytes - from_bytes + to_bytes;
        // An eighth is left for what nobody reserves: the allocator's slack, cursors, the log's buffer.
        let free_bytes =
            (self.budget_bytes - self.budget_bytes / 8).saturating_sub(ledger.reserved_bytes);
        let step_bytes = (self.budget_bytes / CAPACITY_STEPS).max(1);
        let capacity_bytes = (free_bytes - free_bytes % step_bytes).max(self.budget_bytes / 32);
        if std::mem::replace(&mut ledger.capacity_bytes, capacity_bytes) != capacity_bytes {
            self.items.set_capacity(capacity_bytes as u64);
        }
    }
}

/// A part of the budget that the cache may not use.
pub struct Reservation {
    cache: Arc<Cache>,
    size_bytes: usize,
}

impl Reservation {
    pub fn resize(&mut self, size_bytes: usize) {
        self.cache.change_reserved(std::mem::replace(&mut self.size_bytes, size_bytes), size_bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// One table's use of the cache. Its items go when it does.
pub struct Tenant {
    cache: Arc<Cache>,
    id: u64,
    has_items: AtomicBool,
}

impl Tenant {
    pub fn new(cache: &Arc<Cache>) -> Self {
        let id = cache.tenants.fetch_add(1, Relaxed);
        Self { cache: cache.clone(), id, has_items: AtomicBool::new(false) }
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.cache
    }

    #[inline]
    pub fn get(&self, item: ItemId, caching: Caching) -> Option<Arc<[u8]>> {
        if caching == Caching::Never {
            return None;
        }
        let found =
            if self.has_items.load(Relaxed) { self.cache.items.get(&self.key(item)) } else { None };
        self.cache.hits_and_misses.add([found.is_some(), found.is_none()].map(u64::from));
        match found? {
            Item::Bytes(bytes) => Some(bytes),
            Item::Part { .. } => None,
        }
    }

    /// Whether an item of this size should be inserted.
    pub fn admits(&self, size_bytes: usize, caching: Caching) -> bool {
        let items = &self.cache.items;
        match caching {
            Caching::Always => true,
            // Shards fill unevenly, and the fullest must not overflow.
            Caching::IfRoom => items.weight() + size_bytes as u64 <= items.capacity() / 8 * 7,
            Caching::Never => false,
        }
    }

    pub fn insert(&self, item: ItemId, bytes: Arc<[u8]>) {
        self.insert_item(item, Item::Bytes(bytes));
    }

    fn insert_item(&self, id: ItemId, item: Item) {
        if !self.has_items.load(Relaxed) {
            self.has_items.store(true, Relaxed);
        }
        self.cache.items.insert(self.key(id), item);
    }

    fn key(&self, item: ItemId) -> Key {
        Key { tenant: self.id, item }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if *self.has_items.get_mut() {
            self.cache.items.retain(|key, _| key.tenant != self.id);
        }
    }
}

/// A part of a table that is needed whole, such as its index.
pub trait Part: Any + Send + Sync {
    fn heap_bytes(&self) -> usize;
}

/// The place for one [`Part`]. The part stays pinned here, where reading it costs nothing, if the
/// budget has room. Otherwise it takes its chances in the cache.
pub struct Slot<T>(OnceLock<Pinned<T>>);

struct Pinned<T> {
    part: T,
    reservation: Reservation,
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        self.reservation.cache.pinned_bytes.fetch_sub(self.reservation.size_bytes, Relaxed);
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Part> Slot<T> {
    #[inline]
    pub fn pinned(&self) -> Option<&T> {
        self.0.get().map(|pinned| &pinned.part)
    }

    #[inline]
    pub fn get_or_load(
        &self,
        tenant: &Tenant,
        id: ItemId,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Held<'_, T>> {
        match self.pinned() {
            Some(part) => Ok(Held::Pinned(part)),
            None => self.get_unpinned(tenant, id, load),
        }
    }

    #[cold]
    fn get_unpinned(
        &self,
        tenant: &Tenant,
        id: ItemId,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Held<'_, T>> {
        let cache = &tenant.cache;
        if let Some(Item::Part { part, .. }) = cache.items.get(&tenant.key(id))
            && let Ok(part) = part.downcast()
        {
            return Ok(Held::Cached(part));
        }
        let part = load()?;
        let size_bytes = part.heap_bytes();
        let add = |pinned| Some(pinned + size_bytes).filter(|&sum| sum <= cache.max_pinned_bytes);
        if cache.pinned_bytes.try_update(Relaxed, Relaxed, add).is_ok() {
            let pinned = Pinned { part, reservation: cache.reserve(size_bytes) };
            return Ok(Held::Pinned(&self.0.get_or_init(|| pinned).part));
        }
        let part = Arc::new(part);
        tenant.insert_item(id, Item::Part { part: part.clone(), size_bytes });
        Ok(Held::Cached(part))
    }
}

/// A [`Part`] in use.
pub enum Held<'a, T> {
    Pinned(&'a T),
    Cached(Arc<T>),
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Pinned(part) => part,
            Self::Cached(part) => part,
        }
    }
}
