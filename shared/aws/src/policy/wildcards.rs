//! Limits grants on resources whose names are only known at run time.
//!
//! Such a name is `*` when roles are generated. Granting that would let any commit overwrite every bucket of the
//! account, or act as any of its roles. So the step must list patterns for the name in `resources`.

use towpath_core::plan::Step;

use crate::needs::Need;

/// A type of resource that must not be granted with a bare wildcard.
struct Bounded {
    /// The text that precedes the name in an ARN.
    prefix: &'static str,
    what: &'static str,
    actions: &'static [&'static str],
    /// Whether `resources: ["*"]` may ask for every resource of the type. Access to every role or secret would make a
    /// commit an administrator.
    may_be_all: bool,
}

const fn bounded(prefix: &'static str, what: &'static str, actions: &'static [&'static str]) -> Bounded {
    Bounded { prefix, what, actions, may_be_all: true }
}

const BUCKET: &str = ":s3:::";
const BOUNDED: [Bounded; 10] = [
    Bounded { may_be_all: false, ..bounded(":role/", "role", &["iam:PassRole"]) },
    Bounded {
        may_be_all: false,
        ..bounded(":secret:", "secret", &["secretsmanager:GetSecretValue", "secretsmanager:DescribeSecret"])
    },
    Bounded { may_be_all: false, ..bounded(":parameter/", "parameter", &["ssm:GetParameters"]) },
    bounded(
        BUCKET,
        "bucket",
        &["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion", "s3:ListBucket", "s3:ListBucketVersions"],
    ),
    bounded(":function:", "function", &["lambda:InvokeFunction"]),
    bounded(":stack/", "stack", &["cloudformation:ExecuteChangeSet", "cloudformation:DescribeChangeSet"]),
    bounded(":service/", "service", &["ecs:UpdateService"]),
    bounded(":deploymentgroup:", "deployment group", &["codedeploy:CreateDeployment"]),
    bounded(":project/", "project", &["codebuild:StartBuild"]),
    bounded(":codepipeline:{region}:{account}:", "pipeline", &["codepipeline:StartPipelineExecution"]),
];

/// If the need's name has no fixed part, returns its type, and the parts of its ARN before and after the `*` that
/// stands for the name.
fn unbounded(need: &Need) -> Option<(&'static Bounded, String, String)> {
    let arn = need.arn("*", "{account}", "{region}");
    let mut types = BOUNDED.iter().filter(|it| it.actions.iter().any(|action| need.access.actions.contains(action)));
    types.find_map(|kind| {
        let (before, rest) = arn.split_once(kind.prefix)?;
        // A fixed key prefix does not limit which bucket is granted, so only the bucket's name counts.
        let name = if kind.prefix == BUCKET { rest.split('/').next()? } else { rest };
        let (_, after) = rest.split_once('*').filter(|_| !name.contains(char::is_alphanumeric))?;
        Some((kind, format!("{before}{}", kind.prefix), after.to_owned()))
    })
}

/// If the need's name is only known at run time, returns one need for each pattern. Otherwise returns the need
/// unchanged.
pub(super) fn narrowed(need: Need, patterns: &[String]) -> Vec<Need> {
    let Some((_, before, after)) = unbounded(&need).filter(|_| !patterns.is_empty()) else { return vec![need] };
    let on =
        |pattern: &String| Need { name: format!("{before}{}{after}", pattern.trim_start_matches('/')), ..need.clone() };
    patterns.iter().map(on).collect()
}

pub(super) fn refuse_unbounded(step: &Step, needs: Vec<Need>) -> Result<Vec<Need>, String> {
    let is_asked_for = |kind: &Bounded| kind.may_be_all && !step.resources.is_empty();
    match needs.iter().filter_map(unbounded).find(|(kind, ..)| !is_asked_for(kind)) {
        None => Ok(needs),
        Some((Bounded { what, .. }, ..)) => Err(format!(
            "{}: only a run knows the name of its {what}, so it would be granted every {what} of the account; \
             give the step a pattern for that name, as in `resources: [shop-*]`",
            step.id
        )),
    }
}
