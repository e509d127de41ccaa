//! Typed keys sort as their types do, and bytes of another type are an error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use chastka::prelude::*;
use chastka::sim::Disk;
use chastka::typed::{Key, TypedChange};
use chastka::{Error, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn rows() -> (Database, Keyspace) {
    open(Database::builder(DIR).simulated(&Disk::new(1)).durability(Durability::Buffered))
}

fn for_all<S: Strategy>(inputs: S, cases: u32, check: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let checked = |input| {
        check(input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, checked).unwrap();
}

/// Mostly the bytes that end a field or escape one.
fn byte() -> impl Strategy<Value = u8> + Clone {
    select(&[0, 1, 2, b'a', 0x7f, 0x80, 0xff][..])
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(byte(), 0..4)
}

fn text() -> impl Strategy<Value = String> {
    vec(select(&['\0', '\u{1}', '\u{2}', 'a', 'ż', char::MAX][..]), 0..4)
        .prop_map(String::from_iter)
}

fn assert_sorts_as_its_type<K: Key + Ord + Debug>(keys: impl Strategy<Value = K>) {
    let typed = rows().1.typed::<K, ()>();
    for_all(vec(keys, 20), 30, |keys| {
        let encoded = Vec::from_iter(keys.iter().map(|key| (key, typed.encode_key(key))));
        for (a, a_bytes) in &encoded {
            assert_eq!(&typed.decode_key(a_bytes).unwrap(), *a);
            for (b, b_bytes) in &encoded {
                assert_eq!(a_bytes.cmp(b_bytes), a.cmp(b), "{a:?} against {b:?}");
            }
        }
    });
}

#[test]
fn keys_sort_as_their_types_do_and_come_back_whole() {
    macro_rules! integers {
        ($($integer:ty),*) => {$(
            let edges = [<$integer>::MIN, <$integer>::MAX, 0, 1, !0];
            assert_sorts_as_its_type(prop_oneof![any::<$integer>(), select(edges.to_vec())]);
        )*};
    }
    integers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
    assert_sorts_as_its_type(any::<(bool, char, [u8; 16])>());
    assert_sorts_as_its_type(prop_oneof![text(), any::<String>()]);
    assert_sorts_as_its_type((bytes(), byte()));
    assert_sorts_as_its_type((text(), text(), -2i64..2));
    assert_sorts_as_its_type((
        byte(),
        (bytes(), [byte(), byte()]),
        bytes(),
        any::<bool>(),
        text(),
        0u32..3,
    ));
}

#[test]
fn bytes_decode_as_a_key_only_if_they_are_its_one_encoding() {
    let typed = rows().1.typed::<(String, Vec<u8>, bool), ()>();
    let decoded = std::cell::Cell::new(0);
    for_all(vec(select(&[0, 0, 1, 2, 3, 0xff][..]), 0..7), 4000, |bytes| {
        match typed.decode_key(&bytes) {
            Ok(key) => {
                assert_eq!(typed.encode_key(key), bytes);
                decoded.set(decoded.get() + 1);
            }
            Err(error) => assert!(matches!(error, Error::Undecodable { .. })),
        }
    });
    assert!(decoded.get() > 20);
}

#[test]
fn prefixes_and_ranges_hold_exactly_the_keys_that_the_types_say() {
    type Fields = (String, Vec<u8>, i16);
    let key = || (text(), bytes(), -2i16..2);
    let typed = rows().1.typed::<Fields, ()>();
    let keys_of =
        |rows: chastka::typed::TypedIter<_, ()>| Vec::from_iter(rows.map(|it| it.unwrap().0));
    for_all((vec(key(), 60), key()), 40, |(keys, other)| {
        typed.remove_range(..).unwrap();
        keys.iter().for_each(|key| typed.insert(key, &()).unwrap());
        let (one, sorted) = (&keys[0], BTreeSet::from_iter(keys.clone()));
        let those = |keep: &dyn Fn(&Fields) -> bool| {
            Vec::from_iter(sorted.iter().filter(|it| keep(it)).cloned())
        };
        assert_eq!(keys_of(typed.prefix((&one.0,))), those(&|key| key.0 == one.0));
        let two_fields = keys_of(typed.prefix((&one.0[..], &one.1[..])));
        assert_eq!(two_fields, those(&|key| (&key.0, &key.1) == (&one.0, &one.1)));
        assert_eq!(keys_of(typed.range(one..&other)), those(&|key| (one..&other).contains(&key)));
        assert_eq!(keys_of(typed.range(..=one)), those(&|key| key <= one));
        typed.remove_prefix((&one.0,)).unwrap();
        assert_eq!(keys_of(typed.iter()), those(&|key| key.0 != one.0));
    });
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    born: Option<u16>,
    scores: BTreeMap<u8, f64>,
}

fn user(name: &str) -> User {
    User { name: name.to_owned(), born: None, scores: [(1, 0.5)].into() }
}

#[test]
fn batches_snapshots_and_transactions_take_typed_rows() -> Result<()> {
    let (db, rows) = rows();
    let (users, count) = (rows.typed::<i32, User>(), db.keyspace("count")?.typed::<String, u64>());
    let mut batch = db.batch();
    users.write(&mut batch).insert(-1, &user("ada"))?;
    users.write(&mut batch).insert_with_ttl(2, &user("alan"), Duration::from_secs(3600))?;
    count.write(&mut batch).insert("users", &1)?;
    count.write(&mut batch).update("users", |old| old.map(|n| n + 1));
    batch.commit()?;

    let (before, mut loser) = (db.snapshot(), db.transaction());
    assert_eq!(count.write(&mut loser).update("users", |old| old.map(|n| n + 10))?, Some(12));
    db.transact(|tx| {
        users.write(tx).remove(-1);
        assert_eq!(users.read(tx).first()?, Some((2, user("alan"))));
        count.write(tx).update("users", |old| old.map(|n| n - 1))
    })?;
    assert!(matches!(loser.commit(), Err(Error::Conflict)));
    assert_eq!(
        users.read(&before).get_many([2, 0, -1])?,
        [Some(user("alan")), None, Some(user("ada"))]
    );
    assert_eq!((users.contains_key(-1)?, count.get("users")?), (false, Some(1)));

    let (expiry, born) = (users.expires_at(2)?, User { born: Some(1912), ..user("alan") });
    users.update(2, |old| old.map(|old| User { born: Some(1912), ..old }))?;
    assert!(expiry.is_some() && users.expires_at(2)? == expiry);
    assert_eq!((users.pop_first()?, users.last()?), (Some((2, born)), None));
    Ok(())
}

#[test]
fn a_row_of_other_types_is_an_error_that_names_it_and_is_left_as_it_is() -> Result<()> {
    let (db, rows) = rows();
    let users = rows.typed::<u8, User>();
    let whole = users.encode_value(&user("ada"))?;
    let mut bad_values = Vec::from_iter((0..whole.len()).map(|len| whole[..len].to_vec()));
    bad_values.extend([0x00, 0x91, 0xc1, 0xc3, 0xdb].map(|extra| [&whole[..], &[extra]].concat()));
    bad_values
        .extend([rows.typed::<u8, u64>().encode_value(&7)?, b"\xdd\xff\xff\xff\xff".to_vec()]);
    for bad in bad_values {
        rows.insert(b"k", &bad)?;
        let error = users.get(b'k').unwrap_err();
        let message = error.to_string();
        assert!(matches!(error, Error::Undecodable { key, .. } if key == b"k"));
        assert!(
            ["\"k\"", "\"rows\"", "User"].iter().all(|part| message.contains(part)),
            "{message}"
        );
        assert!(users.update(b'k', |_| None).is_err() && users.pop_first().is_err());
        let mut batch = db.batch();
        users.write(&mut batch).update(b'k', |_| None);
        assert!(matches!(batch.commit(), Err(Error::Undecodable { .. })));
        assert_eq!(rows.get(b"k")?.unwrap(), bad);
    }
    rows.insert("k", &whole).and(rows.insert("", &whole)).and(rows.insert("kk", &whole))?;
    assert!(users.iter().map(|row| row.is_ok()).eq([false, true, false]));
    Ok(())
}

#[test]
fn a_value_that_is_nested_too_deeply_is_neither_written_nor_read() {
    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    enum Chain {
        End,
        Link(Box<Chain>),
    }
    let chain = |depth| (0..depth).fold(Chain::End, |rest, _| Chain::Link(Box::new(rest)));
    let (_db, rows) = rows();
    let chains = rows.typed::<u8, Vec<Chain>>();
    let deepest = vec![chain(127), chain(127)];
    chains.insert(1, &deepest).unwrap();
    assert!(matches!(chains.insert(1, &vec![chain(128)]), Err(Error::InvalidInput { .. })));
    assert_eq!(chains.get(1).unwrap(), Some(deepest));

    rows.insert([2], b"\x81\xa4Link".repeat(100_000)).unwrap();
    assert!(matches!(rows.typed::<u8, Chain>().get(2), Err(Error::Undecodable { .. })));
}

#[test]
fn a_value_that_would_be_read_back_changed_is_refused() {
    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    enum Patch {
        Fields { email: Option<Option<String>> },
        Many(BTreeMap<u8, Vec<(u8, Self)>>),
    }
    let fields = |email| Patch::Fields { email };
    let nested = |email| Patch::Many(BTreeMap::from([(1, vec![(2, fields(email))])]));
    let (_db, rows) = rows();
    let patches = rows.typed::<u8, Patch>();
    for patch in [nested(None), nested(Some(Some("ada@example.org".to_owned())))] {
        patches.insert(1, &patch).unwrap();
        assert_eq!(patches.get(1).unwrap(), Some(patch));
    }
    let outcomes = [
        patches.insert(2, &fields(Some(None))),
        patches.insert(2, &nested(Some(None))),
        rows.typed::<u8, Option<()>>().insert(2, &Some(())),
    ];
    for error in outcomes.map(Result::unwrap_err) {
        assert!(matches!(error, Error::InvalidInput { .. }));
        assert!(error.to_string().contains("read back as `None`"), "{error}");
    }
    assert_eq!(rows.iter().count(), 1);
}

#[test]
fn a_value_that_cannot_be_encoded_is_refused() {
    #[derive(Serialize, Deserialize)]
    enum Secret {
        #[serde(skip_serializing)]
        Kept,
    }
    let (db, rows) = rows();
    let (secrets, mut batch) = (rows.typed::<u8, Secret>(), db.batch());
    let refusal = secrets.write(&mut batch).insert(1, &Secret::Kept);
    assert!(matches!(refusal, Err(Error::InvalidInput { .. })) && batch.is_empty());
}

#[test]
fn a_feed_is_decoded_with_its_loads_and_ranges() -> Result<()> {
    let (db, rows) = rows();
    let (mail, (_, mut feed)) = (rows.typed::<(String, u8), bool>(), db.watch()?);
    let mut load = db.bulk_load();
    load.insert(&db.keyspace("other")?, "not", "typed")?;
    mail.write(&mut load).insert(("ada", 1), &true)?;
    mail.write(&mut load).remove(("ada", 2)).and(load.commit())?;
    mail.remove_prefix(("ada",)).and(db.delete_keyspace("rows"))?;

    let mut next = || mail.changes(feed.next().unwrap()?).collect::<Result<Vec<_>>>();
    let key = |name: &str, number| (name.to_owned(), number);
    let insert = TypedChange::Insert { key: key("ada", 1), value: true, expires_at: None };
    assert_eq!(next()?, [insert, TypedChange::Remove { key: key("ada", 2) }]);
    for holds_adam in [false, true] {
        let [TypedChange::RemoveRange { range }] = &next()?[..] else { panic!("no range") };
        assert!(range.contains(&key("ada", 255)) && range.contains(&key("adam", 0)) == holds_adam);
    }
    Ok(())
}
