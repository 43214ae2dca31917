//! The web console's files, which are built into the binary.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, header};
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
    "address.js",
    "api.js",
    "cells.js",
    "counter.js",
    "demo.js",
    "dom.js",
    "editor.js",
    "excerpt.js",
    "explanation.js",
    "fleet.css",
    "fleet.js",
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
    "running.js",
    "sign-in.js",
    "sources.js",
    "sql-history.js",
    "stored.js",
    "strategies.js",
    "tables.js",
    "tabs.js",
    "theme.css",
    "transport.js",
    "wording.js",
];

/// An address can hold SQL. If another site's page led here, the console is told not to run that unasked.
pub(super) async fn index(headers: HeaderMap) -> Result<Response, Failure> {
    let (name, page) = find("index.html")?;
    let is_from_other_site = headers.get("sec-fetch-site").is_some_and(|site| site != "none" && site != "same-origin");
    let body = if is_from_other_site { "<body data-from-other-site>" } else { "<body>" };
    Ok(respond(name, page.replacen("<body>", body, 1).into()))
}

pub(super) async fn asset(Segment(wanted): Segment) -> Result<Response, Failure> {
    let (name, text) = find(&wanted)?;
    Ok(respond(name, text.into()))
}

fn find(wanted: &str) -> crate::Result<(&'static str, &'static str)> {
    let found = ASSETS.iter().find(|(name, _)| *name == wanted).copied();
    found.ok_or_else(|| ErrorKind::NotFound.error("the console has no such file"))
}

fn respond(name: &str, body: Body) -> Response {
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
        // A page that opened the console could otherwise change its address later.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, body).into_response()
}
