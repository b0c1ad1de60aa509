//! Policies compiled to one rule model: validation, matching and evaluation. No I/O.
//!
//! [`compile`] turns a policy into [`Rule`]s, [`bind`] resolves their kinds against a [`Catalog`], and
//! [`evaluate`] says which objects a rule wants for one trigger. For a rule that patches, [`find_targets`] finds the targets
//! and [`patch()`] says what each becomes.
//!
//! Imports point down this list, and `tests/layout.rs` keeps them free of cycles:
//!
//! | Folder | Answers |
//! |---|---|
//! | `review` | What does it do that was hardly meant? |
//! | `binding` | Which kinds, watches and rights does a rule need? |
//! | `evaluation` | What does it want for this trigger? |
//! | `compile` | Is this policy valid, and what are its rules? |
//! | `rule` | What is a compiled rule made of? |
//! | `context` | What do its expressions see? |
//! | `matching` | Which triggers is it for? |
//! | `access` | What may it reach, and how does it ask? |
//! | `document` | Which policy is it, and where is its problem? |

mod access;
mod binding;
mod compile;
mod context;
mod document;
mod evaluation;
mod matching;
mod review;
mod rule;
#[cfg(test)]
pub mod tests;

pub use access::{
    answers::{Answer, Answers, Question},
    catalog::{Catalog, KindPattern},
    lookup::{Call, LookupMemory, Lookups, Read, Service, Unavailable, resolve_url},
    scope::{Access, Scope, Tenancy},
};
pub use binding::{
    bind::{Binding, bind},
    mentions::{Mention, bound_roles, mentioned_kinds},
    rights::{Need, Purpose, Rights, rights},
};
pub use compile::{compile, count_rules};
pub use context::variables::{Entropy, Environment};
pub use document::{
    account::Account,
    brake::{BrakeSettings, DeletionLimit},
    clean_up::{CleanUp, clean_up_settings},
    controls::{MapShaping, compiled_annotations, is_of_gitops_tool},
    id::{Family, PolicyId, RuleId},
    problem::{Problem, parse_spec},
};
pub use evaluation::{
    cel::passes_check,
    evaluate::{Evaluation, Request, Wanted, evaluate},
    explain::explain,
    extent::{Extent, extents},
    ordinary::{admit, compile_at_admission},
    patching::{Patched, Subject, TargetSearch, find_targets, patch},
    target_selector::TargetSelector,
};
pub use matching::{
    admission::Admission,
    cause::{Cause, Operations},
    exception::Exception,
    matcher::{Candidate, Matcher},
    projection::Projection,
    selector::Selector,
    settings::Settings,
};
pub use review::{
    bodies::{Body, bodies},
    filters::{filtered_kinds, filtered_namespaces},
    patches::{patch_traps, removal_traps},
    placeholders::{field_naming, field_selecting, placeholder_traps, trigger_kinds},
};
#[cfg(test)]
pub use rule::waves::WaveSize;
pub use rule::{
    model::{Policy, Rule},
    waves::{Wave, WaveCheck, WavePause, Waves},
};
