//! Tests `check`, `graph` and `init` through the binary.

mod check;
mod graph;
mod init;
mod triggers;

use towpath_tests::support::Project;

const BUILDSPEC: &str = "version: 0.2\nphases:\n  build:\n    commands: [echo built]\n";
const APPSPEC: &str = "version: 0.0\nos: linux\nhooks:\n  ApplicationStart:\n    - location: start.sh\n";

/// Returns a project whose pipeline file has `body` from line 3 on.
fn pipeline(body: &str) -> Project {
    Project::with(&format!("version: 1\nname: shop\n{body}"))
}

fn buildspec_keeping(files: &str) -> String {
    format!("{BUILDSPEC}artifacts:\n  files: ['{files}']\n")
}
