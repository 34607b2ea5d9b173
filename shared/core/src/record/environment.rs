//! What an environment holds from each series of runs, and how a run's commit compares with that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Series, is_default};
use crate::registration::{Commit, short_revision};
use crate::text::counted;
use crate::time::Timestamp;

/// The deployments to one environment that no run of another series has replaced. Only a pipeline that has had runs of
/// several series has such records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentRecord {
    /// The last deployment that each lane began, by the lane's id.
    pub deployments: BTreeMap<String, Deployment>,
    /// Whether `deployments` includes those from before the record existed. Until it does, only runs of the default
    /// series deploy to the environment.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub run: u64,
    pub revision: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Series,
}

/// Returns the name under which a lane's environment is stored. A lane without an environment counts as one of its
/// own, because nothing says that two such stages deploy to the same place.
pub fn environment_name(lane: &str) -> &str {
    lane.find('.').map_or(lane, |dot| &lane[dot..])
}

/// The result of comparing a run's commit with a revision that an environment holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Contained,
    /// The run lacks these commits, newest first, and further ones if `has_more`. The list is empty for a source that
    /// has no history.
    Lacks {
        commits: Vec<Commit>,
        has_more: bool,
    },
    /// The revisions can never be compared, for example because one no longer exists.
    Impossible {
        why: String,
    },
    /// The source could not be read.
    Failed {
        why: String,
        retry_at: Timestamp,
    },
}

impl Comparison {
    pub fn is_final(&self) -> bool {
        !matches!(self, Comparison::Failed { .. })
    }

    /// Says what a run with this result would remove, or returns `None` if it would remove nothing.
    pub fn describe_removal(&self, of: &Deployment) -> Option<String> {
        let deployed = format!("run {} of {} deployed", of.run, of.series);
        let revision = short_revision(&of.revision);
        Some(match self {
            Comparison::Contained => return None,
            Comparison::Lacks { commits, .. } if commits.is_empty() => format!("{revision}, which {deployed}"),
            Comparison::Lacks { commits, has_more } => {
                let count =
                    format!("{}{}", if *has_more { "more than " } else { "" }, counted(commits.len(), "commit"));
                let line = |commit: &Commit| format!("{} \"{}\"", short_revision(&commit.revision), commit.subject);
                format!("{count} that {deployed}: {}", Vec::from_iter(commits.iter().map(line)).join(", "))
            }
            Comparison::Impossible { why } | Comparison::Failed { why, .. } => {
                format!("whatever it lacks of {revision}, which {deployed} and which cannot be compared ({why})")
            }
        })
    }
}

/// One run's progress in finding out whether it may replace what a lane's environment holds from other series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replacing {
    /// The revisions whose removal people are being asked to approve.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: Vec<String>,
    /// The revisions whose removal was approved last.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: Vec<String>,
}
