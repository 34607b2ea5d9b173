//! `towpath status`: shows a run and its steps, once or until it ends.

use std::time::Duration;

use towpath_core::hint::SCOPE;
use towpath_core::state::StepState;
use towpath_core::status::{NextAction, Status, StepStatus};
use towpath_engine::api::{ApiError, RunFilter};
use towpath_engine::ports::{Host, System};

use crate::Global;
use crate::connect::{Connection, connect};
use crate::error::CliError;
use crate::output::{self, one_line, out};
use crate::progress::screen::Screen;
use crate::progress::{format, live_view};
use crate::run_filter::FilterArgs;

/// In a run with more steps than this, the steps that need no attention are only counted.
const SHORT_RUN: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// The run's number [default: the newest that is not a pull request's]
    #[arg(conflicts_with_all = ["trigger", "pull_request"])]
    run: Option<u64>,

    /// List every step and warning, also in a large run
    #[arg(long)]
    all: bool,

    /// Follow the run until it ends, and exit as it did
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let connection = connect(global).await?;
    let filter = RunFilter::from(args.filter);
    let run = if filter.is_empty() { args.run } else { Some(newest(&connection, &filter).await?) };
    let status = connection.api.status(&connection.pipeline, run).await?;
    let status = if args.watch { watch(global, &connection, status).await? } else { status };
    match (global.json, args.watch) {
        (true, true) => {}
        (true, false) => output::json(&status),
        (false, _) => print(global, &connection, &status, args.all),
    }
    if args.watch { crate::drive::exit_result(&[status]) } else { Ok(()) }
}

async fn newest(connection: &Connection, filter: &RunFilter) -> Result<u64, ApiError> {
    let pipeline = &connection.pipeline;
    connection.api.find_runs(pipeline, filter, None, 1).await?.first().map(|run| run.run).ok_or_else(|| {
        let trigger = filter.trigger.as_ref().map(|name| format!(" of the trigger {name}")).unwrap_or_default();
        let pull_request = filter.pull_request.map(|number| format!(" for pull request {number}")).unwrap_or_default();
        ApiError::NotFound(format!(
            "{pipeline} has no run{trigger}{pull_request}; `towpath runs{SCOPE}` lists its runs"
        ))
    })
}

/// Shows the run until it ends. With `--json`, it prints one line for each changed status, including the last.
async fn watch(global: &Global, connection: &Connection, mut status: Status) -> Result<Status, CliError> {
    let pause = Duration::from_millis(if connection.runtime.is_some() { 250 } else { 3000 });
    let mut screen = Screen::new(false, !global.json);
    let mut shown = None;
    loop {
        // The headline is left out of the comparison, because it includes elapsed time and so always differs.
        let facts = Some(Status { headline: String::new(), ..status.clone() });
        let has_changed = std::mem::replace(&mut shown, facts) != shown;
        let has_ended = status.summary.state.has_ended();
        if global.json && has_changed {
            out!("{}", serde_json::to_string(&status).expect("a status has only text for keys"));
        } else if screen.is_live {
            let lines = if has_ended { Vec::new() } else { live_lines(&status, &screen) };
            screen.show(lines, "");
        } else if has_changed && !has_ended {
            out!("{}\n  {}", one_line(&status.headline), format::tally(status.steps.iter().map(|step| step.state)));
        }
        if has_ended || output::stdout_is_gone() {
            return Ok(status);
        }
        tokio::time::sleep(pause).await;
        status = connection.api.status(&connection.pipeline, Some(status.summary.run)).await?;
    }
}

fn live_lines(status: &Status, screen: &Screen) -> Vec<String> {
    let width = usize::from(console::Term::stdout().size().1);
    let mut lines = towpath_core::text::wrap(&one_line(&status.headline), width.saturating_sub(1), "", "");
    let rows = screen.rows().saturating_sub(1);
    lines.extend(live_view::draw(status, rows.saturating_sub(lines.len()).max(1), System.now(), screen.colour));
    lines.truncate(rows);
    lines
}

fn print(global: &Global, connection: &Connection, status: &Status, all: bool) {
    out!("{}\n", console::style(one_line(&status.headline)).bold());
    out!("{}", format::headline(status));
    print_steps(status, all || status.steps.len() <= SHORT_RUN);
    format::previews(status, all).iter().for_each(|preview| out!("{preview}"));
    format::warnings(status, all).iter().for_each(|warning| out!("{warning}"));
    print_advice(global, connection, status);
}

fn print_steps(status: &Status, all: bool) {
    let is_notable = |step: &StepStatus| step.state.urgency() < StepState::Cancelled.urgency();
    let steps: Vec<_> = status.steps.iter().filter(|step| all || is_notable(step)).collect();
    let width = steps.iter().map(|step| step.id.len()).max().unwrap_or(0);
    for step in &steps {
        out!("  {}", format::step_line(step, width, console::colors_enabled()));
    }
    if steps.len() < status.steps.len() {
        out!("  {} steps are not listed; --all lists them", status.steps.len() - steps.len());
    }
}

fn print_advice(global: &Global, connection: &Connection, status: &Status) {
    let run = status.summary.run;
    for steps in format::approvals(status) {
        let target = towpath_core::status::approval_target(&steps);
        let action = NextAction { verb: "approve".to_owned(), target: Some(target.to_owned()) };
        let by_link = global.stack.is_some() && steps[0].is_approved_by_link();
        if !by_link && status.next_action != Some(action) {
            out!("To approve: {}", status.command(&format!("approve {run} {}", one_line(target))));
        }
    }
    if let Some(advice) = format::retry_advice(global, status) {
        out!("{advice}");
    }
    if !status.summary.state.has_ended() && !connection.has_owner(run) {
        out!("{}", super::resume::advice(global, run));
    }
}
