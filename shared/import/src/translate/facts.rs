//! Translates the variables that a source action gave to later actions.

use std::collections::BTreeMap;

use towpath_core::registration::PRIMARY_SOURCE;
use towpath_core::source::{Settings, facts};

use super::{Namespace, Translator};
use crate::model::Action;
use crate::step::Piece;
use crate::trigger::TriggerKind;
use crate::unknown;

impl Translator<'_> {
    /// Fills the namespace of a source action. `name` is the source's name in the new file.
    pub(super) fn source_variables(&mut self, source: &Action, name: &str, settings: &Settings) {
        let Some(namespace) = source.namespace.clone() else { return };
        let expression = |text: &str| Piece::Expression(text.to_owned());
        let fact = |key: &str| expression(&format!("sources.{name}.{key}"));
        // Text that never changes is written out, so that a role's grants can name it.
        let fixed = |text: &str, key| if unknown::is_known(text) { Piece::Text(text.to_owned()) } else { fact(key) };
        let revision = if name == PRIMARY_SOURCE { expression("revision") } else { fact(facts::REVISION) };
        let (location, triggers) = (settings.location.as_str(), &self.out.triggers);
        let mut values = match (&settings.branch, location.strip_prefix("s3://").and_then(|it| it.split_once('/'))) {
            (Some(branch), _) => {
                let has_branches = name == PRIMARY_SOURCE && triggers.has(TriggerKind::Branch);
                let short_name = match location.rsplit_once('/') {
                    Some((_, short_name)) => super::values::constant(short_name),
                    None => fixed(location, facts::REPOSITORY),
                };
                vec![
                    ("CommitId", revision),
                    ("CommitMessage", fact(facts::MESSAGE)),
                    ("AuthorDate", fact(facts::AUTHOR_DATE)),
                    ("AuthorEmail", fact(facts::AUTHOR)),
                    ("CommitterDate", fact(facts::COMMITTER_DATE)),
                    ("BranchName", if has_branches { expression("ref") } else { fixed(branch, facts::BRANCH) }),
                    ("FullRepositoryName", fixed(location, facts::REPOSITORY)),
                    ("RepositoryName", short_name),
                ]
            }
            (None, Some((bucket, key))) => vec![
                ("VersionId", revision),
                ("ETag", fact(facts::ETAG)),
                ("BucketName", fixed(bucket, facts::BUCKET)),
                ("ObjectKey", fixed(key, facts::KEY)),
            ],
            (None, _) => vec![
                ("ImageDigest", revision),
                ("ImageTag", fact(facts::IMAGE_TAG)),
                ("ImageURI", fact(facts::IMAGE_URI)),
                ("RegistryId", fact(facts::REGISTRY)),
                ("RepositoryName", fact(facts::REPOSITORY)),
            ],
        };
        // These had a value only in the executions of one kind of trigger.
        if name == PRIMARY_SOURCE && triggers.are_all(TriggerKind::Tag) {
            values.push(("TagName", expression("ref")));
        }
        if name == PRIMARY_SOURCE && triggers.are_all(TriggerKind::PullRequest) {
            values.extend([
                ("PullRequestId", expression("pull-request.number")),
                ("SourceBranchName", expression("ref")),
            ]);
        }
        let values: BTreeMap<_, _> = values.into_iter().map(|(key, piece)| (key.to_owned(), piece)).collect();
        self.namespaces.insert(namespace, Namespace::Values(values));
    }
}
