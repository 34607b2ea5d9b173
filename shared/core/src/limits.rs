//! The limits past which towpath refuses its input.

/// A pipeline, buildspec or appspec file.
pub const FILE_BYTES: usize = 1 << 20;
pub const NESTING: usize = 64;
pub const ALIAS_NODES: usize = 100_000;
pub const ENVIRONMENTS: usize = 1_000;
pub const STEPS: usize = 10_000;
/// A plan, with every step spelt out for each of its environments.
pub const PLAN_BYTES: usize = 32 << 20;
/// Keys and values of one step's outputs, added up.
pub const OUTPUT_BYTES: usize = 16 << 10;
pub const ARTIFACT_BYTES: u64 = 5 << 30;
pub const ARTIFACT_ENTRIES: u64 = 500_000;
/// The paths of an artifact's entries and the targets of its links, added up. These are held in memory.
pub const ARTIFACT_NAME_BYTES: u64 = 128 << 20;
/// One manifest of a cloud assembly. Those that carry stack traces run to many megabytes.
pub const MANIFEST_BYTES: usize = 128 << 20;

// DynamoDB's limits, which every store enforces so that a laptop finds what AWS would.
pub const COMMIT_RECORDS: usize = 100;
pub const COMMIT_BYTES: usize = 4 << 20;
pub const RECORD_BYTES: usize = 400 << 10;
