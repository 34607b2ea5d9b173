//! The engine's ports on DynamoDB, SQS, S3 and SNS.

mod absent;
mod blobs;
mod notices;
mod store;
mod timers;

use std::time::Duration;

use towpath_engine::ports::{Host, System};

pub use self::absent::Absent;
pub(crate) use self::absent::cannot;
pub use self::blobs::S3Blobs;
pub(crate) use self::blobs::save_body;
pub use self::notices::SnsNotifier;
pub use self::store::DynamoStore;
pub use self::timers::{SqsTimers, WakeMessage};

/// How often to send what a service took only in part, or not for now.
const TRIES: u32 = 6;

/// The wait before a try, of which the first is number 0: none, then up to 50 ms, doubling.
pub(crate) async fn back_off(attempt: u32) {
    if attempt > 0 {
        let most = 25_u64 << attempt.min(6);
        tokio::time::sleep(Duration::from_millis(most / 2 + System.random() as u64 % (most / 2))).await;
    }
}
