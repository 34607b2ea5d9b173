//! The form by which the lists of runs and of audit entries are narrowed.

use maud::{Markup, html};
use towpath_engine::api::RunFilter;

use super::components::segment;

/// The name, label, placeholder and value of a form field.
pub type Field<'a> = [&'a str; 4];

/// Returns the text of a field, unless it was left empty.
pub fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

pub fn run_fields<'a>(trigger: &'a str, pull_request: &'a str) -> [Field<'a>; 2] {
    [["trigger", "Trigger", "such as push", trigger], ["pull_request", "Pull request", "its number", pull_request]]
}

pub fn run_filter(trigger: &str, pull_request: &str) -> Result<RunFilter, String> {
    let number = given(pull_request).map(|text| text.trim_start_matches('#').parse()).transpose();
    let pull_request = number.map_err(|_| "a pull request is named by its number".to_owned())?;
    Ok(RunFilter { trigger: given(trigger).map(str::to_owned), pull_request })
}

pub fn form(fields: &[Field]) -> Markup {
    html! {
        form.filter {
            @for [name, label, example, value] in fields {
                label.field { (label) input type="text" name=(name) value=(value) placeholder=(example); }
            }
            button.button { "Show" }
        }
    }
}

/// Returns the query string that submitting the form gives.
pub fn query_string(fields: &[Field]) -> String {
    format!(
        "?{}",
        Vec::from_iter(fields.iter().map(|[name, _, _, value]| format!("{name}={}", segment(value)))).join("&")
    )
}
