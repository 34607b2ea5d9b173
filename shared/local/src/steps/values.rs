//! Looks up parameters and secrets by the references that CodeBuild accepts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use towpath_core::arn::Arn;
use towpath_core::limits;
use towpath_core::plan::EnvValue;
use towpath_core::state::{ErrorReason, FailReason};
use towpath_core::task::Fault;
use towpath_core::yaml::{self, quote};

pub type Variables = BTreeMap<String, EnvValue>;

/// The local substitute for Parameter Store and Secrets Manager.
#[derive(Clone)]
pub enum Values {
    /// Reads the files `parameters/NAME` and `secrets/NAME` under this folder.
    Home(PathBuf),
    /// Fixed values for an emulation of CodeBuild. They are not masked, so that tests can observe a build's own
    /// masking.
    Given { parameters: BTreeMap<String, String>, secrets: BTreeMap<String, String> },
    /// No values at all, for the commands of a pull request.
    Withheld,
}

impl Values {
    pub(super) fn are_masked(&self) -> bool {
        matches!(self, Values::Home(_))
    }

    pub fn resolve(&self, value: &EnvValue) -> Result<String, Fault> {
        match value {
            EnvValue::Text(text) => Ok(text.clone()),
            EnvValue::Parameter(name) => self.parameter(name),
            EnvValue::Secret(reference) => self.secret(reference),
        }
    }

    fn parameter(&self, reference: &str) -> Result<String, Fault> {
        let name = Arn::parse(reference).and_then(|arn| arn.resource.strip_prefix("parameter"));
        // A version or a label after a colon is ignored, because a file has only one version.
        let name = name.unwrap_or(reference).split(':').next().unwrap_or_default();
        self.fetch("parameter", name)
    }

    /// Resolves a reference of the form `id[:json-key[:stage[:version]]]`, where the id may be an ARN.
    fn secret(&self, reference: &str) -> Result<String, Fault> {
        let in_arn = Arn::parse(reference).and_then(|arn| arn.id_of("secret"));
        let mut parts = in_arn.unwrap_or(reference).split(':');
        let id = parts.next().unwrap_or_default();
        let whole = match id.rsplit_once('-').filter(|(_, random)| in_arn.is_some() && random.len() == 6) {
            // A full ARN ends in six random characters that are not part of the name.
            Some((name, _)) => self.fetch("secret", id).or_else(|_| self.fetch("secret", name))?,
            None => self.fetch("secret", id)?,
        };
        let Some(key) = parts.next().filter(|key| !key.is_empty()) else { return Ok(whole) };
        match serde_json::from_str::<serde_json::Value>(&whole).ok().as_ref().and_then(|json| json.get(key)) {
            Some(serde_json::Value::String(text)) => Ok(text.clone()),
            Some(other) => Ok(other.to_string()),
            None => {
                Err(missing(format!("secret {id} is not a JSON object with the key {}", quote(key)))
                    .with_advice("add it"))
            }
        }
    }

    fn fetch(&self, kind: &str, name: &str) -> Result<String, Fault> {
        let home = match self {
            Values::Home(home) => home,
            Values::Withheld => {
                let message = format!("a pull request's commands get no {kind} on this machine, so {name} is withheld");
                let advice = "move the step to a stage that pull requests do not run";
                return Err(Fault::failed(FailReason::CommandFailed, message).with_advice(advice));
            }
            Values::Given { parameters, secrets } => {
                let found = if kind == "secret" { secrets } else { parameters }.get(name);
                return found.cloned().ok_or_else(|| missing(format!("{kind} {name} does not exist")));
            }
        };
        if name.split('/').any(|part| part == "..") || name.trim_matches('/').is_empty() {
            return Err(missing(format!("{} cannot be the name of a {kind}", quote(name))).with_advice("correct it"));
        }
        let path = home.join(format!("{kind}s")).join(name.trim_start_matches('/'));
        let action = format!("read {kind} {name} from {}", path.display());
        let unusable = |cause: String| Fault::needs_repair(format!("cannot {action}: {cause}"));
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        super::files::if_there(read).map_err(|error| unusable(error.to_string()))?;
        // An empty file counts as missing: AWS has no empty values, and a file is briefly empty while it is being
        // written.
        if bytes.iter().all(|byte| matches!(byte, b'\r' | b'\n')) {
            let advice = format!("write its value to {} (make its folder first)", path.display());
            return Err(missing(format!("{kind} {name} does not exist")).with_advice(advice));
        }
        let text = yaml::decode(&bytes).map_err(|fault| unusable(fault.cause))?;
        Ok(text.trim_end_matches(['\r', '\n']).to_owned())
    }
}

fn missing(message: String) -> Fault {
    Fault::error(ErrorReason::MissingResource, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_by_name_or_arn_with_or_without_a_key() {
        let secrets = BTreeMap::from([("shop/db".to_owned(), r#"{"user":"u","port":5}"#.to_owned())]);
        let values = Values::Given { parameters: BTreeMap::new(), secrets };
        let arn = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:shop/db-aB3dE6";
        assert_eq!(values.secret("shop/db::AWSCURRENT").unwrap(), r#"{"user":"u","port":5}"#);
        assert_eq!(values.secret("shop/db:port").unwrap(), "5");
        assert_eq!(values.secret(&format!("{arn}:user::")).unwrap(), "u");
        assert!(values.secret("shop/db:other").unwrap_err().message.contains("the key `other`"));
    }
}
