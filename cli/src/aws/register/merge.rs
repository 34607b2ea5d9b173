//! Merges the options of `register` into the stored registration. Nothing here calls AWS.

use towpath_aws::secrets::WEBHOOK_PREFIX;
use towpath_core::arn::{Arn, is_account};
use towpath_core::registration::{Protection, Registration, Trigger};
use towpath_core::source::{self, Address, Provider, Settings, SourceSpec, is_name};

use crate::aws::lists::merge_list;
use crate::aws_args::register::Args;
use crate::source_option::{branch_name, primary, repositories};

/// The option value that clears a setting which would otherwise be kept.
const NONE: &str = "none";

/// Returns the registration that results from applying `args` to `old`. The role is unchanged unless `--role` is given,
/// because creating a role needs AWS.
pub fn merge(
    pipeline: &str,
    file: String,
    args: &Args,
    old: Option<&Registration>,
    caller: &str,
) -> Result<Registration, String> {
    const PRINCIPAL: &str = "the ARN of an IAM role or user";
    let (source, role) = (source(args, old.map(|old| &old.sources.primary))?, role("--role", &args.role, caller)?);
    let is_first = old.is_none();
    let mut new = old.cloned().unwrap_or_else(|| Registration::new(pipeline, source.clone(), ""));
    (new.sources.primary, new.file) = (source, file);
    if role.is_some() && role != new.triggers.push.role {
        new.triggers.push = Trigger { role, granted_roles: None };
    }
    match args.pull_request_role.as_deref() {
        Some(NONE) => new.triggers.pull_requests = None,
        Some(given) if new.triggers.pull_requests.as_ref().and_then(|it| it.role.as_deref()) != Some(given) => {
            let role = self::role("--pull-request-role", &args.pull_request_role, caller)?;
            new.triggers.pull_requests = Some(Trigger { role, granted_roles: None });
        }
        _ => {}
    }
    if new.triggers.pull_requests.as_ref().is_some_and(|own| own.role == new.triggers.push.role) {
        return Err("pull requests cannot have the pipeline's own role; give --pull-request-role another".to_owned());
    }

    let mut operators = validated("--operator", &args.operator, is_principal, PRINCIPAL)?;
    if is_first && operators.is_empty() {
        operators.push(caller.to_owned());
    }
    new.operators = merge_list(new.operators, &operators, "--remove-operator", &args.remove_operator)?;
    let readers = validated("--reader", &args.reader, is_principal, PRINCIPAL)?;
    new.readers = merge_list(new.readers, &readers, "--remove-reader", &args.remove_reader)?;
    let sso_roles = validated("--sso-role", &args.sso_role, is_sso_role, "the ARN of a role named AWSReservedSSO_...")?;
    new.sso_roles = merge_list(new.sso_roles, &sso_roles, "--remove-sso-role", &args.remove_sso_role)?;
    new.notify = match &args.notify[..] {
        [only] if only == NONE => Vec::new(),
        given => {
            let added = validated("--notify", given, is_address, "an e-mail address")?;
            merge_list(new.notify, &added, "--remove-notify", &args.remove_notify)?
        }
    };
    let (added, removed) = (
        repositories("--repository", &args.repository)?,
        repositories("--remove-repository", &args.remove_repository)?,
    );
    new.repositories = merge_list(new.repositories, &added, "--remove-repository", &removed)?;
    new.protection = protection(args, new.protection)?;
    Ok(new)
}

/// Applies the options to the registered source. A new source keeps the branch, and keeps the secrets only on the
/// same host, so that a token never goes to another.
fn source(args: &Args, old: Option<&SourceSpec>) -> Result<SourceSpec, String> {
    let old = old.filter(|old| !old.is_local()).map(SourceSpec::settings);
    let mut settings = match (args.source.0.clone(), old) {
        (Some(new), Some(old)) if host(&new) == host(&old) => Settings { location: new.location, ..old },
        (Some(new), Some(old)) => Settings { branch: new.branch.map(|default| old.branch.unwrap_or(default)), ..new },
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => {
            let options = source::alternatives(|it| it.has_files.then(|| format!("--{}", it.id)));
            return Err(format!("name the source with {options}"));
        }
    };
    let provider = settings.provider;
    if let Some(given) = &args.branch {
        let branch =
            settings.branch.as_mut().ok_or_else(|| format!("a source on {} has no --branch", provider.name))?;
        *branch = branch_name(given)?;
    }
    if !provider.has_secrets && (args.token_secret.is_some() || args.webhook_secret.is_some()) {
        let providers = source::alternatives(|it| it.has_secrets.then(|| it.name.to_owned()));
        return Err(format!("--token-secret and --webhook-secret are only for a source on {providers}"));
    }
    if let Some(given) = &args.token_secret {
        settings.token_secret = secret_name(provider, "--token-secret", given, "")?;
    }
    if let Some(given) = &args.webhook_secret {
        settings.webhook_secret = secret_name(provider, "--webhook-secret", given, WEBHOOK_PREFIX)?;
    }
    primary(settings)
}

/// Returns the provider, and the origin unless it is the provider's usual one.
fn host(settings: &Settings) -> (&'static str, Option<String>) {
    let location = settings.clone().parse().map(|source| source.settings().location).unwrap_or_default();
    (settings.provider.id, Address::parse(&location).ok().map(|address| address.origin))
}

/// Checks the name of a secret, and returns `None` for `none`. Errors never quote the argument, because it may be the
/// secret's value.
fn secret_name(provider: &Provider, option: &str, given: &str, prefix: &str) -> Result<Option<String>, String> {
    match Arn::parse(given).and_then(|arn| arn.id_of("secret")).unwrap_or(given) {
        NONE => Ok(None),
        name if name.is_empty() || provider.token_prefixes.iter().any(|start| name.starts_with(start)) => {
            Err(format!("{option} takes the name of a secret in Secrets Manager, not its value"))
        }
        name if !name.starts_with(prefix) => {
            Err(format!("{option} must be named {prefix}...: the public function may read no other secret"))
        }
        _ => Ok(Some(given.to_owned())),
    }
}

fn role(option: &str, given: &Option<String>, caller: &str) -> Result<Option<String>, String> {
    let Arn { partition, account, .. } =
        Arn::parse(caller).ok_or_else(|| format!("STS says that you are `{caller}`"))?;
    let start = format!("arn:{partition}:iam::{account}:role/towpath-pipeline-");
    match given {
        Some(role) if !role.starts_with(&start) => {
            Err(format!("{option} must begin with {start}, since the functions may assume no other role"))
        }
        role => Ok(role.clone()),
    }
}

/// Returns the accounts in which pull requests may assume CDK's bootstrap roles: those given, or else those granted before.
pub fn cdk_accounts(args: &Args, new: &Registration) -> Result<Vec<String>, String> {
    let granted = new.triggers.pull_requests.as_ref().and_then(|it| it.granted_roles.as_ref()?.0.get("cdk-*"));
    let accounts = match &args.pull_request_cdk[..] {
        [] => granted.into_iter().flatten().cloned().collect(),
        [only] if only == NONE => Vec::new(),
        given => validated("--pull-request-cdk", given, is_account, "an account's 12 digits")?,
    };
    let mut protected = new.protection.iter().flat_map(|protection| &protection.accounts);
    match protected.find(|account| accounts.contains(account)) {
        Some(account) => {
            Err(format!("{account} is protected, so --pull-request-cdk must name other accounts, or `none`"))
        }
        None => Ok(accounts),
    }
}

/// Merges the protected accounts and their approvers. Only `--unprotect` removes an account, so that registering again
/// without the option cannot remove protection.
fn protection(args: &Args, old: Option<Protection>) -> Result<Option<Protection>, String> {
    let (mut accounts, approvers) = old.map(|old| (old.accounts, old.approvers)).unwrap_or_default();
    for account in validated("--unprotect", &args.unprotect, is_account, "an account's 12 digits")? {
        if !accounts.remove(&account) {
            return Err(format!("--unprotect names {account}, which is not protected"));
        }
    }
    accounts.extend(validated("--protect", &args.protect, is_account, "an account's 12 digits")?);
    let is_approver = |text: &str| is_address(text) || is_principal(text);
    let added = validated("--approvers", &args.approvers, is_approver, "an e-mail address or an IAM role's ARN")?;
    let approvers = merge_list(approvers, &added, "--remove-approver", &args.remove_approver)?;
    match (accounts.is_empty(), approvers.is_empty()) {
        (true, _) if args.approvers.is_empty() => Ok(None),
        (true, _) => Err("--approvers needs accounts to --protect".to_owned()),
        (false, true) => Err("--protect needs --approvers: a protected account must have at least one".to_owned()),
        (false, false) => Ok(Some(Protection { accounts, approvers })),
    }
}

/// Validates the items of a list option, and returns them trimmed and without duplicates.
fn validated(option: &str, given: &[String], is_valid: fn(&str) -> bool, what: &str) -> Result<Vec<String>, String> {
    let items: Vec<_> = given.iter().map(|item| item.trim().to_owned()).collect();
    match items.iter().find(|item| !is_valid(item.as_str())) {
        Some(item) => Err(format!("in {option}, `{item}` is not {what}")),
        // Merging into an empty list removes the duplicates.
        None => merge_list(Vec::new(), &items, option, &[]),
    }
}

pub fn is_address(text: &str) -> bool {
    let is_plain = !text.contains(|c: char| c.is_whitespace() || c.is_control() || ":;<>".contains(c));
    is_plain && text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && is_name(host))
}

fn is_principal(text: &str) -> bool {
    let names_one = |name: &str| name == "root" || name.starts_with("role/") || name.starts_with("user/");
    Arn::principal(text).is_some_and(|arn| arn.service == "iam" && names_one(arn.resource))
}

/// Returns whether the ARN names a role of IAM Identity Center. Under any other role, callers choose their own session
/// names, so a session name proves nothing.
fn is_sso_role(text: &str) -> bool {
    let name = Arn::role(text).and_then(|(_, path)| path.rsplit('/').next());
    is_principal(text) && name.is_some_and(|name| name.starts_with("AWSReservedSSO_"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use towpath_core::source::GitHub;

    const CALLER: &str = "arn:aws:iam::111111111111:role/Admin";

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
        #[arg(long)]
        pipeline: Option<String>,
    }

    fn register(line: &str, old: Option<&Registration>) -> Result<Registration, String> {
        let Line { args, .. } = Line::parse_from(["register"].into_iter().chain(line.split_whitespace()));
        merge("shop", "towpath.yml".into(), &args, old, CALLER)
    }

    fn registered() -> Registration {
        let line = "--github https://github.com/acme/shop.git --branch refs/heads/live --token-secret gh \
                    --notify a@example.com --protect 022222222222 --approvers b@example.com,B@example.com";
        register(line, None).unwrap()
    }

    #[test]
    fn registering_again_keeps_all_that_is_not_given() {
        let old = registered();
        let (repository, branch) = ("acme/shop".into(), "live".into());
        assert_eq!(
            old.sources.primary,
            SourceSpec::GitHub(GitHub {
                host: None,
                repository,
                branch,
                token_secret: Some("gh".into()),
                webhook_secret: None
            })
        );
        assert_eq!(old.operators, [CALLER]);
        assert_eq!(register("", Some(&old)), Ok(old.clone()));
        assert_eq!(register("--github acme/shop", Some(&old)), Ok(old.clone()));
        assert_eq!(register("--notify none", Some(&old)), Ok(Registration { notify: Vec::new(), ..old }));
    }

    #[test]
    fn a_source_of_another_provider_keeps_the_branch_and_never_the_secrets() {
        let moved = register("--codecommit shop", Some(&registered())).unwrap();
        assert_eq!(moved.sources.primary.to_string(), "CodeCommit shop, branch live");
        let back = register("--github acme/shop", Some(&moved)).unwrap().sources.primary.settings();
        assert_eq!((back.branch.as_deref(), back.token_secret), (Some("live"), None));
        let zip = register("--s3 s3://b/k.zip", Some(&moved)).unwrap();
        assert_eq!(register("", Some(&zip)), Ok(zip.clone()));
        assert_eq!(
            register("--codecommit a", Some(&zip)).unwrap().sources.primary.to_string(),
            "CodeCommit a, branch main"
        );
        assert!(Line::try_parse_from(["register", "--codecommit", "a", "--github", "a/b"]).is_err());
    }

    #[test]
    fn a_token_is_kept_only_on_the_host_that_it_was_given_for() {
        let token =
            |line, old: &Registration| register(line, Some(old)).unwrap().sources.primary.settings().token_secret;
        assert_eq!(token("--github https://github.com/acme/other", &registered()).as_deref(), Some("gh"));
        assert_eq!(token("--github https://git.example.com/acme/shop", &registered()), None);
        let own = register("--gitea https://git.example.com/a/b --token-secret t", None).unwrap();
        assert_eq!(token("--gitea https://GIT.example.com/a/c", &own).as_deref(), Some("t"));
        assert_eq!(token("--gitea https://git.example.com:8443/a/b", &own), None);
    }

    #[test]
    fn repositories_are_kept_until_they_are_removed() {
        let line = "--repository https://GitHub.com/acme/lib/ --repository https://github.com/tools/*";
        let wider = register("", Some(&register(line, Some(&registered())).unwrap())).unwrap();
        assert_eq!(wider.repositories, ["https://github.com/acme/lib", "https://github.com/tools/*"]);
        assert_eq!(register(&line.replace("--", "--remove-"), Some(&wider)), Ok(registered()));
    }

    #[test]
    fn lists_are_added_to_and_lose_only_what_is_named() {
        let (bob, sso) =
            ("arn:aws:iam::111111111111:user/bob", "arn:aws:iam::111111111111:role/AWSReservedSSO_Lead_01");
        let add = format!("--operator {bob} --reader {bob} --sso-role {sso} --notify c@example.com --approvers {bob}");
        let wider = register(&add, Some(&registered())).unwrap();
        assert_eq!(wider.operators, [CALLER, bob]);
        assert_eq!(wider.notify, ["a@example.com", "c@example.com"]);
        assert_eq!(wider.protection.as_ref().unwrap().approvers, ["b@example.com", bob]);
        assert_eq!((&wider.readers[..], &wider.sso_roles[..]), (&[bob.to_owned()][..], &[sso.to_owned()][..]));
        let remove = format!(
            "--remove-operator {bob} --remove-reader {bob} --remove-sso-role {sso} --remove-notify C@example.com \
             --remove-approver {bob}"
        );
        assert_eq!(register(&remove, Some(&wider)), Ok(registered()));
        assert!(register(&remove, Some(&registered())).unwrap_err().contains("not in the list"));
        assert!(register("--remove-approver b@example.com", Some(&registered())).unwrap_err().contains("--approvers"));
    }

    #[test]
    fn pull_requests_get_a_role_of_their_own_and_cdk_only_where_it_is_granted() {
        let role = "arn:aws:iam::111111111111:role/towpath-pipeline-shop";
        let own = register(&format!("--role {role} --pull-request-role {role}-pr"), Some(&registered())).unwrap();
        assert_eq!(own.triggers.pull_requests.as_ref().unwrap().role, Some(format!("{role}-pr")));
        assert_eq!(register("", Some(&own)), Ok(own.clone()));
        assert_eq!(register("--pull-request-role none", Some(&own)).unwrap().triggers.pull_requests, None);
        for line in [format!("--pull-request-role {role}"), format!("--role {role}-pr")] {
            assert!(register(&line, Some(&own)).unwrap_err().contains("cannot have the pipeline's own role"));
        }
        assert!(register(&format!("--pull-request-role {CALLER}"), Some(&own)).unwrap_err().contains("must begin"));

        let mut granted = own;
        let roles = granted.triggers.pull_requests.as_mut().unwrap().granted_roles.insert(Default::default());
        roles.add("arn:aws:iam::333333333333:role/cdk-*");
        let accounts = |line: &str| {
            cdk_accounts(&Line::parse_from(["register"].into_iter().chain(line.split_whitespace())).args, &granted)
        };
        assert_eq!(accounts("").unwrap(), ["333333333333"]);
        assert_eq!(accounts("--pull-request-cdk none"), Ok(Vec::new()));
        assert!(accounts("--pull-request-cdk 022222222222").unwrap_err().contains("is protected"));
    }

    #[test]
    fn only_unprotect_takes_an_account_out_of_protection() {
        let wider = register("--protect 333333333333", Some(&registered())).unwrap();
        let Protection { accounts, approvers } = wider.protection.clone().unwrap();
        assert_eq!(Vec::from_iter(accounts), ["022222222222", "333333333333"]);
        assert_eq!(approvers, ["b@example.com"]);
        assert_eq!(register("--unprotect 022222222222,333333333333", Some(&wider)).unwrap().protection, None);
    }

    #[test]
    fn a_bad_option_is_named_and_a_secret_is_not_echoed() {
        for (line, says) in [
            ("", "name the source"),
            ("--codecommit a/b", "--codecommit takes"),
            ("--github https://ghp_x@github.com/a/b", "--github takes"),
            ("--github a/b --token-secret ghp_x", "not its value"),
            ("--github a/b --webhook-secret hook", "towpath/webhook/"),
            ("--github a/b --branch ../x", "--branch takes"),
            ("--github a/b --repository https://github.com*", "--repository takes"),
            ("--github a/b --repository https://ghp_x@github.com/a/c", "--repository takes"),
            ("--gitea http://example.com/a/b", "https://"),
            ("--git ../other", "not a path"),
            ("--ecr shop", "under `sources`"),
            ("--s3 s3://bucket/folder/", "--s3 takes"),
            ("--s3 b/k.zip --branch main", "no --branch"),
            ("--codecommit a --token-secret gh", "only for a source on GitHub"),
            ("--codecommit a --role arn:aws:iam::111111111111:role/Admin", "role/towpath-pipeline-"),
            ("--codecommit a --operator Admin", "in --operator"),
            ("--codecommit a --sso-role arn:aws:iam::111111111111:role/Admin", "AWSReservedSSO_"),
            ("--codecommit a --notify a", "in --notify"),
            ("--codecommit a --protect 22222222222 --approvers a@example.com", "12 digits"),
            ("--codecommit a --protect 222222222222", "needs --approvers"),
            ("--codecommit a --approvers a@example.com", "needs accounts"),
            ("--codecommit a --unprotect 222222222222", "not protected"),
        ] {
            let refusal = register(line, None).unwrap_err();
            assert!(refusal.contains(says) && !refusal.contains("ghp_"), "{line}: {refusal}");
        }
    }
}
