//! A block: a few neighbouring keys with all their versions, front-coded and stored by columns.
//!
//! Each version is an *entry*. A key's older versions follow its newest, as entries that share the
//! whole key. `docs/format.md` has the bytes.

mod builder;
mod column;
mod cursor;

pub use builder::{BlockBuilder, Stored};
pub use cursor::BlockCursor;

/// This many bytes, of any value, must follow a block in memory, so that fields and short keys can
/// be moved as whole words.
pub const SLACK_BYTES: usize = 32;

/// Set in a block's second field if it has the columns of flags, sequence numbers and expiry times.
const HAS_STAMPS: u8 = 1 << 6;
/// The bytes that a length takes, by its two bits in that field. A constant column takes none.
const LENGTH_WIDTHS: [u8; 4] = [0, 1, 2, 4];

// An entry's flags.
const DELETE: u64 = 1;
/// It is not its key's newest version.
const OLDER: u64 = 1 << 1;
/// Its value is a frame of its own, before the block.
const APART: u64 = 1 << 2;
/// What it stores is a reference to its value, which is in a blob file.
const BLOB: u64 = 1 << 3;
const ALL_FLAGS: u64 = DELETE | OLDER | APART | BLOB;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Kind, Seq, Stamp, Timestamp, common_prefix_len};

    struct Row {
        key: Vec<u8>,
        versions: Vec<(Stamp, Vec<u8>)>,
    }

    fn rows(random: &mut fastrand::Rng) -> Vec<Row> {
        let longest = [1, 4, 40, 400, 70_000][random.usize(..5)];
        let stem = vec![7; random.usize(..longest)];
        let key = |_| {
            let mut key = stem[..random.usize(..=stem.len())].to_vec();
            key.extend((0..random.usize(..6)).map(|_| random.u8(6..9)));
            key
        };
        let count = if longest > 400 { 4 } else { 90 };
        let keys: std::collections::BTreeSet<_> = (0..count).map(key).collect();
        let (is_plain, value_bytes) = (random.bool(), [1, 9, 700][random.usize(..3)]);
        let row = |key| {
            let count = if is_plain { 1 } else { random.usize(1..4) };
            let version = |_| {
                let expires_at = Timestamp(random.u64(..) >> random.u32(..64));
                let (seq, kind) = match random.u8(..3) {
                    _ if is_plain => (0, Kind::LASTING),
                    0 => return (Stamp { seq: Seq(5), kind: Kind::Delete }, Vec::new()),
                    1 => (random.u64(..Seq::LIMIT), Kind::LASTING),
                    _ => (random.u64(..300), Kind::Value { expires_at }),
                };
                (Stamp { seq: Seq(seq), kind }, vec![random.u8(..); random.usize(..value_bytes)])
            };
            Row { key, versions: (0..count).map(version).collect() }
        };
        keys.into_iter().map(row).collect()
    }

    fn encode(rows: &[Row]) -> Vec<u8> {
        let (mut builder, mut last, mut bytes) = (BlockBuilder::default(), &[][..], Vec::new());
        for Row { key, versions } in rows {
            let (stamp, value) = &versions[0];
            builder.add(key, common_prefix_len(last, key), *stamp, Stored::Inline(value));
            for (stamp, value) in &versions[1..] {
                builder.add_older(key.len(), *stamp, Stored::Inline(value));
            }
            last = key;
        }
        builder.finish(&mut bytes);
        bytes.extend([0xa5; SLACK_BYTES]);
        bytes
    }

    fn check_row(cursor: &mut BlockCursor, bytes: &[u8], row: &Row, versions: usize) {
        for (age, (stamp, value)) in row.versions.iter().enumerate().take(versions) {
            assert!(age == 0 || cursor.step_older(bytes).unwrap());
            assert_eq!((cursor.key(), cursor.stamp()), (&row.key[..], *stamp));
            assert_eq!(cursor.inline_value(bytes).unwrap(), value);
        }
        assert!(versions < row.versions.len() || !cursor.step_older(bytes).unwrap());
    }

    #[test]
    fn every_row_is_found_by_number_by_key_and_from_either_neighbour() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let rows = rows(&mut random);
            let (bytes, mut cursor) = (encode(&rows), BlockCursor::default());
            cursor.open(&bytes, 0..bytes.len() - SLACK_BYTES, Seq::ZERO).unwrap();
            assert_eq!(cursor.rows(&bytes), rows.len());
            for (number, row) in rows.iter().enumerate() {
                assert_eq!(cursor.rows_below(&bytes, &row.key), Some(number));
                let after = [&row.key[..], &[0]].concat();
                assert_eq!(cursor.rows_below(&bytes, &after), Some(number + 1));
                cursor.go_to(&bytes, number).unwrap();
                check_row(&mut cursor, &bytes, row, random.usize(1..5));
                let (neighbour, shared) = match random.bool() {
                    true => (rows.get(number + 1), cursor.next_key(&bytes)),
                    false => (rows.get(number.wrapping_sub(1)), cursor.previous_key(&bytes)),
                };
                assert_eq!(shared, neighbour.map(|next| common_prefix_len(&row.key, &next.key)));
                neighbour.inspect(|row| check_row(&mut cursor, &bytes, row, 4));
            }
        }
    }

    #[test]
    fn malformed_blocks_are_refused_without_a_panic() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..3000 {
            let mut bytes = encode(&rows(&mut random));
            for _ in 0..random.usize(1..4) {
                let reach = bytes.len().min([8, 300][random.usize(..2)]);
                bytes[random.usize(..reach)] = random.u8(..);
            }
            let mut cursor = BlockCursor::default();
            let mut read = || {
                cursor.open(&bytes, 0..bytes.len() - SLACK_BYTES, Seq::ZERO)?;
                let rows = cursor.rows(&bytes);
                cursor.rows_below(&bytes, &[7; 9])?;
                cursor.go_to(&bytes, rows / 2)?;
                (0..rows / 2).try_for_each(|_| cursor.previous_key(&bytes).map(drop))?;
                (1..rows).try_for_each(|_| cursor.next_key(&bytes).map(drop))
            };
            refused += usize::from(read().is_none());
        }
        assert!(refused > 500);
    }
}
