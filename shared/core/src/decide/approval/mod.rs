//! The rules about approval requests: when one is made, who is notified, and which votes count.
//! They do no I/O, and may depend on the rest of this crate.

mod data_loss;
pub mod notification;
mod protection;
mod removal;
mod request;
pub mod votes;
