//! The client of `tests/rig`. One rig serves all the tests at once, so each test uses names of its own.

mod http;
mod installed;
mod link;
mod location;
mod pipeline;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::http::{Reply, request};
pub use self::installed::Installed;
pub use self::link::Link;
pub use self::location::Location;
pub use self::pipeline::Pipeline;

pub const STACK: &str = "towpath";

/// The longest wait for a condition. It is long because, when events are dropped, each change waits for a timer.
const TIMEOUT: Duration = Duration::from_secs(300);

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| {
        panic!("this test needs the rig ({name} is not set): run `scripts/test`, or first `eval \"$(tests/rig/up)\"`")
    })
}

/// Returns the endpoint of every service.
pub fn url() -> String {
    setting("TOWPATH_RIG")
}

/// Returns the folder of the functions that the rig installed, for `towpath deploy --from`.
pub fn functions() -> String {
    format!("{}/functions", setting("TOWPATH_RIG_STATE"))
}

/// Returns the path of one of the rig's pinned tools, such as `cfn-lint`.
pub fn tool(name: &str) -> PathBuf {
    PathBuf::from(setting("TOWPATH_RIG_TOOLS")).join("bin").join(name)
}

/// Returns GitHub's published examples of an event's webhook deliveries.
pub fn webhook_examples(event: &str) -> Vec<Value> {
    let file = "github/node_modules/@octokit/webhooks-examples/api.github.com/index.json";
    let bytes = std::fs::read(PathBuf::from(setting("TOWPATH_RIG_TOOLS")).join(file)).unwrap();
    let events = list(serde_json::from_slice(&bytes).unwrap());
    list(events.into_iter().find(|it| it["name"] == event).unwrap()["examples"].take())
}

fn random() -> u64 {
    RandomState::new().hash_one(0)
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:06x}", random() >> 40)
}

/// Calls a verb of `tests/rig/gateway/control.py`, in the installation's account and region.
#[track_caller]
pub fn control(verb: &str, arguments: Value) -> Value {
    Location::home().control(verb, arguments)
}

/// Calls any AWS operation as the administrator of the installation's account.
#[track_caller]
pub fn aws(service: &str, operation: &str, parameters: Value) -> Value {
    Location::home().aws(service, operation, parameters)
}

/// Returns an output of the installation's stack.
pub fn installed(output: &str) -> String {
    text(&Location::home().outputs(STACK)[output])
}

/// Returns the recorded calls, each with `caller`, `account`, `parameters`, `error` and IAM `checks`.
pub fn calls(service: &str, operation: &str, mentions: &str) -> Vec<Value> {
    list(control("calls", json!({"service": service, "operation": operation, "mentions": mentions})))
}

/// Creates an e-mail address that confirms every subscription.
pub fn reader(prefix: &str) -> String {
    let address = format!("{}@example.com", unique(prefix));
    control("confirm", json!({"address": address}));
    address
}

/// Returns all the e-mail that an address has received, each with `subject` and `message`.
pub fn mail(address: &str) -> Vec<Value> {
    list(control("mail", json!({"address": address})))
}

#[track_caller]
pub fn wait_for_mail(address: &str, containing: &str) -> Value {
    let found = poll(|| mail(address).into_iter().find(|mail| mail.to_string().contains(containing)));
    found.unwrap_or_else(|| panic!("{address} got no mail with {containing:?}: {:#?}", mail(address)))
}

/// Fires the installation's schedule now.
pub fn sweep() {
    control("sweep", json!({}));
}

/// Waits like `support::wait_for`, but polls less often, because each poll takes processor time from the functions.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(probe).unwrap_or_else(|| panic!("gave up waiting for {what}; see {}", setting("TOWPATH_RIG_STATE")))
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < TIMEOUT {
        if let Some(found) = probe() {
            return Some(found);
        }
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(200), Duration::from_secs(2)));
    }
    None
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}")).to_owned()
}

#[track_caller]
pub fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => panic!("not a list: {other}"),
    }
}
