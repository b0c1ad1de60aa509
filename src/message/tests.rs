use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::api::resource::{ObjectKey, well_known};

fn after_a_secret() -> Secrecy {
    let policy = json!({"generate": {"name": "pull-{{ request.name }}", "data": {"ports": [{"port": 80}]}}});
    Secrecy::except(Arc::new(Vocabulary::of(&policy)), Vocabulary::of(&json!("team-a")))
}

#[test]
fn after_a_secret_only_known_words_are_quoted() {
    let key = |name: &str| ObjectKey::new(&well_known::SECRET, "team-a", name);
    let cases = [
        (draft!["no ", &key("pull-team-a")], "no Secret team-a/pull-team-a"),
        (draft!["no ", &key("pull-hunter2")], "no Secret team-a/(hidden)"),
        (draft![String::from("pull!#%"), " ", String::from("---")], "(hidden) (hidden)"),
        (Draft::path("spec.ports[0].port"), "spec.ports[0].port"),
        (Draft::path("data[hunter2.port].name"), "data[(hidden)]"),
        (Draft::path("/metadata/labels/123456"), "/metadata/labels/(hidden)"),
        (Draft::foreign("hunter2 is invalid", draft![Draft::path("data"), " is invalid"]), "data is invalid"),
    ];
    for (draft, expected) in cases {
        assert_eq!(after_a_secret().clear(draft.clone()).to_string(), expected);
        assert_eq!(Secrecy::NONE.clear(draft.clone()).to_string(), draft.in_full());
    }
}

#[test]
fn a_tenant_sees_only_the_names_in_its_namespace() {
    let [own, other] = ["team-a", "team-b"].map(|team| ObjectKey::new(&well_known::CONFIG_MAP, team, "settings"));
    let cleared = Secrecy::NONE.clear(draft![&other, ", ", String::from("data"), ", ", Draft::path("data.team-b")]);
    let message = Secrecy::NONE.clear(draft![&own, ", ", cleared, ", ", Draft::foreign("team-b", "refused")]);
    assert_eq!(
        message.for_tenant("team-a").to_string(),
        "ConfigMap team-a/settings, ConfigMap (hidden)/(hidden), (hidden), data.(hidden), refused"
    );
}
