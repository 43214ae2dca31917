//! A stand-in for a broker, which records its requests and answers as a test tells it to.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

/// Each mock advertises its name as its host, with this port. Nothing connects there.
pub const ADVERTISED_PORT: &str = "8099";

type Answer = Box<dyn FnMut() -> Option<Response> + Send>;

pub struct Mock {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    server: JoinSet<()>,
    /// Keeps the port, so that no other test's server is given it while this one is stopped.
    _reserved: TcpSocket,
}

struct State {
    name: &'static str,
    /// With none, health checks get no reply.
    readiness: Option<StatusCode>,
    answer: Answer,
    requests: Vec<Request<Bytes>>,
}

impl Mock {
    /// Answers everything with its name.
    pub fn start(name: &'static str) -> Self {
        let answer = Box::new(move || Some(name.into_response()));
        let state = State { name, readiness: Some(StatusCode::OK), answer, requests: Vec::new() };
        let reserved = bind(([127, 0, 0, 1], 0).into());
        let (address, state) = (reserved.local_addr().unwrap(), Arc::new(Mutex::new(state)));
        let mut mock = Self { address, state, server: JoinSet::new(), _reserved: reserved };
        mock.resume();
        mock
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> String {
        self.address.port().to_string()
    }

    /// Closes the listener and every connection.
    pub async fn stop(&mut self) {
        self.server.shutdown().await;
    }

    pub fn resume(&mut self) {
        self.server.spawn(serve(bind(self.address).listen(64).unwrap(), self.state.clone()));
    }

    pub fn set_readiness(&self, readiness: Option<StatusCode>) {
        self.state.lock().readiness = readiness;
    }

    /// When `answer` gives nothing, the request waits for ever.
    pub fn answer_with(&self, answer: impl FnMut() -> Option<Response> + Send + 'static) {
        self.state.lock().answer = Box::new(answer);
    }

    pub fn answer(&self, status: u16, body: impl ToString) {
        let reply = (StatusCode::from_u16(status).unwrap(), body.to_string());
        self.answer_with(move || Some(reply.clone().into_response()));
    }

    /// Those since the last call, apart from health checks.
    pub fn take_requests(&self) -> Vec<Request<Bytes>> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).and_then(|()| socket.bind(address)).unwrap();
    socket
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let state = state.clone();
        let service = service_fn(move |request| respond(state.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn respond(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.unwrap();
    let reply = if head.uri == "/health/ready" {
        let state = state.lock();
        let identity = [("X-Riffle-Broker-Host", state.name), ("X-Riffle-Broker-Port", ADVERTISED_PORT)];
        state.readiness.map(|status| (status, identity).into_response())
    } else {
        let mut state = state.lock();
        state.requests.push(Request::from_parts(head, body));
        (state.answer)()
    };
    match reply {
        Some(reply) => Ok(reply),
        None => std::future::pending().await,
    }
}
