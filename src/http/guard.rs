//! Checks credentials. Without any, it keeps other sites' pages from using a visitor's browser to reach loopback.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Failure, Front};
use crate::access::{Caller, Users};
use crate::error::fail;
use crate::reload::Generation;
use crate::{ErrorKind, Result};

pub(super) async fn admit(State(front): State<Front>, mut request: Request, next: Next) -> Result<Response, Failure> {
    let path = request.uri().path();
    let is_public = ["/", "/openapi.json", "/health", "/health/live", "/health/ready"].contains(&path)
        || path.starts_with("/console/");
    if !is_public {
        let caller = identify(&front.live.current(), request.headers())?;
        tracing::Span::current().record("user", caller.name.as_deref());
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

fn identify(current: &Generation, headers: &HeaderMap) -> Result<Caller> {
    if !current.users.allows_anonymous {
        check_site(current, headers)?;
    }
    if current.users.are_checked() { authenticate(&current.users, headers) } else { Ok(Caller::ANYONE) }
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn authenticate(users: &Users, headers: &HeaderMap) -> Result<Caller> {
    let (scheme, credentials) =
        text(headers, header::AUTHORIZATION).and_then(|value| value.trim().split_once(' ')).unwrap_or_default();
    let caller = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => users.authenticate(None, credentials.trim()),
        "basic" => {
            let pair = STANDARD.decode(credentials.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            pair.and_then(|pair| pair.split_once(':').and_then(|(name, secret)| users.authenticate(Some(name), secret)))
        }
        _ => fail!(
            Unauthenticated,
            "this needs an Authorization header, with a Bearer token or a Basic user and password"
        ),
    };
    caller.ok_or_else(|| ErrorKind::Unauthenticated.error("the credentials are not those of any user"))
}

fn check_site(current: &Generation, headers: &HeaderMap) -> Result<()> {
    let host = text(headers, header::HOST);
    let is_cross_site = match text(headers, "sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => {
            text(headers, header::ORIGIN).is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != host)
        }
    };
    if is_cross_site {
        fail!(Forbidden, "requests from other sites' pages are refused");
    }
    // A name that an attacker points at loopback would make their page the same site.
    let is_own = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
            || current.broker.as_ref().is_some_and(|broker| broker.origin().host.eq_ignore_ascii_case(name))
    };
    if !current.users.are_checked()
        && host.is_some_and(|host| !host.parse::<Authority>().is_ok_and(|host| is_own(host.host())))
    {
        fail!(
            Forbidden,
            "with authentication off, the Host must be localhost or a loopback address (riffle.auth.allowAnonymous)"
        );
    }
    Ok(())
}
