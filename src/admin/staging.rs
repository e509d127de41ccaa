//! Builds a new database beside its destination, so that it appears there whole or not at all.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fs::{Directory, FileId};
use crate::options::Options;
use crate::version::Manifest;

/// A directory under construction is named after its destination, this, and eight hex digits.
const INFIX: &str = ".partial-";

/// The ids of a copy's own files start at least this far past those of its source, and at random
/// within 256 times that. So no two copies, nor the source, give one name to different tables.
const MIN_ID_GAP: u64 = 1 << 32;

/// A directory under construction. It is removed if it is dropped unfinished.
pub struct Staging {
    pub directory: Arc<Directory>,
    target: Directory,
    finished: bool,
}

impl Staging {
    /// Starts a copy of `source`. `target` must be absent or an empty directory.
    pub fn begin(options: &Options, source: &Directory, target: &Path) -> Result<Self> {
        let target = options.directory(target.to_owned())?.past_links()?;
        let (path, exists) = (target.path(), exists(&target)?);
        let (parent, name) = split(path)?;
        if exists && !target.list_all()?.is_empty() {
            return Err(Error::invalid(format!("{path:?} exists and is not empty")));
        }
        remove_abandoned(&target, parent, name);
        let directory = Arc::new(unfinished_sibling(&target)?);
        directory.create_all()?;
        let staging = Self { directory, target, finished: false };
        // Before any row is here: the source, or the target, may be private.
        staging.directory.adopt_permissions(if exists { &staging.target } else { source })?;
        staging.directory.lock()?;
        draw_ids(&staging.directory, source);
        Ok(staging)
    }

    /// Writes `manifest`, whose files are here and synced, and moves into place.
    pub fn finish(mut self, mut manifest: Manifest) -> Result<()> {
        manifest.write(&self.directory)?;
        rename_durably(&self.directory, &self.target)?;
        self.finished = true;
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.finished {
            return;
        }
        // By its path, and not its handle: a rename that reported failure may have happened.
        self.directory.close();
        discard(&self.directory.at(self.directory.path().to_owned()));
    }
}

/// Refuses a link that leads nowhere, as to a disk that is not mounted. A copy made beside it would
/// fill the wrong disk, and could never take its name.
pub fn exists(target: &Directory) -> Result<bool> {
    match target.list_all() {
        Err(Error::NotFound { path }) => {
            let (parent, name) = split(target.path())?;
            match names_in(target, parent).iter().any(|it| it == name) {
                false => Ok(false),
                // Another copy has just taken the name.
                true if target.list_all().is_ok() => Ok(true),
                true => Err(Error::invalid(format!("{path:?} is a link that leads nowhere"))),
            }
        }
        listed => listed.map(|_| true),
    }
}

/// There are none if `parent` cannot be listed.
fn names_in(target: &Directory, parent: &Path) -> Vec<OsString> {
    let parent = if parent.is_empty() { Path::new(".") } else { parent };
    target.at(parent.to_owned()).list_all().unwrap_or_default()
}

/// Chooses where the ids of a copy's own files start.
pub fn draw_ids(copy: &Directory, source: &Directory) {
    let first_id = source.next_id().0 + MIN_ID_GAP + source.random() % (256 * MIN_ID_GAP);
    // Only millions of copies of copies get so far, and they must still open.
    let is_usable = first_id < FileId::LIMIT / 2;
    copy.skip_ids_to(if is_usable { FileId(first_id) } else { source.next_id() });
}

/// Gives a locked directory the name of `target`, an absent or empty sibling, and unlocks it.
pub fn rename_durably(directory: &Directory, target: &Directory) -> Result<()> {
    directory.rename_to(target)?;
    directory.unlock();
    target.sync_ancestors()
}

/// Removes a locked database, in such a way that after a crash it is whole or has lost its name.
pub fn demolish(directory: Directory) -> Result<()> {
    let ruin = unfinished_sibling(&directory)?;
    rename_durably(&directory, &ruin)?;
    drop(directory);
    discard(&ruin);
    Ok(())
}

/// The directory beside `target` that has its name, and then `suffix`.
pub fn sibling(target: &Directory, suffix: &str) -> Result<Directory> {
    let (parent, name) = split(target.path())?;
    let mut name = name.to_owned();
    name.push(suffix);
    Ok(target.at(parent.join(name)))
}

fn unfinished_sibling(target: &Directory) -> Result<Directory> {
    sibling(target, &format!("{INFIX}{:08x}", target.random() as u32))
}

fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    let parts = path.parent().zip(path.file_name());
    parts.ok_or_else(|| Error::invalid(format!("{path:?} does not end in a directory's name")))
}

/// Removes an unfinished copy, if that can be done.
pub fn discard(directory: &Directory) {
    match remove(directory) {
        Ok(()) | Err(Error::NotFound { .. }) => {}
        Err(error) => tracing::warn!(%error, "an unfinished copy was left behind"),
    }
}

/// Removes the copies beside `target` whose makers were killed. A live maker's lock protects its copy.
fn remove_abandoned(target: &Directory, parent: &Path, target_name: &OsStr) {
    for name in names_in(target, parent) {
        let Some(destination) = destination_of(&name) else { continue };
        let Ok(copy) = target.at(parent.join(&name)).past_links() else { continue };
        // Beside other destinations, only a dead maker's lock file shows that it is ours.
        let is_ours = destination == target_name.as_encoded_bytes() || copy.has_lock_file();
        if is_ours && copy.path().file_name() == Some(&name) && remove(&copy).is_ok() {
            tracing::info!(path = ?copy.path(), "removed an unfinished copy");
        }
    }
}

/// The name that a directory under construction was to get, if `name` is that of one.
pub fn destination_of(name: &OsStr) -> Option<&[u8]> {
    let (rest, digits) = name.as_encoded_bytes().split_last_chunk::<8>()?;
    rest.strip_suffix(INFIX.as_bytes()).filter(|_| digits.iter().all(u8::is_ascii_hexdigit))
}

/// Removes a database's own files, and then the directory unless something else is in it.
fn remove(directory: &Directory) -> Result<()> {
    directory.lock()?;
    directory.list()?.into_iter().for_each(|name| directory.discard(name));
    directory.remove_if_empty()
}
