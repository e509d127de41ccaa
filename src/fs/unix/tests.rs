//! Maps that may be stored to, and the signal handler.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use super::map::WritableMemoryMap;
use crate::fs::WriteMap;

const SIZE_BYTES: u64 = 1 << 20;

pub fn block_bus_errors() {
    // SAFETY: the calls only fill and read the set, and the thread is the test's own.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

#[test]
fn a_store_that_the_file_cannot_back_fails_and_harms_nothing() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(SIZE_BYTES / 2).unwrap();
    let mut map = WritableMemoryMap::new(&file, 0..SIZE_BYTES).unwrap();
    assert!(map.suits_this_thread() && map.store(5, b"kept"));
    assert!(!map.store(SIZE_BYTES / 2 - 2, b"lost") && !map.store(5, b"late"));
    let mut found = [0; 4];
    file.read_exact_at(&mut found, 5).unwrap();
    assert_eq!(&found, b"kept");
}

#[test]
fn a_thread_that_comes_to_block_the_signal_stores_no_more() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(SIZE_BYTES).unwrap();
    let mut map = WritableMemoryMap::new(&file, 0..SIZE_BYTES).unwrap();
    let work = move || {
        assert!(map.store(0, b"row"));
        block_bus_errors();
        assert!(!map.suits_this_thread() && !map.store(3, b"row"));
    };
    std::thread::spawn(work).join().unwrap();
}

#[test]
fn any_other_bus_error_goes_to_the_earlier_handler_with_its_mask_and_only_once() {
    extern "C" fn report_mask(_: libc::c_int) {
        // SAFETY: the calls only fill and read the set, and write out a constant.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            let is_masked = libc::sigismember(&blocked, libc::SIGUSR1) == 1;
            libc::write(2, if is_masked { c"+" } else { c"-" }.as_ptr().cast(), 1);
        }
    }
    if std::env::var_os("CHASTKA_FAULT").is_some() {
        // SAFETY: the handler is fit to run at any time, and the byte lies within the map. Reading
        // it is meant to raise the signal. The alarm ends a child that would do so for ever.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = report_mask as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaddset(&mut action.sa_mask, libc::SIGUSR1);
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
            libc::alarm(5);
            assert!(super::sigbus::is_handler_in_place());
            let empty = tempfile::tempfile().unwrap();
            let map = memmap2::MmapOptions::new().len(1).map_raw(&empty).unwrap();
            map.as_ptr().read_volatile();
        }
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("any_other_bus_error").env("CHASTKA_FAULT", "1").current_dir(&scratch);
    let output = child.output().unwrap();
    assert_eq!((output.status.signal(), &output.stderr[..]), (Some(libc::SIGBUS), &b"+"[..]));
}
