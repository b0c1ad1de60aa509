//! `examples/recipes`, checked as a user's CI would check them.

use super::*;

const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/recipes");

fn offshoot(arguments: &[&str]) -> String {
    let output = Command::new(BINARY).args(arguments).current_dir(RECIPES).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stderr.is_empty(), "{arguments:?}: {stdout}{stderr}");
    stdout.into()
}

#[test]
fn every_recipe_passes_its_tests_and_a_strict_check_in_both_languages() {
    let names: Vec<_> =
        fs::read_dir(RECIPES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    let summary = format!("Tests:   {} passed, 0 failed, 0 skipped", 2 * names.len());
    assert!(offshoot(&["test", "."]).contains(&summary));

    let index = fs::read_to_string(format!("{RECIPES}/../README.md")).unwrap();
    for name in names {
        offshoot(&["check", "--strict", "-f", &format!("{name}/classic.yaml"), "-f", &format!("{name}/cel.yaml")]);
        assert!(index.contains(&format!("(recipes/{name})")), "examples/README.md does not list {name}");
    }
}
