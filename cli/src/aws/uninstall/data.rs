//! Deletes an installation's table and bucket, which are retained when their stack is deleted.

use towpath_aws::SdkConfig;
use towpath_aws::fault::{self, Call};
use towpath_aws::install::Stacks;
use towpath_core::task::Fault;

use super::discover::Storage;
use crate::aws::buckets::Bucket;
use crate::aws::progress;

/// The folders that only towpath reads. `bundles/` is not one of them, because CodeDeploy reads it too.
const OWN_FOLDERS: [&str; 9] = [
    "approvals/",
    "functions/",
    "pipelines/",
    "plans/",
    "pull-requests/",
    "staging/",
    "synth/",
    "templates/",
    "tools/",
];

/// Refuses a bucket that holds something that a pipeline deployed, or that someone else put there.
pub async fn check_only_own(config: &SdkConfig, storage: &Storage) -> Result<(), Fault> {
    let Some(bucket) = &storage.bucket else { return Ok(()) };
    let top = Bucket::new(config, bucket, &storage.account).top_level().await?;
    let Some(other) = top.iter().find(|entry| !OWN_FOLDERS.contains(&entry.as_str())) else { return Ok(()) };
    let what = match other.as_str() {
        "bundles/" => "holds what CodeDeploy has deployed, which it fetches again when a fleet grows or rolls back",
        _ => "is not towpath's own",
    };
    Err(Fault::needs_repair(format!(
        "nothing was changed, as s3://{bucket}/{other} {what}. Delete it yourself once nothing needs it, or leave out \
         --delete-data"
    )))
}

/// Deletes the table, the bucket and their stack. The stack is last, because a second try finds the other two through
/// it.
pub async fn delete(config: &SdkConfig, storage: &Storage) -> Result<(), Fault> {
    if let Some(table) = &storage.table {
        progress(&format!("deleting table {table}"));
        delete_table(config, table).await?;
    }
    if let Some(bucket) = &storage.bucket {
        progress(&format!("deleting bucket {bucket}"));
        Bucket::new(config, bucket, &storage.account).delete().await?;
    }
    Stacks::new(config)?.delete(&storage.stack, &progress).await.map(drop)
}

pub async fn has_table(config: &SdkConfig, table: &str) -> Result<bool, Fault> {
    match aws_sdk_dynamodb::Client::new(config).describe_table().table_name(table).send().await {
        Ok(_) => Ok(true),
        Err(error) if fault::is_missing(&error) => Ok(false),
        Err(error) => Err(Call::new("dynamodb:DescribeTable", format!("table {table}")).fault(&error)),
    }
}

/// Deletes the table and waits until it is gone, so that `deploy` can reuse its name at once.
async fn delete_table(config: &SdkConfig, table: &str) -> Result<(), Fault> {
    let deleted = aws_sdk_dynamodb::Client::new(config).delete_table().table_name(table).send().await;
    if let Some(error) = deleted.err().filter(|error| !fault::is_missing(error)) {
        return Err(Call::new("dynamodb:DeleteTable", format!("table {table}")).fault(&error));
    }
    while has_table(config, table).await? {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
    Ok(())
}
