//! Reads `.gitmodules` and `.lfsconfig`, which are in the format of git's configuration. Includes are not followed.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use towpath_core::file_name;

/// The last value of each key. A key is `section.name` or `section.subsection.name`, as `git config --list` prints it.
#[derive(Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn parse(content: &[u8]) -> Config {
        let text = file_name::from_bytes(content).replace("\r\n", "\n");
        let (mut rest, mut section, mut config) = (text.chars().peekable(), String::new(), Config::default());
        while let Some(first) = rest.next() {
            match first {
                '[' => section = header(&mut rest),
                '#' | ';' => skip_line(&mut rest),
                _ if first.is_ascii_alphabetic() => {
                    let mut name = String::from(first);
                    name.extend(std::iter::from_fn(|| rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '-')));
                    while rest.next_if(|c| matches!(c, ' ' | '\t' | '=')).is_some() {}
                    config.0.insert(format!("{section}.{}", name.to_ascii_lowercase()), value(&mut rest));
                }
                _ => {}
            }
        }
        config
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn submodule_paths(&self) -> impl Iterator<Item = &str> {
        let paths = self.0.iter().filter(|(key, _)| key.starts_with("submodule.") && key.ends_with(".path"));
        paths.map(|(_, path)| path.as_str())
    }

    /// Returns a setting of the submodule at `path`.
    pub fn of_submodule(&self, path: &str, key: &str) -> Option<&str> {
        let paths = self.0.iter().filter(|(key, value)| key.starts_with("submodule.") && *value == path);
        let section = paths.filter_map(|(key, _)| key.strip_suffix(".path")).next_back()?;
        self.get(&format!("{section}.{key}"))
    }
}

fn skip_line(rest: &mut Peekable<Chars>) {
    while rest.next().is_some_and(|c| c != '\n') {}
}

/// Reads what follows a `[`. Only a quoted subsection keeps its case.
fn header(rest: &mut Peekable<Chars>) -> String {
    let (mut name, mut is_quoted) = (String::new(), false);
    while let Some(next) = rest.next().filter(|c| *c != '\n' && (is_quoted || *c != ']')) {
        match next {
            '"' => {
                is_quoted = !is_quoted;
                name.extend(is_quoted.then_some('.'));
            }
            '\\' if is_quoted => name.extend(rest.next()),
            _ if is_quoted => name.push(next),
            ' ' | '\t' => {}
            _ => name.push(next.to_ascii_lowercase()),
        }
    }
    name
}

fn value(rest: &mut Peekable<Chars>) -> String {
    let (mut value, mut kept, mut is_quoted) = (String::new(), 0, false);
    while let Some(next) = rest.next().filter(|c| *c != '\n') {
        match next {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => {
                skip_line(rest);
                break;
            }
            '\\' => match rest.next() {
                Some('\n') => {}
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                other => value.extend(other),
            },
            _ => value.push(next),
        }
        // Spaces at the end are dropped unless they are quoted.
        if is_quoted || !matches!(next, ' ' | '\t') {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_case_and_continued_lines_read_as_in_git() {
        let config = Config::parse(
            b"\xef\xbb\xbf# [submodule \"no\"]\r\n[Submodule \"a.B \\\"c\\\"\"]\r\n\tPATH = \"my theme #1\" ; why\r\n\
              \turl = ../old\n\turl=../the\\\nme.git  \n[lfs] url = https://example.com/lfs # there\n",
        );
        assert_eq!(config.of_submodule("my theme #1", "url"), Some("../theme.git"));
        assert_eq!(config.get("submodule.a.B \"c\".path"), Some("my theme #1"));
        assert_eq!(config.get("lfs.url"), Some("https://example.com/lfs"));
        assert_eq!(config.of_submodule("other", "url"), None);
    }
}
