//! Reads bodies, query strings and paths, and refuses bad ones in Pinot's error shape.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use super::Failure;
use crate::ErrorKind;
use crate::settings::{keys, parse_flag};

/// JSON, whatever the Content-Type says.
pub(super) struct Body<T>(pub T);

pub(super) struct Params<T>(pub T);

/// The one variable of the route's path.
pub(super) struct Segment(pub String);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let bytes = Bytes::from_request(request, state).await.map_err(|refusal| match refusal.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                ErrorKind::TooLarge.error(format_args!("the request is over four times {}", keys::MAX_SQL_BYTES))
            }
            _ => ErrorKind::BadRequest.error(refusal.body_text()),
        })?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
        // serde would also fill a struct from an array.
        if !json.starts_with(b"{") {
            return Err(ErrorKind::BadRequest.error("the request's body must be a JSON object").into());
        }
        let body = axum::Json::from_bytes(json).map(|body| body.0);
        let body =
            body.map_err(|refusal| std::error::Error::source(&refusal).map(ToString::to_string).unwrap_or_default());
        Ok(Self(
            body.map_err(|error| {
                ErrorKind::BadRequest.error(format_args!("the request's body is not valid: {error}"))
            })?,
        ))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(Query::try_from_uri(&parts.uri).map_err(|refusal| ErrorKind::BadRequest.error(refusal.body_text()))?.0))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|refusal| ErrorKind::BadRequest.error(refusal.body_text()))?.0))
    }
}

/// Python's clients write `True`.
pub(super) fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    parse_flag(&String::deserialize(deserializer)?)
        .map(Some)
        .ok_or_else(|| D::Error::custom("it should be true or false"))
}
