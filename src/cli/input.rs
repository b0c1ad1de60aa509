//! Reads objects from files, folders and standard input, as `kubectl -f` does.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueHint};
use serde_json::Value;

use super::yaml::{self, Lines};
use crate::{
    api::object::{items, put, take},
    policy::Problem,
};

const MAX_FILE_BYTES: u64 = 64 << 20;
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

#[derive(Args)]
pub struct Files {
    /// A file, a folder, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    pub filenames: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

/// One object, which has an `apiVersion` and a `kind`, and where it was written.
#[derive(Debug, Clone)]
pub struct Document {
    pub object: Value,
    pub file: String,
    lines: Lines,
}

impl Files {
    pub fn read(&self) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        for file in self.paths()? {
            documents.extend(read_file(&file)?);
        }
        Ok(documents)
    }

    /// Every file to read, with folders expanded in order of name.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.filenames {
            let before = files.len();
            if path.is_dir() && !is_stdin(path) {
                self.list(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
            } else {
                files.push(path.clone());
            }
            let hint = if self.recursive { "" } else { "; -R reads its folders too" };
            ensure!(files.len() > before, "{} holds no .yaml, .yml or .json file{hint}", path.display());
        }
        Ok(files)
    }

    fn list(&self, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            // A link to a folder is not followed, so there are no cycles.
            if self.recursive && entry.file_type()?.is_dir() {
                self.list(&path, files)?;
            } else if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
                && !path.is_dir()
            {
                files.push(path);
            }
        }
        Ok(())
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn read_file(path: &Path) -> Result<Vec<Document>> {
    let name = if is_stdin(path) { "<stdin>".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut slurp = |source: &mut dyn Read| source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    let read =
        if is_stdin(path) { slurp(&mut io::stdin()) } else { fs::File::open(path).and_then(|mut f| slurp(&mut f)) };
    let size = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "{name} is larger than {} MiB: split it", MAX_FILE_BYTES >> 20);
    // A byte order mark overrides the encoding.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "{name} is not UTF-8 text: save it as UTF-8");
    parse(&name, &text)
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Document>> {
    let values = match json_stream(text) {
        Ok(values) => values,
        Err(as_json) => yaml::parse(text, 1).map_err(|fault| match as_json {
            Some(error) => anyhow!("{file}:{}: not valid JSON: {error}", error.line()),
            None => anyhow!("{file}:{}: {}", fault.line, fault.message),
        })?,
    };
    let mut documents = Vec::new();
    for (object, lines) in values.into_iter().filter(|(value, _)| !value.is_null()) {
        Document { object, file: file.into(), lines }.flatten(&mut documents)?;
    }
    Ok(documents)
}

/// Fails without an error for text that does not start like JSON.
fn json_stream(text: &str) -> Result<Vec<(Value, Lines)>, Option<serde_json::Error>> {
    if !text.trim_start().starts_with('{') {
        return Err(None);
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut values, mut start, mut line) = (Vec::new(), 0, 1);
    while let Some(value) = stream.next().transpose()? {
        let json = text.get(start..stream.byte_offset()).unwrap_or_default();
        let as_yaml = yaml::parse(json, line).ok().and_then(|mut documents| documents.pop());
        values.push((value, as_yaml.map_or(Lines { line, parts: Vec::new() }, |(_, lines)| lines)));
        start = stream.byte_offset();
        line += json.matches('\n').count();
    }
    Ok(values)
}

impl Document {
    /// For an object that no file holds. Messages name `origin` in a file's place.
    pub fn in_memory(origin: &str, object: Value) -> Self {
        Self { object, file: origin.into(), lines: Lines { line: 1, parts: Vec::new() } }
    }

    /// The objects of a `List` whose items are written at a field of this document.
    pub fn list_at(&self, field: &str, list: Value) -> Result<Vec<Self>> {
        let items = self.lines.nearest(field).clone();
        let (lines, mut documents) = (Lines { line: items.line, parts: vec![("items".into(), items)] }, Vec::new());
        Self { object: list, file: self.file.clone(), lines }.flatten(&mut documents)?;
        Ok(documents)
    }

    /// `file:line` of a problem's field, or of the nearest one that is written.
    pub fn locate(&self, problem: &Problem) -> String {
        format!("{}:{}", self.file, self.line(&problem.rule, &problem.field))
    }

    /// `field` is relative to the rule of that name if there is one, and else to the object.
    pub fn line(&self, rule: &str, field: &str) -> usize {
        let index = items(&self.object["spec"]["rules"]).iter().rposition(|listed| listed["name"] == rule);
        match index.filter(|_| !rule.is_empty() && !field.starts_with("spec.")) {
            Some(index) => self.lines.nearest(&format!("spec.rules[{index}].{field}")).line,
            None => self.lines.nearest(field).line,
        }
    }

    fn flatten(mut self, out: &mut Vec<Self>) -> Result<()> {
        let place = format!("{}:{}", self.file, self.lines.line);
        ensure!(self.object.is_object(), "{place}: expected an object with apiVersion and kind, not text or a list");
        let text = |field: &str| match self.object[field].as_str() {
            Some(text) if !text.is_empty() => Ok(text.to_owned()),
            _ => bail!("{place}: the object has no {field}: add it"),
        };
        let (kind, api_version) = (text("kind")?, text("apiVersion")?);
        let Some(item_kind) = kind.strip_suffix("List").filter(|_| kind == "List" || self.object["items"].is_array())
        else {
            out.push(self);
            return Ok(());
        };
        let Some(Value::Array(objects)) = take(&mut self.object, &["items"]) else { return Ok(()) };
        let listed = self.lines.nearest("items");
        for (index, mut object) in objects.into_iter().enumerate() {
            // The API server leaves them out of a typed list's items.
            if object.is_object() && object["kind"].is_null() && object["apiVersion"].is_null() {
                put(&mut object, &["kind"], item_kind.into());
                put(&mut object, &["apiVersion"], api_version.as_str().into());
            }
            let lines = listed.parts.get(index).map_or(listed, |(_, lines)| lines).clone();
            Self { object, file: self.file.clone(), lines }.flatten(out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_gives_its_objects_and_their_lines() {
        let cases: [(&str, &[usize]); 6] = [
            ("---\n# nothing\n---\r\napiVersion: v1\r\nkind: A\r\n---\n---\napiVersion: v1\nkind: A\n", &[5, 9]),
            ("apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1\n  kind: A\n", &[5]),
            ("apiVersion: v1\nkind: AList\nitems:\n- metadata: {}\n", &[4]),
            ("{\"apiVersion\": \"v1\",\n\"kind\": \"A\"}\n{\"apiVersion\": \"v1\",\n\"kind\": \"A\"}", &[2, 4]),
            ("{apiVersion: v1, kind: A}", &[1]),
            ("", &[]),
        ];
        for (text, lines) in cases {
            let documents = parse("f", text).unwrap();
            assert!(documents.iter().all(|document| document.object["kind"] == "A"), "{text}");
            assert_eq!(documents.iter().map(|document| document.line("", "kind")).collect::<Vec<_>>(), lines, "{text}");
        }
    }

    #[test]
    fn a_refusal_names_the_line() {
        let cases = [
            ("\nkind: A", "f:2: the object has no apiVersion"),
            ("- a", "f:1: expected an object"),
            ("a: b\n  c: d", "f:2: not valid YAML"),
            ("{\"a\": [1,\n}", "f:2: not valid JSON"),
        ];
        for (text, start) in cases {
            let message = parse("f", text).unwrap_err().to_string();
            assert!(message.starts_with(start), "{message}");
        }
    }
}
