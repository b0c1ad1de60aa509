//! The controller's API calls, as the API server's audit log recorded them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::kinds::Address;
use super::{CONTROLLER_USER, OWN_NAMESPACE};

/// Longer than the controller holds back its bookkeeping.
pub const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Records the controller's calls, except the watches and Leases that a silent controller still needs.
pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "verbs": ["watch"]},
            {"level": "None", "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
            {"level": "Metadata", "users": [CONTROLLER_USER]},
        ],
    })
}

#[derive(Clone)]
pub struct Call {
    pub verb: String,
    pub resource: String,
    pub subresource: String,
    /// For a call on a Namespace, its name.
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
}

impl Call {
    fn from_record(record: &Value) -> Self {
        let text = |pointer| record.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        Self {
            verb: text("/verb"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            uri: text("/requestURI"),
            code: record["responseStatus"]["code"].as_u64().unwrap_or_default(),
        }
    }

    fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list")
    }

    fn is_bookkeeping(&self) -> bool {
        let is_policy_status = self.resource.ends_with("policies") && self.subresource == "status";
        is_policy_status || self.resource == "events" || self.namespace == OWN_NAMESPACE
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} [{}] -> {}", self.verb, self.uri, self.name, self.code)
    }
}

/// Calls in the order of their answers, with filters that chain.
#[derive(Debug)]
pub struct Calls(pub Vec<Call>);

impl Calls {
    pub fn matching(&self, keep: impl Fn(&Call) -> bool) -> Self {
        Self(self.0.iter().filter(|call| keep(call)).cloned().collect())
    }

    pub fn writes(&self) -> Self {
        self.matching(Call::is_write)
    }

    /// Writes other than to the controller's own namespace, policy status and Events.
    pub fn downstream_writes(&self) -> Self {
        self.matching(|call| call.is_write() && !call.is_bookkeeping())
    }

    pub fn downstream_deletes(&self) -> Self {
        self.downstream_writes().matching(|call| call.verb.starts_with("delete"))
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        self.matching(|call| call.namespace == namespace)
    }

    pub fn on(&self, object: &Address) -> Self {
        self.matching(|call| {
            let is_in_scope = object.namespace.is_empty() || call.namespace == object.namespace;
            is_in_scope && call.resource == object.kind.plural && call.name == object.name
        })
    }

    pub fn verbs(&self) -> Vec<&str> {
        self.0.iter().map(|call| call.verb.as_str()).collect()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[track_caller]
    pub fn assert_none(&self) {
        assert!(self.0.is_empty(), "the controller should not have made these calls: {:#?}", self.0);
    }
}

/// A position in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark(usize);

pub struct Audit(Mutex<Reader>);

impl Audit {
    pub fn open(log: &Path) -> Result<Self> {
        Ok(Self(Mutex::new(Reader { log: File::open(log)?, unfinished_line: Vec::new(), calls: Vec::new() })))
    }

    pub fn mark(&self) -> Mark {
        Mark(self.0.lock().calls().len())
    }

    pub fn since(&self, mark: Mark) -> Calls {
        Calls(self.0.lock().calls()[mark.0..].to_vec())
    }

    pub fn all(&self) -> Calls {
        self.since(Mark::default())
    }
}

struct Reader {
    log: File,
    unfinished_line: Vec<u8>,
    calls: Vec<Call>,
}

impl Reader {
    fn calls(&mut self) -> &[Call] {
        self.log.read_to_end(&mut self.unfinished_line).expect("the audit log is readable");
        let finished = self.unfinished_line.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for record in serde_json::Deserializer::from_slice(&self.unfinished_line[..finished]).into_iter() {
            self.calls.push(Call::from_record(&record.expect("the audit log holds JSON")));
        }
        self.unfinished_line.drain(..finished);
        &self.calls
    }
}
