//! Every test that needs no server, in one binary, since each binary takes long to link.

mod admission;
#[cfg(feature = "query")]
mod bundles;
mod commands;
mod coverage;
#[cfg(all(feature = "kafka", feature = "query"))]
mod fleet;
mod followed_files;
#[cfg(feature = "query")]
mod formats;
mod gaps;
#[cfg(feature = "query")]
mod holds;
mod imports;
mod kubelet;
#[cfg(feature = "query")]
mod life_cycle;
#[cfg(feature = "query")]
mod manual;
mod node_faults;
mod policy;
#[cfg(feature = "query")]
mod queries;
mod real_logs;
#[cfg(feature = "query")]
mod recipes;
mod reference;
#[cfg_attr(
    not(all(feature = "kafka", feature = "query")),
    allow(dead_code, unused_imports)
)]
mod rig;
mod simulation;
mod streams;
#[cfg(feature = "query")]
mod trust;
#[cfg(feature = "query")]
mod upkeep_orders;
mod verification;
