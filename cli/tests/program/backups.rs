//! `backup` and `moments`.

use crate::sandbox::Sandbox;

#[test]
fn a_backup_beside_a_writer_copies_only_what_is_new() {
    let sandbox = Sandbox::new();
    let db = sandbox.open();
    let rows = db.keyspace("default").unwrap();
    rows.insert("in", "a table").and_then(|()| db.flush()).unwrap();
    let first = sandbox.json("backup db safe/db");
    assert_eq!(first["kept_files"], 0);
    rows.insert("and in", "the log").unwrap();
    let second = sandbox.json("backup db safe/db");
    assert_eq!(
        (&second["kept_bytes"], &second["copied_files"]),
        (&first["copied_bytes"], &1.into())
    );
    assert_eq!(sandbox.contents("safe/db"), sandbox.contents("db"));
    assert!(sandbox.run("backup db safe/db").starts_with("copied 1 file ("));

    sandbox.fails("backup safe/db db", 2, "not a backup");
    sandbox.fails("backup db db", 2, "the database itself");
    sandbox.fails("backup db safe", 2, "no part of a backup");
    sandbox.fails("backup typo safe/db", 3, "no database");
    sandbox.fails("moments db", 2, "not a backup");
    sandbox.run("put safe/db new row");
    sandbox.fails("backup db safe/db", 2, "has been written to");
}

#[test]
fn a_kept_moment_undoes_a_mistaken_delete() {
    let sandbox = Sandbox::new();
    sandbox.run("put db ada 1815 -k users");
    let before = sandbox.contents("db");
    sandbox.run("backup db safe --keep 2");
    sandbox.run("delete-keyspace db users");
    sandbox.run("backup db safe");
    let moments = sandbox.json("moments safe");
    assert_eq!(sandbox.run("moments safe").lines().count(), 2);
    assert!(moments[1]["made"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    let earlier = moments[1]["path"].as_str().unwrap();
    sandbox.run_on("load db", sandbox.run(&format!("dump {earlier} --keyspace users")));
    assert_eq!(sandbox.contents("db"), before);
    sandbox.run(&format!("backup {earlier} restored"));
    assert_eq!(sandbox.contents("restored"), before);
}

#[test]
#[cfg(unix)]
fn a_link_to_a_disk_that_is_not_mounted_is_refused_before_any_copying() {
    let sandbox = Sandbox::new();
    sandbox.run("put db ada 1815");
    std::os::unix::fs::symlink("unmounted/db", sandbox.path("safe")).unwrap();
    for command in ["backup", "checkpoint", "repair"] {
        sandbox.fails(&format!("{command} db safe"), 2, "a link that leads nowhere");
        assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 2, "{command}");
    }
}

#[test]
#[cfg(unix)]
fn a_new_backup_is_as_private_as_its_database_and_a_refusal_changes_no_mode() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = Sandbox::new();
    let mode_of = |name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    let set_mode = |name, mode| {
        std::fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(mode)).unwrap();
    };
    sandbox.run("put db ada 1815");
    sandbox.run("put taken.partial-backup ada 1815");
    set_mode("db", 0o700);
    set_mode("taken.partial-backup", 0o755);
    sandbox.run("backup db safe");
    sandbox.fails("backup db taken", 2, "not a backup");
    assert_eq!([mode_of("safe"), mode_of("taken.partial-backup")], [0o700, 0o755]);
}
