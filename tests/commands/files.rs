use super::*;

#[test]
fn a_file_gives_the_same_however_it_is_saved() {
    let render = |policy: &[u8]| run("render -f - -r ns.yaml", &[("p", policy), ("ns.yaml", NAMESPACE.as_bytes())]);
    let expected = render(GENERATE.as_bytes());
    expected.says(0, "kind: ConfigMap");
    let marked = format!("\u{feff}---\n---\n{GENERATE}---\n").replace('\n', "\r\n");
    let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [marked.as_bytes(), &wide] {
        assert_eq!(render(saved).stdout, expected.stdout);
    }
    render(b"# caf\xe9").says(1, "error: <stdin> is not UTF-8");
}

#[test]
fn folders_inside_a_folder_need_the_flag() {
    let files = [("d/sub/p.yml", GENERATE.as_bytes()), ("d/notes.txt", b"{")];
    run("check -f d", &files).says(1, "-R reads its folders");
    run("check -R -f d", &files).says(0, "checked: 1");
    run("rbac -f absent.yaml", &[]).says(1, "error: cannot read absent.yaml");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(Command::new(BINARY).args(["completions", "bash"]).stdout(writer).status().unwrap().success());
}
