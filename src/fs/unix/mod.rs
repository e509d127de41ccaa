//! Linux and macOS.

mod dir;
mod file;
mod map;
mod process;
mod sigbus;
#[cfg(test)]
pub mod tests;

pub use std::fs::{canonicalize, create_dir, remove_dir, rename};
use std::io;

pub use dir::RealDir;
pub use map::{MemoryMap, Pages};
pub use process::Process;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::Traffic;

/// How many descriptors the process may have.
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

pub(super) fn traffic_of_thread() -> Traffic {
    #[cfg(not(target_os = "linux"))]
    use libc::RUSAGE_SELF as WHO;
    #[cfg(target_os = "linux")]
    use libc::RUSAGE_THREAD as WHO;
    // SAFETY: zeros are a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(WHO, &mut usage);
        usage
    };
    // Linux counts sectors, those of faults among them. Elsewhere only the faults may be counted.
    let faulted_bytes = usage.ru_majflt as u64 * rustix::param::page_size() as u64;
    let read_bytes = faulted_bytes.max(usage.ru_inblock as u64 * 512);
    Traffic { read_bytes, written_bytes: usage.ru_oublock as u64 * 512 }
}
