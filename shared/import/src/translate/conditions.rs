//! A stage: its actions in waves, and the conditions before and after them.

use towpath_core::kinds;
use towpath_core::yaml::Node;

use super::{Done, Translator, doubt_of, setting};
use crate::is_accepted;
use crate::model::{self, Action, Keys, Stage};
use crate::step::{Value, pair};
use crate::unknown::{self, quote};

/// As a rule's cron counts them, from 1.
const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

impl Translator<'_> {
    pub(super) fn stage(&mut self, index: usize, stage: &Stage) -> Done {
        let mut keys = stage.keys.clone();
        if let Some(mark) = doubt_of(&keys) {
            self.gate(index, "undecided").wait_for("whether the stage is there, and as it stands here,", &mark);
        }
        let [mut entry, mut success, mut failure] =
            ["BeforeEntry", "OnSuccess", "OnFailure"].map(|key| keys.within(key));
        let (entry_conditions, success_conditions) = (entry.list("Conditions"), success.list("Conditions"));
        let retries = self.on_failure(index, &mut failure);
        for (within, keys) in
            [("", &keys), ("BeforeEntry.", &entry), ("OnSuccess.", &success), ("OnFailure.", &failure)]
        {
            for entry in keys.rest() {
                let lack =
                    format!("a stage has no key for `{within}{}`; make sure that it can do without", setting(entry));
                self.gate(index, &format!("{within}{}", entry.key)).lacks.push(lack);
            }
        }
        entry_conditions.iter().try_for_each(|condition| self.condition(index, condition, true))?;
        for wave in stage.actions.chunk_by(|first, second| first.run_order == second.run_order) {
            self.next_wave();
            for action in wave {
                let step = self.enqueue(index, action);
                self.out.actions.push((index, action.name.clone(), step));
                if retries && !action.is("Manual") {
                    self.step(step).set("retries", Value::Bare("1"));
                }
            }
        }
        success_conditions.iter().try_for_each(|condition| self.condition(index, condition, false))
    }

    /// Whether a failed action is tried again. What is not understood stays in `failure`.
    fn on_failure(&mut self, stage: usize, failure: &mut Keys) -> bool {
        let result = failure.get("Result").and_then(Node::text).unwrap_or_default().to_owned();
        if result == "FAIL" || result == "RETRY" || (result == "ROLLBACK" && self.roll_back(stage)) {
            failure.take("Result");
        }
        if failure.within("RetryConfiguration").text("RetryMode").is_some_and(|mode| mode != "FAILED_ACTIONS") {
            let stage = quote(&self.out.stages[stage].name);
            self.note(format!("`RetryMode` of {stage} is not kept: only the step that failed is tried again"));
        }
        result == "RETRY"
    }

    fn roll_back(&mut self, stage: usize) -> bool {
        let is_possible = !self.is_parallel_mode;
        let (keys, key) = (&mut self.out.stages[stage].keys, pair("on-failure", Value::Bare("rollback")));
        if is_possible && !keys.contains(&key) {
            keys.push(key);
        }
        is_possible
    }

    /// Each rule is a step that all later ones wait for, so a rule that fails stops the stage.
    fn condition(&mut self, stage: usize, condition: &Node, is_entry: bool) -> Done {
        let mut keys = Keys::of(condition);
        let (result, rules) = (keys.text("Result").unwrap_or("FAIL".to_owned()), keys.list("Rules"));
        for entry in keys.rest() {
            let lack = format!(
                "a condition's `{}` is not understood; make sure that the stage can do without",
                setting(entry)
            );
            self.gate(stage, &entry.key).lacks.push(lack);
        }
        for rule in rules {
            let rule = model::action(&rule, "RuleTypeId")?;
            if is_entry && rule.is("DeploymentWindow") && result == "FAIL" && self.window(stage, &rule) {
                continue;
            }
            self.next_wave();
            let step = self.enqueue(stage, &rule);
            let when = if is_entry { "BeforeEntry" } else { "OnSuccess" };
            self.step(step).comments.push(format!("A rule of the stage's {when} condition."));
            if result == "ROLLBACK" && self.roll_back(stage) {
                self.step(step)
                    .notes
                    .push("a failure of any step of the stage now rolls it back, not only this".to_owned());
            } else if result != "FAIL" {
                let advice = "to skip the stage, give its first step an `if`";
                self.step(step)
                    .lacks
                    .push(format!("its result was {}, but a step can only fail; {advice}", quote(&result)));
            }
        }
        Ok(())
    }

    fn window(&mut self, stage: usize, rule: &Action) -> bool {
        let mut settings = rule.configuration.clone();
        let zone = settings.text("TimeZone").unwrap_or("UTC".to_owned());
        let Some((days, from, to)) = settings.text("Cron").and_then(|cron| hours_and_days(&cron)) else { return false };
        let window = serde_json::json!({"days": days, "from": from, "to": to, "zone": zone});
        let keys = &mut self.out.stages[stage].keys;
        let is_first = keys.iter().all(|(key, _)| key != "window");
        if !is_first || settings.rest().next().is_some() || !is_accepted("", &format!("window: {window}")) {
            return false;
        }
        let days = pair("days", Value::List(days.into_iter().map(Value::Bare).collect()));
        let rest = [("from", from), ("to", to), ("zone", zone)].map(|(key, text)| pair(key, Value::Fixed(text)));
        keys.push(pair("window", Value::Map([days].into_iter().chain(rest).collect())));
        true
    }

    pub(super) fn disabled_transition(&mut self, stage: usize, reason: &str) {
        let message = format!("The transition into this stage was disabled: {}", unknown::show(reason));
        let step = self.gate(stage, "transition");
        step.make(kinds::APPROVAL, vec![pair("message", Value::literal(&message))]);
        step.notes.push("this approval stands for a disabled transition; remove it to let runs through".to_owned());
    }
}

/// The days, the first minute and the end of a cron that covers one stretch of whole hours.
fn hours_and_days(cron: &str) -> Option<(Vec<&'static str>, String, String)> {
    let fields: Vec<&str> = cron.split_whitespace().collect();
    let ["*", "*", hours, "*" | "?", "*", days, ref year @ ..] = fields[..] else { return None };
    if !matches!(year, [] | ["*"]) {
        return None;
    }
    let ends = |range: &'_ str| {
        range.split_once('-').map_or([range; 2].map(str::to_owned), |(a, b)| [a.to_owned(), b.to_owned()])
    };
    let [first, last] =
        ends(if hours == "*" { "0-23" } else { hours }).map(|hour| hour.parse::<u8>().ok().filter(|it| *it < 24));
    let day = |word: String| {
        let by_number = || word.parse::<usize>().ok()?.checked_sub(1).filter(|day| *day < DAYS.len());
        DAYS.iter().position(|day| day.eq_ignore_ascii_case(&word)).or_else(by_number)
    };
    let mut open = Vec::new();
    for range in if matches!(days, "*" | "?") { "1-7" } else { days }.split(',') {
        let [from, to] = ends(range).map(day);
        open.extend(DAYS.get(from?..=to?).filter(|days| !days.is_empty())?);
    }
    let (first, last) = first.zip(last).filter(|(first, last)| first <= last)?;
    Some((open, format!("{first:02}:00"), format!("{:02}:00", last + 1)))
}
