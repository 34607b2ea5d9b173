//! Maps errors from AWS to faults, which carry the states and reasons that status shows.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use towpath_core::state::{ErrorReason, FailReason, WaitReason};
use towpath_core::task::Fault;
use towpath_core::text;
pub use towpath_forge::http::root_cause;

use crate::regions;

const THROTTLED: &[&str] = &[
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "KMSThrottlingException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "SlowDown",
    "TooManyRequestsException",
    "TransactionInProgressException",
];
const BAD_CREDENTIALS: &[&str] = &[
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// The error codes of a region that does not know the credentials. An opt-in region that the account has not enabled
/// answers with these.
const UNKNOWN_CREDENTIALS: &[&str] =
    &["InvalidAccessKeyId", "InvalidClientTokenId", "InvalidToken", "UnrecognizedClientException"];
const MESSAGE_CHARS: usize = 500;

/// The error type of any operation of any AWS service.
pub trait AwsError: ProvideErrorMetadata + Error + 'static {}

impl<E: ProvideErrorMetadata + Error + 'static> AwsError for E {}

/// Describes a call to AWS, so that a failure can name the action, the resource and the fix.
#[derive(Clone, Debug, Default)]
pub struct Call {
    action: String,
    resource: String,
    location: String,
    region: String,
    if_missing: String,
    if_denied: String,
    if_refused: Option<FailReason>,
}

impl Call {
    /// `action` is the IAM name of the call, and `resource` is a phrase such as "CodeBuild project shop".
    pub fn new(action: impl Into<String>, resource: impl Into<String>) -> Call {
        let call = Call { action: action.into(), resource: resource.into(), ..Call::default() };
        call.if_missing("create it").if_denied("allow that action")
    }

    /// Names the account and region of the call.
    pub fn at(self, account: &str, region: &str) -> Call {
        Call { location: format!(" in {account}/{region}"), region: region.to_owned(), ..self }
    }

    /// Names only the region, for a call in the caller's own account.
    pub fn in_region(self, region: &str) -> Call {
        Call { location: format!(" in {region}"), region: region.to_owned(), ..self }
    }

    /// Sets the advice to give if the resource does not exist.
    pub fn if_missing(self, fix: impl Into<String>) -> Call {
        Call { if_missing: fix.into(), ..self }
    }

    /// Sets the advice to give if access is denied.
    pub fn if_denied(self, fix: impl Into<String>) -> Call {
        Call { if_denied: fix.into(), ..self }
    }

    /// Makes a request that the service rejects as invalid fail the attempt, instead of waiting for a repair.
    pub fn if_refused(self, reason: FailReason) -> Call {
        Call { if_refused: Some(reason), ..self }
    }

    /// Returns the fault that says that the resource does not exist.
    pub fn missing(&self) -> Fault {
        let Call { resource, location, if_missing, .. } = self;
        Fault::error(ErrorReason::MissingResource, format!("{resource} does not exist{location}"))
            .with_advice(if_missing)
    }

    /// Classifies an SDK error as a fault.
    pub fn fault<E: AwsError>(&self, error: &SdkError<E>) -> Fault {
        let Call { action, resource, location, .. } = self;
        let call = format!("{action} on {resource}{location}");
        let credentials_error = causes(error).find_map(|cause| cause.downcast_ref::<CredentialsError>());
        match (error, credentials_error) {
            (SdkError::ServiceError(_), _) => self.service_fault(error, &call),
            (_, Some(credentials_error)) => no_credentials(Some(credentials_error)),
            (SdkError::ConstructionFailure(_), _) => self.refused(&call, &root_cause(error)),
            _ => Fault::unreachable(format!("{call} got no answer ({})", root_cause(error))),
        }
    }

    fn service_fault<E: ProvideErrorMetadata>(&self, error: &SdkError<E>, call: &str) -> Fault {
        let (code, status) = (code(error), status(error));
        let detail = match error.message().filter(|message| !message.is_empty()) {
            Some(message) => format!("{code}: {}", one_line(message)),
            None => format!("HTTP {status} {code}").trim_end().to_owned(),
        };
        if status == 429 || code.contains("Throttl") || THROTTLED.contains(&code) {
            Fault::waiting(WaitReason::Backoff, format!("AWS is throttling {call}"))
        } else if !(300..500).contains(&status) || status == 408 || code.starts_with("RequestTimeout") {
            Fault::unreachable(format!("{call} failed on AWS's side ({detail})"))
        } else if UNKNOWN_CREDENTIALS.contains(&code) && regions::is_opt_in(&self.region) {
            let region = &self.region;
            denied(format!("AWS does not know the credentials for {call} ({code})")).with_advice(format!(
                "enable {region} in that account, with `aws account enable-region --region-name {region}`, or renew the \
                 credentials if it is enabled"
            ))
        } else if code == "RegionDisabledException" {
            denied(format!("{call} is refused because the account has deactivated STS in that region"))
                .with_advice("activate the endpoint under Account settings in its IAM console")
        } else if BAD_CREDENTIALS.contains(&code) {
            // AWS's own text is left out, because it can quote the signed request with its session token.
            denied(format!("AWS does not accept the credentials for {call} ({code})")).with_advice("renew them")
        } else if is_denied(error) {
            denied(format!("{call} is denied")).with_advice(format!("{} ({detail})", self.if_denied))
        } else if is_missing(error) {
            self.missing()
        } else {
            self.refused(call, &detail)
        }
    }

    fn refused(&self, call: &str, detail: &str) -> Fault {
        let message = format!("{call} was refused ({detail})");
        match self.if_refused {
            Some(reason) => Fault::failed(reason, message),
            None => Fault::needs_repair(message),
        }
    }
}

fn denied(cause: impl Into<String>) -> Fault {
    Fault::error(ErrorReason::AccessDenied, cause)
}

/// Returns the fault for credentials that cannot be loaded. It quotes the SDK's reason, such as an expired session,
/// unless the SDK simply found no credentials.
pub(crate) fn no_credentials(error: Option<&CredentialsError>) -> Fault {
    match error {
        None | Some(CredentialsError::CredentialsNotLoaded(_)) => {
            denied("there are no AWS credentials").with_advice("sign in, or set AWS_PROFILE")
        }
        Some(error) => {
            // The SDK's outer errors carry no detail, so only the inner ones are quoted.
            let reasons = causes(error).filter(|cause| !cause.is::<CredentialsError>() || cause.source().is_none());
            let reasons: Vec<_> = reasons.map(ToString::to_string).collect();
            let reason = one_line(&reasons.join(": "));
            denied(format!("the AWS credentials cannot be loaded ({reason})"))
                .with_advice("sign in again, or check AWS_PROFILE")
        }
    }
}

/// Returns whether an error code rejects the credentials themselves, as opposed to denying one action.
pub(crate) fn rejects_credentials(code: &str) -> bool {
    BAD_CREDENTIALS.contains(&code)
}

/// Returns the service's error code, or an empty string if it gave none.
pub fn code<E: ProvideErrorMetadata>(error: &SdkError<E>) -> &str {
    error.code().unwrap_or_default()
}

pub fn is_missing<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    let code = code(error);
    status(error) == 404 || ["NotFound", "DoesNotExist", "NoSuch", "NonExistent"].iter().any(|word| code.contains(word))
}

/// Whether CloudFormation says that a stack does not exist. It has no error code for that, so the message is checked.
pub fn is_missing_stack<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    error.message().is_some_and(|message| message.starts_with("Stack") && message.contains("does not exist"))
}

pub fn is_denied<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    let code = code(error);
    status(error) == 403
        || ["AccessDenied", "AuthorizationError", "Unauthorized"].iter().any(|word| code.contains(word))
}

/// Returns the HTTP status of the reply, or 0 if there was no reply.
pub fn status<E>(error: &SdkError<E>) -> u16 {
    error.raw_response().map_or(0, |response| response.status().as_u16())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn one_line(text: &str) -> String {
    text::shorten(&text::one_line(text), MESSAGE_CHARS)
}

#[cfg(test)]
mod tests {
    use aws_sdk_sts::error::ErrorMetadata;
    use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
    use towpath_core::task::FaultKind;

    use super::*;

    fn call() -> Call {
        Call::new("codebuild:StartBuild", "CodeBuild project shop").at("111111111111", "eu-west-1")
    }

    fn answer(status: u16, code: &str, message: &str) -> SdkError<ErrorMetadata> {
        let error = ErrorMetadata::builder().code(code).message(message).build();
        SdkError::service_error(error, HttpResponse::new(status.try_into().unwrap(), "raw-secret".into()))
    }

    #[test]
    fn each_kind_of_answer_has_its_state() {
        let error = FaultKind::Error;
        for (status, code, kind) in [
            (400, "ThrottlingException", FaultKind::Waiting(WaitReason::Backoff)),
            (503, "SlowDown", FaultKind::Waiting(WaitReason::Backoff)),
            (500, "InternalFailure", error(ErrorReason::Unreachable)),
            (400, "RequestTimeout", error(ErrorReason::Unreachable)),
            (400, "AccessDeniedException", error(ErrorReason::AccessDenied)),
            (403, "", error(ErrorReason::AccessDenied)),
            (400, "DeploymentGroupDoesNotExistException", error(ErrorReason::MissingResource)),
            (404, "", error(ErrorReason::MissingResource)),
            (400, "InvalidInputException", error(ErrorReason::NeedsRepair)),
        ] {
            assert_eq!(call().fault(&answer(status, code, "")).kind, kind, "{status} {code}");
        }
        let lost = SdkError::<ErrorMetadata>::timeout_error("timed out");
        assert_eq!(call().fault(&lost).kind, error(ErrorReason::Unreachable));
    }

    #[test]
    fn only_the_stack_itself_counts_as_a_missing_stack() {
        let is_missing = |message| is_missing_stack(&answer(400, "ValidationError", message));
        assert!(is_missing("Stack with id shop does not exist") && is_missing("Stack [shop] does not exist"));
        assert!(!is_missing("Role arn:aws:iam::111111111111:role/deploy does not exist"));
    }

    #[test]
    fn a_denial_names_the_action_the_thing_the_place_and_the_fix() {
        let fault = call().if_denied("grant it").fault(&answer(400, "AccessDeniedException", "not\nauthorized"));
        let expected = "codebuild:StartBuild on CodeBuild project shop in 111111111111/eu-west-1 is denied; grant it \
                        (AccessDeniedException: not authorized)";
        assert_eq!(fault.message, expected);
    }

    #[test]
    fn no_message_quotes_a_signed_request_or_a_raw_reply() {
        let signed = answer(403, "InvalidSignatureException", "x-amz-security-token:token-secret");
        let garbled =
            SdkError::response_error("bad JSON", HttpResponse::new(200.try_into().unwrap(), "raw-secret".into()));
        for error in [signed, garbled] {
            assert!(!call().fault(&error).message.contains("secret"));
        }
    }
}
