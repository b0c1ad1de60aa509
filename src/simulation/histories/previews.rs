//! Random changes, each planned first and then made: the plan must be what the controller does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    api::{labels::POLICY_NAME, resource::ObjectKey},
    controller::{Action, Inspection, Proposal},
    simulation::{
        chance::{below, one_of},
        scenarios::stage::*,
        server::Object,
    },
};

const CHANGES: usize = 4;
const NAMES: [&str; 3] = ["one", "two", "three"];
const PATIENCE: Duration = Duration::from_secs(60);

/// An object as a file would have it, or `None` for one that is to go.
type Change = BTreeMap<Key, Option<Value>>;
/// What happens to each ConfigMap, and the data that it is left with.
type Effects = BTreeMap<(String, String), (Action, Value)>;

fn rule(name: &str) -> Value {
    let resources = one_of(&[for_teams(), for_label("gold"), for_label("silver")]);
    if below(6) == 0 {
        let patch = with(append_rule(resources), [("/name", json!(name))]);
        return with(patch, [("/mutate/mutateExistingOnPolicyUpdate", json!(below(2) == 0))]);
    }
    let mut rule = generate_rule(name, resources);
    let generate = &mut rule["generate"];
    // It depends on the name, because turning it off means something else to a controller that was down meanwhile.
    (generate["synchronize"], generate["generateExisting"]) = (json!(below(4) > 0), json!(name != "two"));
    generate["orphanDownstreamOnPolicyDelete"] = json!(below(4) == 0);
    match below(3) {
        0 => (generate["data"], generate["clone"]) = (Value::Null, json!({"namespace": "default", "name": "source"})),
        1 => generate["data"]["data"]["value"] = one_of(&["a", "b"]).into(),
        _ => {
            generate["data"]["data"]["value"] = "{{ settings.data.value }}".into();
            rule["context"] = json!([{"name": "settings", "configMap": {"namespace": "default", "name": "source"}}]);
        }
    }
    rule
}

fn edit() -> (Key, Option<Value>) {
    let (key, body) = match below(10) {
        0..=3 => {
            let rules: Value = NAMES.into_iter().skip(below(3)).take(1 + below(2)).map(rule).collect();
            (cluster_policy(one_of(&["first", "second"])), json!({"spec": {"rules": rules}}))
        }
        4 => {
            let object = format!(
                "{{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {{'name': '{}'}}, 'data': {{'value': 'a'}}}}",
                one_of(&NAMES)
            );
            let generate = json!([{"expression": format!("generator.Apply(object.metadata.name, [{object}])")}]);
            (generating_policy(), with(generating(), [("/spec/generate", generate)]))
        }
        5 | 6 => (config_map("default", "source"), json!({"data": {"value": one_of(&["x", "y", "z"])}})),
        7 => {
            let excepted = json!({"any": [{"resources": {"kinds": ["Namespace"], "names": [one_of(&TEAMS)]}}]});
            let spec = json!({"exceptions": [{"policyName": "first", "ruleNames": ["*"]}], "match": excepted});
            (Key::new("policyexceptions.kyverno.io", "default", "exception"), json!({"spec": spec}))
        }
        _ => {
            return (namespace(one_of(&["team-a", "team-b", "team-new"])), Some(labelled(one_of(&["gold", "silver"]))));
        }
    };
    (key, Some(body).filter(|_| below(5) > 0))
}

fn proposal(inspection: &Inspection, key: &Key, body: &Option<Value>) -> Proposal {
    let catalog = inspection.catalog();
    let kind = catalog.resources().find(|kind| kind.qualified_plural() == *key.resource).unwrap();
    let identity = [("/kind", json!(kind.kind)), ("/metadata/name", json!(key.name))];
    let mut object = body.clone().map(|body| with(body, identity));
    if let Some(object) = object.as_mut().filter(|_| kind.namespaced) {
        object["metadata"]["namespace"] = json!(key.namespace);
    }
    Proposal { key: ObjectKey::new(kind, key.namespace.as_str(), key.name.as_str()), object }
}

async fn planned(stage: &Stage, change: &Change) -> Effects {
    let inspection = stage.cluster.inspect().await;
    inspection.settle(PATIENCE, drop).await.unwrap();
    inspection.propose(change.iter().map(|(key, body)| proposal(&inspection, key, body)).collect()).await.unwrap();
    inspection.settle(PATIENCE, drop).await.unwrap();
    let writes = inspection.policies_with_work().into_iter().flat_map(|policy| inspection.outlook(&policy).writes);
    let effect = |action| if action == Action::Patch { Action::Update } else { action };
    writes
        .map(|(key, write)| {
            ((key.namespace.to_string(), key.name.to_string()), (effect(write.action), write.after["data"].clone()))
        })
        .collect()
}

/// In the order that a plan assumes: namespaces first, and policies last.
fn make(stage: &Stage, change: &Change) {
    let mut edits = Vec::from_iter(change);
    edits.sort_by_key(|(key, _)| (&*key.resource != "namespaces", key.resource.contains("policies.")));
    for (key, body) in edits {
        match (body.clone(), stage.kubectl().get(key)) {
            (None, _) => drop(stage.kubectl().delete(key)),
            (Some(body), None) => stage.create(key, body),
            (Some(body), Some(live)) => {
                let mut object =
                    with(live.value.clone(), [("/metadata/resourceVersion", json!(live.version.to_string()))]);
                ["spec", "data"]
                    .into_iter()
                    .filter(|field| !body[field].is_null())
                    .for_each(|field| object[field] = body[field].clone());
                if &*key.resource == "namespaces" {
                    object["metadata"]["labels"] = body["metadata"]["labels"].clone();
                }
                assert_eq!(stage.kubectl().replace(key, &object).code, 200);
            }
        }
    }
}

fn config_maps(stage: &Stage) -> BTreeMap<(String, String), Arc<Object>> {
    let all = stage
        .kubectl()
        .select(|object| &*object.key.resource == "configmaps" && object.key.namespace.starts_with("team-"));
    all.into_iter().map(|object| ((object.key.namespace.clone(), object.key.name.clone()), object)).collect()
}

async fn done(stage: &mut Stage, change: &Change, keeps_running: bool) -> Effects {
    let mut before = config_maps(stage);
    if change.len() == 1 || keeps_running {
        make(stage, change);
        stage.settle().await;
    } else {
        // A running controller could act between two of the edits.
        stage.while_down(async |stage| make(stage, change)).await;
    }
    let mut effects = Effects::new();
    for (place, after) in config_maps(stage) {
        let is_labelled = |object: &Object| object.label(POLICY_NAME).is_some();
        let action = match before.remove(&place) {
            None => Action::Create,
            Some(old) if old.value == after.value => continue,
            Some(old) if is_labelled(&old) && !is_labelled(&after) => Action::Release,
            Some(_) => Action::Update,
        };
        effects.insert(place, (action, after.value["data"].clone()));
    }
    effects.extend(before.into_keys().map(|place| (place, (Action::Delete, Value::Null))));
    effects
}

/// Returns how many writes were compared.
///
/// A plan takes the edits of a change to arrive at one moment. A controller that was down sees them so, but has forgotten
/// some of what a running one knows. Where that matters, the change is made again under a running one.
pub fn run(seed: u64) -> Result<usize, String> {
    let mut while_running = BTreeSet::new();
    loop {
        match compare(seed, &while_running) {
            Err((change, _)) if while_running.insert(change) => {}
            outcome => return outcome.map_err(|(_, report)| report),
        }
    }
}

/// The error has the number of the first change that was not as planned.
fn compare(seed: u64, while_running: &BTreeSet<usize>) -> Result<usize, (usize, String)> {
    let outcome = std::cell::RefCell::new(Ok(0));
    play_seed(seed, async |stage| {
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        stage.create(&config_map("default", "source"), json!({"data": {"value": "x"}}));
        let (mut history, mut compared) = (String::new(), 0);
        for number in 0..CHANGES {
            let change: Change = (0..1 + below(4)).map(|_| edit()).collect();
            change.iter().for_each(|(key, body)| history += &format!("{key}: {}\n", json!(body)));
            let (planned, done) =
                (planned(stage, &change).await, done(stage, &change, while_running.contains(&number)).await);
            if planned != done {
                *outcome.borrow_mut() = Err((number, format!("{history}planned: {planned:?}\n   done: {done:?}")));
                return;
            }
            history += "---\n";
            compared += done.len();
        }
        *outcome.borrow_mut() = Ok(compared);
    });
    outcome.into_inner()
}
