//! Collects the faults and warnings of several files, and prints them as text or JSON.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Renderer, Snippet};
use serde::Serialize;
use serde_json::{Value, json};
use towpath_core::diagnostic::{Checked, Diagnostic, Position, Severity};
use towpath_core::hint::SCOPE;
use towpath_core::text::counted;
use towpath_core::yaml;

use crate::error::CliError;
use crate::output::{clean, one_line, say};

/// For a line longer than this, such as minified JSON, only the position is shown.
const LONGEST_LINE_SHOWN: usize = 1_000;
const MOST_SHOWN: usize = 200;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileType {
    Pipeline,
    Buildspec,
    Appspec,
}

/// The diagnostics of all checked files. The first file is the one that the user asked about.
#[derive(Default)]
pub struct Findings {
    files: Vec<CheckedFile>,
}

struct CheckedFile {
    shown: PathBuf,
    file_type: FileType,
    text: String,
    /// The diagnostics, unique by position and cause, so that a file that many steps name reports each fault once.
    diagnostics: Vec<Diagnostic>,
}

impl Findings {
    /// Records the diagnostics from parsing a file, and returns the parsed value if there is one.
    pub fn record<T>(&mut self, shown: &Path, file_type: FileType, bytes: &[u8], checked: Checked<T>) -> Option<T> {
        let (value, diagnostics) = checked.map_or_else(|faults| (None, faults), |(value, found)| (Some(value), found));
        let index = self.files.iter().position(|file| file.shown == shown).unwrap_or_else(|| {
            let text = yaml::decode(bytes).unwrap_or_default();
            self.files.push(CheckedFile { shown: shown.to_owned(), file_type, text, diagnostics: Vec::new() });
            self.files.len() - 1
        });
        self.files[index].add(diagnostics);
        value
    }

    pub fn add_to_first(&mut self, diagnostics: Vec<Diagnostic>) {
        if let Some(file) = self.files.first_mut() {
            file.add(diagnostics);
        }
    }

    /// Calls `judge` with each file's text, and adds the resulting diagnostics to that file.
    pub fn add_to_each(&mut self, mut judge: impl FnMut(&str) -> Vec<Diagnostic>) {
        for file in &mut self.files {
            file.add(judge(&file.text));
        }
    }

    fn all(&self) -> impl Iterator<Item = (&CheckedFile, &Diagnostic)> {
        self.files.iter().flat_map(|file| file.diagnostics.iter().map(move |diagnostic| (file, diagnostic)))
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.all().filter(|(_, diagnostic)| diagnostic.severity == severity).count()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| &*file.shown)
    }

    pub fn lines(&self) -> Vec<String> {
        self.all().map(|(file, diagnostic)| diagnostic.in_file(file.shown.display())).collect()
    }

    /// Prints the diagnostics on stderr, and fails if any of them is an error.
    pub fn report(&self) -> Result<(), CliError> {
        let renderer = if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
        let mut all: Vec<_> = self.all().collect();
        let left_out = all.len().saturating_sub(MOST_SHOWN);
        if left_out > 0 {
            all.sort_by_key(|(_, diagnostic)| diagnostic.severity);
        }
        for (file, diagnostic) in all.into_iter().take(MOST_SHOWN) {
            say!("{}\n", file.render(diagnostic, &renderer));
        }
        if left_out > 0 {
            say!("{left_out} more are not shown; `towpath check --json{SCOPE}` lists all\n");
        }
        match self.count(Severity::Error) {
            0 => Ok(()),
            faults => Err(CliError::usage(format!("found {}", counted(faults, "fault")))),
        }
    }

    pub fn to_json(&self) -> Value {
        let files = self.files.iter().map(|file| json!({"file": file.shown.to_string_lossy(), "type": file.file_type}));
        let diagnostics = self.all().map(|(file, Diagnostic { severity, position, cause, suggestion })| {
            json!({
                "file": file.shown.to_string_lossy(), "line": position.line, "column": position.column,
                "severity": severity, "cause": cause, "suggestion": suggestion,
            })
        });
        let ok = self.count(Severity::Error) == 0;
        json!({"ok": ok, "files": Value::from_iter(files), "diagnostics": Value::from_iter(diagnostics)})
    }
}

impl CheckedFile {
    fn add(&mut self, diagnostics: Vec<Diagnostic>) {
        self.diagnostics.extend(diagnostics);
        self.diagnostics.sort_by_key(|diagnostic| (diagnostic.position, diagnostic.severity));
        let mut seen = BTreeSet::new();
        self.diagnostics.retain(|diagnostic| seen.insert((diagnostic.position, diagnostic.cause.clone())));
    }

    fn render(&self, diagnostic: &Diagnostic, renderer: &Renderer) -> String {
        let level = if diagnostic.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(one_line(&diagnostic.cause));
        let help = Level::HELP.message(one_line(&diagnostic.suggestion));
        renderer.render(&[title.element(self.excerpt(diagnostic.position)).element(help)])
    }

    fn excerpt(&self, Position { line, column }: Position) -> Element<'static> {
        let (line, column) = (line as usize, column as usize);
        let path = clean(&self.shown.to_string_lossy()).replace('\n', " ");
        let text = self.text.lines().nth(line.saturating_sub(1)).filter(|text| text.len() <= LONGEST_LINE_SHOWN);
        // The line is cleaned one character at a time, so that the columns do not shift.
        let text = without_credentials(text.unwrap_or_default());
        let text: String = text.chars().map(|c| clean(&c.to_string()).pop().unwrap_or('?')).collect();
        let Some((start, first)) = text.char_indices().nth(column.saturating_sub(1)) else {
            return Origin::path(path).line(line).char_column(column).into();
        };
        let word = text[start..].find([' ', ':', ',', ']', '}']).unwrap_or(text.len() - start);
        let mark = AnnotationKind::Primary.span(start..start + word.max(first.len_utf8()));
        Snippet::source(text).line_start(line).path(path).annotation(mark).into()
    }
}

/// Replaces the user, the password and the query of each address with stars, one for each character, because the
/// output of `check` often goes to a log.
fn without_credentials(line: &str) -> String {
    let stars = |text: &str| "*".repeat(text.chars().count());
    let hide = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let rest = rest.rsplit_once('@').map_or(rest.to_owned(), |(user, host)| format!("{}@{host}", stars(user)));
        let rest = rest.split_once('?').map_or(rest.clone(), |(path, query)| format!("{path}?{}", stars(query)));
        format!("{scheme}://{rest}")
    };
    line.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_excerpt_hides_credentials_and_keeps_its_columns() {
        let shown = super::without_credentials("a: {git: https://ann:pw@host/a?t=1 , to: ann@example.com}");
        assert_eq!(shown, "a: {git: https://******@host/a?*** , to: ann@example.com}");
    }
}
