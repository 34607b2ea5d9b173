//! What a source's token secret holds. No type here can be printed, and no error quotes the secret.

use towpath_core::task::Fault;

use super::client::Client;
use super::github_app::App;
use super::purpose::Purpose;

pub(super) enum Credentials {
    Anonymous,
    Token(Token),
    App(Box<App>),
}

pub(super) struct Token {
    pub user: Option<String>,
    pub value: String,
}

impl Token {
    /// Reads `TOKEN` or `USER:PASSWORD`.
    pub fn parse(secret: &str) -> Result<Token, Fault> {
        let secret = secret.trim();
        let (user, value) = secret.split_once(':').map_or((None, secret), |(user, value)| (Some(user), value));
        if value.is_empty() || secret.starts_with('{') || secret.contains(char::is_control) {
            return Err(Fault::needs_repair("the source's token secret must hold one line: a token, or USER:PASSWORD"));
        }
        Ok(Token { user: user.map(str::to_owned), value: value.to_owned() })
    }
}

impl Credentials {
    pub async fn token(&self, client: &Client, purpose: Purpose) -> Result<Option<String>, Fault> {
        match self {
            Credentials::Anonymous => Ok(None),
            Credentials::Token(token) => Ok(Some(token.value.clone())),
            Credentials::App(app) => app.token(client, purpose).await.map(Some),
        }
    }

    /// Returns the user name for git, if the secret gives one.
    pub fn user(&self) -> Option<&str> {
        if let Credentials::Token(token) = self { token.user.as_deref() } else { None }
    }

    /// Drops the cached tokens after the host has refused one. Returns whether new ones can be had.
    pub fn forget_tokens(&self) -> bool {
        let Credentials::App(app) = self else { return false };
        app.forget_tokens();
        true
    }
}
