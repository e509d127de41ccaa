//! A memory cgroup, which caps a process's heap and its share of the page cache together.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const VERSION_1_ROOT: &str = "/sys/fs/cgroup/memory";
const VERSION_2_ROOT: &str = "/sys/fs/cgroup";

/// It is removed when dropped, by which time its process must have ended.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Version 1 nests it in this process's own group. Version 2 allows no children there.
    pub fn create(cap_bytes: usize) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let (parent, limit) = match groups.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, own)) => (format!("{VERSION_1_ROOT}{own}"), "memory.limit_in_bytes"),
            None => (VERSION_2_ROOT.to_owned(), "memory.max"),
        };
        let path = Path::new(&parent).join(format!("peers-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create the cgroup {path:?}"))?;
        let cgroup = Self(path);
        fs::write(cgroup.0.join(limit), cap_bytes.to_string()).context("cannot cap a cgroup")?;
        Ok(cgroup)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove the cgroup {:?}: {error}", self.0);
        }
    }
}

/// Moves this process into a group. Only what it takes from now on is counted.
pub fn join(group: &Path) -> Result<()> {
    fs::write(group.join("cgroup.procs"), std::process::id().to_string())
        .with_context(|| format!("cannot join the cgroup {group:?}"))
}
