//! What helps people write and review a policy.
//!
//! [`infer`] drafts a schema from sample logs, [`examples`] runs a schema's examples as tests, and
//! [`report`] describes everything that a policy keeps. An agent needs none of them to run.

pub mod examples;
pub mod infer;
pub mod report;
