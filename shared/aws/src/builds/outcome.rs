//! What a build's state means for its step.

use aws_sdk_codebuild::types::{Build, BuildPhase, BuildPhaseType, StatusType};
use towpath_core::state::{FailReason, WaitReason};
use towpath_core::task::{Outputs, Progress, Report, Success};

use super::script;

/// Every build passes through the queue, so being there says nothing of one that `is_new`.
pub fn report(build: &Build, is_new: bool) -> Report {
    let id = build.id().unwrap_or_default();
    let failed = |reason, message| Report::new(Progress::Failed(reason)).saying(message);
    match build.build_status() {
        Some(StatusType::Succeeded) => match script::outputs(exported(build)) {
            Ok(outputs) => Report::new(Progress::Succeeded(Success { outputs, ..Success::default() })),
            Err(message) => failed(FailReason::CommandFailed, message),
        },
        Some(StatusType::Stopped) => failed(FailReason::CommandFailed, format!("someone stopped build {id}")),
        Some(StatusType::Failed | StatusType::Fault | StatusType::TimedOut) => {
            let phase = build.phases().iter().find(|phase| phase.phase_status().is_some_and(is_failure));
            if [build.build_status(), phase.and_then(BuildPhase::phase_status)].contains(&Some(&StatusType::TimedOut)) {
                failed(FailReason::TimedOut, format!("build {id} ran past its project's own timeout; raise that"))
            } else {
                failed(FailReason::CommandFailed, failure(build, phase))
            }
        }
        _ if !is_new && build.current_phase() == Some("QUEUED") => {
            Report::new(Progress::Waiting(WaitReason::Capacity)).saying(format!("build {id} is in CodeBuild's queue"))
        }
        // A status that is new to us counts as under way: the step's timeout ends the doubt.
        _ => Report::new(Progress::Running).saying(format!("build {id}")),
    }
}

fn is_failure(status: &StatusType) -> bool {
    !matches!(status, StatusType::Succeeded | StatusType::InProgress)
}

fn exported(build: &Build) -> Outputs {
    let variables = build.exported_environment_variables().iter();
    variables.filter_map(|variable| variable.name.clone().zip(variable.value.clone())).collect()
}

fn failure(build: &Build, phase: Option<&BuildPhase>) -> String {
    let id = build.id().unwrap_or_default();
    if let Some(command) = script::failed_command(&exported(build)) {
        return format!("{command} (build {id})");
    }
    let Some(phase) = phase else { return format!("build {id} failed, and CodeBuild does not say why") };
    let said: Vec<&str> = phase.contexts().iter().filter_map(|context| context.message()).collect();
    let said: String = said.join(" ").trim().chars().take(1000).collect();
    let moves_artifacts =
        matches!(phase.phase_type(), Some(BuildPhaseType::DownloadSource | BuildPhaseType::UploadArtifacts));
    let denied = ["AccessDenied", "Access Denied", "not authorized"].iter().any(|words| said.contains(words));
    let fix =
        if moves_artifacts && denied { "; give the project's role what `towpath policy` prints for it" } else { "" };
    format!("build {id} failed in {}: {said}{fix}", phase.phase_type().map_or("a phase", BuildPhaseType::as_str))
}
