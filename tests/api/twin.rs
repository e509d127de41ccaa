//! Runs the current test again in a child process.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

const DIR_VARIABLE: &str = "CHASTKA_TEST_CHILD_DIR";

/// The directory to work in, if this process is a child.
pub fn child_dir() -> Option<PathBuf> {
    std::env::var_os(DIR_VARIABLE).map(PathBuf::from)
}

/// The running test again, as a child with at most 256 descriptors on Unix. It is killed when dropped.
pub struct Twin(Child);

impl Twin {
    pub fn start(dir: &Path) -> Self {
        let program = std::env::current_exe().unwrap();
        let mut command = Command::new(if cfg!(unix) { Path::new("sh") } else { &program });
        if cfg!(unix) {
            command.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#]).arg(&program);
        }
        command.args([
            "--exact",
            thread::current().name().unwrap(),
            "--nocapture",
            "--include-ignored",
        ]);
        Self(command.env(DIR_VARIABLE, dir).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn wait_for_word(&mut self, word: &str) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        let is_said = lines.any(|line| line.unwrap().ends_with(word));
        assert!(is_said, "the child failed: {}", self.0.wait().unwrap());
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Runs `work` in a process of its own, on an empty directory.
pub fn in_child(work: impl FnOnce(&Path)) {
    let Some(dir) = child_dir() else {
        let dir = tempfile::tempdir().unwrap();
        return Twin::start(dir.path()).wait_for_word("done");
    };
    work(&dir);
    println!("done");
}
