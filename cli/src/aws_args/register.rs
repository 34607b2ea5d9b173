//! The options of `towpath register`, which `crate::aws::register` implements.

// An omitted option keeps its registered value, and a list option adds to the registered list.
#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's name [default: the `name` in the pipeline file]
    #[arg(conflicts_with = "pipeline")]
    pub name: Option<String>,

    #[command(flatten)]
    pub source: crate::source_option::SourceOption,

    /// The branch to follow [at first: main]
    #[arg(long)]
    pub branch: Option<String>,

    /// The Secrets Manager secret that holds the source's access token or a GitHub App's key, or `none`
    #[arg(long, value_name = "NAME")]
    pub token_secret: Option<String>,

    /// The secret that signs the source's webhook deliveries, named towpath/webhook/..., or `none`
    #[arg(long, value_name = "NAME")]
    pub webhook_secret: Option<String>,

    /// Add a repository that the source's credentials may be sent to, such as a submodule's. It may end in *
    #[arg(long, value_name = "URL")]
    pub repository: Vec<String>,

    /// Remove a repository from those
    #[arg(long, value_name = "URL")]
    pub remove_repository: Vec<String>,

    /// The pipeline's role, named towpath-pipeline-... [default: one is made from the pipeline file]
    #[arg(long, value_name = "ARN")]
    pub role: Option<String>,

    /// With --role: the role for pull requests, named towpath-pipeline-..., or `none`
    #[arg(long, value_name = "ARN")]
    pub pull_request_role: Option<String>,

    /// The accounts in which pull requests may assume CDK's bootstrap roles, and so usually do anything; or `none`
    #[arg(long, value_name = "ACCOUNT,...", value_delimiter = ',', conflicts_with_all = ["role", "pull_request_role"])]
    pub pull_request_cdk: Vec<String>,

    /// Also take away the grants that only the branch's head or an earlier run needs
    #[arg(long, conflicts_with = "role")]
    pub revoke: bool,

    /// Add IAM roles and users who may start, cancel and approve runs [at first: yours]
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub operator: Vec<String>,

    /// Add IAM roles and users who may read status, logs, outputs and history
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub reader: Vec<String>,

    /// Add roles of IAM Identity Center, under which each user counts as a person
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub sso_role: Vec<String>,

    /// Add addresses that hear when a run fails, is blocked, recovers or finishes; `none` removes all
    #[arg(long, value_name = "ADDRESS,...", value_delimiter = ',')]
    pub notify: Vec<String>,

    /// Add accounts that no run enters until one of --approvers has approved it
    #[arg(long, value_name = "ACCOUNT,...", value_delimiter = ',')]
    pub protect: Vec<String>,

    /// Add e-mail addresses and IAM role ARNs that open the protected accounts
    #[arg(long, value_name = "APPROVER,...", value_delimiter = ',')]
    pub approvers: Vec<String>,

    /// Take accounts out of protection
    #[arg(long, value_name = "ACCOUNT,...", value_delimiter = ',')]
    pub unprotect: Vec<String>,

    /// Remove operators
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub remove_operator: Vec<String>,

    /// Remove readers
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub remove_reader: Vec<String>,

    /// Remove roles of IAM Identity Center
    #[arg(long, value_name = "ARN,...", value_delimiter = ',')]
    pub remove_sso_role: Vec<String>,

    /// Remove addresses from those that hear of runs
    #[arg(long, value_name = "ADDRESS,...", value_delimiter = ',')]
    pub remove_notify: Vec<String>,

    /// Remove approvers of the protected accounts
    #[arg(long, value_name = "APPROVER,...", value_delimiter = ',')]
    pub remove_approver: Vec<String>,
}
