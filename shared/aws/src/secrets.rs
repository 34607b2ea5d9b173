//! Reads the secrets that towpath itself uses, such as a source's token and webhook secret, from Secrets Manager.

use std::collections::HashMap;

use aws_config::SdkConfig;
use towpath_core::task::Fault;

use crate::fault::Call;

/// The name prefix of webhook secrets. The links function is public, so its role may read no other secrets.
pub const WEBHOOK_PREFIX: &str = "towpath/webhook/";

pub async fn read(config: &SdkConfig, name: &str) -> Result<String, Fault> {
    let reply = aws_sdk_secretsmanager::Client::new(config).get_secret_value().secret_id(name).send().await;
    let reply =
        reply.map_err(|error| Call::new("secretsmanager:GetSecretValue", format!("secret {name}")).fault(&error))?;
    reply.secret_string().and_then(value_of).ok_or_else(|| {
        let message = format!("secret {name} must hold one value: plain text, or JSON with a single key");
        Fault::needs_repair(message)
    })
}

/// Extracts the single value of a stored secret. The console wraps a value in a JSON object, and a value stored from a
/// file ends in a line break.
fn value_of(stored: &str) -> Option<String> {
    let value = match serde_json::from_str::<HashMap<String, String>>(stored) {
        Ok(pairs) if pairs.len() == 1 => pairs.into_values().next()?,
        // A GitHub App's id and key are read together.
        Ok(pairs) if pairs.contains_key("private_key") => stored.to_owned(),
        Ok(_) => return None,
        Err(_) => stored.to_owned(),
    };
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_reads_the_same_however_it_was_stored() {
        for stored in ["abc", "abc\r\n", r#"{"token": "abc"}"#] {
            assert_eq!(value_of(stored).as_deref(), Some("abc"));
        }
        let app = r#"{"app_id": "1", "private_key": "k"}"#;
        assert_eq!(value_of(app).as_deref(), Some(app));
        for unusable in ["", " \n", "{}", r#"{"a": "1", "b": "2"}"#] {
            assert_eq!(value_of(unusable), None);
        }
    }
}
