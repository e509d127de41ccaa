//! What the runner needs of a store.

use anyhow::Result;
use chastka::Keyspace;

/// An ordered key-value store. Reads lend their bytes to a closure, so that no store has to copy.
pub trait Store: Sync {
    /// Calls `look` with the value of `key`, if it has one.
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T>;

    /// Sets the value of `key`.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Calls `visit` with the key and value of up to `limit` rows, in order, starting at `from`.
    fn scan(&self, from: &[u8], limit: usize, visit: impl FnMut(&[u8], &[u8])) -> Result<()>;
}

impl Store for Keyspace {
    #[inline]
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        Ok(look(Keyspace::get(self, key)?.as_deref()))
    }

    #[inline]
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.insert(key, value)?)
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut cursor = self.cursor(from..);
        for _ in 0..limit {
            let Some(row) = cursor.next_row()? else { break };
            visit(row.key(), row.value());
        }
        Ok(())
    }
}
