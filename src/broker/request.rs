//! A query that has been read, checked and admitted.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::admission::{LongPlaces, Place};
use super::query::Param;
use super::route::Route;
use super::{Broker, Query, Running, mistake};
use crate::error::fail;
use crate::memory::Reservation;
use crate::page::token::QueryId;
use crate::plan::{Joining, Text, Window};
use crate::row::{Value, json};
use crate::settings::{keys, parse_duration, parse_flag};
use crate::shard::Tag;
use crate::sql::{Bound, Dialect};
use crate::store::ResultId;
use crate::{ErrorKind, Result, Strategy};

/// Options that mean something to Riffle. The rest go to Pinot, or are ignored.
const OWN_OPTIONS: [&str; 7] =
    ["timeoutMs", "strategy", "maxReplicaLag", "maxStaleMs", "decimalsAs", "getCursor", "cursorNumRows"];

/// Ignoring one of these would silently answer another question than was asked.
const SESSION_SETTINGS: [&str; 6] = ["search_path", "role", "timezone", "time_zone", "datestyle", "sql_mode"];

const HELD_BYTES_PER_SQL_BYTE: usize = 8;
const HELD_BYTES_PER_TOKEN: usize = 128;
/// PostgreSQL shows only a statement's first 1,024 bytes.
const MOST_TAG_CHARS: usize = 400;

/// Which deadline applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    Live,
    /// Stored or streamed.
    Long,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) text: Arc<Text>,
    pub(super) params: Arc<[Bound]>,
    pub(super) declared_types: Vec<u32>,
    pub(super) window: Window,
    pub(super) route: Route,
    pub(super) session: Arc<[(String, String)]>,
    pub(super) strategy: Strategy,
    pub(super) max_stale: Duration,
    pub(super) joining: Joining,
    /// False for the hint's own query.
    pub(super) may_ask_hint: bool,
    pub(super) started: Instant,
    timeout: Option<Duration>,
    pub user: Option<String>,
    pub decimals_as_doubles: bool,
    /// Set if the options ask for a stored result, to the page size that they give or else 0.
    pub cursor_rows: Option<u64>,
    /// Says on the shards whose statements these are.
    pub(super) tag: Tag,
    pub(super) lock_timeout: Option<Duration>,
    pub running: Arc<Running>,
    pub memory: Arc<Reservation>,
    long_places: Arc<LongPlaces>,
    _admitted: Arc<(Place, Arc<Reservation>)>,
}

impl Broker {
    /// A place among the requests that may run at once.
    pub(crate) fn admit(&self, user: Option<&String>) -> Result<Place> {
        self.0.admission.all.try_take(user, "queries")
    }

    /// One among the fewer that may also be long.
    pub(crate) fn admit_long(&self, user: Option<&String>) -> Result<Place> {
        self.0.admission.long.try_take(user, "stored queries, exports and long streams")
    }

    /// Makes the request a long one. If it must first `wait_for_room`, the error `wants_room`.
    pub(crate) fn try_to_be_long(&self, request: &Request) -> Result<()> {
        let (user, places) = (request.user.as_ref(), &request.long_places);
        if places.waiting.lock().is_none() {
            *places.waiting.lock() = Some(self.admit_long(user)?);
        }
        if places.running.lock().is_none() {
            *places.running.lock() =
                Some(self.0.admission.long_running.try_take(user, "long queries").map_err(crate::Error::wanting_room)?);
        }
        Ok(())
    }

    /// For a request that holds no connection, after an error that `wants_room`.
    pub(super) async fn wait_for_room(&self, request: &Request) -> Result<()> {
        let places = &request.long_places;
        if places.waiting.lock().is_some() && places.running.lock().is_none() {
            request.running.enter("waiting for a place");
            request.memory.keep(0);
            let place = self.0.admission.long_running.take(request.user.as_ref()).await;
            *places.running.lock() = Some(place);
        } else if request.memory.is_short() {
            request.running.enter("waiting for memory");
            request.memory.wait_for_more().await?;
        }
        Ok(())
    }

    pub(crate) fn accept(&self, query: &Query) -> Result<Request> {
        let (dialect, settings) = (self.dialect(), self.settings());
        // A connection to a wire port outlasts a reload.
        if query.user.as_ref().is_some_and(|user| !settings.family(keys::AUTH_TOKEN).any(|(known, _)| known == user)) {
            fail!(Unauthenticated, "this user is no longer in the settings");
        }
        let admitted = self.admit(query.user.as_ref())?;
        let text =
            Text::read(dialect, &query.sql, self.0.limits).map_err(|error| mistake::unread(error, &query.sql))?;
        if text.param_count != query.params.len() {
            fail!(
                BadRequest,
                "the SQL has {} parameters, but {} values were given",
                text.param_count,
                query.params.len()
            );
        }
        let params: Arc<[Bound]> = query.params.iter().map(|param| bound(dialect, param)).collect::<Result<_>>()?;
        let options = Options(text.options.iter().chain(&query.options).collect());
        if let Some(name) = SESSION_SETTINGS.iter().find(|name| options.text(name).is_some()) {
            fail!(BadRequest, "SET gives only query options here, so {name} would have no effect; use a wire port");
        }
        let decimals_as_doubles = match options.text("decimalsAs").map(str::to_ascii_lowercase).as_deref() {
            None | Some("string") => false,
            Some("double") => true,
            Some(other) => fail!(BadRequest, "the option decimalsAs is \"{other}\": use string or double"),
        };
        let is_cursor = options.text("getCursor").and_then(parse_flag) == Some(true);
        let millis = |name| Ok::<_, crate::Error>(options.number(name)?.map(Duration::from_millis));
        let lag = options.text("maxReplicaLag").map(|text| {
            parse_duration(text).ok_or_else(|| {
                ErrorKind::BadRequest
                    .error(format_args!("the option maxReplicaLag is \"{text}\": use 0, or a duration such as 2s"))
            })
        });
        let lag = lag.transpose()?.unwrap_or(settings.duration(keys::MAX_REPLICA_LAG));
        let mut route = self.route(query.shards.as_deref(), query.user.as_ref(), lag)?;
        route.snapshots = query.snapshots.clone();
        let window = text.window(&params)?;
        route.check_search_path(&query.session)?;
        let held_text = self.memory().reservation();
        held_text
            .spend((HELD_BYTES_PER_SQL_BYTE * query.sql.len() + HELD_BYTES_PER_TOKEN * text.tokens.len()) as u64)?;
        let running = Arc::new(Running {
            id: query.id.unwrap_or_else(ResultId::random),
            sql: query.sql.clone(),
            user: query.user.clone(),
            application: options.text("applicationName").filter(|name| !name.is_empty()).map(str::to_owned),
            started: Instant::now(),
            state: "planning".into(),
            rows: 0.into(),
            cancelled: Default::default(),
            slowest: Default::default(),
            avoids_positions: false.into(),
        });
        Ok(Request {
            tag: tag(&running, &text.comments),
            window: Window { limit: window.limit.or(query.default_limit), ..window },
            route,
            session: if dialect == Dialect::Pinot { options.foreign()? } else { query.session.clone() },
            strategy: query
                .strategy
                .or(options.text("strategy").map(Strategy::from_str).transpose()?)
                .unwrap_or_default(),
            max_stale: query
                .snapshots
                .as_ref()
                .map(|_| Duration::ZERO)
                .or(query.max_stale)
                .or(millis("maxStaleMs")?)
                .unwrap_or(Duration::from_millis(settings.number(keys::MAX_STALE_MS))),
            timeout: query.timeout.or(millis("timeoutMs")?).filter(|timeout| !timeout.is_zero()),
            cursor_rows: is_cursor.then_some(options.number("cursorNumRows")?.unwrap_or(0)),
            declared_types: query.declared_types.clone(),
            started: Instant::now(),
            user: query.user.clone(),
            decimals_as_doubles,
            text: Arc::new(text.with_idle_amounts(&params)),
            params,
            joining: Joining::default(),
            may_ask_hint: true,
            lock_timeout: query.lock_timeout.filter(|timeout| !timeout.is_zero()),
            running,
            memory: self.memory().reservation(),
            long_places: Arc::default(),
            _admitted: Arc::new((admitted, held_text)),
        })
    }

    /// How many parameters the SQL has, for a client that prepares it before it has their values.
    pub(crate) fn param_count(&self, sql: &str) -> Result<usize> {
        Ok(Text::read(self.dialect(), sql, self.0.limits)?.param_count)
    }

    pub(super) fn time_allowed(&self, request: &Request, pace: Pace) -> Duration {
        let [live, long] = [keys::TIMEOUT, keys::LONG_TIMEOUT].map(|key| self.settings().duration(key));
        request.timeout.map_or(if pace == Pace::Live { live } else { long }, |asked| asked.min(long.max(live)))
    }

    /// Dropping the work at the deadline is what cancels its statements.
    pub(super) async fn in_time<T>(
        &self,
        request: &Request,
        pace: Pace,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let allowed = self.time_allowed(request, pace);
        let key = if pace == Pace::Live { keys::TIMEOUT } else { keys::LONG_TIMEOUT };
        let late = |_| {
            ErrorKind::Timeout.error(format_args!("the query did not finish within {allowed:?} (timeoutMs, or {key})"))
        };
        let _listed = self.0.lasting.running.list(&request.running);
        let work = request.running.cancelled.run_until_cancelled(work);
        let outcome = tokio::time::timeout_at(request.started + allowed, work).await.map_err(late)?;
        outcome.unwrap_or_else(|| fail!(Cancelled, "query {} was cancelled", request.running.id))
    }
}

impl Request {
    /// The query's own.
    pub fn offset(&self) -> u64 {
        self.window.offset
    }

    /// The same request, for the servers that are left if the error found one down.
    pub(super) fn around(&self, error: &crate::Error) -> Option<Self> {
        Some(Self { route: self.route.around(error)?, ..self.clone() })
    }

    pub(super) fn with_joining(&self, joining: Joining) -> Self {
        Self { joining, ..self.clone() }
    }

    /// Part of the token format, so it must stay the same in every release.
    pub(super) fn query_id(&self) -> QueryId {
        let mut hashed = self.text.canonical.clone().into_bytes();
        for param in self.params.iter() {
            hashed.push(0);
            match param {
                Bound::Value(value) => json::write_cell(value.cell(), &mut hashed),
                Bound::Binary(bytes) => hashed.extend(hex::encode(bytes).bytes()),
                Bound::Literal(text) => hashed.extend(hex::encode(text).bytes()),
            }
        }
        *ring::digest::digest(&ring::digest::SHA256, &hashed).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
    }
}

/// The first of a name wins, as in Pinot.
struct Options<'a>(Vec<&'a (String, String)>);

impl Options<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    fn number(&self, name: &str) -> Result<Option<u64>> {
        let bad = |text| {
            ErrorKind::BadRequest.error(format_args!("the option {name} is \"{text}\", but should be a whole number"))
        };
        self.text(name).map(|text| text.parse().map_err(|_| bad(text))).transpose()
    }

    fn foreign(&self) -> Result<Arc<[(String, String)]>> {
        let foreign =
            self.0.iter().rev().filter(|(key, _)| !OWN_OPTIONS.iter().any(|own| own.eq_ignore_ascii_case(key)));
        if let Some((key, _)) = foreign.clone().find(|(key, value)| {
            key.contains([';', '=']) || value.contains(';') || key.eq_ignore_ascii_case("dropResults")
        }) {
            fail!(BadRequest, "the option {key} cannot be passed to Pinot");
        }
        Ok(foreign.map(|option| (*option).clone()).collect())
    }
}

fn tag(running: &Running, comments: &str) -> Tag {
    let fields = [("user", &running.user), ("application", &running.application)];
    let fields: String =
        fields.iter().filter_map(|(name, value)| Some(format!(" {name}={}", value.as_ref()?))).collect();
    let harmless = |char: char| if char.is_control() || char == '*' { ' ' } else { char };
    let text = format!("{fields} {}", comments.replace("/*", "").replace("*/", "").replace("--", ""));
    // Nothing in it can end the comment, or be a hint.
    let text: String = text.chars().take(MOST_TAG_CHARS).map(harmless).collect();
    Tag {
        own: format!("/* riffle request={}{} */ ", running.id, text.trim_end()).into(),
        shared: format!("/* riffle{} */ ", text.trim_end()).into(),
    }
}

fn bound(dialect: Dialect, param: &Param) -> Result<Bound> {
    let text = match param {
        Param::Wire(bound) => return Ok(bound.clone()),
        Param::Json(text) => text.trim(),
    };
    let parsed = serde_json::from_str(text)
        .map_err(|error| ErrorKind::BadRequest.error(format_args!("a parameter is not JSON: {error}")))?;
    Ok(Bound::Value(match parsed {
        serde_json::Value::Null => Value::Null,
        serde_json::Value::Bool(value) => Value::Bool(value),
        serde_json::Value::String(value) => Value::text(value),
        serde_json::Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => Value::Int(whole),
            (None, Some(real)) if number.is_f64() && matches!(dialect, Dialect::MySql | Dialect::Sqlite) => {
                Value::Double(real)
            }
            _ => Value::Decimal(text.into()),
        },
        serde_json::Value::Array(_) | serde_json::Value::Object(_) => Value::Json(text.into()),
    }))
}
