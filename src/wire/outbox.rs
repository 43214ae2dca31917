//! What has been written for a client and not yet sent.

use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::{ErrorKind, Result};

const BUFFERED_BYTES: usize = 64 << 10;

pub(crate) struct Outbox {
    /// Only whole messages are added, so an error can follow at any time.
    pub unsent: BytesMut,
    socket: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// Cancelled if a write fails.
    ended: CancellationToken,
}

impl Outbox {
    pub fn new(socket: impl AsyncWrite + Send + Sync + Unpin + 'static, ended: CancellationToken) -> Self {
        Self { unsent: BytesMut::new(), socket: Box::new(socket), ended }
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.unsent.len() < BUFFERED_BYTES { Ok(()) } else { self.flush().await }
    }

    /// Being cancelled part of the way loses nothing.
    pub async fn flush(&mut self) -> Result<()> {
        let is_oversized = self.unsent.capacity() > 4 * BUFFERED_BYTES;
        let written = async { self.socket.write_all_buf(&mut self.unsent).await.and(self.socket.flush().await) }.await;
        if is_oversized {
            self.unsent = BytesMut::new();
        }
        written.map_err(|error| {
            self.ended.cancel();
            ErrorKind::Cancelled.error(error)
        })
    }
}
