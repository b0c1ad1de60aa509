//! How the controller reaches an API server. The simulation has another way than a kubeconfig.

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::task::Task;

pub trait Connection: Clone + Send + 'static {
    /// A client with connections of its own, on the caller's runtime.
    fn open(self) -> kube::Result<kube::Client>;

    /// Runs a task where no other work can starve it.
    fn run_apart(&self, name: &str, task: BoxFuture<'static, ()>) -> std::io::Result<()>;
}

impl Connection for kube::Config {
    fn open(mut self) -> kube::Result<kube::Client> {
        let agent = concat!("offshoot/", env!("CARGO_PKG_VERSION"));
        self.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        if self.proxy_url.is_none() {
            return super::pool::client(&self);
        }
        // kube's own retries would pass beneath the rate limit and the count.
        self.default_retry = false;
        kube::Client::try_from(self)
    }

    fn run_apart(&self, name: &str, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(task)).map(drop)
    }
}

/// Starts a task where no other work can starve it. `prepare` runs there too, because sockets belong to the runtime
/// that opens them.
pub async fn start_apart<C: Connection, F: Future<Output = ()> + Send + 'static>(
    connection: C,
    name: &str,
    prepare: impl FnOnce(C) -> anyhow::Result<F> + Send + 'static,
) -> anyhow::Result<Task> {
    let ((has_started, started), its_own) = (oneshot::channel(), connection.clone());
    let host = async move {
        let _ = has_started.send(prepare(its_own).map(Task::spawn));
        std::future::pending().await
    };
    connection.run_apart(name, Box::pin(host))?;
    started.await?
}
