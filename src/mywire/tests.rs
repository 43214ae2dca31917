//! Bytes from a client must give a value or an error, and never a panic.

use bytes::BytesMut;
use futures::FutureExt;
use mysql_common::io::ParseBuf;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::charset::Charset;
use super::command::Command;
use super::handshake::Login;
use super::{packet, params};
use crate::memory::Budget;
use crate::row::Value;
use crate::sql::{Dialect, lex};
use crate::wire::statements;

fn read_packet(mut bytes: &[u8], most_bytes: usize) -> crate::Result<Option<Vec<u8>>> {
    let memory = Budget::new(1 << 30).reservation();
    packet::read(&mut bytes, &mut 0, (most_bytes, &memory)).now_or_never().unwrap()
}

/// Small numbers are lengths and types, and the largest announce longer lengths.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0u8..20, 0xf5u8..=0xff, any::<u8>(), Just(b'\''), Just(b'\\')], 0..80)
}

const WORDS: &str = "set names collate session global transaction isolation level read only committed @@x @@session . = , ( ) \
    'a' 1 ? show full columns from in like where kill query use explain describe select begin rollback to default null ;";

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_packet_is_never_longer_than_its_bytes_or_the_limit(bytes in bytes()) {
        let length = read_packet(&bytes, 16).ok().flatten().map_or(0, |payload| payload.len());
        prop_assert!(length <= bytes.len().min(16));
    }

    #[test]
    fn a_login_keeps_only_the_flags_that_were_offered(rest in bytes(), change in bytes()) {
        let login = Login::read(&[&[0xff; 32], &rest[..]].concat(), true);
        let changed = login.as_ref().and_then(|login| login.changed(&change));
        prop_assert!(login.iter().chain(&changed).all(|login| login.flags.bits() >> 22 == 0));
    }

    #[test]
    fn parameters_are_all_read_or_refused(rest in bytes(), count in 1usize..4) {
        let params = params::read(ParseBuf(&[&[0, 1], &rest[..]].concat()), count, &mut Vec::new(), Default::default());
        prop_assert!(params.is_none_or(|params| params.len() == count));
    }

    #[test]
    fn text_is_decoded_as_it_is(bytes in bytes()) {
        let (decoded, text) = (Charset::Utf8mb4.decode_sql(&bytes).ok(), str::from_utf8(&bytes).ok());
        prop_assert!(text.is_none() || bytes.contains(&0) || decoded.as_deref() == text);
    }

    #[test]
    fn words_in_any_order_are_a_command_or_a_clear_error(words in vec(prop::sample::select(WORDS.split_whitespace().collect::<Vec<_>>()), 1..8)) {
        let sql = words.join(" ");
        for (words, _) in statements(&sql, &lex(Dialect::MySql, &sql).unwrap()) {
            prop_assert!(Command::read(words).err().is_none_or(|error| error.kind() != crate::ErrorKind::Internal));
        }
    }
}

#[test]
fn a_payload_survives_being_cut_into_packets() {
    for length in [0, 0xff_fffe, 0xff_ffff, 0x100_0000] {
        let (payload, mut written) = (vec![7; length], BytesMut::new());
        packet::write(&payload, &mut 0, &mut written);
        assert!(read_packet(&written, usize::MAX).unwrap() == Some(payload), "{length}");
    }
}

#[test]
fn types_are_kept_for_a_later_execution() {
    let mut types = Vec::new();
    let mut read =
        |bytes: &[u8]| params::read(ParseBuf(bytes), 1, &mut types, Default::default()).unwrap().remove(0).value;
    assert_eq!(read(&[0, 1, 2, 0, 0xfe, 0xff]), Value::Int(-2));
    assert_eq!(read(&[0, 0, 5, 0]), Value::Int(5));
    assert_eq!(read(&[[0, 1, 8, 0x80].as_slice(), &[0xff; 8]].concat()), Value::Decimal(u64::MAX.to_string().into()));
}
