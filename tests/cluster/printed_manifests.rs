//! `offshoot manifests`.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::fixtures::installs::*;
use crate::support::process::output_of;

/// Run away from the checkout, and with no other program in reach.
fn manifests(flags: &[&str]) -> Result<String> {
    output_of(Command::new(env!("CARGO_BIN_EXE_offshoot")).arg("manifests").args(flags).env_clear().current_dir("/"))
}

#[test]
fn each_install_equals_its_kustomization() {
    for (install, folder, _) in INSTALLS {
        // Read by kubectl, so that a string which our own YAML library leaves unquoted cannot pass as a string.
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("printed.yaml"), manifests(&["--install", install]).unwrap()).unwrap();
        fs::write(directory.path().join("kustomization.yaml"), "resources: [printed.yaml]").unwrap();

        assert_equals_kustomization(&kustomize(directory.path().to_str().unwrap()), folder);
    }
}

#[test]
fn the_image_can_be_chosen_and_the_namespace_comes_first() {
    let image = "registry.example.com:5000/offshoot@sha256:0123";

    let printed = manifests(&["--image", image]).unwrap();

    assert_eq!(
        parse_objects(&printed)["Deployment/offshoot"]["spec"]["template"]["spec"]["containers"][0]["image"],
        image
    );
    assert!(printed.starts_with("apiVersion: v1\nkind: Namespace\n"));
    for not_an_image in ["", "two words", "https://registry.example.com/offshoot"] {
        let error = manifests(&["--image", not_an_image]).unwrap_err().to_string();
        assert!(error.contains("use an image reference"), "{error}");
    }
}
