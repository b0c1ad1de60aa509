//! The `images` variable: the containers of a Pod, or of a Pod controller's template.

use serde_json::Value;

use super::projection::Projection;
use crate::{
    api::object::{items, put},
    expr::describe_image,
    message::{Draft, draft},
};

const LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
const OF_POD: &[&str] = &["spec"];
const OF_CONTROLLER: &[&str] = &["spec", "template", "spec"];
const OF_CRON_JOB: &[&str] = &["spec", "jobTemplate", "spec", "template", "spec"];

pub fn add_reads(projection: &mut Projection) {
    for pod_spec in [OF_POD, OF_CONTROLLER, OF_CRON_JOB] {
        LISTS.iter().for_each(|list| projection.add(&[pod_spec, &[*list]].concat()));
    }
}

/// `None` for a trigger without containers, or a deleted one.
pub fn of(request: &Value, default_registry: &str) -> Result<Option<Value>, Draft> {
    let pod_spec = match request["kind"]["kind"].as_str().unwrap_or_default() {
        _ if request["operation"] == "DELETE" => return Ok(None),
        "Pod" => OF_POD,
        "DaemonSet" | "Deployment" | "Job" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => OF_CONTROLLER,
        "CronJob" => OF_CRON_JOB,
        _ => return Ok(None),
    };
    let (spec, mut images) = (pod_spec.iter().fold(&request["object"], |value, key| &value[*key]), Value::Null);
    for list in LISTS {
        for (index, container) in items(&spec[list]).iter().enumerate() {
            let (Some(name), Some(reference)) = (container["name"].as_str(), container["image"].as_str()) else {
                continue;
            };
            let pointer = format!("/{}/{list}/{index}/image", pod_spec.join("/"));
            let mut image = describe_image(reference, default_registry).ok_or_else(|| {
                draft!["images: the trigger's ", Draft::words(&pointer), " is not a valid image reference"]
            })?;
            put(&mut image, &["jsonPointer"], pointer.into());
            put(&mut images, &[list, name], image);
        }
    }
    Ok(Some(images).filter(|images| !images.is_null()))
}
