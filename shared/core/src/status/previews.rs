//! The addresses at which people can see what a run's lanes deployed.

use serde::{Deserialize, Serialize};

use super::StoredRun;
use crate::plan::{Graph, LaneIx, Part, StepIx};
use crate::record::StepRecord;
use crate::secret::MARK;
use crate::state::{SkipReason, StepState};

/// A longer address is left out, so that those of a thousand lanes fit in one response.
const URL_BYTES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub lane: String,
    /// The lane's `url`. A step may have written any text here, so only [`Preview::link`] may become a link.
    pub url: String,
}

impl Preview {
    /// Returns the address if it is one of HTTP or HTTPS without credentials. Every character that could end a link in
    /// HTML or Markdown is percent-encoded.
    pub fn link(&self) -> Option<String> {
        let (scheme, rest) = self.url.split_once("://")?;
        let scheme = ["http", "https"].into_iter().find(|known| scheme.eq_ignore_ascii_case(known))?;
        let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let is_in = |byte: u8, others: &str| byte.is_ascii_alphanumeric() || others.as_bytes().contains(&byte);
        let encode = |byte| match is_in(byte, "-._~:/?#@!$&+,;=%") {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let is_host = !host.is_empty() && host.bytes().all(|byte| is_in(byte, "-._:[]"));
        is_host.then(|| format!("{scheme}://{host}{}", path.bytes().map(encode).collect::<String>()))
    }
}

impl StoredRun {
    pub(super) fn previews(&self) -> Vec<Preview> {
        let Some(plan) = &self.plan else { return Vec::new() };
        (0..plan.lanes.len()).filter_map(|lane| self.preview(plan, lane)).collect()
    }

    /// Returns the lane's address once it has been deployed, unless it reads an output that is missing or masked.
    fn preview(&self, plan: &Graph, lane: LaneIx) -> Option<Preview> {
        let (template, steps) = (plan.lanes[lane].url.as_ref()?, &plan.lanes[lane].steps);
        let mut url = String::new();
        for part in &template.0 {
            url += &match part {
                Part::Run => {
                    self.record.options.rollback.as_ref().map_or(self.record.run.number, |it| it.to).to_string()
                }
                Part::Output { step, key } => {
                    let step =
                        self.step_record(plan, *step).filter(|it| it.has_results() && it.sealed.get(key).is_none());
                    step?.outputs.get(key).filter(|value| !value.contains(MARK))?.clone()
                }
                other => self.record.spec.fill(other)?,
            };
        }
        // An output of the lane's own shows that the address exists, even if a later test fails or an approval waits.
        let is_own = template.0.iter().any(|part| matches!(part, Part::Output { step, .. } if steps.contains(step)));
        let working =
            || steps.clone().filter(|&step| !plan.steps[step].only_waits()).map(|it| self.step_record(plan, it));
        let is_done =
            |step: &StepRecord| step.has_results() || step.state == StepState::Skipped(SkipReason::ConditionFalse);
        let is_deployed =
            working().all(|it| it.is_some_and(is_done)) && working().flatten().any(StepRecord::has_results);
        let url = url.trim().to_owned();
        ((is_own || is_deployed) && (1..=URL_BYTES).contains(&url.len()))
            .then(|| Preview { lane: plan.lanes[lane].id.clone(), url })
    }

    fn step_record(&self, plan: &Graph, step: StepIx) -> Option<&StepRecord> {
        self.steps.get(&plan.steps[step].id).filter(|record| record.pass == self.record.restarts)
    }
}
