//! A web service that pages its own shards, with Riffle as a library.
//!
//! ```text
//! riffle demo --dir shop       # makes the shards; stop it with Ctrl-C
//! cargo run --example orders_service -- 127.0.0.1:8100 sqlite:shop/shard{0,1,2,3}.db
//! curl 'http://127.0.0.1:8100/orders?status=paid&page=5000'
//! ```

use axum::extract::{Query as UrlQuery, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use riffle::{Broker, PageRequest, Query, Settings};
use serde::{Deserialize, Serialize};

const PAGE_ROWS: u64 = 20;

#[derive(Deserialize)]
struct Wanted {
    status: String,
    #[serde(default)]
    page: u64,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: i64,
    created_at: String,
    total: f64,
}

#[derive(Serialize)]
struct Listing {
    orders: Vec<Order>,
    pages: u64,
}

async fn list_orders(
    State(broker): State<Broker>,
    UrlQuery(wanted): UrlQuery<Wanted>,
) -> Result<Json<Listing>, (StatusCode, String)> {
    let query = Query::new("SELECT id, created_at, total FROM orders WHERE status = ? ORDER BY created_at DESC");
    let request = PageRequest::first(PAGE_ROWS).offset(wanted.page.saturating_mul(PAGE_ROWS)).with_total();
    let page = broker.page(&query.param(wanted.status), &request).await.map_err(|error| {
        let may_retry = error.kind().is_transient();
        (if may_retry { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR }, error.to_string())
    })?;
    let orders = page.deserialize().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(Json(Listing { orders, pages: page.total().unwrap_or(0).div_ceil(PAGE_ROWS) }))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut arguments, mut settings) = (std::env::args().skip(1), Settings::new());
    let address = arguments.next().ok_or("usage: orders_service ADDRESS SHARD_URL...")?;
    for (number, url) in arguments.enumerate() {
        settings.set(&format!("riffle.shard.shard{number}"), &url)?;
    }
    let app = Router::new().route("/orders", get(list_orders)).with_state(Broker::new(&settings).await?);
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("Try http://{}/orders?status=paid&page=5000", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
