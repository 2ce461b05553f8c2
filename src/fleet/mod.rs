//! Fleet mode: agents publish their sealed batches to Kafka, and archivers store them.
//!
//! An agent's publisher divides each sealed batch into numbered batches that fit in a message, and
//! signs each in an [`envelope`]. An [`archiver`] reads them back, and stores each partition as one
//! chain. Both reach the brokers through a [`Connection`]. docs/kafka.md says why each row is
//! stored exactly once.

pub mod archiver;
mod connection;
pub mod envelope;
mod packing;
mod publisher;

pub use self::archiver::BatchValidator;
pub use self::connection::{Connection, ConnectionError};
