//! Finds the mistakes in a pipeline's `sources` that leave a table empty with no error: a source
//! that matches nothing on this node, and records on the stream that is not bound.
//!
//! Only names and counts come out. The stream that is not bound is read as a dry run reads, and its
//! rows are dropped.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::dry_run::{UnknownKeys, read_bound_logs};
use super::{AgentConfig, AgentError};
use crate::framing::Stream;
use crate::policy::{Emitter, Source, compile_glob};
use crate::provenance::Origin;
use crate::tail::containers_in;

/// How many of a namespace's containers are named as what a source may have meant.
const MAX_SUGGESTIONS: usize = 8;

/// What may be wrong in a pipeline's `sources`.
#[derive(Default, Serialize)]
pub struct BindingMistakes {
    /// That is no mistake if the emitter runs only on other nodes.
    pub unmatched_sources: Vec<UnmatchedSource>,
    pub unbound_streams: Vec<UnboundStream>,
}

/// A source that names no container and no file of this node.
#[derive(Serialize)]
pub struct UnmatchedSource {
    /// The source in a reviewer's words.
    pub source: String,
    /// Containers that are in its namespace, each as `POD/CONTAINER`.
    pub in_its_namespace: Vec<String>,
}

/// Records that a container prints to a stream from which their schema is not admitted.
#[derive(Serialize)]
pub struct UnboundStream {
    pub origin: Origin,
    pub stream: &'static str,
    pub table: String,
    /// Those that would be rejected count too.
    pub records: u64,
}

impl BindingMistakes {
    /// Compares the sources with what is on this node.
    pub fn find(config: &AgentConfig) -> Result<Self, AgentError> {
        let containers = containers_in(&config.settings.pod_logs);
        let mut mistakes = Self::default();
        for source in &config.approved.policy.sources {
            mistakes
                .unmatched_sources
                .extend(if_unmatched(source, config, &containers));
        }
        for stream in Stream::ALL {
            mistakes
                .unbound_streams
                .extend(records_on_unbound(stream, config)?);
        }
        Ok(mistakes)
    }
}

fn if_unmatched(
    source: &Source,
    config: &AgentConfig,
    containers: &[Origin],
) -> Option<UnmatchedSource> {
    let bindings = with_sources(config, vec![source.clone()]).bindings();
    let mut in_its_namespace = Vec::new();

    match &source.emitter {
        Emitter::Import => return None,
        Emitter::Files { path, .. } if bindings.may_exist(&Origin::File { path: path.clone() }) => {
            return None;
        }
        Emitter::Files { .. } => {}
        Emitter::Pods { .. } if containers.iter().any(|origin| bindings.binds(origin)) => {
            return None;
        }
        Emitter::Pods { namespace, .. } => in_its_namespace = containers_of(namespace, containers),
    }
    Some(UnmatchedSource {
        source: source.emitter.to_string(),
        in_its_namespace,
    })
}

fn containers_of(namespace_glob: &str, containers: &[Origin]) -> Vec<String> {
    let namespaces = compile_glob(namespace_glob);
    let mut names = BTreeSet::new();
    for origin in containers {
        if let Origin::Pod {
            namespace,
            pod,
            container: Some(container),
            ..
        } = origin
            && namespaces.is_match(namespace)
        {
            names.insert(format!("{pod}/{container}"));
        }
    }
    names.into_iter().take(MAX_SUGGESTIONS).collect()
}

/// Reads `stream` of the containers that are bound only by their other one.
fn records_on_unbound(
    stream: Stream,
    config: &AgentConfig,
) -> Result<Vec<UnboundStream>, AgentError> {
    let mut moved_sources = Vec::new();
    for mut source in config.approved.policy.sources.iter().cloned() {
        if let Emitter::Pods { stream: bound, .. } = &mut source.emitter
            && !compile_glob(bound).is_match(stream.name())
        {
            *bound = stream.name().to_owned();
            moved_sources.push(source);
        }
    }
    if moved_sources.is_empty() {
        return Ok(Vec::new());
    }

    let bindings = config.bindings();
    let preview = read_bound_logs(&with_sources(config, moved_sources), UnknownKeys::Counted)?;
    let mut found = Vec::new();
    for tally in preview.sources {
        let mut records_by_table = tally.admitted;
        for rejected in tally.rejections {
            if let Some(table) = rejected.table {
                *records_by_table.entry(table).or_default() += rejected.lines;
            }
        }

        for (table, records) in records_by_table {
            // Another source may bind this stream too.
            if records > 0 && !bindings.fills(&table, &tally.origin, stream) {
                found.push(UnboundStream {
                    origin: tally.origin.clone(),
                    stream: stream.name(),
                    table,
                    records,
                });
            }
        }
    }
    Ok(found)
}

fn with_sources(config: &AgentConfig, sources: Vec<Source>) -> AgentConfig {
    let mut changed = config.clone();
    changed.approved.policy.sources = sources;
    changed
}

impl fmt::Display for UnmatchedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing on this node matches {}", self.source)?;
        if !self.in_its_namespace.is_empty() {
            write!(
                f,
                "; its namespace has {}",
                self.in_its_namespace.join(", ")
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for UnboundStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            origin,
            stream,
            table,
            records,
        } = self;
        write!(
            f,
            "{origin} has records of {table} on {stream}, which is not bound: {records}"
        )
    }
}
