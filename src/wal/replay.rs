//! Recovers the longest unbroken prefix of history from the live logs.

use super::LogReader;
use super::reader::Record;
use crate::entry::{Seq, WriteBatch};
use crate::error::{Error, Result};

/// Where a log stopped continuing history.
pub(super) struct Stop {
    pub log: usize,
    pub offset: u64,
    clean: bool,
    /// Set if the record there is sound, but one of its large values is not.
    broken_value: Option<Error>,
}

impl Stop {
    /// Whether there are bytes that may be a commit, and are not a whole one.
    pub fn is_unfinished(&self) -> bool {
        !self.clean || self.broken_value.is_some()
    }
}

/// Checks the large values of a commit. [`Error::Corruption`] says that the commit is not whole.
pub type CheckValues<'a> = &'a dyn Fn(&WriteBatch) -> Result<()>;

/// How far the logs continue history.
pub(super) struct Prefix {
    last: Seq,
    /// The places where the next commit could be.
    pub stops: Vec<Stop>,
}

/// Passes each commit that follows `last` to `apply`, with the number of the write before it, and
/// returns the number of the last write. `logs` are oldest first.
///
/// Whatever follows a hole is dropped, unless it or a sync mark shows that the missing commit had been
/// synced. A commit with a broken large value is a hole too.
pub fn replay(
    logs: &mut [LogReader],
    last: Seq,
    check: CheckValues,
    mut apply: impl FnMut(Seq, &WriteBatch) -> Result<()>,
) -> Result<Seq> {
    let prefix = follow(logs, last, check, |previous, _, record| apply(previous, &record.batch))?;
    check_end(logs, &prefix).map(|()| prefix.last)
}

/// Fails if a commit that had been synced is missing after `prefix`.
pub(super) fn check_end(
    logs: &mut [LogReader],
    &Prefix { last, ref stops }: &Prefix,
) -> Result<()> {
    let reason = "a commit that had been synced is damaged or missing";
    if vouched_past(logs, stops, last)? && !grew_meanwhile(logs, stops, last)? {
        return Err(damage(logs, stops, &stops[0], reason));
    }
    if let Some(marked) = logs.iter().position(|log| log.marked_durable() > last) {
        let suspect = stops.iter().find(|stop| stop.log == marked).unwrap_or(&stops[0]);
        let reason = format!(
            "{reason}, as in a copy that was made during writes; a repair saves the other commits"
        );
        return Err(damage(logs, stops, suspect, &reason));
    }
    if let Some(stop) = stops.iter().find(|stop| stop.is_unfinished()) {
        let (path, offset) = (logs[stop.log].path(), stop.offset);
        tracing::info!(?path, offset, "a log ends in an unfinished commit, which is left out");
    }
    Ok(())
}

/// Checks that the logs hold every write after `after`, up to and including `through`.
pub fn check_holds(
    logs: &mut [LogReader],
    after: Seq,
    through: Seq,
    check: CheckValues,
) -> Result<()> {
    logs.iter_mut().try_for_each(|log| log.restart_at(0))?;
    let Prefix { last, stops } = follow(logs, after, check, |_, _, _| Ok(()))?;
    // A database with no logs has had no commit since it was opened.
    if last < through && !stops.is_empty() {
        Err(damage(logs, &stops, &stops[0], "a commit is damaged or missing"))
    } else {
        Ok(())
    }
}

/// Reads commits, from where each log stands, for as long as each follows the one before.
pub(super) fn follow(
    logs: &mut [LogReader],
    mut last: Seq,
    check: CheckValues,
    mut apply: impl FnMut(Seq, &LogReader, &Record) -> Result<()>,
) -> Result<Prefix> {
    let mut stops = Vec::new();
    for (index, log) in logs.iter_mut().enumerate() {
        let (mut offset, mut broken_value) = (log.offset(), None);
        while let Some(record) = log.next_adjacent()?.filter(|r| r.position.first == last.plus(1)) {
            match check(&record.batch) {
                Err(error @ Error::Corruption { .. }) => {
                    broken_value = Some(error);
                    break;
                }
                checked => checked?,
            }
            apply(last, log, &record)?;
            last = last.plus(record.batch.len());
            offset = log.offset();
            stops.clear();
        }
        let clean = log.offset() > offset || log.ends_cleanly()?;
        log.go_back_to(offset);
        stops.push(Stop { log: index, offset, clean, broken_value });
    }
    Ok(Prefix { last, stops })
}

/// `suspect` is named if every log ends cleanly.
fn damage(logs: &[LogReader], stops: &[Stop], suspect: &Stop, reason: &str) -> Error {
    if let Some(error) = stops.iter().find_map(|stop| stop.broken_value.clone()) {
        return error;
    }
    let stop = stops.iter().find(|stop| !stop.clean).unwrap_or(suspect);
    Error::corruption(logs[stop.log].path(), stop.offset, reason)
}

/// Whether some record says that more than `last` was durable.
fn vouched_past(logs: &mut [LogReader], stops: &[Stop], last: Seq) -> Result<bool> {
    for stop in stops {
        while let Some(record) = logs[stop.log].next_valid()? {
            if record.position.durable > last {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether the missing commit is there after all, because a live writer overtook this reader.
fn grew_meanwhile(logs: &mut [LogReader], stops: &[Stop], last: Seq) -> Result<bool> {
    for stop in stops.iter().filter(|stop| stop.broken_value.is_none()) {
        let log = &mut logs[stop.log];
        log.restart_at(stop.offset)?;
        if log.next_adjacent()?.is_some_and(|record| record.position.first == last.plus(1)) {
            return Ok(true);
        }
    }
    Ok(false)
}
