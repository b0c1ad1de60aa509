//! Compiles the annotations by which a policy is rolled out in waves.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        labels::{UNDO_ON_HALT, WAVE_CHECK, WAVE_CHECK_DEADLINE, WAVES},
        object::Object,
    },
    expr::cel::{Dialect, Program, Uses, Variables},
    policy::{
        document::{
            controls::{at, duration, shaping_annotations, switch},
            problem::Problem,
        },
        matching::selector::Selector,
        rule::{
            model::Policy,
            waves::{Wave, WaveCheck, WavePause, WaveSize, Waves},
        },
    },
};

const MAX_WAVES: usize = 20;
const MAX_BYTES: usize = 16 << 10;
const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
const EXAMPLE: &str = "use a YAML list such as [{count: 5, wait: 10m}, {percent: 20, approval: true}]";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WaveSpec {
    namespace_selector: Option<LabelSelector>,
    count: Option<usize>,
    percent: Option<usize>,
    wait: Option<String>,
    #[serde(default)]
    approval: bool,
}

pub fn compile(object: &Value, policy: &Policy) -> Result<Option<Waves>, Problem> {
    let Some(text) = object.annotation(WAVES) else {
        let stray =
            [WAVE_CHECK, WAVE_CHECK_DEADLINE, UNDO_ON_HALT].into_iter().find(|key| object.annotation(key).is_some());
        return stray.map_or(Ok(None), |key| Err(at(key, format!("it needs waves: add {WAVES}, or remove this"))));
    };
    if !object.meta("namespace").is_empty() {
        return Err(at(WAVES, "a namespaced policy has only one namespace to reach: remove it"));
    }
    let check = compile_check(object)?;
    if check.is_some() && !policy.rules.is_empty() && policy.rules.iter().all(|rule| rule.patches()) {
        return Err(at(WAVE_CHECK, "it is for downstreams, and this policy only patches: remove it"));
    }
    let metadata = json!({"name": object.meta("name"), "annotations": shaping_annotations(object)});
    Ok(Some(Waves {
        listed: compile_list(text)?,
        check,
        undoes_on_halt: switch(object, UNDO_ON_HALT)?.unwrap_or(false),
        document: json!({"kind": object["kind"], "metadata": metadata, "spec": object["spec"]}),
    }))
}

fn compile_list(text: &str) -> Result<Vec<Wave>, Problem> {
    if text.len() > MAX_BYTES {
        return Err(at(WAVES, format!("it is longer than {MAX_BYTES} bytes: select namespaces by a label")));
    }
    let entries: Vec<Value> = serde_saphyr::from_str(text).map_err(|_| at(WAVES, EXAMPLE))?;
    if entries.is_empty() || entries.len() > MAX_WAVES {
        return Err(at(WAVES, format!("it needs 1 to {MAX_WAVES} waves: {EXAMPLE}")));
    }
    let numbered = entries.iter().zip(1..);
    numbered
        .map(|(entry, number)| compile_wave(entry).map_err(|why| at(WAVES, format!("wave {number}: {why}"))))
        .collect()
}

fn compile_wave(entry: &Value) -> Result<Wave, String> {
    let spec: WaveSpec = serde_path_to_error::deserialize(entry).map_err(|error| format!("{error}; {EXAMPLE}"))?;
    let selector = spec.namespace_selector.as_ref().map(Selector::compile).transpose();
    let selector = selector.map_err(|problem| problem.under("namespaceSelector").to_string())?;
    // Labels that are written straight under it are dropped as it is read, and it would then select everything.
    if selector.as_ref().is_some_and(Selector::is_empty) {
        return Err("namespaceSelector selects every namespace: give it matchLabels or matchExpressions".into());
    }
    let size = match (spec.count, spec.percent) {
        (None, None) if selector.is_some() => WaveSize::All,
        (None, None) => {
            return Err("give it namespaceSelector, count or percent; a last wave of all the rest is added".into());
        }
        (Some(count @ 1..), None) => WaveSize::Count(count),
        (None, Some(percent @ 1..=100)) => WaveSize::Percent(percent),
        _ => return Err("give either a count of at least 1, or a percent from 1 to 100".into()),
    };
    let pause = match (spec.wait, spec.approval) {
        (None, false) => WavePause::Wait(Duration::ZERO),
        (Some(wait), false) => WavePause::Wait(duration(&wait).map_err(|remedy| format!("wait: {remedy}"))?),
        (None, true) => WavePause::Approval,
        (Some(_), true) => return Err("give either wait or approval".into()),
    };
    Ok(Wave { selector: selector.unwrap_or_default(), size, pause })
}

fn compile_check(object: &Value) -> Result<Option<WaveCheck>, Problem> {
    let deadline = object.annotation(WAVE_CHECK_DEADLINE).map(duration).transpose();
    let deadline = deadline.map_err(|remedy| at(WAVE_CHECK_DEADLINE, remedy))?;
    let Some(text) = object.annotation(WAVE_CHECK) else {
        return deadline
            .map_or(Ok(None), |_| Err(at(WAVE_CHECK_DEADLINE, format!("add {WAVE_CHECK}, or remove this"))));
    };
    let (variables, mut uses) = (Variables::default(), Uses::default());
    let program = Program::compile(text, &variables, Dialect::default()).map_err(|error| at(WAVE_CHECK, error))?;
    program.uses(&variables, &mut uses);
    let reads_more = uses.reads.paths.iter().any(|path| path.first().is_some_and(|root| root != "object"));
    if reads_more || !uses.lookups.is_empty() || uses.calls_http || uses.reads_global_context {
        return Err(at(WAVE_CHECK, "it can read nothing but `object`, which is the downstream"));
    }
    Ok(Some(WaveCheck { program, deadline: deadline.unwrap_or(DEFAULT_DEADLINE) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiled(annotations: Value) -> Result<Waves, String> {
        let object =
            json!({"kind": "ClusterPolicy", "metadata": {"name": "p", "annotations": annotations}, "spec": {}});
        compile(&object, &Policy::default()).map(Option::unwrap).map_err(|problem| problem.to_string())
    }

    #[test]
    fn waves_are_read_from_yaml_as_people_write_it() {
        let block = "- namespaceSelector:\r\n    matchLabels: {env: dev}\r\n  wait: 10m\r\n- percent: 20 # half a day\r\n  approval: true\r\n";
        let flow = r#"[{"namespaceSelector": {"matchLabels": {"env": "dev"}}, "wait": "600s"}, {percent: 20, approval: true}]"#;
        let dev = Selector::parse("env=dev").unwrap();
        let expected = [
            Wave { selector: dev, size: WaveSize::All, pause: WavePause::Wait(Duration::from_secs(600)) },
            Wave { selector: Selector::default(), size: WaveSize::Percent(20), pause: WavePause::Approval },
        ];
        for text in [block, flow] {
            assert_eq!(compiled(json!({WAVES: text})).unwrap().listed, expected);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_remedy() {
        let one = "[{count: 1}]";
        let cases = [
            (json!({WAVES: "10%"}), "use a YAML list"),
            (json!({WAVES: "[]"}), "1 to 20 waves"),
            (json!({WAVES: "[{count: 1}, {wait: 1m}]"}), "wave 2: give it namespaceSelector, count or percent"),
            (json!({WAVES: "[{count: 0}]"}), "at least 1"),
            (json!({WAVES: "[{count: 1, percent: 1}]"}), "either a count"),
            (json!({WAVES: "[{percent: 10%}]"}), "wave 1: percent"),
            (json!({WAVES: "[{count: 1, pause: 1m}]"}), "unknown field `pause`"),
            (json!({WAVES: "[{count: 1, wait: 1d}]"}), "wait: use a duration"),
            (json!({WAVES: "[{count: 1, wait: 1m, approval: true}]"}), "either wait or approval"),
            (json!({WAVES: "[{namespaceSelector: {env: dev}}]"}), "give it matchLabels"),
            (json!({WAVES: one, WAVE_CHECK: "object."}), "wave-check: "),
            (json!({WAVES: one, WAVE_CHECK: "request.name == ''"}), "nothing but `object`"),
            (json!({WAVES: one, WAVE_CHECK: "resource.List('v1', 'pods', 'a').items == []"}), "nothing but `object`"),
            (json!({WAVES: one, WAVE_CHECK_DEADLINE: "1m"}), "add offshoot.dev/wave-check"),
            (json!({UNDO_ON_HALT: "true"}), "it needs waves"),
        ];
        for (annotations, words) in cases {
            let message = compiled(annotations).unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn only_what_decides_the_writes_makes_a_revision() {
        let document = |more: (&str, &str)| compiled(json!({WAVES: "[{count: 1}]", more.0: more.1})).unwrap().document;
        assert_eq!(document((UNDO_ON_HALT, "true")), document(("offshoot.dev/mass-deletion-limit", "0")));
        assert_ne!(document((UNDO_ON_HALT, "true")), document(("offshoot.dev/add-labels", "a=b")));
    }
}
