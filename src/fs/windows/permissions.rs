//! Gives one directory the access control list of another.

use std::ffi::c_void;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{ERROR_NOT_SUPPORTED, ERROR_SUCCESS, LocalFree, WIN32_ERROR};
use windows_sys::Win32::Security::Authorization::{
    BuildTrusteeWithSidW, EXPLICIT_ACCESS_W, GRANT_ACCESS, GetNamedSecurityInfoW, SE_FILE_OBJECT,
    SetEntriesInAclW, SetNamedSecurityInfoW,
};
use windows_sys::Win32::Security::{
    ACL, DACL_SECURITY_INFORMATION, OWNER_SECURITY_INFORMATION,
    PROTECTED_DACL_SECURITY_INFORMATION, PSID, SUB_CONTAINERS_AND_OBJECTS_INHERIT,
};
use windows_sys::Win32::Storage::FileSystem::FILE_ALL_ACCESS;

use super::{is_one_of, nul_terminated};

/// Lets nobody into `target`, and the files that will be made in it, but its owner and those whom
/// `model` lets in. It inherits nothing from its own parent.
pub fn copy(model: &Path, target: &Path) -> io::Result<()> {
    match copy_list(model, target) {
        // Some file systems have no such lists.
        Err(error) if is_one_of(&error, &[ERROR_NOT_SUPPORTED]) => Ok(()),
        outcome => outcome,
    }
}

fn copy_list(model: &Path, target: &Path) -> io::Result<()> {
    let (model, own) = (Security::of(model)?, Security::of(target)?);
    if model.list.is_null() || own.list.is_null() {
        return Ok(());
    }
    // SAFETY: both live until this returns.
    unsafe { set_list(target, model.list, own.owner) }
}

/// Gives `path` the entries of `base`, and one that lets `trustee` do anything.
///
/// # Safety
///
/// `base` is a list or null, and `trustee` is an identifier.
unsafe fn set_list(path: &Path, base: *const ACL, trustee: PSID) -> io::Result<()> {
    let mut entry = EXPLICIT_ACCESS_W {
        grfAccessPermissions: FILE_ALL_ACCESS,
        grfAccessMode: GRANT_ACCESS,
        grfInheritance: SUB_CONTAINERS_AND_OBJECTS_INHERIT,
        ..Default::default()
    };
    let (mut list, none) = (null_mut(), null_mut());
    let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: the caller vouches for the arguments, and the new list outlives its use.
    unsafe {
        BuildTrusteeWithSidW(&mut entry.Trustee, trustee);
        check_code(SetEntriesInAclW(1, &entry, base, &mut list))?;
        let _memory = LocalMemory(list.cast());
        check_code(SetNamedSecurityInfoW(
            wide(path).as_ptr(),
            SE_FILE_OBJECT,
            what,
            none,
            none,
            list,
            null_mut(),
        ))
    }
}

/// A directory's owner and its list, which is null if it lets everybody in.
struct Security {
    owner: PSID,
    list: *mut ACL,
    /// Both point into this.
    _descriptor: LocalMemory,
}

impl Security {
    fn of(path: &Path) -> io::Result<Self> {
        let (mut owner, mut list, mut descriptor) = (null_mut(), null_mut(), null_mut());
        let what = OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION;
        // SAFETY: the call only reads the path, and fills the three pointers.
        check_code(unsafe {
            GetNamedSecurityInfoW(
                wide(path).as_ptr(),
                SE_FILE_OBJECT,
                what,
                &mut owner,
                null_mut(),
                &mut list,
                null_mut(),
                &mut descriptor,
            )
        })?;
        Ok(Self { owner, list, _descriptor: LocalMemory(descriptor) })
    }
}

fn wide(path: &Path) -> Vec<u16> {
    nul_terminated(path.as_os_str().encode_wide())
}

/// Memory that a call has allocated for us.
struct LocalMemory(*mut c_void);

impl Drop for LocalMemory {
    fn drop(&mut self) {
        // SAFETY: nothing else frees it, and nothing uses it after this.
        unsafe { LocalFree(self.0) };
    }
}

fn check_code(code: WIN32_ERROR) -> io::Result<()> {
    if code == ERROR_SUCCESS {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(code.cast_signed()))
    }
}

#[cfg(test)]
mod tests {
    use windows_sys::Win32::Security::{
        ACCESS_ALLOWED_ACE, CreateWellKnownSid, GetAce, IsWellKnownSid, WELL_KNOWN_SID_TYPE,
        WinAuthenticatedUserSid, WinWorldSid,
    };
    use windows_sys::Win32::Storage::FileSystem::FILE_ADD_FILE;

    use super::super::check;
    use super::*;

    /// Lets in one group and nobody else.
    fn grant(path: &Path, group: WELL_KNOWN_SID_TYPE) {
        let mut buffer = [0_u32; 17];
        let (mut size_bytes, trustee) = (size_of_val(&buffer) as u32, buffer.as_mut_ptr().cast());
        // SAFETY: the first call fills the buffer with an identifier.
        unsafe {
            check(CreateWellKnownSid(group, null_mut(), trustee, &mut size_bytes)).unwrap();
            set_list(path, null_mut(), trustee).unwrap();
        }
    }

    /// Wine lets everyone read, whatever the list says.
    fn lets_everyone_write(path: &Path) -> bool {
        let (security, mut entry) = (Security::of(path).unwrap(), null_mut());
        // SAFETY: the list is alive. Its entries grant or deny access, and those have one layout.
        unsafe {
            (0..(*security.list).AceCount).any(|index| {
                check(GetAce(security.list, index.into(), &mut entry)).unwrap();
                let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
                IsWellKnownSid((&raw mut (*entry).SidStart).cast(), WinWorldSid) != 0
                    && (*entry).Mask & FILE_ADD_FILE != 0
            })
        }
    }

    #[test]
    fn a_directory_becomes_as_private_or_as_public_as_its_model() {
        let [private, public, target] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        grant(private.path(), WinAuthenticatedUserSid);
        [&public, &target].into_iter().for_each(|dir| grant(dir.path(), WinWorldSid));
        for (model, is_public) in [(&private, false), (&public, true)] {
            assert_eq!(lets_everyone_write(model.path()), is_public);
            copy(model.path(), target.path()).unwrap();
            assert_eq!(lets_everyone_write(target.path()), is_public);
            std::fs::write(target.path().join("file"), "row").unwrap();
        }
    }
}
