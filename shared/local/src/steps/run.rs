//! The `run` step: one bash, which stops at the first failure.

use std::fs;
use std::path::Path;

use towpath_core::yaml::quote;

use super::job::{Halt, Job, git_ceiling};
use super::process::shell::{Shell, word};
use super::process::{Env, describe};
use super::receipt::Receipt;

/// The shell function that writes the receipt.
const FINISH: &[u8] = b"__towpath_finish";

/// `scratch` is a folder outside `folder`.
pub async fn run(job: &mut Job, commands: &[String], folder: &Path, scratch: &Path, mut env: Env) -> Result<(), Halt> {
    env.extend([git_ceiling(folder)]);
    let receipt = Receipt::in_folder(scratch);
    let result = commands_in_turn(job, commands, folder, &scratch.join("failed"), &receipt, env).await;
    if result.is_ok() {
        receipt.write();
    }
    job.end_children_after(|| receipt.refuse_from_now_on()).await;
    result
}

async fn commands_in_turn(
    job: &mut Job,
    commands: &[String],
    folder: &Path,
    failed: &Path,
    receipt: &Receipt,
    env: Env,
) -> Result<(), Halt> {
    // One item may be a whole script, so bash is asked which part of it failed.
    let trap =
        [br#"[[ $- != *e* ]] || printf %s "$BASH_COMMAND" >|"#, &word(failed.as_os_str().as_encoded_bytes())[..]];
    let options =
        [FINISH, b"() { ", &receipt.command(), b"; }; set -e -o pipefail; trap ", &word(trap.concat()), b" ERR"];
    let mut shell = Shell::new(job, "bash", &options.concat(), folder, env)?.without_successor();
    for (number, command) in (1..).zip(commands) {
        job.log.echo(command);
        let status = match number == commands.len() {
            true => shell.run_then(job, command, FINISH).await?,
            false => shell.run(job, command).await?,
        };
        if !status.success() {
            shell.close(job).await?;
            let line = failed_line(command, &fs::read_to_string(failed).unwrap_or_default());
            return Err(Halt::Failed(format!("{} failed with {}", quote(&job.log.masked(line)), describe(status))));
        }
        if shell.has_exited() {
            break;
        }
    }
    match shell.close(job).await? {
        status if status.success() => Ok(()),
        status => Err(Halt::Failed(format!("the `EXIT` trap failed with {}", describe(status)))),
    }
}

/// The one line of `command` that holds `part`, or else all of it.
fn failed_line<'a>(command: &'a str, part: &str) -> &'a str {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    let part = bare(part);
    let mut lines = command.lines().filter(|line| !part.is_empty() && bare(line).contains(&part));
    lines.next().filter(|_| lines.next().is_none()).unwrap_or(command).trim()
}
