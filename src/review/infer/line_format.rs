//! Recognises the format of a line that is not one JSON value.
//!
//! Only formats that name their values, or whose columns a standard names, are recognised. Cutting
//! any other line at its spaces would draft the words of a sentence as fields.

use super::prefix::prefix_pattern;
use crate::admit::sample::{FormatTrial, SampleKind, SampleMember, SampleValue};
use crate::policy::{Escapes, KeyPath, Parsing, TextFormat};

/// What comes before a longer prefix is more likely a diagnostic that quotes a record.
const LONGEST_PREFIX: usize = 160;
const FEWEST_PAIRS: usize = 2;
const CSV_COLUMNS: std::ops::RangeInclusive<usize> = 3..=64;

/// The Common Log Format, and anything that a web server adds after it.
pub(super) const COMMON_LOG_PATTERN: &str = concat!(
    r#"(?<address>[^ ]+) [^ ]+ (?<user>[^"]*) \[(?<time>[^\]]+)\] "#,
    r#""(?:(?<method>[A-Z]+) (?<url>[^ ]+) HTTP/[0-9.]+|(?:[^"\\]|\\.)*)" "#,
    r#"(?<status>[0-9]{3}) (?<bytes>[0-9]+|-)(?: .*)?"#
);

/// How the lines of one kind of record are written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LineFormat {
    /// A regular expression, made from the first line that had this format.
    pub prefix: Option<String>,
    pub body: TextKind,
    /// The one key of a document that only holds a list of records.
    pub records_key: Option<String>,
}

/// The formats that can be recognised, in a line or in a string.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum TextKind {
    Json,
    Pairs { separator: &'static str },
    Url,
    CommonLog,
    Csv { columns: Vec<String> },
}

impl LineFormat {
    pub const JSON: Self = Self {
        prefix: None,
        body: TextKind::Json,
        records_key: None,
    };
}

impl TextKind {
    pub fn trial(&self) -> FormatTrial {
        let escapes = Escapes::Backslash;
        let format = match self.clone() {
            Self::Json => TextFormat::Json,
            Self::Pairs { separator } => TextFormat::Pairs {
                separator: separator.to_owned(),
                escapes,
            },
            Self::Url => TextFormat::Url,
            Self::CommonLog => TextFormat::Pattern {
                pattern: COMMON_LOG_PATTERN.to_owned(),
                escapes,
            },
            Self::Csv { columns } => TextFormat::Csv {
                separator: ',',
                columns: columns[..1].to_vec(),
                optional_columns: columns[1..].to_vec(),
            },
        };
        FormatTrial::new(&Parsing {
            key: KeyPath::default(),
            format,
            prefix: None,
            contains: None,
        })
    }
}

/// Tells key=value pairs from text that has an `=` in it.
pub(super) struct PairsTrials([(&'static str, FormatTrial); 2]);

impl PairsTrials {
    pub fn new() -> Self {
        Self([", ", " "].map(|separator| (separator, TextKind::Pairs { separator }.trial())))
    }

    /// The pairs, cut at the separator that gives the most.
    pub fn recognise<'a>(&mut self, text: &'a [u8]) -> Option<(TextKind, Vec<SampleMember<'a>>)> {
        let mut best = None;
        let mut most = FEWEST_PAIRS - 1;
        for (separator, trial) in &mut self.0 {
            if let Some(members) = trial.members(text)
                && members.len() > most
                && members.iter().all(|(key, _)| is_identifier(key))
            {
                most = members.len();
                best = Some((TextKind::Pairs { separator }, members));
            }
        }
        best
    }
}

fn is_identifier(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic() || "_@".contains(c))
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_@.-".contains(c))
}

/// Tries every format on a sample's lines.
pub(super) struct LineFormats {
    pairs: PairsTrials,
    common_log: FormatTrial,
    csv: FormatTrial,
    /// The names in the first line that was CSV, if it was a header.
    csv_header: Option<Vec<String>>,
    has_seen_csv: bool,
}

impl LineFormats {
    pub fn new() -> Self {
        let columns = (0..*CSV_COLUMNS.end()).map(unnamed_column).collect();
        Self {
            pairs: PairsTrials::new(),
            common_log: TextKind::CommonLog.trial(),
            csv: TextKind::Csv { columns }.trial(),
            csv_header: None,
            has_seen_csv: false,
        }
    }

    /// The line's format, and the values in it.
    pub fn recognise<'a>(&mut self, line: &'a [u8]) -> Option<(LineFormat, Vec<SampleMember<'a>>)> {
        let format = |start: usize, body| LineFormat {
            prefix: prefix_pattern(&line[..start]),
            body,
            records_key: None,
        };
        let head = &line[..line.len().min(LONGEST_PREFIX)];

        if let Some(members) = self.common_log.members(line) {
            return Some((format(0, TextKind::CommonLog), members));
        }
        if let Some(brace) = memchr::memchr(b'{', head)
            && let Some(members) =
                SampleValue::of_json(&line[brace..]).and_then(SampleValue::members)
        {
            return Some((format(brace, TextKind::Json), members));
        }
        if let Some(equals) = memchr::memchr(b'=', head) {
            let start = memchr::memrchr(b' ', &head[..equals]).map_or(0, |space| space + 1);
            if let Some((body, members)) = self.pairs.recognise(&line[start..]) {
                return Some((format(start, body), members));
            }
        }

        let members = self.recognise_csv(line)?;
        let columns = members.iter().map(|(name, _)| name.clone()).collect();
        Some((format(0, TextKind::Csv { columns }), members))
    }

    fn recognise_csv<'a>(&mut self, line: &'a [u8]) -> Option<Vec<SampleMember<'a>>> {
        let mut members = self.csv.members(line)?;
        let mut cells = Vec::new();
        for (_, value) in &members {
            match value.kind() {
                // A sentence has a space after its comma.
                SampleKind::Text(cell) if !cell.starts_with(b" ") => {
                    cells.push(String::from_utf8_lossy(&cell).into_owned());
                }
                _ => return None,
            }
        }
        if !CSV_COLUMNS.contains(&cells.len()) {
            return None;
        }

        if !std::mem::replace(&mut self.has_seen_csv, true) && is_header(&cells) {
            self.csv_header = Some(cells);
            return None;
        }
        match &self.csv_header {
            Some(header) if *header == cells => return None,
            Some(header) if header.len() == cells.len() => {
                for ((name, _), column) in members.iter_mut().zip(header) {
                    name.clone_from(column);
                }
            }
            _ => {}
        }
        Some(members)
    }
}

/// A header names a time, as every audit log's must, and has no digits where a record would.
fn is_header(cells: &[String]) -> bool {
    let is_new_name =
        |(index, cell): (usize, &String)| is_identifier(cell) && !cells[..index].contains(cell);
    cells.iter().enumerate().all(is_new_name)
        && cells.iter().any(|cell| super::hints::says_time(cell))
}

pub(super) fn unnamed_column(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// `kubectl logs --prefix` puts the pod's name before each line, and the emitter printed none.
pub(super) fn without_kubectl_prefix(line: &[u8]) -> &[u8] {
    if line.starts_with(b"[pod/")
        && let Some(bracket) = memchr::memmem::find(line, b"] ")
    {
        return &line[bracket + 2..];
    }
    line
}
