//! Writes the model as a pipeline file.

use std::fmt::Write;

use super::{ANN, BOB, Condition, Content, EXPIRY, Kind, LIVE_ACCOUNT, Need, Pipeline, RELEASER, Stage, TIMEOUT};
use super::{PREVIEW_ENVIRONMENT, TRIGGERS};

const TRIGGER_RULES: &str = "triggers:
  release: {tag: 'v*'}
  hotfix: {branch: 'hotfix/*'}
  nightly: {schedule: '12,26 10 5 1 *'}
  review: {pull-request: main}
";

impl Stage {
    /// Returns the triggers that have the stage. Pull requests have the first stage if it only runs commands.
    fn triggers(&self, reaches: [usize; 4]) -> Vec<&str> {
        let is_build = self.index == 0 && self.environments == 0 && self.steps.iter().all(|it| it.kind == Kind::Run);
        let sharing = TRIGGERS.into_iter().zip(reaches).filter(|(_, reach)| self.index < *reach).map(|(name, _)| name);
        sharing.chain((is_build && !self.rolls_back()).then_some("review")).collect()
    }

    fn yaml(&self, reaches: Option<[usize; 4]>) -> String {
        let need = |need: &Need| format!("s{}{}", need.stage, if need.own { ".${{ environment.name }}" } else { "" });
        let needs: Vec<_> = self.needs.iter().map(need).collect();
        let concurrency = format!("{:?}", self.concurrency).to_lowercase();
        let mut keys = vec![format!("needs: {needs:?}"), format!("concurrency: {concurrency}")];
        keys.extend(reaches.map(|reaches| format!("triggers: {:?}", self.triggers(reaches))));
        if self.environments > 0 {
            keys.push(format!("each: {:?}", Vec::from_iter(self.lanes().map(|it| format!("e{}", it.environment)))));
            keys.extend([format!("tolerate: {}", self.tolerate), format!("fail-fast: {}", self.fail_fast)]);
        }
        keys.extend(self.max_parallel.map(|most| format!("max-parallel: {most}")));
        keys.extend(self.has_paths().then(|| format!("paths: [{}]", self.file())));
        keys.extend(self.rolls_back().then(|| "on-failure: rollback".to_owned()));
        keys.extend(self.tests().then(|| "tests: true".to_owned()));
        let time = |minutes: u64| format!("\"{}:{:02}\"", 10 + minutes / 60, minutes % 60);
        keys.extend(
            self.closed.as_ref().map(|it| format!("window: {{from: {}, to: {}}}", time(it.end), time(it.start))),
        );
        let mut text = format!("  s{}:\n    {}\n    steps:\n", self.index, keys.join("\n    "));
        for step in &self.steps {
            let needs: Vec<_> = step.needs.iter().map(|&need| &self.steps[need].name).collect();
            let kind = match step.kind {
                Kind::Run => {
                    let input = self.input.map(|stage| format!(", input: s{stage}.t0")).unwrap_or_default();
                    let artifact = match self.artifact.filter(|_| step.name == "t0") {
                        None => "",
                        Some(Content::Constant) => ", artifacts: [out]",
                        Some(Content::Revision) => ", artifacts: [out], env: {BUILT: \"${{ revision }}\"}",
                    };
                    format!("run: slow, timeout: {TIMEOUT}, retries: {}{input}{artifact}", step.retries)
                }
                Kind::Approval { quorum, shows } => format!(
                    "approval: {{approvers: {:?}, quorum: {quorum}, expires: {EXPIRY}{}}}",
                    [ANN, BOB, RELEASER],
                    if shows { ", show: towpath.yml" } else { "" }
                ),
                Kind::Cdk => format!("cdk: {{}}, timeout: {TIMEOUT}"),
                Kind::SelfUpdate { changes } => {
                    format!("run: changed={changes}, timeout: {TIMEOUT}, self-update: true")
                }
                Kind::Plan => format!("run: go={}, timeout: {TIMEOUT}", self.has_changes),
                Kind::NeedsAws => "lambda: {function: f}".to_owned(),
            };
            let var = if self.environments > 0 { "\"${{ vars.ON }}\"" } else { "false" };
            let condition = match step.condition {
                Condition::Nothing => String::new(),
                Condition::Var => format!(", if: {var}"),
                Condition::Optional => format!(", if: {var}, optional: true"),
                Condition::Plan => format!(", if: \"${{{{ outputs.s{}.t0.go }}}}\"", self.index),
            };
            writeln!(text, "      - {{name: {}, needs: {needs:?}, {kind}{condition}}}", step.name).unwrap();
        }
        text
    }
}

impl Pipeline {
    pub fn yaml(&self) -> String {
        let [off, on] = [false, true].map(|value| format!("vars: {{ON: {value}}}"));
        let environments = format!("e1: {{{off}}}, e2: {{{on}}}, e3: {{{on}, account: {LIVE_ACCOUNT}}}");
        let stages = String::from_iter(self.stages.iter().map(|stage| stage.yaml(self.reaches)));
        if self.reaches.is_none() {
            return format!("version: 1\nname: shop\nenvironments: {{{environments}}}\nstages:\n{stages}");
        }
        format!(
            "version: 1\nname: shop\n{TRIGGER_RULES}\
environments: {{{environments}, {PREVIEW_ENVIRONMENT}: {{preview: true}}}}
stages:
{stages}  preview:
    triggers: [review]
    needs: []
    each: [{PREVIEW_ENVIRONMENT}]
    steps:
      - {{name: app, cloudformation: {{stack: 'shop-pr-${{{{ pull-request.number }}}}', template: towpath.yml}}}}
      - {{name: seed, run: slow, timeout: {TIMEOUT}}}
    teardown:
      - {{name: drop, run: slow, timeout: {TIMEOUT}}}
"
        )
    }
}
