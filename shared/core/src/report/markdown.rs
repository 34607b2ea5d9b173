//! Puts users' text into Markdown so that it stays text.

use crate::status::Preview;
use crate::text::{one_line, shorten};

const NAME_CHARS: usize = 100;

/// Returns a code span, in which no host reads markup, mentions or references. Hosts differ in how a backtick or a pipe
/// is escaped there, so each is replaced by a character that looks like it.
pub(super) fn code(text: &str) -> String {
    let text = shorten(&one_line(text), NAME_CHARS).replace('`', "'").replace('|', "¦").replace('\\', "⧵");
    format!("`{}`", if text.is_empty() { " " } else { &text })
}

/// Returns a link for a web address, and text for a host's name. Any other value may be an ARN or hold a password, so it
/// is not shown.
pub(super) fn address(preview: &Preview) -> String {
    let is_host =
        preview.url.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) && preview.url.contains('.');
    match preview.link() {
        Some(link) => format!("<{link}>"),
        None if is_host => code(&preview.url),
        None => "not a web address".to_owned(),
    }
}
