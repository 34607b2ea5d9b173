//! Sets the AWS credentials and region that a step's commands inherit, and what little a pull request's commands do.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use towpath_core::task::Task;

use super::process::Env;

/// A variable is taken to configure AWS credentials if its name has one of these prefixes and contains one of
/// [`WORDS`].
const PREFIXES: [&str; 3] = ["AWS_", "AMAZON_", "EC2_"];
const WORDS: [&str; 11] = [
    "ACCESS_KEY",
    "SECRET_KEY",
    "SESSION_TOKEN",
    "SECURITY_TOKEN",
    "BEARER_TOKEN",
    "CREDENTIAL",
    "PROFILE",
    "AWS_ROLE_",
    "AWS_WEB_IDENTITY_",
    "AWS_CONTAINER_",
    "AWS_VAULT",
];
/// Variables that disable the sources which SDKs try when they find no keys in the environment.
const NO_OTHER_SOURCE: [(&str, &str); 6] = [
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    // Version 1 of the Java SDK has its own variable for the file, and version 2 of the JavaScript SDK must be told to
    // read the ones above.
    ("AWS_CREDENTIAL_PROFILES_FILE", "/dev/null"),
    ("AWS_SDK_LOAD_CONFIG", "1"),
    ("BOTO_CONFIG", "/dev/null"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];
/// The variable with the URL from which commands fetch a role's credentials. [`ENDPOINT_TOKEN`] holds the token that
/// the URL requires.
const ENDPOINT: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const ENDPOINT_TOKEN: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN";
const SECRET_VARIABLES: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// A shorter secret key is a dummy for an emulator, and unrelated variables may have the same value by chance.
const SHORTEST_REAL_KEY: usize = 16;
/// The only variables that a pull request's commands inherit, besides [`PROXIES`] and the locale's. They say where
/// tools are, and hold no secret. Any other may hold one, whatever its name.
const HARMLESS: [&str; 17] = [
    "ASDF_DATA_DIR",
    "GOROOT",
    "JAVA_HOME",
    "LANG",
    "LOGNAME",
    "NO_COLOR",
    "NVM_DIR",
    "PATH",
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
];
const LOCALE: [&str; 4] = ["LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES"];
/// A pull request's commands inherit these too, in either case, unless the address has a password.
const PROXIES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// The changes that are made to this process's environment before a step's own variables are added.
#[derive(Clone, Default)]
pub(super) struct Inherited {
    removed: Vec<OsString>,
    set: Env,
}

impl Inherited {
    pub fn by(task: &Task) -> Inherited {
        if task.pull_request.is_some() {
            return Inherited::by_pull_request(task, std::env::vars_os());
        }
        let mut inherited = Inherited::default();
        let Some(environment) = &task.environment else { return inherited };
        // A session without an endpoint is the caller's own, which has already been verified to be in the right
        // account.
        let is_callers = !task.aws_session.is_empty() && !task.aws_session.contains_key(ENDPOINT);
        if environment.names_an_account() && !is_callers {
            inherited.removed = callers_credentials();
            inherited.set.extend(NO_OTHER_SOURCE.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        if let Some(region) = &environment.region {
            inherited.set.extend(["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name.to_owned(), region.clone())));
        }
        inherited.set.extend(task.aws_session.clone());
        inherited
    }

    fn by_pull_request(task: &Task, callers: impl Iterator<Item = (OsString, OsString)>) -> Inherited {
        let is_harmless = |name: &str, value: &str| {
            HARMLESS.contains(&name)
                || LOCALE.contains(&name)
                || (PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name)) && !value.contains('@'))
        };
        let removed = callers.filter(|(name, value)| !is_harmless(&name.to_string_lossy(), &value.to_string_lossy()));
        let mut set = Env::from_iter(NO_OTHER_SOURCE.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if let Some(region) = task.environment.as_ref().and_then(|environment| environment.region.as_ref()) {
            set.extend(["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name.to_owned(), region.clone())));
        }
        Inherited { removed: removed.map(|(name, _)| name).collect(), set }
    }

    /// Gives the commands a home folder of their own, so that tools find neither the caller's logins nor their caches.
    pub fn set_home(&mut self, folder: &Path) {
        self.set.insert("HOME".to_owned(), folder.display().to_string());
    }

    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.set.get(ENDPOINT_TOKEN).into_iter()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let own = || std::env::var(name).ok().filter(|_| !self.removed.iter().any(|removed| removed == name));
        self.set.get(name).cloned().or_else(own)
    }

    /// Applies these changes to the command's environment, and then adds the step's own variables.
    pub fn apply(&self, command: &mut Command, own: &Env) {
        // A variable that the runner has set on the command is not the caller's.
        let given: Vec<OsString> = command.get_envs().map(|(name, _)| name.to_owned()).collect();
        self.removed.iter().filter(|name| !given.contains(name)).for_each(|name| _ = command.env_remove(name));
        command.envs(&self.set).envs(own);
    }
}

/// Returns the names of the variables that hold the caller's credentials: those that SDKs read, and any other with a
/// copy of the secret key, such as one for Terraform.
fn callers_credentials() -> Vec<OsString> {
    let keys = SECRET_VARIABLES.into_iter().filter_map(std::env::var_os).filter(|key| key.len() >= SHORTEST_REAL_KEY);
    let keys: Vec<OsString> = keys.collect();
    let leads_to_credentials = |name: &str| {
        PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && WORDS.iter().any(|word| name.contains(word))
    };
    let found = std::env::vars_os()
        .filter(|(name, value)| leads_to_credentials(&name.to_string_lossy()) || keys.contains(value));
    found.map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_inherits_only_what_is_known_to_be_harmless_and_no_session() {
        let callers = [
            ("PATH", "/bin"),
            ("https_proxy", "http://proxy:3128"),
            ("HTTP_PROXY", "http://ann:password@proxy"),
            ("DATABASE_URL", "postgres://"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("AWS_PROFILE", "admin"),
        ];
        let task = Task { aws_session: [(ENDPOINT.to_owned(), "given".to_owned())].into(), ..Task::default() };
        let inherited = Inherited::by_pull_request(&task, callers.into_iter().map(|(k, v)| (k.into(), v.into())));
        assert_eq!(inherited.removed, ["HTTP_PROXY", "DATABASE_URL", "SSH_AUTH_SOCK", "AWS_PROFILE"]);
        assert!(!inherited.set.contains_key(ENDPOINT));
        assert_eq!(inherited.set["AWS_SHARED_CREDENTIALS_FILE"], "/dev/null");
    }
}
