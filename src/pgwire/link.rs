//! One client's socket. It is read even while a query runs, so that a client that hangs up is noticed at once.

use bytes::BytesMut;
use futures::StreamExt;
use pgwire::messages::response::ErrorResponse;
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage as Incoming, ProtocolVersion};
use pgwire::tokio::server::MaybeTls;
use tokio::sync::mpsc;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::prepared::routine;
use super::refusal;
use crate::settings::keys;
use crate::wire::Outbox;
use crate::{Error, Result};

const QUEUED_MESSAGES: usize = 8;
/// PostgreSQL's own limit on what may come before authentication.
const MAX_PASSWORD_BYTES: usize = 10_000;

pub(super) struct Link {
    incoming: mpsc::Receiver<Result<Incoming>>,
    pub outbox: Outbox,
    _reader: AbortOnDropHandle<()>,
}

impl Link {
    /// `unread` holds what was received while TLS was negotiated.
    pub fn new(socket: MaybeTls, unread: BytesMut, max_message_bytes: usize, ended: CancellationToken) -> Self {
        let (reading, socket) = tokio::io::split(socket);
        let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        context.awaiting_frontend_ssl = false;
        let reading = tokio::io::AsyncReadExt::chain(std::io::Cursor::new(unread), reading);
        let mut messages = FramedRead::new(reading, Bounded { context, max_message_bytes });
        let ((sender, incoming), at_end) = (mpsc::channel(QUEUED_MESSAGES), ended.clone());
        let reader = tokio::spawn(async move {
            while let Some(message) = messages.next().await {
                let is_broken = message.is_err();
                if sender.send(message.map_err(|error| refusal("08P01", error))).await.is_err() || is_broken {
                    return;
                }
            }
            at_end.cancel();
        });
        Self { incoming, outbox: Outbox::new(socket, ended), _reader: AbortOnDropHandle::new(reader) }
    }

    pub async fn receive(&mut self) -> Option<Result<Incoming>> {
        self.incoming.recv().await
    }

    pub fn send(&mut self, message: impl Message) {
        // Only a message of a gigabyte fails, and none of these comes near.
        let _ = message.encode(&mut self.outbox.unsent);
    }

    pub fn send_error(&mut self, severity: &str, error: &Error) {
        let message = error.to_string();
        let fields = [(b'S', severity), (b'V', severity), (b'C', error.sqlstate()), (b'M', &message)];
        let fields = fields.into_iter().chain(routine(error).map(|routine| (b'R', routine)));
        self.send(ErrorResponse::new(fields.map(|(code, text)| (code, text.replace('\0', ""))).collect()));
    }
}

/// The crate's own decoder would buffer a gigabyte, and mend bad UTF-8 into different SQL.
struct Bounded {
    context: DecodeContext,
    max_message_bytes: usize,
}

impl Decoder for Bounded {
    type Item = Incoming;
    type Error = std::io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Incoming>> {
        if let ([kind, a, b, c, d, rest @ ..], false) = (&buffer[..], self.context.awaiting_frontend_startup) {
            let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
            let most = if *kind == b'p' { MAX_PASSWORD_BYTES } else { self.max_message_bytes };
            if length > most {
                let message =
                    format!("a message of {length} bytes is over the limit of {most} ({})", keys::MAX_SQL_BYTES);
                return Err(std::io::Error::other(message));
            }
            let texts =
                rest.get(..length.saturating_sub(4)).filter(|_| matches!(kind, b'Q' | b'P')).unwrap_or_default();
            if texts.split(|byte| *byte == 0).take(2).any(|text| str::from_utf8(text).is_err()) {
                return Err(std::io::Error::other("the SQL is not valid UTF-8"));
            }
        }
        let message = Incoming::decode(buffer, &self.context).map_err(std::io::Error::other)?;
        self.context.awaiting_frontend_startup &= message.is_none();
        Ok(message)
    }
}
