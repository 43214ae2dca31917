//! The threads that SQLite's connections run on. Each has one of its own until there are very many, as with a folder of files.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use crate::{ErrorKind, Result};

/// Connections that share a thread wait for each other's statements, except while one waits for its reader.
const MOST_THREADS: usize = 64;
/// SQLite recurses over expressions, up to its own depth limit.
const STACK_BYTES: usize = 16 << 20;

type Job = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

struct Thread {
    jobs: UnboundedSender<Job>,
    /// Each of its jobs holds a clone.
    load: Arc<()>,
}

static THREADS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

/// Runs a connection's whole life on the thread that has the fewest.
pub(super) fn run(life: impl FnOnce() -> LocalBoxFuture<'static, ()> + Send + 'static) -> Result<()> {
    let mut threads = THREADS.lock();
    if threads.len() < MOST_THREADS && threads.iter().all(|thread| Arc::strong_count(&thread.load) > 1) {
        let (jobs, queue) = unbounded::<Job>();
        // A panic must end only its own connection.
        let serve = move || {
            futures::executor::block_on(
                queue.for_each_concurrent(None, |job| AssertUnwindSafe(job()).catch_unwind().map(drop)),
            )
        };
        let builder = std::thread::Builder::new().name("riffle-sqlite".into()).stack_size(STACK_BYTES);
        builder.spawn(serve).map_err(|error| ErrorKind::Unavailable.error(error))?;
        threads.push(Thread { jobs, load: Arc::default() });
    }
    let thread = threads.iter().min_by_key(|thread| Arc::strong_count(&thread.load)).expect("there is at least one");
    let load = thread.load.clone();
    let job: Job = Box::new(move || Box::pin(life().map(move |()| drop(load))));
    thread.jobs.unbounded_send(job).map_err(|error| ErrorKind::Unavailable.error(error))
}
