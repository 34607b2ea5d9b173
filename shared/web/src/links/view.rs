//! Renders the approval page, its receipt and its errors.

use axum::response::Response;
use http::StatusCode;
use maud::{Markup, html};
use towpath_core::approval::{Vote, protected_accounts};
use towpath_core::registration::short_revision;
use towpath_core::text::counted;
use towpath_engine::api::{ApiError, Decided, LinkBallot, LinkLane, LinkPage, LinkState, Verdict};

use super::{COMMENT_CHARS, UNTICKED, evidence};
use crate::page::respond;

/// The values that the form is filled in with.
#[derive(Default)]
pub struct FormState {
    /// The reason why the last submission decided nothing.
    pub problem: Option<String>,
    pub comment: String,
    /// The tickets of the ticked lanes. `None` ticks every lane.
    pub tickets: Option<Vec<String>>,
}

pub fn link(status: StatusCode, page: &LinkPage, run_page: Option<&str>, form_state: &FormState) -> Response {
    let (heading, why) = match page.state {
        LinkState::Open => {
            let content = open(page, run_page.is_none(), form_state);
            let heading = match page.origin.rollback_to {
                Some(to) => format!("Approve rolling {} back to run {to}?", page.stage),
                None => format!("Approve {}?", page.stage),
            };
            return framed(status, page, run_page, &heading, content);
        }
        _ if run_page.is_some() => ("Nothing waits for you here", "It has been decided, has closed, or is yet to ask."),
        LinkState::Used => ("This link has been used", "You have already decided all that it asked of you."),
        LinkState::Expired => ("This link has expired", "The approval was not given in time."),
        LinkState::Superseded => {
            ("This run was superseded", "A newer run has taken its place, and has its own link if it needs you.")
        }
        LinkState::Outdated => {
            ("The pipeline was updated", "CodePipeline cancelled this approval then. A new execution will ask again.")
        }
        LinkState::Closed => ("This approval is closed", "Others have decided it, or the run has ended."),
    };
    let content = html! { section { p { (why) @if run_page.is_none() { " This link changes nothing now." } } } };
    framed(status, page, run_page, heading, content)
}

pub fn receipt(page: &LinkPage, run_page: Option<&str>, ballot: &LinkBallot, decided: &[Decided]) -> Response {
    let is_decided = |lane: &LinkLane| decided.iter().any(|decided| decided.step == lane.step);
    let left = page.lanes.iter().filter(|lane| !is_decided(lane)).count();
    let missed = ballot.tickets.len().saturating_sub(decided.len());
    let content = html! {
        @if missed > 0 {
            section.danger role="alert" {
                "Not counted: " (counted(missed, "ticked lane")) " had changed or stopped waiting since the page was shown."
            }
        }
        section {
            ul.rows {
                @for step in decided {
                    li {
                        code { (step.step) }
                        @if ballot.verdict == Verdict::Approve && step.missing > 0 {
                            " waits for " (counted(step.missing, "more approval"))
                        }
                        @if !step.opened.is_empty() { " opened " (protected_accounts(&step.opened)) }
                    }
                }
            }
            @if let Some(comment) = &ballot.comment { p.text { "Your comment: " (comment) } }
            @if left > 0 { p { a href="?" { "Go on to the " (counted(left, "lane")) " that you have not decided" } } }
        }
    };
    framed(StatusCode::OK, page, run_page, &format!("You {} {}", past_tense(ballot.verdict), page.stage), content)
}

pub fn failure(error: &ApiError) -> Response {
    let (heading, advice) = match error {
        ApiError::NotFound(_) => ("This link is not known", "Check that all of it was copied from the message."),
        ApiError::Forbidden(why) | ApiError::Refused(why) => ("Nothing was decided", why.as_str()),
        ApiError::Unavailable(why) => {
            // Anyone can reach this page, so the cause is only logged.
            tracing::error!(error = why, "cannot serve a link");
            ("towpath cannot answer just now", "Open the link again in a minute to see where the approval stands.")
        }
    };
    respond(crate::status_of(error), heading, html! { h1 { (heading) } p { (advice) } })
}

/// Adds the header with the run and its revision, so that no page can be mistaken for another run's.
fn framed(status: StatusCode, page: &LinkPage, run_page: Option<&str>, heading: &str, content: Markup) -> Response {
    let revision = short_revision(&page.commit.revision);
    let content = html! {
        @if let Some(address) = run_page { nav { a href=(address) { "← Back to the run" } } }
        header {
            p.faint { strong { (page.run) } " · stage " (page.stage) @if let Some(trigger) = &page.trigger { " · " bdi { (trigger) } } }
            h1 { (heading) }
            p {
                code title=(page.commit.revision) { (revision) } " " bdi { (page.commit.subject) }
                @if !page.commit.author.is_empty() { span.faint { " by " bdi { (page.commit.author) } } }
            }
        }
        (content)
    };
    respond(status, &format!("{} ({revision}): {heading}", page.run), content)
}

fn open(page: &LinkPage, is_link: bool, form_state: &FormState) -> Markup {
    let is_ticked = |lane: &LinkLane| form_state.tickets.as_ref().is_none_or(|tickets| tickets.contains(&lane.ticket));
    html! {
        @if let Some(problem) = &form_state.problem {
            section.danger role="alert" { h2 { "Nothing was decided" } p { (problem) } }
        }
        (evidence::render(page))
        section {
            form method="post" {
                // Pressing Enter on a checkbox activates the form's first button, and browsers skip a button that is
                // disabled or not drawn. This button absorbs that: outside a dialog, its method submits nothing.
                button.inert formmethod="dialog" tabindex="-1" aria-hidden="true" {}
                h2 { (counted(page.lanes.len(), "lane")) }
                @if let Some(quorum @ 2..) = shared_quorum(page) { p { "A lane needs " (quorum) " approvals." } }
                @if page.lanes.len() > 1 {
                    p {
                        "Your decision is for the ticked lanes; the others go on waiting. "
                        a href="?" { "Tick all" } " · " a href={ "?" (UNTICKED) } { "Tick none" }
                    }
                }
                ul.lanes { @for lane in &page.lanes { (choice(page, lane, is_ticked(lane))) } }
                label {
                    "Comment (optional)"
                    textarea name="comment" rows="2" maxlength=(COMMENT_CHARS) { (form_state.comment) }
                }
                div.buttons {
                    button.approve name="decision" value="approve" { "Approve run " (page.run.number) }
                    button.reject name="decision" value="reject" { "Reject" }
                }
                p.faint {
                    @if is_link {
                        "This link decides as " bdi { (page.approver) } ", so do not pass it on."
                    } @else {
                        "You decide as " bdi { (page.approver) } "."
                    }
                    @if let Some(expires) = page.lanes.iter().map(|lane| lane.expires).min() {
                        " Open until " (expires) "."
                    }
                }
            }
        }
    }
}

fn choice(page: &LinkPage, lane: &LinkLane, ticked: bool) -> Markup {
    let waits_twice = page.lanes.iter().filter(|other| other.lane == lane.lane).count() > 1;
    html! {
        li {
            label {
                input type="checkbox" name="ticket" value=(lane.ticket) checked[ticked];
                (if waits_twice { &lane.step } else { &lane.lane })
            }
            @if lane.quorum > 1 && (shared_quorum(page).is_none() || !lane.votes.is_empty()) {
                p.faint { (lane.votes.len()) " of " (lane.quorum) " approvals" }
            }
            @for Vote { by, verdict, comment, .. } in &lane.votes {
                p.faint { bdi { (by) } " " (past_tense(*verdict)) @if let Some(comment) = comment { ": " bdi { (comment) } } }
            }
        }
    }
}

fn shared_quorum(page: &LinkPage) -> Option<usize> {
    let first = page.lanes.first()?.quorum;
    page.lanes.iter().all(|lane| lane.quorum == first).then_some(first)
}

pub fn past_tense(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Approve => "approved",
        Verdict::Reject => "rejected",
    }
}
