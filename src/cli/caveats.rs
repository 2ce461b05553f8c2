//! What qualifies a verdict, in the words that every command uses.

use super::output::{count, lines};
use crate::catalog::Trust;
use crate::completeness::Completeness;

/// `verify` lists them all.
const UNTRUSTED_SHOWN: usize = 5;

pub fn describe_trust(trust: &Trust) -> String {
    let mut keys = count(trust.keys.len(), "key");
    if !trust.retired_keys.is_empty() {
        keys += &format!(" and {}", count(trust.retired_keys.len(), "retired key"));
    }
    let anchor = if trust.anchored {
        "Anchored by saved heads."
    } else {
        "Not anchored by saved heads, so the end of a chain, or a whole chain, may have been removed unnoticed."
    };
    format!("Trusted {keys}. {anchor}")
}

/// One line for each thing that qualifies the answer. Those in capitals take the verdict away.
pub fn describe_caveats(completeness: &Completeness) -> String {
    let Completeness {
        findings,
        untrusted,
        gaps,
        silences,
        rejected,
        expired,
        ..
    } = completeness;
    let expired = expired
        .iter()
        .map(|(table, through)| format!("rows of {table} through {through:.0}"));
    let more_untrusted = untrusted
        .len()
        .checked_sub(UNTRUSTED_SHOWN)
        .filter(|more| *more > 0);
    [
        lines(
            "tolerated  ",
            silences.iter().filter(|silence| silence.tolerated),
        ),
        lines("SILENCE    ", completeness.failing_silences()),
        lines("GAP        ", gaps),
        lines("REJECTED   ", rejected),
        lines("EXPIRED    ", expired),
        lines("UNTRUSTED  ", untrusted.iter().take(UNTRUSTED_SHOWN)),
        lines(
            "UNTRUSTED  ",
            more_untrusted.map(|more| format!("and {more} more; is a --key missing?")),
        ),
        lines("PROBLEM    ", findings),
    ]
    .concat()
}
