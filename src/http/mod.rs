//! The HTTP interface.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::Error;

pub(crate) fn error_response(error: &Error) -> Response {
    let status = StatusCode::from_u16(error.kind().http_status()).expect("every kind has a valid status");
    let exception = serde_json::json!({"errorCode": error.kind().pinot_code(), "message": error.to_string()});
    (status, Json(serde_json::json!({"exceptions": [exception]}))).into_response()
}
