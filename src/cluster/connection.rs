//! How the controller reaches an API server. The simulation has another way than a kubeconfig.

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::{api_server::ApiServer, task::Task};

pub trait Connection: Clone + Send + 'static {
    /// A client with connections of its own, on the caller's runtime.
    fn open(self) -> kube::Result<kube::Client>;

    /// Runs a task where no other work can starve it.
    fn run_apart(&self, name: &str, task: BoxFuture<'static, ()>) -> std::io::Result<()>;
}

impl Connection for ApiServer {
    fn open(self) -> kube::Result<kube::Client> {
        super::pool::client(&self)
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
