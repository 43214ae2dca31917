//! An object store that counts its requests, and fails those that a test picks.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    Head,
    List,
    Delete,
}

pub enum Fault {
    Refuse,
    /// The request takes effect, but its reply is an error.
    LoseReply,
    /// The request waits for the token.
    Stall(CancellationToken),
}

type Rule = Box<dyn FnMut(Verb, &str) -> Option<Fault> + Send>;

#[derive(Clone)]
pub struct Faulty {
    pub inner: Arc<dyn ObjectStore>,
    rule: Arc<Mutex<Option<Rule>>>,
    requests: Arc<Mutex<Vec<Verb>>>,
}

impl Faulty {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, rule: Arc::default(), requests: Arc::default() }
    }

    pub fn inject(&self, rule: impl FnMut(Verb, &str) -> Option<Fault> + Send + 'static) {
        *self.rule.lock() = Some(Box::new(rule));
    }

    pub fn heal(&self) {
        *self.rule.lock() = None;
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Verb> {
        std::mem::take(&mut self.requests.lock())
    }

    async fn run<T>(&self, verb: Verb, path: &Path, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.requests.lock().push(verb);
        let fault = self.rule.lock().as_mut().and_then(|rule| rule(verb, path.as_ref()));
        let failure = Err(Error::Generic { store: "test", source: "No space left on device".into() });
        // The memory store never waits, so tasks would otherwise not interleave.
        tokio::task::yield_now().await;
        match fault {
            None => request.await,
            Some(Fault::Refuse) => failure,
            Some(Fault::LoseReply) => request.await.and(failure),
            Some(Fault::Stall(release)) => {
                release.cancelled().await;
                request.await
            }
        }
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.run(Verb::Put, path, self.inner.put_opts(path, payload, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.run(if options.head { Verb::Head } else { Verb::Get }, path, self.inner.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move { this.run(Verb::Delete, &path, this.inner.delete(&path)).await.map(|()| path.clone()) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move { this.run(Verb::List, &prefix, async { Ok(this.inner.list(Some(&prefix))) }).await };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.run(Verb::List, &prefix.cloned().unwrap_or_default(), self.inner.list_with_delimiter(prefix)).await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("an abandoned multipart upload would be billed and never swept")
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Debug for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "faulty {}", self.inner)
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
