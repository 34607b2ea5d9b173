//! The options that name a source, one for each provider, and the checks of their values. `register`, `policy` and
//! `serve` share them.

use clap::{Arg, ArgMatches, Command};
use towpath_core::source::{Address, PROVIDERS, Provider, Settings, SourceSpec};

/// The source that an option such as `--github` names. The options form the clap group `source`.
pub struct Named<const ONLY_HOSTS: bool>(pub Option<Settings>);

#[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only the verbs that need AWS read it"))]
pub type SourceOption = Named<false>;
/// Offers only the git hosts, which a laptop can read without AWS.
pub type HostOption = Named<true>;

impl<const ONLY_HOSTS: bool> Named<ONLY_HOSTS> {
    fn providers() -> impl Iterator<Item = &'static Provider> {
        PROVIDERS.into_iter().filter(|provider| provider.has_secrets || !ONLY_HOSTS)
    }
}

impl<const ONLY_HOSTS: bool> clap::FromArgMatches for Named<ONLY_HOSTS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Named(Self::providers().find_map(|it| Some(Settings::new(it, matches.get_one::<String>(it.id)?)))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl<const ONLY_HOSTS: bool> clap::Args for Named<ONLY_HOSTS> {
    fn augment_args(command: Command) -> Command {
        // A provider without files is hidden and not left out, so that `primary` can say where it belongs.
        let option = |it: &Provider| Arg::new(it.id).long(it.id).value_name(it.value_name).hide(!it.has_files);
        command.args(Self::providers().map(|it| option(it).help(it.help).group("source")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Builds the source that holds the pipeline file.
pub fn primary(settings: Settings) -> Result<SourceSpec, String> {
    let Provider { id, name, has_files, .. } = settings.provider;
    if !has_files {
        return Err(format!("{name} holds no pipeline file; in place of --{id}, name it under `sources` in the file"));
    }
    match settings.parse()? {
        SourceSpec::Remote(remote) if remote.is_path() => Err("--git takes an https:// address, not a path".to_owned()),
        source => Ok(source),
    }
}

pub fn branch_name(given: &str) -> Result<String, String> {
    let branch = given.trim_start_matches("refs/heads/");
    let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    if branch.contains(is_forbidden) || branch.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
        return Err(format!("--branch takes one branch's name, not `{given}`"));
    }
    Ok(branch.to_owned())
}

/// Checks the addresses of repositories, and brings them to one form. A `*` may end the path, but never the host, where
/// it would match other hosts.
pub fn repositories(option: &str, given: &[String]) -> Result<Vec<String>, String> {
    let read = |text: &str| match text.strip_suffix('*') {
        Some(start) => Address::parse(&format!("{start}x")).map(|address| {
            let mut pattern = address.to_string();
            pattern.pop();
            pattern + "*"
        }),
        None => Address::parse(text).map(|address| address.to_string()),
    };
    let explain = |why| format!("{option} takes a repository's address, whose path may end in *: {why}");
    given.iter().map(|text| read(text.trim()).map_err(explain)).collect()
}
