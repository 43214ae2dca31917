//! An Apache Pinot cluster, through its broker's HTTP API. It has no snapshots and no catalog that a broker can show.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use reply::Table;
use url::Url;

use super::{Connection, Engine, Greeting, Opening, Outlet, Stamp};
use crate::error::fail;
use crate::row::{Batch, Compare};
use crate::settings::keys;
use crate::sql::{Access, Catalog, Description, Listing, Name, Names, Search, Sorting, Stage, Statement, Type};
use crate::tls::{self, Verify};
use crate::{Error, ErrorKind, Result, Settings};

#[derive(Clone)]
pub(super) struct Pinot {
    http: reqwest::Client,
    endpoint: Url,
    /// A user and password, or a token alone.
    credentials: Option<(String, Option<String>)>,
    max_bytes: usize,
    options: String,
    database: Option<String>,
}

impl Pinot {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let is_secure = scheme.eq_ignore_ascii_case("pinot+https");
        let endpoint = Url::parse(&format!("{}://{rest}", if is_secure { "https" } else { "http" }));
        let mut endpoint = endpoint.map_err(|error| ErrorKind::Settings.error(error))?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = Some((decoded(endpoint.username()), endpoint.password().map(decoded)));
        let _ = (endpoint.set_username(""), endpoint.set_password(None));
        endpoint.set_query(None);
        if endpoint.path() == "/" {
            endpoint.set_path("/query/sql");
        }
        let verify = if is_secure { Verify::IssuerAndName } else { Verify::Nothing };
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(verify, settings.text(keys::TLS_CA), None)?)
            .connect_timeout(settings.duration(keys::CONNECT_TIMEOUT))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        Ok(Self {
            http: http.build().map_err(|error| ErrorKind::Settings.error(error))?,
            endpoint,
            credentials: credentials.filter(|(user, _)| !user.is_empty()),
            max_bytes: settings.number(keys::MAX_GATHER_BYTES) as usize,
            options: String::new(),
            database: None,
        })
    }

    async fn post(&self, sql: &str) -> Result<Vec<u8>> {
        let request = self.http.post(self.endpoint.clone());
        let request = match &self.credentials {
            Some((user, Some(password))) => request.basic_auth(user, Some(password)),
            Some((token, None)) => request.bearer_auth(token),
            None => request,
        };
        let request = self.database.iter().fold(request, |request, name| request.header("database", name));
        let body = serde_json::json!({"sql": sql, "queryOptions": self.options});
        let mut response = request.json(&body).send().await.map_err(unreachable)?;
        let mut text = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            text.extend_from_slice(&chunk);
            if text.len() > self.max_bytes {
                fail!(
                    TooLarge,
                    "Pinot's answer is over {} bytes ({}); filter it",
                    self.max_bytes,
                    keys::MAX_GATHER_BYTES
                );
            }
        }
        match response.status().as_u16() {
            200 => Ok(text),
            status @ (401 | 403) => fail!(Forbidden, "Pinot refused the credentials in its URL, with status {status}"),
            429 => fail!(Busy, "Pinot has too many queries"),
            status @ 502..=504 => fail!(Unavailable, "Pinot answered with status {status}"),
            status => fail!(Execution, "Pinot answered with status {status}: {:.200}", String::from_utf8_lossy(&text)),
        }
    }
}

#[async_trait]
impl Engine for Pinot {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Connection for Pinot {
    async fn begin(&mut self, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>> {
        let timeout = opening.timeout.min(Duration::from_secs(86_400));
        self.options = format!("timeoutMs={}", timeout.as_millis());
        let database = opening.settings.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("database"));
        self.database = database.map(|(_, name)| name.clone());
        self.options.extend(opening.settings.iter().map(|(name, value)| format!(";{name}={value}")));
        Ok(std::future::ready(Ok(Stamp { fingerprint: Some(String::new()), ..Stamp::default() })).boxed())
    }

    async fn run(&mut self, statement: Statement, outlet: Outlet) -> Result<()> {
        let text = self.post(&statement.text).await?;
        let table = Table::read(&text)?;
        outlet.report(table.columns.iter().map(|column| Type::new(column.clone(), Sorting::Unknown)).collect());
        let mut batch = Batch::default();
        for row in &table.rows {
            table.push_row(row, &mut batch)?;
            if batch.is_full() && !outlet.send(&mut batch).await {
                return Ok(());
            }
        }
        if !batch.is_empty() {
            outlet.send(&mut batch).await;
        }
        Ok(())
    }

    async fn start_query(&mut self, _: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        fail!(Internal, "Pinot is the only shard, so it has nothing to prove")
    }

    async fn describe(&mut self, statement: &Statement, _: &[u32]) -> Result<Description> {
        // Pinot refuses LIMIT 0 with DISTINCT. It reads all the rows for groups whatever the limit.
        let is_grouped = ["DISTINCT", "GROUP"].iter().any(|word| statement.text.to_ascii_uppercase().contains(word));
        let text = self.post(&format!("{}\nLIMIT {}", statement.text, u8::from(is_grouped))).await?;
        let typed = |column| Type::new(column, Sorting::Broker(Compare::Plain));
        Ok(Description { columns: Table::read_schema(&text)?.into_iter().map(typed).collect(), params: Vec::new() })
    }

    async fn describe_values(&mut self, shape: &Statement) -> Result<Vec<Type>> {
        Ok(self.describe(shape, &[]).await?.columns)
    }

    async fn access(&mut self, _: &Statement, _: bool) -> Result<Access> {
        Ok(Access::Sorted)
    }

    async fn catalog(&mut self, _: &Names) -> Result<Catalog> {
        Ok(Catalog::default())
    }

    async fn fingerprint(&mut self, _: &Names) -> Result<String> {
        Ok(String::new())
    }

    async fn tables_read(&mut self, _: &Statement, _: &[Name]) -> Result<Vec<Name>> {
        fail!(Unsupported, "Pinot does not say which tables a query reads")
    }

    async fn list(&mut self, _: &Search) -> Result<Listing> {
        Ok(Listing::default())
    }

    async fn signatures(&mut self, tables: &[Name]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }

    async fn stage(&mut self, _: &Stage, _: Arc<Vec<Batch>>) -> Result<()> {
        fail!(Unsupported, "rows cannot be sent to Pinot")
    }

    /// Only the controller lists tables.
    async fn greeting(&mut self) -> Result<Greeting> {
        self.post("SELECT 1").await?;
        Ok(Greeting { version: "Apache Pinot".to_owned(), ..Greeting::default() })
    }

    async fn end(&mut self) -> Result<()> {
        Ok(())
    }

    /// Pinot stops a query at the timeout that came with it.
    fn canceller(&self) -> BoxFuture<'static, ()> {
        std::future::ready(()).boxed()
    }

    fn is_reusable(&self) -> bool {
        true
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    ErrorKind::Unavailable.error(causes.last().map(ToString::to_string).unwrap_or_default())
}
