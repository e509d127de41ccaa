//! What Windows refuses because a file or directory is open.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};

use crate::fs::in_use;

/// Keeps a name open until its last clone is dropped.
pub type OpenToken = Arc<()>;

/// The names by which a directory's files are open. The directory itself is `.`. Unless the disk
/// acts as Windows does, there are none, and so nothing is refused.
#[derive(Default)]
pub struct OpenNames(Vec<(OsString, Weak<()>)>);

impl OpenNames {
    pub fn open(&mut self, name: &OsStr) -> OpenToken {
        let token = OpenToken::default();
        self.0.retain(|(_, token)| token.strong_count() > 0);
        self.0.push((name.to_owned(), Arc::downgrade(&token)));
        token
    }

    /// These stay listed even if they have been removed.
    pub fn files(&self) -> impl Iterator<Item = &OsStr> {
        self.names().filter(|&name| name != ".")
    }

    pub fn check_closed(&self, name: &OsStr) -> io::Result<()> {
        if self.names().any(|open| open == name) { Err(refusal()) } else { Ok(()) }
    }

    pub fn check_all_closed(&self) -> io::Result<()> {
        if self.names().next().is_some() { Err(refusal()) } else { Ok(()) }
    }

    pub fn rename(&mut self, from: &OsStr, to: &OsStr) {
        self.0.iter_mut().filter(|(name, _)| name == from).for_each(|it| it.0 = to.to_owned());
    }

    fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.0.iter().filter(|(_, token)| token.strong_count() > 0).map(|(name, _)| &**name)
    }
}

pub fn refusal() -> io::Error {
    in_use(ErrorKind::PermissionDenied.into())
}
