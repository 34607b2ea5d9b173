//! Passes the step's variables to the hooks on an instance, as a deployment on a laptop does.
//!
//! CodeDeploy cannot pass variables. So each hook is pointed at a small wrapper that exports them and then runs the
//! hook's own script. The appspec is rewritten to use the wrappers while installing exactly the same files. The same
//! rewrite preserves [`links`] to folders.

mod links;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};
use towpath_core::plan::EnvValue;
use towpath_core::shell::word;
use towpath_core::spec::appspec::{self, Mapping, Os, Server};
use towpath_core::task::{Artifact, Fault, Task};
use towpath_core::{file_name, limits};
use towpath_engine::archive::{ArchiveError, Entry, Kind, LayeredArchive, Writer};

use self::links::Link;
use super::Group;
use crate::input::bad_input;
use towpath_forge::http::scratch_file;

const APPSPEC: &str = appspec::FILE_NAMES[0];
/// The folder of the wrappers. Each is stored under the path of the script that it wraps.
const WRAPPERS: &str = ".towpath-hooks/run";
/// The folder for entries of the bundle's root that must be installed but cannot be named where they are.
const SET_ASIDE: &str = ".towpath-hooks/root";
const OWN_PREFIX: &str = "TOWPATH_";

type Variables = BTreeMap<String, String>;

/// Returns the rewritten bundle, or `None` if the step's input can be deployed unchanged. `tree` is the appspec that
/// `server` was parsed from.
pub async fn bundle(group: &Group<'_>, server: Server, tree: Value) -> Result<Option<Artifact>, Fault> {
    let (services, task) = (group.services, group.task);
    // A plan made by an earlier release is deployed as that release would have deployed it.
    if task.tolerates_mistakes {
        return Ok(None);
    }
    let variables = variables_of(task, &server)?;
    let (zip, root) = (scratch_file()?, group.settings.root.clone().unwrap_or_default());
    let written = services.with_inputs(task, move |archive| {
        let archive = archive.enter(&root)?;
        let Some(location) = appspec::locate(archive.entries().map(|entry| entry.name.as_str())) else {
            return Ok(Ok(None));
        };
        if location.file != APPSPEC {
            let path = Path::new(&root).join(location.path());
            return Ok(Err(appspec::misnamed(&location.file).in_file(path.display())));
        }
        let mut archive = archive.enter(&location.root)?;
        let variables = mentioned_variables(&mut archive, &server, variables);
        let links = if server.os == Os::Linux { links::installed(&archive, &server) } else { Vec::new() };
        if variables.is_empty() && links.is_empty() {
            return Ok(Ok(None));
        }
        write(&mut archive, &server, tree, &variables, &links, &zip).map(|()| Ok(Some(zip)))
    });
    let Some(zip) = written.await?.map_err(bad_input)? else { return Ok(None) };
    let key = task.blob_key("bundle.zip");
    services.blobs.put_file(&key, &zip).await?;
    Ok(Some(Artifact { key }))
}

/// Returns all the variables that the hooks may receive, and refuses any that holds a secret.
fn variables_of(task: &Task, server: &Server) -> Result<Variables, Fault> {
    if server.hooks.values().all(Vec::is_empty) {
        return Ok(Variables::new());
    }
    if server.os == Os::Windows {
        let refusal = |name| bad_input(format!("hooks on Windows cannot be given {name}; remove the step's `env`"));
        return task.env.keys().next().map_or(Ok(Variables::new()), |name| Err(refusal(name)));
    }
    let mut variables = Variables::new();
    for (name, value) in task.variables() {
        let is_plain = task.secrets.is_empty() || !task.sealed.env.contains_key(&name);
        match value {
            EnvValue::Text(text) if is_plain => variables.insert(name, text),
            _ => {
                let cause = format!("{name} holds a parameter or a secret, and hooks get variables from a kept bundle");
                return Err(bad_input(format!("{cause}; have the hook fetch it with the instance's own role")));
            }
        };
    }
    Ok(variables)
}

/// Drops each of towpath's own variables unless a hook's script, or a file next to one, mentions it. Their values
/// differ from run to run and bundles never expire, so including them would store a new bundle for every run.
fn mentioned_variables(archive: &mut LayeredArchive, server: &Server, mut variables: Variables) -> Variables {
    let folder = |path: &str| path.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned();
    let scripts: Vec<String> = server.hooks.values().flatten().map(|script| script.location.clone()).collect();
    let folders: BTreeSet<String> = scripts.iter().map(|script| folder(script)).collect();
    let beside = archive.entries().filter(|entry| folders.contains(&folder(&entry.name)));
    let files: BTreeSet<String> = beside.map(|entry| entry.name.clone()).chain(scripts).collect();
    let mut unmentioned: BTreeSet<String> =
        variables.keys().filter(|name| name.starts_with(OWN_PREFIX)).cloned().collect();
    for content in files.iter().filter_map(|file| archive.read(file, limits::FILE_BYTES).ok().flatten()) {
        let text = String::from_utf8_lossy(&content);
        unmentioned.retain(|name| !text.contains(name.as_str()));
    }
    variables.retain(|name, _| !unmentioned.contains(name));
    variables
}

fn write(
    archive: &mut LayeredArchive,
    server: &Server,
    mut tree: Value,
    variables: &Variables,
    links: &[Link],
    zip: &Path,
) -> Result<(), ArchiveError> {
    let mut writer = Writer::create(zip)?;
    // The agent makes a hook's script executable, but that script is now the wrapper. The wrapper can do the same only
    // as root, so scripts with `runas` are made executable here.
    let as_users = server.hooks.values().flatten().filter(|script| script.runas.is_some());
    let as_users = as_users.filter_map(|script| archive.get(&script.location));
    let plain = as_users.filter(|file| file.kind == Kind::File && file.mode & 0o111 != 0o111);
    let plain: BTreeMap<String, u32> = plain.map(|file| (file.name.clone(), file.mode)).collect();
    archive.add_to(&mut writer, |entry| entry.name != APPSPEC && !plain.contains_key(&entry.name))?;
    for (name, mode) in &plain {
        writer.bytes(name, mode | 0o111, &archive.read(name, limits::ARTIFACT_BYTES as usize)?.unwrap_or_default())?;
    }
    let top: Vec<Entry> = archive.entries().filter(|entry| !entry.name.contains('/')).cloned().collect();
    writer.folder(SET_ASIDE, 0o755)?;
    for entry in top.iter().filter(|entry| is_set_aside(entry)) {
        let name = format!("{SET_ASIDE}/{}", entry.name);
        match &entry.kind {
            Kind::Link { target } if entry.name != APPSPEC => writer.link(&name, target)?,
            _ => {
                let mode = archive.get(APPSPEC).map_or(entry.mode, |file| file.mode);
                writer.bytes(&name, mode, &archive.read(APPSPEC, limits::FILE_BYTES)?.unwrap_or_default())?;
            }
        }
    }
    let mappings = server.files.iter().map(|mapping| expand_mapping(mapping, &top)).collect::<Result<Vec<_>, _>>()?;
    tree["files"] = mappings.concat().into();
    let mut wrapped = BTreeSet::new();
    for (hook, scripts) in server.hooks.iter().filter(|_| !variables.is_empty()) {
        for (index, script) in scripts.iter().enumerate() {
            let name = format!("{WRAPPERS}/{}", script.location);
            if wrapped.insert(&script.location) {
                writer.bytes(&name, 0o755, wrapper(&script.location, variables).as_bytes())?;
            }
            tree["hooks"][*hook][index]["location"] = name.into();
        }
    }
    links::keep(links, &mut writer, &mut tree)?;
    // The agent requires the version as a number, however the file wrote it.
    tree["version"] = json!(0.0);
    writer.bytes(APPSPEC, 0o644, format!("{tree:#}\n").as_bytes())?;
    writer.finish()
}

/// Whether a root entry is installed from `SET_ASIDE`. The new appspec overwrites the original, and the agent would
/// install a link's target if the link were named as a `source`.
fn is_set_aside(entry: &Entry) -> bool {
    entry.name == APPSPEC || matches!(entry.kind, Kind::Link { .. })
}

/// Expands a mapping of the whole bundle into one for each entry at its root, so that towpath's own files are not
/// installed.
fn expand_mapping(Mapping { source, destination }: &Mapping, top: &[Entry]) -> Result<Vec<Value>, ArchiveError> {
    let item = |source: &str, destination: &str| json!({"source": source, "destination": destination});
    match source.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>()[..] {
        [] => {}
        [APPSPEC] => return Ok(vec![item(&format!("{SET_ASIDE}/{APPSPEC}"), destination)]),
        _ => return Ok(vec![item(source, destination)]),
    }
    let mut items = vec![item(SET_ASIDE, destination)];
    for entry in top.iter().filter(|entry| !is_set_aside(entry)) {
        let name = file_name::to_unicode(&entry.name).ok_or_else(|| ArchiveError::BadEntry {
            name: file_name::quote(&entry.name),
            cause: "the appspec that gives hooks their variables must name it, and its name is not UTF-8".to_owned(),
        })?;
        let inside = format!("{}/{name}", destination.trim_end_matches('/'));
        items.push(item(&name, if entry.kind == Kind::Folder { &inside } else { destination }));
    }
    Ok(items)
}

fn wrapper(location: &str, variables: &Variables) -> String {
    let exports: String = variables.iter().map(|(name, value)| format!("export {name}={}\n", word(value))).collect();
    // A script may locate its files from `$0`, so it is run by the path that the agent would have used.
    let script = format!("towpath_script=${{0%/{WRAPPERS}/*}}/{}", word(location));
    let make_runnable = r#"[ -x "$towpath_script" ] || chmod +x "$towpath_script""#;
    format!("#!/bin/sh\n{script}\n{make_runnable}\n{exports}exec \"$towpath_script\"\n")
}
