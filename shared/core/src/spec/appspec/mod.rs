//! An appspec: as the CodeDeploy agent reads it for a server, or as the service does for ECS and Lambda.

mod hosted;
mod permission;
mod server;

pub use self::permission::Permission;
pub use self::server::{FileExists, HOOKS, Mapping, Os, Script, Server};
use super::reader::Reader;
use crate::diagnostic::Checked;

/// The agent prefers the first. Only ECS and Lambda deployments take JSON.
pub const FILE_NAMES: [&str; 3] = ["appspec.yml", "appspec.yaml", "appspec.json"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Appspec {
    Server(Server),
    Ecs,
    Lambda,
}

/// `exists` says whether the bundle holds a path, given from the appspec's own folder.
pub fn parse(bytes: &[u8], exists: &dyn Fn(&str) -> bool) -> Checked<Appspec> {
    Reader::file(bytes, "an appspec", |reader, root| match hosted::field(root, "Resources") {
        Some(resources) if root.get("os").is_none() => hosted::read(reader, root, resources),
        _ => Appspec::Server(server::read(reader, root, exists)),
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The folder that the appspec's paths start from: empty, or the bundle's only folder.
    pub root: String,
    pub file: String,
}

impl Location {
    pub fn path(&self) -> String {
        if self.root.is_empty() { self.file.clone() } else { format!("{}/{}", self.root, self.file) }
    }
}

/// Finds the appspec among all the paths of a bundle as the agent does: at the root or, if the
/// root holds just one folder, in that.
pub fn locate<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Location> {
    let names: Vec<&str> = names.into_iter().collect();
    let top = |name: &'a str| name.split('/').next().unwrap_or(name);
    let only = names.first().map(|first| top(first)).filter(|only| names.iter().all(|name| top(name) == *only));
    let at = |root: &str| FILE_NAMES.map(|file| Location { root: root.to_owned(), file: file.to_owned() });
    [""].into_iter().chain(only).flat_map(at).find(|location| names.contains(&location.path().as_str()))
}
