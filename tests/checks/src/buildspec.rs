//! A buildspec that is accepted loses no command, and exports no secret.

use towpath_core::glob;
use towpath_core::plan::EnvValue;
use towpath_core::spec::buildspec::{self, OnFailure, PHASES};
use towpath_core::yaml::{self, Node};

pub fn check(bytes: &[u8]) -> bool {
    let Some(spec) = crate::file::read(bytes, buildspec::parse) else { return false };
    let root = yaml::parse(bytes).unwrap().root;
    let mut written = Vec::from_iter(root.get("phases").and_then(Node::map).unwrap_or_default());
    written.sort_by_key(|phase| PHASES.iter().position(|name| **name == *phase.key));
    assert_eq!(written.len(), spec.phases.len());
    for (written, phase) in written.into_iter().zip(&spec.phases) {
        assert_eq!(&*written.key, phase.name);
        assert_eq!(texts(written.value.get("commands")), phase.commands);
        assert_eq!(texts(written.value.get("finally")), phase.finally);
        assert!(!matches!(phase.on_failure, Some(OnFailure::Retry { times: 101.., .. })));
    }
    for name in &spec.exported {
        let is_hidden = matches!(spec.env.get(name), Some(EnvValue::Parameter(_) | EnvValue::Secret(_)));
        // The name goes into a line of shell.
        assert!(!is_hidden && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'), "{name:?}");
    }
    let files = texts(root.get("artifacts").and_then(|artifacts| artifacts.get("files")));
    assert_eq!(files, spec.artifacts.as_ref().map_or(&[][..], |artifacts| &artifacts.files));
    files.iter().filter_map(|pattern| glob::for_paths(pattern).ok()).for_each(|glob| drop(glob.compile_matcher()));
    true
}

fn texts(node: Option<&Node>) -> Vec<&str> {
    let items = node.filter(|node| !node.is_null()).map(|node| node.list().unwrap_or(std::slice::from_ref(node)));
    items.unwrap_or_default().iter().map(|item| item.text().expect("what is not text is refused")).collect()
}
