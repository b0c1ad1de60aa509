//! One UpdateRequest, and how far we have come with it.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    ambient,
    api::{
        health::Health,
        identity::{Uid, Version},
        labels,
        object::put,
        policy::Operation,
        raw::Raw,
        resource::{Text, well_known},
        update_request::{UpdateRequestSpec, UpdateRequestStatus},
    },
    controller::queue::Alarm,
    plan::{BrakeAnswer, ItemId},
    policy::{Admission, Family, PolicyId},
};

#[derive(Clone)]
pub struct UpdateRequest {
    pub uid: Uid,
    pub version: Version,
    /// Which sort of our records it is. `None` if someone else made it.
    pub record: Option<Text>,
    pub spec: Arc<UpdateRequestSpec>,
    pub status: UpdateRequestStatus,
    pub created: i64,
    pub brake_answer: BrakeAnswer,
    /// Only from our webhook: a fingerprint of what the admission request would make of its object.
    pub effect: Option<String>,
    /// Only on a policy's record: its health, and its UID.
    pub health: Option<Arc<(String, Health)>>,
    pub progress: Progress,
    /// When we first saw it, and how old it was then.
    first_seen: (Instant, Duration),
}

#[derive(Clone)]
pub enum Progress {
    New,
    /// It is for a subresource or a kind that may not be listed, and only a read of the object shows whether it took effect.
    ReadingParent {
        parent: LastRead,
        reads: u32,
        next_read: Instant,
    },
    /// These items were started for it.
    Started(Vec<ItemId>),
}

#[derive(Clone)]
pub enum LastRead {
    /// Null if there is no such object.
    Answered(Value),
    Denied,
    Failed,
}

impl UpdateRequest {
    pub fn read(raw: &Raw) -> Self {
        let mut object = raw.parse(&well_known::UPDATE_REQUEST).unwrap_or_default();
        let mut part = |field: &str| object.get_mut(field).map(Value::take).unwrap_or_default();
        // Creation times are rounded down to the second.
        let seconds_old = (ambient::now().as_second() - raw.created() - 1).try_into().unwrap_or_default();
        let is_from_webhook = raw.label(labels::ADMISSION) == Some(labels::ADMISSION_FORMAT);
        let is_on = |switch| raw.annotation(switch) == Some("true");
        Self {
            uid: raw.uid().into(),
            version: raw.version(),
            record: raw.label(labels::RECORD).map(Text::from),
            spec: Arc::new(serde_json::from_value(part("spec")).unwrap_or_default()),
            status: serde_json::from_value(part("status")).unwrap_or_default(),
            created: raw.created(),
            brake_answer: BrakeAnswer { is_held: is_on(labels::HOLD), is_approved: is_on(labels::APPROVE) },
            effect: if is_from_webhook { raw.annotation(labels::EFFECT).map(str::to_owned) } else { None },
            health: raw.annotation(labels::HEALTH).and_then(Health::of_annotation).map(Arc::new),
            progress: Progress::New,
            first_seen: (Instant::now(), Duration::from_secs(seconds_old)),
        }
    }

    /// For a later state of the same object. It keeps its age, and the work that was started for it.
    pub fn following(self, earlier: &Self) -> Self {
        let progress = if earlier.is_started() { earlier.progress.clone() } else { Progress::New };
        Self { progress, first_seen: earlier.first_seen, ..self }
    }

    pub fn is_older_than(&self, age: Duration, alarm: &mut Alarm) -> bool {
        let (seen, age_then) = self.first_seen;
        alarm.has_come(seen + age.saturating_sub(age_then))
    }

    pub fn family(&self) -> Option<Family> {
        Family::of_request(&self.spec.request_type)
    }

    pub fn policy(&self) -> PolicyId {
        PolicyId::from_reference(self.family().unwrap_or_default(), &self.spec.policy)
    }

    pub fn is_record(&self, sort: &str) -> bool {
        self.record.as_deref() == Some(sort)
    }

    pub fn is_from_webhook(&self) -> bool {
        self.effect.is_some()
    }

    /// Kyverno writes this field even when it is empty.
    pub fn is_from_kyverno(&self) -> bool {
        self.spec.context.0.get("userInfo").is_some()
    }

    pub fn is_started(&self) -> bool {
        matches!(self.progress, Progress::Started(_))
    }

    /// Whether it is the only copy of work that happens once.
    pub fn holds_unstarted_work(&self) -> bool {
        !self.is_started() && self.admission_request().is_some()
    }

    pub fn admission_request(&self) -> Option<&Value> {
        Some(&self.spec.context.0["admissionRequestInfo"]["admissionRequest"])
            .filter(|request| request["operation"].is_string())
    }

    pub fn operation(&self) -> Option<Operation> {
        serde_json::from_value(self.admission_request()?["operation"].clone()).ok()
    }

    /// The object that the admission request is about.
    pub fn subject(&self) -> &Value {
        let field = if self.operation() == Some(Operation::Delete) { "oldObject" } else { "object" };
        self.admission_request().map_or(&Value::Null, |request| &request[field])
    }

    /// Kyverno keeps the requester beside the request, and our webhook inside it.
    pub fn admission(&self) -> Option<Admission> {
        let (mut admission, requester) =
            (Admission::read(self.admission_request()?)?, &self.spec.context.0["userInfo"]);
        for field in ["roles", "clusterRoles", "userInfo"] {
            if admission.request[field].is_null() && !requester[field].is_null() {
                put(&mut admission.request, &[field], requester[field].clone());
            }
        }
        Some(admission)
    }
}
