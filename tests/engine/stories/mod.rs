//! One story for each rule about runs, with the real engine, a fake service and virtual time.

mod approvers;
mod attempts;
mod audit;
mod backlogs;
mod baking;
mod cancelling;
mod children;
mod comments;
mod commit_statuses;
mod commits;
mod conditions;
mod contention;
mod cost;
mod data_loss;
mod drivers;
mod edits;
mod failures;
mod freezes;
mod holds;
mod hotfixes;
mod inventory;
mod lane_queue;
mod messages;
mod order;
mod paths;
mod polling;
mod previews;
mod pull_requests;
mod reach;
mod recounts;
mod registrations;
mod removals;
mod retention;
mod retries;
mod revisions;
mod rollbacks;
mod rolled_back;
mod run_origins;
mod scopes;
mod sources;
mod stage_rollbacks;
mod sweeps;
mod teardowns;
mod tested_lanes;
mod triggers;
mod turns;
mod updates;
mod verbs;
mod wakes;

mod lanes_on_sqlite {
    towpath_tests::lane_stories!(towpath_tests::world::Backend::sqlite());
}

mod approvals_on_sqlite {
    towpath_tests::approval_stories!(towpath_tests::world::Backend::sqlite());
}

mod retention_on_sqlite {
    towpath_tests::retention_stories!(towpath_tests::world::Backend::sqlite());
}
