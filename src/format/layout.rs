//! Where each file of an archive lies. No other module spells a path, or takes one apart.
//!
//! ```text
//! manifests/DAY/WRITER/SEQUENCE-HASH.json       an agent's manifest
//! manifests/DAY/WRITER/SEQUENCE.json            an archiver's manifest
//! manifests/maintainer/SEQUENCE.json            a ledger entry
//! policies/DAY/DIGEST.json                      a policy that ran on that day
//! tables/TABLE/sink_day=DAY/WRITER-SEQUENCE-NAME.parquet
//! rollups/DAY/index-HASH.json
//! rollups/DAY/TABLE/sink_day=DAY/HASH.parquet
//! rollups/expiry/HASH.json                      the proof that chains had expired
//! probes/doctor
//! ```
//!
//! Paths are from the archive's root, and a folder ends in `/`. A sequence has twelve digits, so
//! that a listing gives a chain in order. All of this is a stored format.

use std::fmt::Display;

use jiff::civil::Date;

use super::ids::{Sequence, WriterId};
use crate::digest::Digest;

/// Holds a folder for each day, and the ledger's.
pub const MANIFESTS: &str = "manifests/";
/// Holds the ledger's entries.
pub const LEDGER: &str = "manifests/maintainer/";
/// Holds a folder for each day.
pub const POLICIES: &str = "policies/";
/// Holds what maintainers store, but for the ledger.
pub const ROLLUPS: &str = "rollups/";
/// Holds the proofs that expiry keeps.
pub const EXPIRY_PROOFS: &str = "rollups/expiry/";
/// What `doctor` stores to test a bucket.
pub const PROBE: &str = "probes/doctor";
/// Takes the place of a day for an archiver's first manifest. Racing archivers must agree on its
/// path, whatever their clocks say.
pub const FIRST_DAY_OF_ARCHIVERS: &str = "start";

const TABLES: &str = "tables/";
const SINK_DAY: &str = "sink_day=";
const PARQUET: &str = ".parquet";
const SEQUENCE_DIGITS: usize = 12;

/// What a manifest's path says of it. These sort in chain order within a day.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ManifestPath {
    /// The name of its folder under [`MANIFESTS`]. Anyone who can write may have chosen it, so it
    /// need not be a date.
    pub day: String,
    pub writer: WriterId,
    pub sequence: Sequence,
}

impl ManifestPath {
    /// `None` for a path that is not a manifest's, such as a ledger entry's.
    pub fn parse(path: &str) -> Option<Self> {
        let (day, rest) = path.strip_prefix(MANIFESTS)?.split_once('/')?;
        let (writer, name) = rest.split_once('/')?;
        let sequence = name.get(..SEQUENCE_DIGITS)?.parse().ok()?;

        Some(Self {
            day: day.to_owned(),
            writer: writer.into(),
            sequence: Sequence(sequence),
        })
    }

    /// Its chain, and its place in that.
    pub fn place(&self) -> (&WriterId, Sequence) {
        (&self.writer, self.sequence)
    }
}

/// Whether a folder under [`MANIFESTS`] may hold writers' manifests. Only the ledger's can't.
pub fn is_day_folder(name: &str) -> bool {
    !WriterId::from(name).is_maintainer()
}

/// Holds a folder for each writer that signed a manifest on that day.
pub fn day_folder(day: impl Display) -> String {
    format!("{MANIFESTS}{day}/")
}

/// Holds one writer's manifests of one day.
pub fn writer_folder(day: impl Display, writer: &WriterId) -> String {
    format!("{MANIFESTS}{day}/{writer}/")
}

/// An agent's manifest. Its name holds a digest of its body, so one that exists is this one.
pub fn agent_manifest(day: Date, writer: &WriterId, sequence: Sequence, body: Digest) -> String {
    let folder = writer_folder(day, writer);
    format!("{folder}{sequence:0SEQUENCE_DIGITS$}-{}.json", body.short())
}

/// An archiver's manifest. It is named by its sequence alone, so that of two racing archivers only
/// one can store it.
pub fn archiver_manifest(day: impl Display, writer: &WriterId, sequence: Sequence) -> String {
    let folder = writer_folder(day, writer);
    format!("{folder}{sequence:0SEQUENCE_DIGITS$}.json")
}

/// How a finding names a manifest whose day is not known. `*` stands for the day.
pub fn manifest_of_any_day(writer: &WriterId, sequence: Sequence) -> String {
    let folder = writer_folder("*", writer);
    format!("{folder}{sequence:0SEQUENCE_DIGITS$}")
}

/// A ledger entry. Of two racing maintainers, only one can store it.
pub fn ledger_entry(sequence: Sequence) -> String {
    format!("{LEDGER}{sequence:0SEQUENCE_DIGITS$}.json")
}

/// The copy of a policy that the manifests of one day name.
pub fn policy(day: impl Display, digest: Digest) -> String {
    format!("{POLICIES}{day}/{digest}.json")
}

/// Whether the path lies in the folder, with no step back out of it.
pub fn is_inside(path: &str, folder: &str) -> bool {
    path.starts_with(folder) && !path.contains("/../")
}

/// The folder that a file lies in.
pub fn folder_of(path: &str) -> Option<&str> {
    path.rfind('/').map(|slash| &path[..=slash])
}

/// Whether a file with rows is a writer's own, and so no rollup.
pub fn is_writers_object(path: &str) -> bool {
    path.starts_with(TABLES)
}

/// Holds a folder for each day on which rows of the table were received.
pub fn table_folder(table: &str) -> String {
    format!("{TABLES}{table}/")
}

/// Holds the writers' objects of one table and one day.
pub fn rows_folder(table: &str, day: Date) -> String {
    format!("{TABLES}{table}/{SINK_DAY}{day}/")
}

/// The day that a folder in a table's folder is for.
pub fn day_of_rows_folder(name: &str) -> Option<Date> {
    name.strip_prefix(SINK_DAY)?.parse().ok()
}

/// Where the objects of one table, one day and one manifest lie.
pub struct ObjectPath<'a> {
    pub table: &'a str,
    pub day: Date,
    pub writer: &'a WriterId,
    /// Of the manifest that names them first. For an archiver, that is the claim.
    pub sequence: Sequence,
}

impl ObjectPath<'_> {
    /// The path of one of them. `name` tells it from the others.
    pub fn named(&self, name: &str) -> String {
        format!("{}{name}{PARQUET}", self.prefix())
    }

    /// Whether the path is one of them.
    pub fn includes(&self, path: &str) -> bool {
        is_inside(path, &self.prefix())
    }

    fn prefix(&self) -> String {
        let folder = rows_folder(self.table, self.day);
        format!(
            "{folder}{}-{:0SEQUENCE_DIGITS$}-",
            self.writer, self.sequence
        )
    }
}

/// Where an object goes if another file has taken its own path.
pub fn second_choice(path: &str, digest: Digest) -> String {
    path.replace(PARQUET, &format!("-{}{PARQUET}", digest.short()))
}

/// An index of the manifests of `day`.
pub fn index(day: Date, digest: Digest) -> String {
    format!("{ROLLUPS}{day}/index-{}.json", digest.short())
}

/// A rollup of rows that were received on `sink_day`, and that the manifests of `day` name.
pub fn rollup(day: Date, table: &str, sink_day: Date, digest: Digest) -> String {
    let name = digest.short();
    format!("{ROLLUPS}{day}/{table}/{SINK_DAY}{sink_day}/{name}{PARQUET}")
}

/// The copies of manifests that one expiry keeps.
pub fn expiry_proof(digest: Digest) -> String {
    format!("{EXPIRY_PROOFS}{}.json", digest.short())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Date = Date::constant(2027, 1, 2);

    #[test]
    fn each_kind_of_manifest_path_gives_back_its_chain_and_place() {
        let writer = WriterId::from("node-1_ab");
        let paths = [
            agent_manifest(DAY, &writer, Sequence(7), Digest::of(b"")),
            archiver_manifest(FIRST_DAY_OF_ARCHIVERS, &writer, Sequence(7)),
            manifest_of_any_day(&writer, Sequence(7)),
        ];

        for path in paths {
            let parsed = ManifestPath::parse(&path).unwrap();
            assert_eq!(parsed.place(), (&writer, Sequence(7)));
            assert_eq!(folder_of(&path), Some(&*writer_folder(parsed.day, &writer)));
        }
    }

    #[test]
    fn a_ledger_entry_is_no_manifest() {
        let path = ledger_entry(Sequence(3));

        assert_eq!(path, "manifests/maintainer/000000000003.json");
        assert_eq!(ManifestPath::parse(&path), None);
    }

    #[test]
    fn a_manifests_objects_are_not_those_of_another_place_or_folder() {
        let objects = ObjectPath {
            table: "t",
            day: DAY,
            writer: &"a_1".into(),
            sequence: Sequence(1),
        };
        let own = objects.named("x");

        assert_eq!(
            own,
            "tables/t/sink_day=2027-01-02/a_1-000000000001-x.parquet"
        );
        assert!(objects.includes(&own));
        assert!(!objects.includes(&own.replace("01-x", "02-x")));
        assert!(!objects.includes(&objects.named("/../../x")));
    }
}
