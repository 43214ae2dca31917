//! The object that makes a result complete. `docs/stored-format.md` describes it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::Seal;
use super::index::Index;
use super::{Header, Metadata, Origin, ResultId};
use crate::error::fail;
use crate::{Error, ErrorKind, Result};

const MAGIC: &str = "riffle-result";
/// A result with no columnar block is still written as version 1, which older brokers read.
const NEWEST_VERSION: u32 = 2;

pub(super) struct Manifest {
    pub metadata: Arc<Metadata>,
    pub index: Index,
    pub encoded_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Body {
    header: Header,
    origin: Origin,
    submitted_ms: u64,
    expires_ms: u64,
    segments: Vec<Vec<Seal>>,
}

impl Manifest {
    /// Completes `metadata` with the totals of `index`. Also gives the bytes to store.
    pub fn encode(metadata: Metadata, index: Index) -> (Self, Bytes) {
        let Metadata { header, origin, submitted_ms, expires_ms, location, .. } = metadata;
        let segments = index.segments().map(|blocks| blocks.iter().map(|entry| entry.seal).collect()).collect();
        let body = Body { header, origin, submitted_ms, expires_ms, segments };
        let json = serde_json::to_string(&body).expect("every key is a string");
        let version = if body.segments.iter().flatten().any(|seal| seal.is_columnar) { 2 } else { 1 };
        let encoded = format!("{MAGIC} {version} {:08x}\n{json}", crc32fast::hash(json.as_bytes()));
        (Self::new(body, index, location, encoded.len()), encoded.into())
    }

    /// Fails with `Unsupported` for another version's manifest, and with `Internal` for a damaged one.
    pub fn decode(id: ResultId, encoded: &[u8], location: String) -> Result<Self> {
        let damaged = || damaged(id, "its manifest fails its checksum");
        let (version, checksum, json) = split(encoded).ok_or_else(damaged)?;
        if crc32fast::hash(json) != checksum {
            return Err(damaged());
        }
        if !(1..=NEWEST_VERSION).contains(&version) {
            fail!(
                Unsupported,
                "result {id} has format version {version}, and this broker reads up to {NEWEST_VERSION}"
            );
        }
        let body = serde_json::from_slice::<Body>(json).ok().filter(|body| body.header.id == id).ok_or_else(damaged)?;
        let mut index = Index::default();
        for (segment, seals) in (0..).zip(&body.segments) {
            seals.iter().for_each(|seal| index.push(segment, *seal));
        }
        Ok(Self::new(body, index, location, encoded.len()))
    }

    fn new(body: Body, index: Index, location: String, encoded_bytes: usize) -> Self {
        let Body { header, origin, submitted_ms, expires_ms, .. } = body;
        let (rows, bytes) = (Some(index.rows()), index.stored_bytes());
        let metadata = Arc::new(Metadata { header, origin, submitted_ms, expires_ms, rows, bytes, location });
        Self { metadata, index, encoded_bytes: encoded_bytes as u64 }
    }
}

/// The version, the checksum and the body.
fn split(encoded: &[u8]) -> Option<(u32, u32, &[u8])> {
    let (line, rest) = encoded.split_at(encoded.iter().position(|byte| *byte == b'\n')?);
    let (version, checksum) = str::from_utf8(line).ok()?.strip_prefix(MAGIC)?.strip_prefix(' ')?.split_once(' ')?;
    Some((version.parse().ok()?, u32::from_str_radix(checksum, 16).ok()?, &rest[1..]))
}

pub(super) fn damaged(id: ResultId, how: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format_args!("stored result {id} is damaged: {how}; run the query again"))
}
