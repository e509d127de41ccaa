//! Salvages a damaged database into a new directory.
//!
//! Each table is written anew from its readable records and keeps its place in the tree, and the
//! logs' valid commits go on top. So only one table or one memtable is in hand at a time.

mod inventory;
mod report;
mod tables;
mod values;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

pub use report::{RepairReport, SuspectRange};

use self::inventory::Inventory;
use self::report::Findings;
use self::values::Values;
use super::staging::Staging;
use crate::blob::BlobStore;
use crate::compaction::{self, TableFactory};
use crate::entry::{Cursor, Direction, KeyRange, KeyspaceId, Moment, Seq, Timestamp, WriteBatch};
use crate::error::{Error, Result};
use crate::filter::frozen::{Fingerprints, KeyHasher};
use crate::fs::{Directory, FileId, FileName};
use crate::memtable::Memtable;
use crate::options::Options;
use crate::read::{Catalog, KeyspaceOptions, Listing, Scan, View};
use crate::recovery::Refill;
use crate::sstable::{Salvage, SalvagedRow, TableStore};
use crate::version::{Identity, Level, Manifest, Version};
use crate::wal::{LogReader, SyncMark};

pub fn repair(options: &Options, target: &Path) -> Result<RepairReport> {
    options.check()?;
    let source = Arc::new(options.directory(options.path.clone())?);
    // A writer would replace files under us, which would look like damage.
    source.lock_without_writing()?;
    let mut findings = Findings::default();
    let inventory = Inventory::take(&source, &mut findings)?;
    let hash_seed = inventory.hash_seed.or(options.hash_seed);
    let hasher = KeyHasher::new(hash_seed.unwrap_or_else(|| RandomState::new().hash_one(())));
    let staging = Staging::begin(options, &source, target)?;
    let factory = options.table_factory(staging.directory.clone(), hasher.seed());

    let old_tables = TableStore { directory: source.clone(), ..factory.store() };
    factory.settings.follow(&salvage_catalog(&old_tables, &inventory));
    let mut values = Values::new(BlobStore { directory: source.clone(), ..factory.blob_store() });
    let (meter, tables) = (options.meter(), inventory.levels.iter().flatten());
    let file_bytes = |name| source.open(name).and_then(|it| it.size_bytes()).unwrap_or(0);
    let tables = tables.flat_map(|it| it.blob_bytes().chain([file_bytes(FileName::Table(it.id))]));
    let logs = inventory.logs.iter().map(|&id| file_bytes(FileName::Log(id)));
    meter.expect(tables.chain(logs).fold(0, u64::saturating_add));
    let (mut levels, mut blobs) = (vec![Level::new(); inventory.levels.len()], Vec::new());
    for (new, old) in levels.iter_mut().zip(&inventory.levels).rev() {
        for remains in old {
            let files = tables::rewrite(
                &old_tables,
                &mut values,
                remains,
                &factory,
                &mut findings,
                &meter,
            )?;
            new.extend(files.tables);
            blobs.extend(files.blobs.iter().cloned());
            meter.advance(file_bytes(FileName::Table(remains.id)));
        }
    }
    let mut tree = NewTree {
        top: Top { factory, version: Arc::new(Version::new(levels).with_blobs(&blobs)) },
        refill: Refill::new(options.memtable_bytes()),
        last_seq: Seq::ZERO,
    };
    let mut logs =
        Logs { source: &source, inventory: &inventory, hasher, values, last: inventory.flushed };
    for &id in &inventory.logs {
        logs.salvage(id, &mut tree, &mut findings)?;
        meter.advance(file_bytes(FileName::Log(id)));
    }

    let view = tree.view()?;
    let census = Census::take(&view, (options.time_source)().into())?;
    let mut catalog = Catalog::read(&view, Seq::LATEST, source.path())?;
    let made_up_names = name_the_nameless(&mut catalog, census.keyspaces, hasher, &mut tree)?;
    // It may lack rows, so it must not pass for the original and replace that one's backup.
    let identity = Identity(source.random());
    let mut manifest =
        Manifest { flushed: tree.last_seq, ..Manifest::new(hasher.seed(), identity) };
    manifest.set_tables(&tree.view()?.version);
    staging.finish(manifest)?;
    meter.finish();
    let report = findings.into_report(catalog.keyspaces().map(Arc::as_ref));
    Ok(RepairReport { rows: census.rows, made_up_names, ..report })
}

/// Every listing that can be read in the old tables, so that rows are written anew with their
/// keyspace's settings. A filter of prefixes that is left out now can never be added by a merge.
fn salvage_catalog(source: &TableStore, inventory: &Inventory) -> Catalog {
    let (range, mut catalog) = (KeyspaceId::CATALOG.prefix_range(&[]), Catalog::default());
    let oldest_first = inventory.levels.iter().rev().flatten();
    for remains in oldest_first.filter(|remains| remains.range().overlaps(&range)) {
        // The rewrite meets the same errors, and reports them.
        _ = Salvage::open(source, remains.id, remains.summary.clone()).and_then(|salvage| {
            salvage.for_each(|row| {
                if let Ok(SalvagedRow { key, value: Ok(value), .. }) = row {
                    catalog.take_row(key, &value);
                }
                Ok(())
            })
        });
    }
    catalog
}

/// The new database's tables, and the way to put more on top.
struct Top {
    factory: TableFactory,
    version: Arc<Version>,
}

impl Top {
    fn flush(&mut self, memtable: Arc<Memtable>) -> Result<()> {
        let Self { factory, version } = self;
        factory.follow_catalog_in(&View::new(vec![memtable.clone()], version.clone()));
        let fresh = Fingerprints::new(KeyHasher::new(factory.hash_seed));
        let tables = compaction::flush_anew(factory, &memtable, Seq::LATEST, version, fresh)?;
        *version = Arc::new(version.with_newest(&tables.keep()));
        Ok(())
    }
}

/// The new database. Its history starts again from zero.
struct NewTree {
    top: Top,
    refill: Refill,
    last_seq: Seq,
}

impl NewTree {
    fn commit(&mut self, batch: &WriteBatch) -> Result<()> {
        self.refill.add(self.last_seq, batch, |memtable| self.top.flush(memtable))?;
        self.last_seq = self.last_seq.plus(batch.len());
        Ok(())
    }

    /// Flushes every commit so far.
    fn view(&mut self) -> Result<View> {
        self.refill.finish(|memtable| self.top.flush(memtable))?;
        Ok(View::new(Vec::new(), self.top.version.clone()))
    }
}

/// The old database's logs, read one after another.
struct Logs<'a> {
    source: &'a Directory,
    inventory: &'a Inventory,
    hasher: KeyHasher,
    values: Values,
    /// The last write so far, as the old database numbered it, if that is known.
    last: Option<Seq>,
}

impl Logs<'_> {
    /// A lost commit could have written any key, so it makes them all suspect.
    fn salvage(&mut self, id: FileId, tree: &mut NewTree, findings: &mut Findings) -> Result<()> {
        let lose = |findings: &mut Findings, error| findings.lose(KeyRange::everything(), error);
        let Ok(mut log) = self.open(id).map_err(|error| lose(findings, error)) else {
            return Ok(());
        };
        let lost = |log: &LogReader, offset| {
            Error::corruption(log.path(), offset, "a commit is damaged or missing")
        };
        let mut end = 0;
        while let Ok(Some(record)) = log.next_valid().map_err(|error| lose(findings, error)) {
            let first = record.position.first;
            let is_gap = self.last.is_some_and(|last| first > last.plus(1));
            if record.offset > end || is_gap {
                lose(findings, lost(&log, end));
            }
            end = log.offset();
            if Some(first) > self.last {
                tree.commit(&self.values.fill_in(&record.batch, findings)?)?;
                self.last = Some(first.plus(record.batch.len() - 1));
            }
        }
        let mark = SyncMark::read(self.source, self.hasher.seed());
        let is_cut_short = mark.is_some_and(|it| it.log == id && Some(it.durable) > self.last);
        match log.restart_at(end).and_then(|()| log.ends_cleanly()) {
            Ok(true) if !is_cut_short => {}
            Ok(_) => lose(findings, lost(&log, end)),
            Err(error) => lose(findings, error),
        }
        Ok(())
    }

    fn open(&self, id: FileId) -> Result<LogReader> {
        let mut log = LogReader::open(self.source, id, self.hasher)?;
        if self.inventory.hash_seed.is_none() {
            log.infer_salt()?;
        }
        Ok(log)
    }
}

/// The live rows of the users' keyspaces.
#[derive(Default)]
struct Census {
    rows: u64,
    keyspaces: BTreeSet<KeyspaceId>,
}

impl Census {
    fn take(view: &View, now: Timestamp) -> Result<Self> {
        let start = KeyspaceId::CATALOG.prefix_range(&[]).end;
        let range = KeyRange { start, ..KeyRange::everything() };
        let moment = Moment { seq: Seq::LATEST, now: Timestamp::EPOCH };
        let mut scan = Scan::new(view, None, &range, moment, Direction::Forward);
        scan.rewind()?;
        let mut census = Self::default();
        while let Some(row) = scan.next_row()? {
            census.rows += u64::from(row.stamp().is_live(now));
            census.keyspaces.extend(row.key().and_then(KeyspaceId::split).map(|(id, _)| id));
        }
        Ok(census)
    }
}

/// Makes up a name for each of `in_use` that has none, and returns those names.
fn name_the_nameless(
    catalog: &mut Catalog,
    mut in_use: BTreeSet<KeyspaceId>,
    hasher: KeyHasher,
    tree: &mut NewTree,
) -> Result<Vec<String>> {
    let taken: BTreeSet<_> = catalog.keyspaces().map(|keyspace| keyspace.name.clone()).collect();
    for keyspace in catalog.keyspaces() {
        in_use.remove(&keyspace.id);
    }
    let give_name = |id: KeyspaceId| {
        let mut name = format!("recovered-{}", id.0);
        while taken.contains(&name) {
            name.push('+');
        }
        let mut batch = WriteBatch::new(hasher);
        let listing = Listing::new(id, &name, KeyspaceOptions::new());
        catalog.write(&listing, &mut batch)?;
        tree.commit(&batch)?;
        catalog.insert(listing);
        Ok(name)
    };
    in_use.into_iter().map(give_name).collect()
}
