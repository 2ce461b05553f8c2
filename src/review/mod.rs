//! What helps people write and review a policy: drafts from samples, examples as tests, and the report.

pub mod examples;
pub mod infer;
pub mod report;
