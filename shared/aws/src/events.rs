//! What invokes the functions, with towpath's own messages in the queues.

use towpath_core::events;
pub use towpath_core::events::Push;

use crate::ports::WakeMessage;

pub type Incoming = events::Incoming<WakeMessage>;
pub type Queued = events::Queued<WakeMessage>;
