//! The web console's files, which are built into the binary.

use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::Failure;
use super::extract::Segment;
use crate::ErrorKind;

/// Even if a cell's text were ever taken for markup, it could run and load nothing.
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("console/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "cells.js",
    "demo.js",
    "dom.js",
    "editor.js",
    "explanation.js",
    "format.js",
    "grid.js",
    "icon.svg",
    "index.html",
    "latest.js",
    "layout.css",
    "main.js",
    "pager.js",
    "panels.css",
    "results.css",
    "results.js",
    "sign-in.js",
    "sources.js",
    "stored.js",
    "strategies.js",
    "tables.js",
    "tabs.js",
    "theme.css",
];

pub(super) async fn index() -> Result<Response, Failure> {
    asset(Segment("index.html".to_owned())).await
}

pub(super) async fn asset(Segment(wanted): Segment) -> Result<Response, Failure> {
    let found = ASSETS.iter().find(|(name, _)| *name == wanted);
    let (name, text) = found.ok_or_else(|| ErrorKind::NotFound.error("the console has no such file"))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
