//! A store of documents that can be found by tag.
//!
//! Writers know nothing of the index. It follows the change feed, so it is right however a document
//! was written: in a transaction, by a bulk load, or by removing a range.
//!
//! Run it with `cargo run --example documents --features typed`.

use std::ops::Range;
use std::sync::Mutex;

use chastka::prelude::*;
use chastka::typed::{TypedChange, TypedKeyspace};
use chastka::{Error, Feed, Result};
use serde::{Deserialize, Serialize};

type Id = u64;
type Documents = TypedKeyspace<Id, Document>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Document {
    title: String,
    tags: Vec<String>,
}

impl Document {
    fn new(title: &str, tags: &[&str]) -> Self {
        Self { title: title.to_owned(), tags: tags.iter().map(|&tag| tag.to_owned()).collect() }
    }
}

struct Archive {
    db: Database,
    documents: Documents,
    counters: TypedKeyspace<String, Id>,
    index: Mutex<Index>,
}

impl Archive {
    fn open(db: Database) -> Result<Self> {
        let (documents, counters) =
            (db.typed_keyspace("documents")?, db.typed_keyspace("counters")?);
        let index = Mutex::new(Index::open(&db, &documents)?);
        Ok(Self { db, documents, counters, index })
    }

    /// Takes `count` ids that nobody else gets.
    fn take_ids(&self, tx: &mut Transaction, count: u64) -> Result<Range<Id>> {
        let end = self.counters.write(tx).update("ids", |old| Some(old.unwrap_or(0) + count))?;
        Ok(end.map_or(0..0, |end| end - count..end))
    }

    fn add(&self, document: &Document) -> Result<Id> {
        self.db.transact(|tx| {
            let id = self.take_ids(tx, 1)?.start;
            self.documents.write(tx).insert(id, document)?;
            Ok(id)
        })
    }

    fn import(&self, documents: &[Document]) -> Result<Range<Id>> {
        let ids = self.db.transact(|tx| self.take_ids(tx, documents.len() as u64))?;
        let mut load = self.db.bulk_load();
        for (id, document) in ids.clone().zip(documents) {
            self.documents.write(&mut load).insert(id, document)?;
        }
        load.commit().map(|()| ids)
    }

    /// The ids of the documents with `tag`, newest first. It sees every write that has returned.
    fn tagged(&self, tag: &str) -> Result<Vec<Id>> {
        let mut index = self.index.lock().expect("no search has panicked");
        index.catch_up()?;
        index.by_tag.prefix((tag,)).keys().rev().map(|key| Ok(key?.1)).collect()
    }
}

struct Index {
    db: Database,
    documents: Documents,
    by_tag: TypedKeyspace<(String, Id), ()>,
    /// What each document is filed under. A change does not say what it replaced.
    filed_under: TypedKeyspace<Id, Vec<String>>,
    /// `None` if the index must be built anew: at first, and after any failure.
    feed: Option<Feed>,
}

impl Index {
    /// How many documents are filed in one commit.
    const GROUP: usize = 1000;

    fn open(db: &Database, documents: &Documents) -> Result<Self> {
        let (by_tag, filed_under) =
            (db.typed_keyspace("by tag")?, db.typed_keyspace("filed under")?);
        Ok(Self { db: db.clone(), documents: documents.clone(), by_tag, filed_under, feed: None })
    }

    fn catch_up(&mut self) -> Result<()> {
        let feed = match self.feed.take().map(|feed| self.follow(feed)) {
            None | Some(Err(Error::Lagged { .. })) => self.rebuild(),
            Some(followed) => followed,
        };
        self.feed = Some(feed?);
        Ok(())
    }

    fn follow(&self, mut feed: Feed) -> Result<Feed> {
        self.apply(self.documents.changes_of(feed.try_iter()))?;
        Ok(feed)
    }

    /// Files the documents of a snapshot, and returns the feed that goes on from there.
    fn rebuild(&self) -> Result<Feed> {
        let (snapshot, feed) = self.documents.watch()?;
        self.by_tag.remove_range(..)?;
        self.filed_under.remove_range(..)?;
        let insert = |(key, value)| TypedChange::Insert { key, value, expires_at: None };
        self.apply(self.documents.read(&snapshot).iter().map(|row| row.map(insert)))?;
        Ok(feed)
    }

    fn apply(
        &self,
        changes: impl Iterator<Item = Result<TypedChange<Id, Document>>>,
    ) -> Result<()> {
        // A transaction reads its own writes. Nobody else writes the index, so it cannot conflict.
        let mut tx = self.db.transaction();
        for (count, change) in (1..).zip(changes) {
            match change? {
                TypedChange::Insert { key, value, .. } => self.file(&mut tx, key, value.tags)?,
                TypedChange::Remove { key } => self.file(&mut tx, key, Vec::new())?,
                TypedChange::RemoveRange { range } => {
                    for id in self.filed_under.read(&tx).range(range).keys() {
                        self.file(&mut tx, id?, Vec::new())?;
                    }
                }
            }
            if count % Self::GROUP == 0 {
                tx.commit()?;
                tx = self.db.transaction();
            }
        }
        tx.commit()
    }

    /// Files a document under `tags`, and no others.
    fn file(&self, tx: &mut Transaction, id: Id, tags: Vec<String>) -> Result<()> {
        for old in self.filed_under.read(tx).get(id)?.unwrap_or_default() {
            self.by_tag.write(tx).remove((old, id));
        }
        tags.iter().try_for_each(|tag| self.by_tag.write(tx).insert((tag, id), &()))?;
        self.filed_under.write(tx).update(id, |_| (!tags.is_empty()).then_some(tags)).map(drop)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let archive = Archive::open(Database::open(&dir)?)?;
    archive.add(&Document::new("Notes on the Analytical Engine", &["engines", "notes"]))?;
    let draft = archive.add(&Document::new("Draft", &["notes"]))?;
    println!("{} notes", archive.tagged("notes")?.len());

    archive
        .import(&[Document::new("Steam", &["engines"]), Document::new("Looms", &["engines"])])?;
    archive.documents.remove(draft)?;
    for tag in ["engines", "notes"] {
        for document in archive.documents.get_many(archive.tagged(tag)?)?.into_iter().flatten() {
            println!("{tag}: {}", document.title);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use chastka::sim::Disk;

    use super::*;

    const TAGS: [&str; 4] = ["", "a", "ab", "b"];

    fn open(disk: &Disk) -> Archive {
        let builder = Database::builder("db").simulated(disk).memory_budget(1 << 20);
        Archive::open(builder.open().unwrap()).unwrap()
    }

    fn some_document(random: &mut fastrand::Rng, title_len: usize) -> Document {
        let tags = Vec::from_iter(TAGS.into_iter().filter(|_| random.bool()));
        Document::new(&"t".repeat(title_len), &tags)
    }

    fn assert_index_matches_a_scan(archive: &Archive) {
        for tag in TAGS {
            let all = archive.documents.iter().rev().map(Result::unwrap);
            let scanned = all.filter(|(_, it)| it.tags.iter().any(|other| other == tag));
            assert_eq!(archive.tagged(tag).unwrap(), Vec::from_iter(scanned.map(|(id, _)| id)));
        }
    }

    #[test]
    fn the_index_follows_every_kind_of_write_a_lag_and_a_power_loss() {
        let (disk, mut random) = (Disk::new(1), fastrand::Rng::with_seed(1));
        let mut archive = open(&disk);
        for step in 0..200 {
            let (id, document) = (random.u64(..=step), some_document(&mut random, 10));
            match random.u8(..10) {
                0 => archive.import(&vec![document; 5]).map(drop),
                1 => archive.documents.remove(id),
                2 => archive.documents.remove_range(id..id + 4),
                3 | 4 => {
                    archive.documents.update(id, |old| old.and(Some(document.clone()))).map(drop)
                }
                _ => archive.add(&document).map(drop),
            }
            .unwrap();
            if step == 80 {
                // Far more than the feed may hold, with no search to read it.
                (0..200).for_each(|_| _ = archive.add(&some_document(&mut random, 3000)).unwrap());
            } else if step == 160 {
                archive = open(&disk.copy_after_power_loss(1));
            }
            if step % 10 == 0 {
                assert_index_matches_a_scan(&archive);
            }
        }
    }

    #[test]
    fn writers_get_ids_of_their_own_and_find_what_they_wrote() {
        let archive = open(&Disk::new(1));
        let write = || {
            for _ in 0..25 {
                let id = archive.add(&Document::new("Memo", &["a"])).unwrap();
                assert!(archive.tagged("a").unwrap().contains(&id));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(write)));
        assert!(archive.tagged("a").unwrap().into_iter().eq((0..100).rev()));
    }

    #[test]
    fn it_runs() {
        main().unwrap();
    }
}
