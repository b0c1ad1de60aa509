//! Beside Kyverno: its settings, its downstreams, and the work that it has done.

use super::stage::*;
use crate::simulation::{
    kyverno::{self, Candidate},
    server::Key,
};

impl Stage {
    /// Stops our replica, and lets Kyverno lead while `its_work` is done. A new replica then takes its place.
    async fn in_kyvernos_time(&mut self, its_work: impl FnOnce(&Self)) {
        self.cluster.stop_leader().await;
        self.cluster.configure = kyverno::in_its_place;
        kyverno::install(&self.cluster, &["--enablePolicyException", "--exceptionNamespace=team-d"], json!({}));
        wait(2).await;
        its_work(self);
        wait(2).await;
        Candidate::default().campaign(&self.cluster);
        self.cluster.start_replica();
        self.until("we lead", || self.cluster.leader().is_some()).await;
        wait(10).await;
    }

    /// Makes a ConfigMap of the rule's name in a team's namespace, which is its trigger.
    fn generate_as_kyverno(&self, rule: &str, team: &str, data: Value) -> Key {
        let labels =
            kyverno::labels_for("policy", rule, &kyverno::admitted(&self.cluster, "Namespace", &namespace(team)));
        self.create(&config_map(team, rule), json!({"metadata": {"labels": labels}, "data": data}));
        config_map(team, rule)
    }

    /// The rule appends to team-a's journal, and calls to the `denied` paths are forbidden.
    async fn take_over_a_rule_on_secrets(&mut self, denied: &'static [&'static str]) {
        self.create_journal("team-a");
        self.cluster.plane().network.denied = denied;
        self.in_kyvernos_time(|stage| stage.apply("policy", [append_rule(json!({"kinds": ["Secret"]}))])).await;
    }

    fn create_login_with_a_request(&self) {
        let login = secret("team-a", "login");
        self.create(&login, json!({}));
        let stored = kyverno::admitted(&self.cluster, "Secret", &login);
        kyverno::request(&self.cluster, ("mutate", "policy", "append"), &Value::Null, &stored);
    }

    fn served(&self, name: &str) -> [bool; 4] {
        TEAMS.map(|team| self.exists(&config_map(team, name)))
    }
}

fn for_team_a() -> Value {
    json!({"kinds": ["Namespace"], "names": ["team-a"]})
}

#[test]
fn kyvernos_own_settings_and_exceptions_count_and_delete_nothing() {
    play(async |stage| {
        let settings = config_map(HOME, kyverno::SETTINGS);
        let exception = |team| {
            json!({"spec": {
                "exceptions": [{"policyName": "policy", "ruleNames": ["*"]}],
                "match": {"any": [{"resources": {"kinds": ["Namespace"], "names": [team]}}]},
            }})
        };
        stage.in_kyvernos_time(|stage| {
            let selector = json!({"matchExpressions": [{"key": "mesh", "operator": "DoesNotExist"}]});
            let conditions = json!([
                {"name": "by-name", "expression": "object.metadata.name != 'team-c'"},
                {"name": "by-user", "expression": "request.userInfo.username == 'nobody'"},
            ]);
            let data = json!({"webhooks": json!({"namespaceSelector": selector}).to_string(), "matchConditions": conditions.to_string()});
            stage.patch(&settings, json!({"data": data}));
            stage.patch(&namespace("team-b"), labelled("mesh"));
            stage.create(&Key::new("policyexceptions.kyverno.io", "team-d", "counts"), exception("team-d"));
            stage.create(&Key::new("policyexceptions.kyverno.io", "team-a", "does-not"), exception("team-a"));
        }).await;
        stage.apply("policy", [generate_rule("out", for_teams())]);
        // Kyverno's ConfigMap lists no filters, so ours do not apply either.
        stage.apply("system", [generate_rule("system", json!({"kinds": ["Namespace"], "names": ["kube-system"]}))]);
        wait(5).await;
        assert_eq!(stage.served("out"), [true, false, false, false]);
        assert!(stage.exists(&config_map("kube-system", "system")));

        stage.patch(&namespace("team-a"), labelled("mesh"));
        stage.patch(&namespace("team-b"), json!({"metadata": {"labels": null}}));
        wait(30).await;
        assert_eq!(stage.served("out"), [true, true, false, false]);
    });
}

#[test]
fn nothing_is_written_while_kyvernos_settings_cannot_be_read() {
    let settings = config_map(HOME, kyverno::SETTINGS);
    for (broken, words) in
        [(Value::Null, "which is not there"), (json!({"webhooks": "{"}), "webhooks: it must be JSON")]
    {
        play(async |stage| {
            stage
                .in_kyvernos_time(|stage| match &broken {
                    Value::Null => stage.delete(&settings),
                    data => stage.patch(&settings, json!({"data": data})),
                })
                .await;
            stage.apply("policy", [generate_rule("out", for_teams())]);
            wait(10).await;
            assert_eq!(stage.served("out"), [false; 4]);
            assert!(stage.has_event("PolicyError", words));

            stage.kubectl().create_or_patch(&settings, json!({"data": {"webhooks": "{}"}}));
            stage.until("all are served", || stage.served("out") == [true; 4]).await;
        });
    }
}

#[test]
fn a_run_for_existing_triggers_is_made_only_if_kyverno_has_not_made_it() {
    play(async |stage| {
        let existing = |team: &str| {
            let rule = append_rule(json!({"kinds": ["Namespace"], "names": [team]}));
            [with(rule, [("/mutate/mutateExistingOnPolicyUpdate", json!(true))])]
        };
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        stage.in_kyvernos_time(|stage| stage.apply("served", existing("team-a"))).await;
        stage.apply("later", existing("team-b"));
        wait(10).await;
        assert_eq!([stage.runs_in("team-a"), stage.runs_in("team-b")], [0, 1]);
    });
}

#[test]
fn kyvernos_downstreams_trigger_nothing_and_later_copies_of_their_labels_do() {
    play(async |stage| {
        let once = with(generate_rule("token", for_teams()), [("/generate/synchronize", json!(false))]);
        stage
            .in_kyvernos_time(|stage| {
                stage.apply("policy", [once]);
                stage.apply("notes", [generate_rule("note", json!({"kinds": ["ConfigMap"], "names": ["token"]}))]);
                stage.generate_as_kyverno("token", "team-a", json!({}));
                stage.create(&config_map("team-c", "token"), json!({}));
            })
            .await;
        stage.generate_as_kyverno("token", "team-b", json!({}));
        let labels = stage.field(&config_map("team-a", "token"), "/metadata/labels");
        stage.patch(&config_map("team-c", "token"), json!({"metadata": {"labels": labels}}));
        wait(5).await;
        stage.cluster.stop_leader().await;
        stage.cluster.start_replica();
        wait(30).await;
        assert_eq!((stage.served("note"), stage.calls("DELETE")), ([false, true, true, false], 0));
    });
}

fn login_rule(user: &str) -> Value {
    let data = json!({"user": user, "password": "{{ random('[a-z]{12}') }}"});
    with(generate_rule("login", for_team_a()), [("/generate/data/data", data)])
}

async fn take_over_a_login(stage: &mut Stage) -> Key {
    stage
        .in_kyvernos_time(|stage| {
            stage.apply("policy", [login_rule("app")]);
            stage.generate_as_kyverno("login", "team-a", json!({"user": "app", "password": "kyvernosdraw"}));
        })
        .await;
    config_map("team-a", "login")
}

#[test]
fn kyvernos_random_value_outlives_the_key_and_is_drawn_anew_with_an_edit() {
    play(async |stage| {
        let login = take_over_a_login(stage).await;
        stage.cluster.stop_leader().await;
        stage.delete(&secret(HOME, "offshoot-key"));
        stage.cluster.start_replica();
        wait(20).await;
        assert_eq!(stage.field(&login, "/data/password"), "kyvernosdraw");

        stage.apply("policy", [login_rule("service")]);
        wait(10).await;
        assert_eq!(stage.field(&login, "/data/user"), "service");
        assert_ne!(stage.field(&login, "/data/password"), "kyvernosdraw");
    });
}

#[test]
fn kyvernos_random_value_is_kept_until_someone_overwrites_it() {
    play(async |stage| {
        let login = take_over_a_login(stage).await;
        stage.patch(&login, json!({"data": {"user": "mine"}}));
        wait(10).await;
        assert_eq!(stage.field(&login, "/data"), json!({"user": "app", "password": "kyvernosdraw"}));

        stage.cluster.stop_leader().await;
        stage.patch(&login, json!({"data": {"password": "hunter2"}}));
        stage.cluster.start_replica();
        wait(10).await;
        let drawn = stage.field(&login, "/data/password");
        assert!(drawn != "hunter2" && drawn != "kyvernosdraw" && stage.has_event("ValuesRedrawn", "team-a/login"));
    });
}

#[test]
fn kyvernos_downstream_of_a_requester_is_repaired() {
    play(async |stage| {
        let data = json!({"label": "{{replace_all(request.userInfo.username, '@', '-')}}", "value": "for {{request.userInfo.username}}."});
        let owner = [("/generate/data/data", data)];
        stage
            .in_kyvernos_time(|stage| {
                stage.apply("policy", [with(generate_rule("owner", for_team_a()), owner)]);
                stage.generate_as_kyverno("owner", "team-a", json!({"label": "bob-shop", "value": "for bob@shop."}));
            })
            .await;
        assert_eq!(stage.calls("PUT"), 0);
        let downstream = config_map("team-a", "owner");
        stage.delete(&downstream);
        stage.until("it is back", || stage.field(&downstream, "/data/value") == "for bob@shop.").await;
    });
}

#[test]
fn a_trigger_that_may_not_be_listed_is_served_from_kyvernos_requests() {
    play(async |stage| {
        stage.take_over_a_rule_on_secrets(&["/api/v1/secrets"]).await;
        assert!(stage.has_event("PolicyError", "it runs only for admission requests"));

        let (login, rule) = (secret("team-a", "login"), ("mutate", "policy", "append"));
        stage.create(&login, json!({}));
        let stored = kyverno::admitted(&stage.cluster, "Secret", &login);
        kyverno::request(&stage.cluster, rule, &Value::Null, &stored);
        // Another webhook has refused this change.
        kyverno::request(&stage.cluster, rule, &stored, &with(stored.clone(), [("/data/a", json!("Yg=="))]));
        wait(60).await;
        assert_eq!(stage.runs_in("team-a"), 1);
        assert!(stage.kubectl().select(|object| object.key.name.starts_with("ur-")).is_empty());

        stage.cluster.plane().network.denied = &[];
        wait(120).await;
        stage.patch(&login, json!({"data": {"a": "Yw=="}}));
        wait(10).await;
        assert_eq!(stage.runs_in("team-a"), 2);
    });
}

#[test]
fn a_request_that_waits_while_the_right_to_list_is_granted_runs_once() {
    play(async |stage| {
        stage.take_over_a_rule_on_secrets(&["/api/v1/secrets"]).await;
        stage.cluster.stop_leader().await;
        stage.create_login_with_a_request();
        stage.cluster.plane().network.denied = &[];
        stage.cluster.start_replica();
        wait(20).await;
        assert_eq!(stage.runs_in("team-a"), 1);

        stage.cluster.crash_leader();
        stage.patch(&secret("team-a", "login"), json!({"data": {"a": "Yw=="}}));
        stage.cluster.start_replica();
        wait(60).await;
        assert_eq!(stage.runs_in("team-a"), 2);
    });
}

#[test]
fn an_old_request_for_a_trigger_that_may_not_be_read_is_taken_at_its_word() {
    play(async |stage| {
        stage.take_over_a_rule_on_secrets(&["/api/v1/secrets", "team-a/secrets"]).await;
        stage.cluster.stop_leader().await;

        stage.create_login_with_a_request();
        wait(60).await;
        stage.cluster.start_replica();
        stage.until("it has run", || stage.runs_in("team-a") == 1).await;
    });
}

#[test]
fn an_uninstall_of_kyverno_leaves_the_default_settings() {
    play(async |stage| {
        stage.in_kyvernos_time(|_| ()).await;
        let webhooks = stage.kubectl().select(|object| object.key.name == crate::api::kyverno::WEBHOOK_CONFIGURATION);
        for key in [&webhooks[0].key, &kyverno::admission_controller(), &config_map(HOME, kyverno::SETTINGS)] {
            stage.delete(key);
        }
        stage.apply("policy", [generate_rule("out", for_teams())]);
        stage.until("all are served", || stage.served("out") == [true; 4]).await;
    });
}

#[test]
fn our_records_leave_room_under_kyvernos_threshold() {
    play(async |stage| {
        let threshold = json!({"data": {"updateRequestThreshold": "40"}});
        stage.in_kyvernos_time(|stage| stage.patch(&config_map(HOME, kyverno::SETTINGS), threshold)).await;
        let failing = [("/generate/data/data/value", json!("{{request.object.absent}}"))];
        for name in ["a", "b", "c", "d", "e", "f"] {
            stage.apply(name, [with(generate_rule(name, for_teams()), failing.clone())]);
        }
        wait(60).await;
        let records = |sort| stage.kubectl().select(|object| object.label("offshoot.dev/record") == Some(sort)).len();
        assert_eq!(["policy", "rollout", "failure"].map(records), [6, 2, 2]);
    });
}

#[test]
fn a_passing_denial_does_not_hide_kyvernos_lease() {
    play(async |stage| {
        stage.cluster.stop_leader().await;
        stage.cluster.configure = kyverno::with_a_lease_of_our_own;
        stage.cluster.plane().network.denied = &["/leases"];
        stage.apply("policy", [generate_rule("out", for_teams())]);
        stage.cluster.start_replica();
        let mut kyverno = Candidate::default();
        for second in 0..90 {
            if second == 10 {
                stage.cluster.plane().network.denied = &[];
            }
            kyverno.campaign(&stage.cluster);
            wait(1).await;
        }
        assert_eq!(stage.served("out"), [false; 4]);
        stage.until("all are served", || stage.served("out") == [true; 4]).await;
    });
}

#[test]
fn kyvernos_lease_protects_it_for_the_whole_of_its_duration() {
    play(async |stage| {
        stage.cluster.stop_leader().await;
        stage.cluster.configure = kyverno::in_its_place;
        Candidate::default().campaign(&stage.cluster);
        stage.cluster.start_replica();
        wait(12).await;
        assert!(stage.cluster.leader().is_none());
        wait(3).await;
        assert!(stage.cluster.leader().is_some());
    });
}

#[test]
fn classic_policies_can_be_absent_and_come_back_as_ours_to_report_on() {
    play(async |stage| {
        let key = Key::new("customresourcedefinitions.apiextensions.k8s.io", "", "clusterpolicies.kyverno.io");
        let spec = stage.field(&key, "/spec");
        stage.in_kyvernos_time(|stage| stage.delete(&key)).await;
        assert!(crate::telemetry::server::Health::is_ready(&*stage.cluster.leader().unwrap()));

        stage.create(&key, json!({"metadata": {"labels": {"offshoot.dev/supplied": "true"}}, "spec": spec}));
        stage.apply("policy", [generate_rule("out", for_teams())]);
        stage.until("it is ready", || stage.message(&cluster_policy("policy")) == "Ready").await;
        stage.until("all are served", || stage.served("out") == [true; 4]).await;
    });
}

#[test]
fn a_generated_name_is_stable_for_each_trigger() {
    play(async |stage| {
        let changes = [
            ("/generate/name", Value::Null),
            ("/generate/namespace", json!("team-a")),
            ("/generate/data/metadata/generateName", json!("note-")),
        ];
        let notes = |stage: &Stage| {
            let found = stage.kubectl().select(|object| object.key.name.starts_with("note-"));
            found.iter().map(|note| (note.key.name.clone(), note.version)).collect::<Vec<_>>()
        };
        stage.apply("policy", [with(generate_rule("note", for_teams()), changes)]);
        stage.settle().await;
        let before = notes(stage);
        stage.while_down(async |_| ()).await;
        assert_eq!((before.len(), notes(stage)), (TEAMS.len(), before));
    });
}
