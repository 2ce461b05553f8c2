//! What qualifies a verdict, in the words that every command uses.
//!
//! `completeness` decides what qualifies an answer. This module only puts that into text.

use super::output::{count, lines};
use crate::catalog::Trust;
use crate::completeness::Completeness;

/// Only this many untrusted manifests are named, since `verify` lists them all.
const UNTRUSTED_SHOWN: usize = 5;

/// Says how many keys were trusted, and whether saved heads anchored the answer.
pub fn describe_trust(trust: &Trust) -> String {
    let mut keys = count(trust.keys.len(), "key");
    if !trust.retired_keys.is_empty() {
        keys += &format!(" and {}", count(trust.retired_keys.len(), "retired key"));
    }

    let anchor = if trust.anchored {
        "Anchored by saved heads."
    } else {
        "Not anchored by saved heads, so the end of a chain, or a whole chain, may have been \
         removed unnoticed."
    };
    format!("Trusted {keys}. {anchor}")
}

/// One line for each thing that qualifies the answer. Those in capitals take the verdict away.
pub fn describe_caveats(completeness: &Completeness) -> String {
    let silences = completeness.silences.iter();
    let mut text = lines("tolerated  ", silences.filter(|silence| silence.tolerated));
    text += &lines("SILENCE    ", completeness.failing_silences());
    text += &lines("GAP        ", &completeness.gaps);
    text += &lines("REJECTED   ", &completeness.rejected);

    for (table, through) in &completeness.expired {
        let rows = format!("rows of {table} through {through:.0}");
        text += &lines("EXPIRED    ", [rows]);
    }

    let untrusted = &completeness.untrusted;
    text += &lines("UNTRUSTED  ", untrusted.iter().take(UNTRUSTED_SHOWN));
    if untrusted.len() > UNTRUSTED_SHOWN {
        let more = untrusted.len() - UNTRUSTED_SHOWN;
        let rest = format!("and {more} more; is a --key missing?");
        text += &lines("UNTRUSTED  ", [rest]);
    }

    text += &lines("PROBLEM    ", &completeness.findings);
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Finding, Problem};

    fn with_untrusted(count: usize) -> String {
        describe_caveats(&Completeness {
            untrusted: vec![Finding::new(Problem::Changed, "file", "detail"); count],
            ..Completeness::default()
        })
    }

    #[test]
    fn untrusted_manifests_beyond_the_first_few_are_counted() {
        assert_eq!(with_untrusted(0), "");
        assert!(!with_untrusted(UNTRUSTED_SHOWN).contains("more"));

        let text = with_untrusted(UNTRUSTED_SHOWN + 2);
        assert_eq!(text.lines().count(), UNTRUSTED_SHOWN + 1);
        assert!(text.ends_with("UNTRUSTED  and 2 more; is a --key missing?\n"));
    }
}
