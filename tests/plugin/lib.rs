//! A shared library that embeds chastka, and a test that unloads it. The test needs the library:
//!
//! `cargo build --example plugin && cargo test --example plugin -- --ignored`

use chastka::Database;

/// Reads a row from a table, and so through a map.
#[unsafe(no_mangle)]
pub extern "C" fn use_a_database() {
    let dir = tempfile::tempdir().unwrap();
    let db = Database::open(&dir).unwrap();
    let rows = db.keyspace("rows").unwrap();
    rows.insert("key", "value").and_then(|()| db.flush()).unwrap();
    assert_eq!(rows.get("key").unwrap().unwrap(), "value");
}

#[cfg(unix)]
#[test]
#[ignore = "needs `cargo build --example plugin`"]
fn a_signal_reaches_the_hosts_handler_after_the_library_is_closed() {
    use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
    use std::ffi::{CString, c_int, c_void};
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn on_signal(_: c_int) {
        WAS_CALLED.store(true, SeqCst);
    }
    let name = format!("{DLL_PREFIX}plugin{DLL_SUFFIX}");
    let path = std::env::current_exe().unwrap().with_file_name(name);
    let path = CString::new(path.into_os_string().into_encoded_bytes()).unwrap();
    // SAFETY: the handler only sets a flag, and the symbol is the function above.
    unsafe {
        libc::signal(libc::SIGBUS, on_signal as *const () as libc::sighandler_t);
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{path:?} has not been built");
        let symbol = libc::dlsym(library, c"use_a_database".as_ptr());
        let call = std::mem::transmute::<*mut c_void, extern "C" fn()>(symbol);
        // A live thread's thread-locals would keep the library loaded.
        std::thread::spawn(move || call()).join().unwrap();
        assert_eq!(libc::dlclose(library), 0);
        libc::raise(libc::SIGBUS);
    }
    assert!(WAS_CALLED.load(SeqCst));
}
