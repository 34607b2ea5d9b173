//! The options that select runs by their trigger, which `runs`, `status` and `history` share.

use towpath_core::definition::is_name;
use towpath_engine::api::RunFilter;

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Only runs of this trigger, such as push
    #[arg(long, value_name = "NAME", value_parser = trigger_name)]
    trigger: Option<String>,

    /// Only runs of this pull request
    #[arg(long, value_name = "N")]
    pull_request: Option<u64>,
}

fn trigger_name(text: &str) -> Result<String, &'static str> {
    if is_name(text) {
        Ok(text.to_owned())
    } else {
        Err("give `push`, or a name under `triggers` in the pipeline file")
    }
}

impl From<FilterArgs> for RunFilter {
    fn from(FilterArgs { trigger, pull_request }: FilterArgs) -> RunFilter {
        RunFilter { trigger, pull_request }
    }
}
