//! Serializable optimistic transactions.

use std::fmt;
use std::sync::Arc;

use super::readable::{HasReads, Reads};
use super::writable::{HasWrites, WritesTo};
use super::{Pending, Readable, Writable};
use crate::commit::{self, Ordered, Savepoint};
use crate::error::{Error, Result};
use crate::store::Store;

/// Reads and writes across keyspaces that commit as if nothing else ran meanwhile.
///
/// It reads the moment at which it began, under its own writes; [`Readable`] and [`Writable`] have
/// the methods. It takes no lock. Its commit fails with [`Error::Conflict`] if another commit has
/// since written a key that it read, or into a range that it scanned. Dropping it writes nothing.
/// [`Database::transact`](crate::Database::transact) retries for you.
///
/// ```
/// use chastka::prelude::*;
/// # let dir = tempfile::tempdir()?;
/// # let db = Database::open(&dir)?;
/// let seats = db.keyspace("seats")?;
/// let mut tx = db.transaction();
/// if tx.prefix(&seats, "row 1/").count() == 0 {
///     tx.insert(&seats, "row 1/a", "ada");
/// }
/// seats.insert("row 1/b", "grace")?;
/// assert!(matches!(tx.commit(), Err(chastka::Error::Conflict)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a transaction writes nothing until it is committed"]
pub struct Transaction {
    pub(super) inner: commit::Transaction,
    store: Arc<Store>,
}

impl Transaction {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { inner: commit::Transaction::begin(store.reader()), store }
    }

    /// Marks the writes so far, for [`rollback_to`](Self::rollback_to). It copies nothing.
    pub fn savepoint(&mut self) -> Savepoint {
        self.inner.savepoint()
    }

    /// Undoes the writes since `savepoint`, refused ones too. What was read since still counts for
    /// conflicts, and iterators keep the rows of their moment.
    ///
    /// The savepoint can be used again. One that was made after it, or by another transaction, is
    /// [`Error::InvalidInput`].
    ///
    /// ```
    /// use chastka::prelude::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = Database::open(&dir)?;
    /// let cart = db.keyspace("cart")?;
    /// let mut tx = db.transaction();
    /// tx.insert(&cart, "lamp", "1");
    /// let before_extras = tx.savepoint();
    /// tx.insert(&cart, "bulb", "2");
    /// tx.rollback_to(before_extras)?;
    /// tx.commit()?;
    /// assert!(cart.contains_key("lamp")? && !cart.contains_key("bulb")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        self.inner.rollback_to(savepoint)
    }

    /// Applies every write, or none. A transaction that only read never conflicts.
    pub fn commit(self) -> Result<()> {
        self.inner.order(self.store.writer())?.map_or(Ok(()), Ordered::await_visible)
    }

    /// As [`commit`](Self::commit), but returns before the sync. A conflict is reported here, and
    /// [`Pending`] says what follows.
    pub fn submit(self) -> Result<Pending> {
        Pending::new(&self.store, self.inner.order(self.store.writer())?)
    }

    /// Runs `body` in new transactions until one commits, or until anything but a conflict fails.
    pub(super) fn retry<T, E: From<Error>>(
        store: &Arc<Store>,
        mut body: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let fill = |inner| {
            let mut transaction = Self { inner, store: store.clone() };
            body(&mut transaction).map(|output| (transaction.inner, output))
        };
        let (output, ordered) =
            commit::Transaction::retry(store.reader(), || store.writer(), fill)?;
        ordered.map_or(Ok(()), Ordered::await_visible)?;
        Ok(output)
    }
}

impl HasReads for Transaction {
    fn reads(&self) -> Reads<'_> {
        Reads { store: &self.store, query: self.inner.query(self.store.reader()) }
    }
}

impl HasWrites for Transaction {
    #[inline]
    fn writes(&mut self) -> WritesTo<'_> {
        WritesTo { store: &self.store, writes: self.inner.writes_mut() }
    }
}

impl Readable for Transaction {}

impl Writable for Transaction {}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("writes", &self.inner.writes().batch().len())
            .finish_non_exhaustive()
    }
}
