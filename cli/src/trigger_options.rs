//! The options with which `run` and `start` choose a trigger and give inputs.

use std::collections::BTreeMap;

use towpath_core::yaml::quote;

use crate::error::CliError;

#[derive(clap::Args)]
pub struct TriggerArgs {
    /// Run the stages of this trigger [default: push]
    #[arg(long, value_name = "NAME")]
    pub trigger: Option<String>,

    /// Give an input a value. May be repeated
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = name_and_value)]
    inputs: Vec<(String, String)>,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, and a flag as NAME=true")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl TriggerArgs {
    pub fn inputs(&self) -> Result<BTreeMap<String, String>, CliError> {
        let mut inputs = BTreeMap::new();
        for (name, value) in &self.inputs {
            if inputs.insert(name.clone(), value.clone()).is_some() {
                return Err(CliError::usage(format!("--input gives {} twice; nothing was started", quote(name))));
            }
        }
        Ok(inputs)
    }
}
