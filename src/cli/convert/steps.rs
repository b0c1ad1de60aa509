//! The steps that hand the objects of the classic policies over to the new ones.

use super::Conversion;
use crate::api::resource::is_namespace_name;

pub fn hand_over(conversions: &[Conversion<'_>], has_exceptions: bool) -> String {
    let mut lines = vec![
        "to hand over without deleting anything, with Offshoot running:".to_owned(),
        "  1. Save the output as converted.yaml, read the warnings, and preview it: offshoot plan -f converted.yaml"
            .into(),
        "  2. Apply it, and wait: kubectl apply -f converted.yaml && offshoot status --wait".into(),
        "  3. Retire the classic rules. Each object then gets one update, which relabels it.".into(),
    ];
    for Conversion { given, rules } in conversions {
        let converted: Vec<&str> =
            rules.iter().filter(|rule| rule.policies.is_ok()).map(|rule| rule.name.as_str()).collect();
        let all = given.document.object["spec"]["rules"].as_array().map_or(0, Vec::len);
        let (key, namespace) = (given.id.key(), &*given.id.namespace);
        // A name that compiles is a label value, so it needs no quoting in a shell.
        let place = if is_namespace_name(namespace) { format!(" -n {namespace}") } else { String::new() };
        match converted.len() {
            0 => {}
            count if count == all => {
                lines.push(format!("       kubectl delete {} {}{place}", key.resource.qualified_plural(), key.name))
            }
            _ => {
                lines.push(format!("       Remove only these rules from {key}, and keep it: {}", converted.join(", ")))
            }
        }
    }
    if has_exceptions {
        lines.push("  4. Delete the classic PolicyExceptions that name no other rule.".into());
    }
    let patches = |conversion: &Conversion<'_>| {
        conversion.given.compiled.iter().flat_map(|it| &it.rules).any(|rule| rule.patches())
    };
    if conversions.iter().any(patches) {
        lines.push(
            "  Between steps 2 and 3 a target is patched by both policies, which repeats a patch that appends.".into(),
        );
    }
    lines.push(
        "  Kyverno's own background controller hands nothing over: there step 3 deletes synchronized objects.".into(),
    );
    lines.join("\n")
}
