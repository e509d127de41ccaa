//! Recovers the longest unbroken prefix of history from the live logs.

use super::LogReader;
use crate::entry::{Seq, WriteBatch};
use crate::error::{Error, Result};

/// Where a log stopped continuing history.
struct Stop {
    log: usize,
    offset: u64,
    clean: bool,
    /// Set if the record there is sound, but one of its large values is not.
    broken_value: Option<Error>,
}

/// Checks the large values of a commit. [`Error::Corruption`] says that the commit is not whole.
pub type CheckValues<'a> = &'a dyn Fn(&WriteBatch) -> Result<()>;

/// How far the logs continue history.
struct Prefix {
    last: Seq,
    /// The places where the next commit could be.
    stops: Vec<Stop>,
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
    apply: impl FnMut(Seq, &WriteBatch) -> Result<()>,
) -> Result<Seq> {
    let Prefix { last, stops } = follow(logs, last, check, apply)?;
    let reason = "a commit that had been synced is damaged or missing";
    if vouched_past(logs, &stops, last)? && !grew_meanwhile(logs, &stops, last)? {
        return Err(damage(logs, &stops, &stops[0], reason));
    }
    if let Some(marked) = logs.iter().position(|log| log.marked_durable() > last) {
        let suspect = stops.iter().find(|stop| stop.log == marked).unwrap_or(&stops[0]);
        return Err(damage(logs, &stops, suspect, reason));
    }
    if let Some(stop) = stops.iter().find(|stop| !stop.clean || stop.broken_value.is_some()) {
        let (path, offset) = (logs[stop.log].path(), stop.offset);
        tracing::info!(?path, offset, "a log ends in an unfinished commit, which is left out");
    }
    Ok(last)
}

/// Checks that the logs hold every write after `after`, up to and including `through`.
pub fn check_holds(
    logs: &mut [LogReader],
    after: Seq,
    through: Seq,
    check: CheckValues,
) -> Result<()> {
    logs.iter_mut().try_for_each(|log| log.restart_at(0))?;
    let Prefix { last, stops } = follow(logs, after, check, |_, _| Ok(()))?;
    // A database with no logs has had no commit since it was opened.
    if last < through && !stops.is_empty() {
        Err(damage(logs, &stops, &stops[0], "a commit is damaged or missing"))
    } else {
        Ok(())
    }
}

/// Reads commits for as long as each follows the one before.
fn follow(
    logs: &mut [LogReader],
    mut last: Seq,
    check: CheckValues,
    mut apply: impl FnMut(Seq, &WriteBatch) -> Result<()>,
) -> Result<Prefix> {
    let mut stops = Vec::new();
    for (index, log) in logs.iter_mut().enumerate() {
        let (mut offset, mut broken_value) = (0, None);
        while let Some(record) = log.next_adjacent()?.filter(|r| r.position.first == last.plus(1)) {
            match check(&record.batch) {
                Err(error @ Error::Corruption { .. }) => {
                    broken_value = Some(error);
                    break;
                }
                checked => checked?,
            }
            apply(last, &record.batch)?;
            last = last.plus(record.batch.len());
            offset = log.offset();
            stops.clear();
        }
        let clean = log.offset() > offset || log.ends_cleanly()?;
        log.restart_at(offset)?;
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
