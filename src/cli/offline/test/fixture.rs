//! Reads the files that a test names.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::{
    manifest::Manifest,
    reading::{self, fault},
    values::{UserInfo, Values},
};
use crate::{
    api::resource::split_api_version,
    cli::{
        input::{Document, Files},
        offline::bundle::is_exception,
    },
};

/// A test, and the folder from which its paths start.
#[derive(Clone, Copy)]
pub struct Folder<'t> {
    pub test: &'t Document,
    pub path: &'t Path,
}

/// What a test runs its policies on.
pub struct Fixture {
    pub resources: Vec<Document>,
    /// What is there to be patched or looked up, and triggers nothing. Of two with one name, the later counts.
    pub surroundings: Vec<Document>,
    pub exceptions: Vec<Document>,
    /// For each result.
    pub clone_sources: Vec<Vec<Document>>,
    /// Expected objects whose kind is known in no other way.
    pub samples: Vec<Document>,
    pub values: Values,
    pub user: Option<UserInfo>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ContextSpec {
    resources: Option<Vec<Value>>,
    images: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterSpec {
    resources: Option<Vec<Value>>,
    crds: Option<Vec<String>>,
}

impl Folder<'_> {
    /// The objects in the files and folders that a field lists. An empty name lists nothing.
    pub fn read<'n>(self, field: &str, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<Document>> {
        let (mut documents, mut seen) = (Vec::new(), Vec::new());
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            let message = format!("{name} is a URL, and nothing is fetched: save the file beside the test");
            ensure!(!name.contains("://"), fault(self.test, field, message));
            // The dot keeps a file that is named `-` from being standard input.
            let start = if self.path.as_os_str().is_empty() && name == "-" { Path::new(".") } else { self.path };
            let path = start.join(name);
            if !seen.contains(&path) {
                let read = Files { filenames: vec![path.clone()], recursive: true }.read();
                documents.extend(read.map_err(|cause| fault(self.test, field, format_args!("{cause:#}")))?);
                seen.push(path);
            }
        }
        Ok(documents)
    }

    fn read_one<T: DeserializeOwned>(self, field: &str, name: &String) -> Result<Option<(Document, T)>> {
        if name.is_empty() {
            return Ok(None);
        }
        let Ok([document]) = <[Document; 1]>::try_from(self.read(field, [name])?) else {
            bail!(fault(self.test, field, format_args!("{name} must hold exactly one document")));
        };
        let content = reading::read(&document, &[])?;
        Ok(Some((document, content)))
    }
}

impl Fixture {
    pub fn read(folder: Folder<'_>, manifest: &Manifest) -> Result<Self> {
        let test = folder.test;
        let resources = folder.read("resources", &manifest.resources)?;
        ensure!(!resources.is_empty(), fault(test, "resources", "there is no object to try the policies on: list one"));
        let exceptions = folder.read("exceptions", &manifest.exceptions)?;
        if let Some(other) = exceptions.iter().find(|document| !is_exception(&document.object)) {
            bail!(fault(other, "kind", "it is listed under exceptions, and is no PolicyException: move it"));
        }
        let values = match &manifest.values {
            Some(inline) => inline.clone(),
            None => folder.read_one("variables", &manifest.variables)?.map(|(_, values)| values).unwrap_or_default(),
        };
        let operations = ["", "CREATE", "UPDATE", "DELETE", "CONNECT"];
        ensure!(
            values.global_operation().is_none_or(|given| operations.iter().any(|known| given == known)),
            fault(test, "values", "request.operation must be CREATE, UPDATE, DELETE or CONNECT")
        );
        let sources = manifest.results.iter().enumerate().map(|(index, result)| {
            folder.read(&format!("results[{index}].cloneSourceResource"), [&result.clone_source_resource])
        });
        Ok(Self {
            surroundings: surroundings(folder, manifest)?,
            clone_sources: sources.collect::<Result<_>>()?,
            user: folder.read_one("userinfo", &manifest.userinfo)?.map(|(_, user)| user),
            samples: samples(folder, manifest),
            resources,
            exceptions,
            values,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = &Document> {
        self.resources.iter().chain(&self.surroundings).chain(self.clone_sources.iter().flatten()).chain(&self.samples)
    }
}

/// A group without a dot is no CRD's, so a policy that names one is taken to be mistaken. Tests make up such groups.
fn samples(folder: Folder<'_>, manifest: &Manifest) -> Vec<Document> {
    let is_made_up = |document: &Document| {
        let (group, _) = split_api_version(document.object["apiVersion"].as_str().unwrap_or_default());
        !group.is_empty() && !group.contains('.')
    };
    // A file that cannot be read fails its own result.
    let files = manifest.results.iter().filter_map(|result| folder.read("", result.generated_files()).ok());
    files.flatten().filter(is_made_up).collect()
}

fn surroundings(folder: Folder<'_>, manifest: &Manifest) -> Result<Vec<Document>> {
    let mut objects = Vec::new();
    if let Some((document, WithSpec { spec })) =
        folder.read_one::<WithSpec<ContextSpec>>("context", &manifest.context)?
    {
        let message = "it is not supported, since Offshoot reads no registry: move what needs it to a test of its own";
        ensure!(spec.images.is_none_or(|images| images.is_empty()), fault(&document, "spec.images", message));
        objects.extend(embedded(&document, spec.resources)?);
    }
    for document in folder.read("clusterResources", &manifest.cluster_resources)? {
        let WithSpec::<ClusterSpec> { spec } = reading::read(&document, &[])?;
        objects.extend(Folder { test: &document, ..folder }.read("spec.crds", spec.crds.iter().flatten())?);
        objects.extend(embedded(&document, spec.resources)?);
    }
    objects.extend(folder.read("targetResources", &manifest.target_resources)?);
    Ok(objects)
}

fn embedded(document: &Document, objects: Option<Vec<Value>>) -> Result<Vec<Document>> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.unwrap_or_default()});
    document.list_at("spec.resources", list)
}
