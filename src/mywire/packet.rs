//! Packets: a length of three bytes, a sequence number and a payload. A long payload goes on in the next.

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::refusal;
use crate::memory::Reservation;
use crate::settings::keys;
use crate::{Error, Result};

const MOST_PACKET_BYTES: usize = 0xff_ffff;
/// A shorter payload is not charged to the memory budget, so that a busy broker still hears pings and KILL.
pub(super) const SMALL_BYTES: usize = 64 << 10;

/// Gives nothing if the client has closed. Memory grows only with the bytes that arrive.
pub(super) async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    sequence: &mut u8,
    (most_bytes, memory): (usize, &Reservation),
) -> Result<Option<Vec<u8>>> {
    let (mut payload, mut header) = (Vec::new(), [0; 4]);
    loop {
        if socket.read_exact(&mut header).await.is_err() {
            return Ok(None);
        }
        let length = u32::from_le_bytes(header) as usize & MOST_PACKET_BYTES;
        if std::mem::replace(sequence, header[3].wrapping_add(1)) != header[3] {
            return Err(refusal((1156, "08S01"), "got packets out of order"));
        }
        if payload.len() + length > most_bytes {
            let message = format_args!("got a packet of more than {most_bytes} bytes ({})", keys::MAX_SQL_BYTES);
            return Err(refusal((1153, "08S01"), message));
        }
        if length > SMALL_BYTES {
            memory.spend(2 * length as u64)?;
        }
        if (&mut *socket).take(length as u64).read_to_end(&mut payload).await.ok() != Some(length) {
            return Ok(None);
        }
        if length < MOST_PACKET_BYTES {
            return Ok(Some(payload));
        }
    }
}

pub(super) fn write(mut payload: &[u8], sequence: &mut u8, out: &mut BytesMut) {
    loop {
        let part;
        (part, payload) = payload.split_at(payload.len().min(MOST_PACKET_BYTES));
        out.put_u32_le(part.len() as u32 | u32::from(*sequence) << 24);
        out.extend_from_slice(part);
        *sequence = sequence.wrapping_add(1);
        if part.len() < MOST_PACKET_BYTES {
            return;
        }
    }
}

pub(super) fn malformed() -> Error {
    refusal((1835, "HY000"), "malformed communication packet")
}
