//! A binary array or row names the types within it, and a user's type has another id on each shard.

use super::refusal;
use crate::Result;
use crate::sql::Nesting;

/// Lower ids are the same on every server.
const FIRST_USER_OID: u32 = 16384;
const RECORD_OID: u32 = 2249;
const RECORD_ARRAY_OID: u32 = 2287;
/// Only rows of no declared type can nest more deeply than their column's type does.
const MOST_DEPTH: usize = 64;

/// Writes in the ids that the client was told of.
pub(super) fn relabel(value: &mut [u8], nesting: &Nesting) -> Result<()> {
    let advice = "cast it to a composite type, or ask for text";
    walk(value, nesting, 0).ok_or_else(|| {
        refusal(
            "0A000",
            format_args!("the types in this row have other ids on each shard, so it has no binary form; {advice}"),
        )
    })
}

fn walk(mut rest: &mut [u8], nesting: &Nesting, depth: usize) -> Option<()> {
    let rest = &mut rest;
    (depth < MOST_DEPTH).then_some(())?;
    match nesting {
        Nesting::Flat => {}
        Nesting::Array(oid, element) => {
            let (dimensions, _has_nulls) = (number(rest)?, number(rest)?);
            rest.split_off_mut(..4)?.copy_from_slice(&oid.to_be_bytes());
            rest.split_off_mut(..8 * dimensions as usize)?;
            each(rest, element, depth)?;
        }
        Nesting::Composite(fields) => {
            (number(rest)? as usize == fields.len()).then_some(())?;
            for (oid, field) in fields.iter() {
                rest.split_off_mut(..4)?.copy_from_slice(&oid.to_be_bytes());
                item(rest, field, depth)?;
            }
        }
        Nesting::Record => {
            for _ in 0..number(rest)? {
                let field = match number(rest)? {
                    RECORD_OID => Nesting::Record,
                    RECORD_ARRAY_OID => Nesting::Array(RECORD_OID, Nesting::Record.into()),
                    oid => (oid < FIRST_USER_OID).then_some(Nesting::Flat)?,
                };
                item(rest, &field, depth)?;
            }
        }
        Nesting::Range(bound) => {
            let _flags = rest.split_off_first_mut()?;
            each(rest, bound, depth)?;
        }
        Nesting::Multirange(bound) => {
            number(rest)?;
            each(rest, &Nesting::Range(bound.clone()), depth)?;
        }
    }
    Some(())
}

fn each(rest: &mut &mut [u8], nesting: &Nesting, depth: usize) -> Option<()> {
    while !rest.is_empty() {
        item(rest, nesting, depth)?;
    }
    Some(())
}

/// A length, which is -1 for NULL, and a value.
fn item(rest: &mut &mut [u8], nesting: &Nesting, depth: usize) -> Option<()> {
    match number(rest)? {
        u32::MAX => Some(()),
        length => walk(rest.split_off_mut(..length as usize)?, nesting, depth + 1),
    }
}

fn number(rest: &mut &mut [u8]) -> Option<u32> {
    Some(u32::from_be_bytes((&*rest.split_off_mut(..4)?).try_into().ok()?))
}
