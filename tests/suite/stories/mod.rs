//! The rules about runs, one story each: the real engine, a fake service, and virtual time.

pub mod approvals;
mod attempts;
mod baking;
mod cancelling;
mod children;
mod cost;
mod failures;
pub mod lanes;
mod order;
mod previews;
mod sources;
mod updates;

mod lanes_on_sqlite {
    super::lanes::all!(crate::world::Ground::sqlite());
}

mod approvals_on_sqlite {
    super::approvals::all!(crate::world::Ground::sqlite());
}
