//! What `verify`, `coverage` and `query` make of a [`Node`]'s archive, at the node's time.

use std::sync::Arc;

use auditsink::catalog::{ArchiveClient, Catalog, Finding, Problem};
use auditsink::clock::Window;
use auditsink::completeness::{Completeness, Question, Scope};
use auditsink::coverage::{Coverage, CoverageOptions};
use auditsink::format::keys::TrustedKeys;
use auditsink::progress::unwatched;
use auditsink::verify::Verification;
use jiff::{SignedDuration, Timestamp};

use super::store::MemoryStore;
use super::{MAINTAINER, Node, WRITER, block_on};

/// Runs `verify`, with no list of reviewers.
pub fn verify(archive: ArchiveClient) -> Verification {
    block_on(Verification::run(archive, None, &unwatched())).unwrap()
}

impl Node {
    /// The archive, for a reader who trusts [`WRITER`] and [`MAINTAINER`] and has no saved heads.
    pub fn archive(&self) -> ArchiveClient {
        let mut keys = TrustedKeys::default();
        keys.add(&WRITER);
        keys.add(&MAINTAINER);

        // A reader takes its time from the store, so the skew puts it just after the node's.
        let skew = self.now().duration_since(Timestamp::now()) + SignedDuration::from_secs(1);
        let store = MemoryStore {
            skew,
            ..self.store.clone()
        };
        ArchiveClient {
            store: Arc::new(store),
            keys: Arc::new(keys),
            heads: Arc::default(),
        }
    }

    /// As [`Self::archive`], for a reader who saves its heads now.
    pub fn anchored_archive(&self) -> ArchiveClient {
        ArchiveClient {
            heads: Arc::new(self.verify().heads()),
            ..self.archive()
        }
    }

    /// Runs `verify`, with no saved heads.
    pub fn verify(&self) -> Verification {
        verify(self.archive())
    }

    /// What `verify` finds that nobody has acknowledged.
    pub fn findings(&self) -> Vec<Finding> {
        self.verify().outcome.findings
    }

    /// The kinds of those findings, with a run of one kind given once.
    pub fn problems(&self) -> Vec<Problem> {
        let findings = self.findings();
        let mut problems: Vec<_> = findings.iter().map(|finding| finding.problem).collect();
        problems.dedup();
        problems
    }

    /// What every reader but `verify` starts from.
    pub fn catalog(&self) -> Catalog {
        block_on(Catalog::read(self.archive(), &[])).unwrap()
    }

    /// Runs `coverage` with no flags.
    pub fn coverage(&self) -> Coverage {
        Coverage::of(&self.catalog(), &CoverageOptions::default())
    }

    /// What qualifies a bundle that reads this table in this window.
    pub fn completeness(
        &self,
        table: &str,
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) -> Completeness {
        let scope = Scope {
            table: Some(table.to_owned()),
            window: Window { from, to },
        };
        Completeness::of(&self.catalog(), &Question::about(vec![scope]))
    }
}

#[cfg(feature = "query")]
mod sql {
    use auditsink::completeness::Completeness;
    use auditsink::display::to_json;
    use auditsink::query::{QueryOptions, Session, execute};
    use futures::TryStreamExt;
    use serde_json::Value;

    use crate::rig::{Node, block_on};

    /// What a query gave.
    pub struct QueryAnswer {
        /// An array that has an array of values for each row.
        pub rows: Value,
        pub completeness: Completeness,
    }

    impl Node {
        /// A query session that checks each object's digest.
        pub fn session(&self) -> Session {
            let options = QueryOptions {
                verifies: true,
                cites: true,
                tolerate: Default::default(),
                memory: 256 << 20,
                pseudonyms: None,
            };
            Session::new(self.catalog(), options).unwrap()
        }

        /// Runs a query in a session of its own.
        pub fn answer(&self, sql: &str) -> QueryAnswer {
            self.answer_in(&self.session(), sql)
        }

        /// Runs a query in a session that the test can go on to question.
        pub fn answer_in(&self, session: &Session, sql: &str) -> QueryAnswer {
            let batches: Vec<_> = block_on(async {
                let plan = session.plan(sql, &Default::default()).await.unwrap().rows;
                let stream = execute(plan).await.unwrap();
                stream.try_collect().await.unwrap()
            });

            let mut rows = Vec::new();
            for row in batches.iter().flat_map(to_json) {
                rows.push(Value::from_iter(row.into_values()));
            }
            QueryAnswer {
                rows: Value::Array(rows),
                completeness: session.completeness(session.scopes()),
            }
        }

        /// The rows of a query that must exit 0.
        #[track_caller]
        pub fn query(&self, sql: &str) -> Value {
            let QueryAnswer { rows, completeness } = self.answer(sql);

            assert_eq!(completeness.findings, []);
            assert!(
                !completeness.leaves_signed_rows_out(),
                "{:?} {:?}",
                completeness.untrusted,
                completeness.gaps
            );
            rows
        }
    }
}
