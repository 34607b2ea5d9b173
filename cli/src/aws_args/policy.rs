//! The options of `towpath policy`, which `crate::aws::policy` implements.

#[derive(clap::Args)]
pub struct Args {
    /// Print the template for the environments' accounts: all of them, or those that these globs name
    #[arg(long, conflicts_with_all = ["source", "token_secret"], value_name = "GLOB", num_args = 0.., value_delimiter = ',')]
    pub environments: Option<Vec<String>>,

    #[command(flatten)]
    pub source: crate::source_option::SourceOption,

    /// Let the pipeline's role read the secret that holds the source's access token
    #[arg(long, value_name = "NAME")]
    pub token_secret: Option<String>,

    /// Let pull requests assume CDK's bootstrap roles in these accounts, which usually lets them do anything there
    #[arg(long, value_name = "ACCOUNT,...", value_delimiter = ',', conflicts_with = "environments")]
    pub pull_request_cdk: Vec<String>,
}
