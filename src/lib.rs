//! Generates, clones and synchronizes Kubernetes resources from Kyverno policies.

mod api;
mod expr;
