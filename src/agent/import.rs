//! Stores a document's records as one parcel.

use super::run::{Destination, Station};
use super::{AgentError, Mandate, recover};
use crate::admit::RawLine;
use crate::admit::import::{ImportError, Imported};
use crate::archive::manifest::{Kind, Report};
use crate::clock::{after, days};
use crate::provenance::Tally;
use crate::spool::Import;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("nothing was stored: {0}")]
    Input(#[from] ImportError),
    #[error(transparent)]
    Agent(#[from] AgentError),
}

#[derive(serde::Serialize)]
pub struct Outcome {
    /// The `sink_file` of its rows.
    pub id: String,
    /// False if this state directory has stored the same rows in this archive before.
    pub is_new: bool,
    pub tally: Tally,
}

/// `schema` must be one of the policy's. With no destination, nothing is stored.
pub fn import(
    mandate: &Mandate,
    destination: Option<Destination>,
    schema: &str,
    input: RawLine<'_>,
    keep_going: bool,
) -> Result<Outcome, Failure> {
    let now = jiff::Timestamp::now();
    let mut admitter = mandate.admitter().map_err(AgentError::from)?;
    let imported = admitter.import(schema, input, now, keep_going)?;
    super::DriftLog::default().note(&mut admitter, &Default::default());
    let mut outcome = Outcome { id: imported.id.clone(), is_new: true, tally: imported.tally.clone() };
    if let Some(destination) = destination {
        outcome.is_new = store(mandate, destination, schema, imported, now)?;
    }
    Ok(outcome)
}

fn store(
    mandate: &Mandate,
    to: Destination,
    schema: &str,
    imported: Imported,
    now: jiff::Timestamp,
) -> Result<bool, AgentError> {
    let (policy, mut station) = (&mandate.approved.policy, Station::open(&mandate.settings, to)?);
    let (spool, limit) = (&station.spool, station.limit);
    recover(spool, &mandate.settings, limit)?;
    let import = Import { id: &imported.id, schema, home: &station.home };
    // A snapshot that returns to an earlier state must be stored again, or the one between would stay the latest.
    let is_overtaken = policy.schemas[schema].snapshot && !spool.is_latest(import)?;
    let is_new = is_overtaken || !spool.has_stored(import, now)?;
    if is_new {
        let report = mandate.report(Kind::Import, now);
        spool.commit(|change| {
            change.add_policy(policy)?;
            change.add_import(import, after(now, days(policy.schemas[schema].retention_days)), now)?;
            change.seal(imported.batches, limit, |_| Report { sources: vec![imported.tally], ..report.clone() })?;
            // An empty one follows, to confirm the objects as a stop would.
            change.seal(Vec::new(), limit, |_| report)
        })?;
    }
    station.flush(None).map(|()| is_new)
}
