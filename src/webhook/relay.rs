//! Stores an admission request as UpdateRequests before it is answered, so that a crash cannot lose it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::Knowledge;
use crate::{
    api::{
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    cluster::{Client, Write, backoff},
};

/// While no leader clears them away, requests must not fill etcd.
const MAX_BACKLOG: usize = 5_000;
const COUNT_AFTER_WRITES: usize = 200;
const RECOUNT_AFTER: Duration = Duration::from_secs(5);

pub struct Relay {
    client: Client,
    namespace: String,
    knowledge: Arc<dyn Knowledge>,
    /// Our own requests trigger nothing, or a rule could feed itself for ever.
    own_name: String,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    written_since_count: usize,
    /// When it was last found full.
    full_at: Option<Instant>,
}

impl Relay {
    pub async fn new(client: &Client, namespace: &str, knowledge: Arc<dyn Knowledge>) -> Self {
        let mut failures = 0;
        let own_name = loop {
            match client.own_name().await {
                Ok(name) => break name,
                Err(error) => tracing::error!(%error, "cannot find out which account the controller uses"),
            }
            tokio::time::sleep(backoff::PLUMBING.delay(failures)).await;
            failures += 1;
        };
        Self { client: client.clone(), namespace: namespace.into(), knowledge, own_name, backlog: Mutex::default() }
    }

    pub async fn pass_on(&self, request: &Value, of_tenants: bool) {
        if request["dryRun"] == true || request["userInfo"]["username"] == self.own_name {
            return;
        }
        let key = ObjectKey::new(&well_known::UPDATE_REQUEST, self.namespace.as_str(), "");
        for body in self.knowledge.update_requests(request, of_tenants) {
            let stored = if self.has_room().await {
                self.client.write(Write::Create, &key, &body).await.map(drop).map_err(|error| error.to_string())
            } else {
                Err(format!("{MAX_BACKLOG} UpdateRequests are waiting already"))
            };
            if let Err(why) = stored {
                tracing::error!(policy = body["spec"]["policy"].as_str(), "an admission request is lost: {why}");
                self.client.count_dropped("admission_lost");
            }
        }
    }

    async fn has_room(&self) -> bool {
        {
            let mut backlog = self.backlog.lock();
            backlog.written_since_count += 1;
            match backlog.full_at {
                Some(at) if at.elapsed() < RECOUNT_AFTER => return false,
                None if backlog.written_since_count < COUNT_AFTER_WRITES => return true,
                // Those that come during the count go by the last one.
                _ => *backlog = Backlog { written_since_count: 0, full_at: backlog.full_at.map(|_| Instant::now()) },
            }
        }
        let all = Selection::all(&well_known::UPDATE_REQUEST).within(self.namespace.as_str());
        let is_full = self.client.count(&all).await.is_ok_and(|count| count >= MAX_BACKLOG);
        self.backlog.lock().full_at = is_full.then(Instant::now);
        !is_full
    }
}
