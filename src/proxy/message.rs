//! What of a request and a reply passes through the proxy.

use axum::extract::Request;
use axum::http::{HeaderMap, Method, Uri, header};
use bytes::Bytes;
use futures::TryStreamExt;

use crate::error::fail;
use crate::settings::keys;
use crate::{ErrorKind, Result};

pub(super) const FORWARD_HOST: &str = "forward_host";
pub(super) const FORWARD_PORT: &str = "forward_port";

/// These describe one connection, and not the message.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A request for a broker. Its body is held whole, so that it can be sent to another.
pub(super) struct Outgoing {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Outgoing {
    pub fn new(method: Method, path: &'static str) -> Self {
        Self { method, uri: Uri::from_static(path), headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub async fn read(request: Request, max_body_bytes: usize) -> Result<Self> {
        let (head, body) = request.into_parts();
        let (mut chunks, mut body) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.try_next().await.map_err(|error| ErrorKind::BadRequest.error(error))? {
            if body.len() + chunk.len() > max_body_bytes {
                fail!(TooLarge, "the request is over {max_body_bytes} bytes, four times {}", keys::MAX_SQL_BYTES);
            }
            body.extend_from_slice(&chunk);
        }
        let mut headers = end_to_end(head.headers);
        // The broker sees its own address as the host, and would take the proxy's own pages for another site's.
        if is_same_origin(&headers) {
            headers.remove(header::ORIGIN);
        }
        for name in ["host", "content-length", "expect", FORWARD_HOST, FORWARD_PORT] {
            headers.remove(name);
        }
        Ok(Self { method: head.method, uri: head.uri, headers, body: body.into() })
    }

    /// Asks for a reply that the proxy itself can read.
    pub fn uncompressed(mut self) -> Self {
        self.headers.remove(header::ACCEPT_ENCODING);
        self
    }
}

pub(super) fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let listed: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    headers
}

fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name)?.to_str().ok();
    let origin = text(header::ORIGIN).and_then(|origin| origin.split_once("://"));
    origin.zip(text(header::HOST)).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}
