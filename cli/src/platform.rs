//! The few calls on files that differ between Unix and Windows.

pub use os::*;

#[cfg(unix)]
mod os {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    /// A standard stream as a file, with no buffer.
    pub fn file_of(stream: impl AsFd) -> io::Result<File> {
        Ok(stream.as_fd().try_clone_to_owned()?.into())
    }

    /// The length of a regular file. `None` for a pipe, a terminal or a device.
    pub fn regular_size(file: &File) -> Option<u64> {
        file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len())
    }

    pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.write_at(bytes, offset)
    }
}

#[cfg(windows)]
mod os {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::os::windows::io::AsHandle;

    /// A standard stream as a file, with no buffer. A console's bytes would not be UTF-8.
    pub fn file_of(stream: impl AsHandle) -> io::Result<File> {
        Ok(stream.as_handle().try_clone_to_owned()?.into())
    }

    /// The length of a regular file. By its metadata alone, a pipe would pass for one.
    pub fn regular_size(file: &File) -> Option<u64> {
        winapi_util::file::typ(file).ok().filter(|kind| kind.is_disk())?;
        file.metadata().ok().map(|metadata| metadata.len())
    }

    pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(buffer, offset)
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.seek_write(bytes, offset)
    }
}
