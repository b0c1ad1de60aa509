//! Generates, clones and synchronizes Kubernetes resources from Kyverno policies.

mod expr;
