//! The variables that every classic rule has: `request` and the requester's ServiceAccount.

use crate::{
    api::{policy::Operation, resource::Resource},
    convert::{
        cel::Cel,
        term::{Absence, Term, WhenAbsent},
        translator::{Outcome, Translator},
        types::Type,
    },
};

/// `object` or `oldObject`. In a MutatingPolicy those may be the target, so the trigger is read from the request.
fn root(translator: &Translator<'_>, name: &str) -> Cel {
    let is_plain =
        translator.generates() && !translator.triggers.have_own_bodies() && !translator.triggers.kinds.is_empty();
    Cel::atom(if is_plain { name.into() } else { format!("request.{name}") })
}

/// What `request.object` is to a classic rule.
pub fn trigger(translator: &mut Translator<'_>) -> Term {
    let triggers = translator.triggers;
    let only_deletes = triggers.run_only_on(Operation::Delete);
    if triggers.any_runs_on(Operation::Delete) && !only_deletes {
        translator.warn(
            "on a DELETE, Kyverno leaves a CEL policy's object empty, though Offshoot does not: \
             to run it on Kyverno, give DELETE a rule of its own",
        );
    }
    Term::never_empty(root(translator, if only_deletes { "oldObject" } else { "object" }), triggers.object_type())
}

fn old_trigger(translator: &Translator<'_>) -> Term {
    let (value, triggers) = (root(translator, "oldObject"), translator.triggers);
    let term = Term::never_empty(value.clone(), triggers.object_type());
    if triggers.run_only_on(Operation::Delete) {
        return term;
    }
    // It is null for a new trigger, and for one that changed while the controller was down.
    let optional = Cel::call("optional.ofNonZeroValue", [&value]);
    Term { absence: Some(Absence::of(optional, WhenAbsent::IsNull)), ..term }
}

/// Kyverno leaves the field out where it is empty.
pub fn namespace(translator: &Translator<'_>) -> Cel {
    let is_there = !translator.namespace.is_empty() || translator.triggers.are_all(|kind| kind.namespaced);
    Cel::atom(if is_there { "request.namespace" } else { "request.?namespace.orValue('')" })
}

/// A field of `request`.
pub fn field(translator: &mut Translator<'_>, field: &str) -> Outcome<Term> {
    let value = Cel::atom("request").field(field);
    let names = |last| Type::record([("group", Type::Name), ("version", Type::Name), (last, Type::Name)]);
    Ok(match field {
        "object" => trigger(translator),
        "oldObject" => old_trigger(translator),
        "operation" => Term::never_empty(value, Type::Name),
        "namespace"
            if translator.triggers.are_all(Resource::is_namespace) && !translator.triggers.have_own_bodies() =>
        {
            Term::never_empty(trigger(translator).value.field("metadata").field("name"), Type::Name)
        }
        "namespace" => Term::new(namespace(translator), Type::Name),
        "name" | "subResource" | "uid" | "requestSubResource" => Term::new(value, Type::Name),
        "kind" | "requestKind" => Term::never_empty(value, names("kind")),
        "resource" | "requestResource" => Term::never_empty(value, names("resource")),
        "dryRun" => Term::new(value, Type::Bool),
        "options" => Term::new(value, Type::Any),
        "userInfo" => Term::new(value, Type::record([("username", Type::Text), ("groups", Type::list(Type::Text))])),
        "roles" | "clusterRoles" => {
            let message = format!("a CEL policy has no request.{field}: test request.userInfo.groups instead");
            return Err(translator.refusal(message));
        }
        _ => return Err(translator.refusal(format!("a request has no field {field:?}: correct it"))),
    })
}

/// A name that no context entry has.
pub fn given(translator: &Translator<'_>, name: &str) -> Outcome<Term> {
    let username = Cel::atom("request.userInfo.username");
    let part_of_account = |index: u8| {
        let is_account = username.method("startsWith", [&Cel::string("system:serviceaccount:")]);
        let part = username.method("split", [&Cel::string(":")]).index(&Cel::number(index));
        Ok(Term::new(is_account.choose(&part, &Cel::string("")), Type::Name))
    };
    match name {
        "serviceAccountNamespace" => part_of_account(2),
        "serviceAccountName" => part_of_account(3),
        "images" => Err(translator.refusal(
            "a CEL policy has no images: read the container's image from request.object, and take it apart with image() \
             in the new policy",
        )),
        "request" => Err(translator.refusal("the two languages' requests have different fields: name the one that is needed, and after ! put it in parentheses")),
        _ => Err(translator.refusal(format!("no variable {name:?} is defined here: define it under context"))),
    }
}
