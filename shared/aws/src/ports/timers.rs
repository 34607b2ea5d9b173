//! The engine's timers, as delayed SQS messages.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use towpath_core::hint::SCOPE;
use towpath_core::task::Fault;
use towpath_core::time::{Span, Timestamp};
use towpath_engine::ports::{Host, System, Timer, Timers, Wake};

use super::{MAX_TRIES, back_off};
use crate::fault::Call;

/// SQS's longest delay, in seconds. When a timer fires early because of it, the engine sets the timer again.
const LONGEST_DELAY: u64 = 900;
const BATCH_MESSAGES: usize = 10;
const BATCHES_AT_ONCE: usize = 16;

/// After this many undelayed wake-ups in a row, the next one is delayed. This replaces Lambda's loop detection, which
/// is off because the worker wakes itself by design. No wake-up is dropped, since a long run forms such a chain too.
const MAX_UNDELAYED_HOPS: u32 = 250;
const CHAIN_DELAY: Span = Span::seconds(20);

tokio::task_local! {
    static HOPS: u32;
}

/// The body of a message on either queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WakeMessage {
    #[serde(flatten)]
    pub wake: Wake,
    /// How many undelayed wake-ups led to this one.
    #[serde(default)]
    hops: u32,
}

impl WakeMessage {
    /// Runs the work that this message asks for, so that the timers which it sets count as the next hop.
    pub async fn in_scope<T>(&self, work: impl Future<Output = T>) -> T {
        HOPS.scope(self.hops, work).await
    }

    /// Returns the message for a timer, and its delay in seconds.
    fn of(timer: Timer, now: Timestamp) -> (WakeMessage, u64) {
        let hops = HOPS.try_with(|hops| hops.saturating_add(1)).unwrap_or(0);
        // The delay is rounded up, or the message would arrive just early and have to be sent again.
        let (hops, delay) = match (timer.at - now).0.div_ceil(1000) {
            0 if hops < MAX_UNDELAYED_HOPS => (hops, 0),
            0 => {
                tracing::warn!(wake = ?timer.wake, hops, "a long chain of wake-ups rests");
                (0, CHAIN_DELAY.as_seconds())
            }
            delay => (0, delay.min(LONGEST_DELAY)),
        };
        (WakeMessage { wake: timer.wake, hops }, delay)
    }
}

#[derive(Clone)]
pub struct SqsTimers {
    client: Client,
    wake_queue: String,
    /// The queue of source wake-ups. Reading a source can take minutes and gigabytes, so a separate function does it.
    source_queue: String,
}

impl SqsTimers {
    pub fn new(config: &SdkConfig, wake_queue: impl Into<String>, source_queue: impl Into<String>) -> SqsTimers {
        SqsTimers { client: Client::new(config), wake_queue: wake_queue.into(), source_queue: source_queue.into() }
    }

    /// Makes a message that could not be handled visible again soon. Otherwise it would stay hidden for as long as the
    /// function's timeout.
    pub async fn retry_soon(&self, wake: &Wake, receipt: &str, deliveries: u32) -> Result<(), Fault> {
        let queue = self.queue_for(wake);
        let request = self.client.change_message_visibility().queue_url(queue).receipt_handle(receipt);
        let reply = request.visibility_timeout(1 << deliveries.clamp(1, 8)).send().await;
        reply.map(drop).map_err(|error| call("sqs:ChangeMessageVisibility", queue).fault(&error))
    }

    fn queue_for(&self, wake: &Wake) -> &str {
        if wake.needs_source() { &self.source_queue } else { &self.wake_queue }
    }

    async fn send(&self, queue: &str, mut entries: Vec<SendMessageBatchRequestEntry>) -> Result<(), Fault> {
        let mut why = String::new();
        for attempt in 0..MAX_TRIES {
            back_off(attempt).await;
            let reply =
                self.client.send_message_batch().queue_url(queue).set_entries(Some(entries.clone())).send().await;
            let failed = reply.map_err(|error| call("sqs:SendMessage", queue).fault(&error))?.failed;
            let Some(first) = failed.first() else { return Ok(()) };
            why.clone_from(&first.code);
            entries.retain(|entry| failed.iter().any(|failure| failure.id == entry.id));
        }
        Err(Fault::unreachable(format!("queue {queue} did not take {} wake-ups ({why})", entries.len())))
    }
}

#[async_trait]
impl Timers for SqsTimers {
    async fn set(&self, timers: Vec<Timer>) -> Result<(), Fault> {
        let now = System.now();
        let mut queues = [(&self.wake_queue, Vec::new()), (&self.source_queue, Vec::new())];
        for (id, timer) in timers.into_iter().enumerate() {
            let (_, entries) = &mut queues[usize::from(self.queue_for(&timer.wake) != self.wake_queue)];
            let (message, delay) = WakeMessage::of(timer, now);
            let entry = SendMessageBatchRequestEntry::builder().id(id.to_string()).delay_seconds(delay as i32);
            let entry = entry.message_body(serde_json::json!(message).to_string()).build();
            entries.push(entry.map_err(|error| Fault::unreachable(error.to_string()))?);
        }
        let mut sends = Vec::new();
        for (queue, entries) in &queues {
            sends.extend(entries.chunks(BATCH_MESSAGES).map(|batch| self.send(queue, batch.to_vec())));
        }
        // All results are collected first, so that one batch's failure does not stop the others from being sent.
        let results: Vec<_> = stream::iter(sends).buffer_unordered(BATCHES_AT_ONCE).collect().await;
        results.into_iter().collect()
    }
}

fn call(action: &str, queue: &str) -> Call {
    Call::new(action, format!("queue {queue}")).if_missing(format!("run `towpath deploy{SCOPE}`"))
}

#[cfg(test)]
mod tests {
    use towpath_core::task::RunId;

    use super::*;

    const NOW: Timestamp = Timestamp(1_767_607_200_000);

    fn timer(at: Timestamp) -> Timer {
        Timer { wake: Wake::Step { run: RunId::default(), step: "a.b".into(), due: Some(at) }, at }
    }

    #[test]
    fn a_delay_is_rounded_up_and_capped() {
        for (ahead, delay) in [(-5_000, 0), (0, 0), (1, 1), (1_000, 1), (1_001, 2), (900_001, 900), (i64::MAX / 2, 900)]
        {
            assert_eq!(WakeMessage::of(timer(Timestamp(NOW.0 + ahead)), NOW).1, delay, "{ahead}");
        }
    }

    #[tokio::test]
    async fn an_endless_chain_of_wake_ups_is_slowed_and_never_cut() {
        let (mut message, _) = WakeMessage::of(timer(NOW), NOW);
        let mut rests = Vec::new();
        for hop in 1..=600 {
            let (next, delay) = message.in_scope(async { WakeMessage::of(timer(NOW), NOW) }).await;
            message = serde_json::from_value(serde_json::json!(next)).unwrap();
            rests.extend((delay > 0).then_some((hop, delay)));
        }
        assert_eq!(rests, [(250, 20), (500, 20)]);
        assert_eq!(message.wake, timer(NOW).wake);
    }
}
