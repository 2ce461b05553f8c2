pub mod digest;
pub mod policy;
