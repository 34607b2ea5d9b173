//! The limits past which towpath refuses its input.

/// The size of a pipeline file, a buildspec or an appspec.
pub const FILE_BYTES: usize = 1 << 20;
pub const NESTING: usize = 64;
pub const ALIAS_NODES: usize = 100_000;
pub const ENVIRONMENTS: usize = 1_000;
/// The branches and tags of a repository whose pipeline has triggers for them.
pub const REFS: usize = 100_000;
pub const STEPS: usize = 10_000;
pub const TRIGGERS: usize = 12;
/// The sources of a pipeline, besides the one that holds its file.
pub const SOURCES: usize = 10;
pub const INPUTS: usize = 50;
/// The size of one input's value. The values are part of the run's record, which most commits write.
pub const INPUT_BYTES: usize = 1_000;
/// The size of all the plans of a file, with every step expanded for each of its environments and triggers.
pub const PLAN_BYTES: usize = 32 << 20;
/// The total size of the keys and values of one step's outputs.
pub const OUTPUT_BYTES: usize = 16 << 10;
pub const ARTIFACT_BYTES: u64 = 5 << 30;
pub const ARTIFACT_ENTRIES: u64 = 500_000;
/// The total size of an artifact's paths and link targets, which are all held in memory.
pub const ARTIFACT_NAME_BYTES: u64 = 128 << 20;
/// The size of one manifest of a cloud assembly. A manifest with stack traces can have many megabytes.
pub const MANIFEST_BYTES: usize = 128 << 20;

// These are DynamoDB's limits. Every store enforces them, so that a laptop fails wherever AWS would.
pub const COMMIT_RECORDS: usize = 100;
pub const COMMIT_BYTES: usize = 4 << 20;
pub const RECORD_BYTES: usize = 400 << 10;
