//! Finds well-known credentials, which a pattern for identifiers would otherwise admit.
//!
//! The search runs only on a string that has already matched its pattern, and can only withhold it.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::byte_regex;
use super::fast::match_starts::MatchStarts;

/// Each shape must start with three bytes that are known, as [`MatchStarts`] requires.
const SHAPES: &[&str] = &[
    // A JWT or another compact JOSE object. A header on its own is not one.
    r"eyJ[\w-]{8,}\.[\w-]{2,}\.",
    // AWS and Google Cloud
    r"A[KS]IA[A-Z0-9]{16}",
    r"AIza[\w-]{35}",
    r"ya29\.[\w-]{20}",
    r"GOCSPX-[\w-]{20}",
    // GitHub, GitLab, npm, PyPI and Hugging Face
    r"gh[pousr]_[A-Za-z0-9]{30}",
    r"github_pat_\w{20}",
    r"glpat-[\w-]{20}",
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-AgE[\w-]{20}",
    r"\bhf_[A-Za-z0-9]{34}",
    // Model providers. The word boundary spares `task-` and `disk-`.
    r"\bsk-([A-Za-z0-9]{32}|(proj|ant|svcacct|admin|or)-[\w-]{20})",
    // Slack, Stripe, Vault and Synapse
    r"xox[abeprs]-[0-9][\w-]{10}",
    r"[rs]k_(live|test)_[A-Za-z0-9]{16}",
    r"hv[sbr]\.[\w-]{24}",
    r"\bsyt_[A-Za-z0-9]+_[A-Za-z]{20}_",
    // Vault's older tokens in a path, Slack's webhooks, and Grafana
    r"/s\.[A-Za-z0-9]{24}\b",
    r"/services/T[A-Z0-9]{4,}/B[A-Z0-9]{4,}/[A-Za-z0-9]{20}",
    r"glsa_[A-Za-z0-9]{32}",
    // An Authorization header, a password in a URL or in Go's address of MySQL, and a PEM header
    r"Bearer [\w.~+/-]{16}",
    r"://[^/:@]*:[^/@]+@",
    r"@tcp\([\w\[]",
    r"-----BEGIN",
];

/// The length of unpadded base64url of 32 bytes, which is a usual form for random IDs and digests.
const RANDOM_ID_LEN: usize = 43;

static STARTS: LazyLock<MatchStarts> = LazyLock::new(|| MatchStarts::new(&SHAPES.join("|")));

static ANY_SHAPE: LazyLock<Regex> =
    LazyLock::new(|| byte_regex::compile(&SHAPES.join("|")).expect("the shapes are valid"));

/// Whether `text` holds a known shape of credential. One that lies inside a run of exactly
/// [`RANDOM_ID_LEN`] base64url characters is ignored, even if it is real.
pub(super) fn is_in(text: &[u8]) -> bool {
    if !STARTS.may_match(text) {
        return false;
    }
    ANY_SHAPE
        .find_iter(text)
        .any(|found| !is_inside_random_id(text, found.range()))
}

/// Random IDs spell any short prefix now and then, and whoever can choose one could try until it
/// does, to have their record withheld. So a match that lies inside such an ID does not count.
fn is_inside_random_id(text: &[u8], found: Range<usize>) -> bool {
    let is_base64url = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let (before, from_match) = text.split_at(found.start);
    let id_before = before.iter().rev().take_while(is_base64url).count();
    let id_from_match = from_match.iter().take_while(is_base64url).count();

    id_from_match >= found.len() && id_before + id_from_match == RANDOM_ID_LEN
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn well_known_credentials_are_found() {
        let tail = |len: usize| "a1B2".repeat(40)[..len].to_owned();
        let credentials = [
            format!("eyJ{}.eyJ{}.{}", tail(33), tail(40), tail(43)),
            format!("AKIA{}", "A2".repeat(8)),
            format!("id:ASIA{}", "A2".repeat(8)),
            format!("AIza{}", tail(35)),
            format!("ghp_{}", tail(36)),
            format!("token_ghs_{}", tail(36)),
            format!("glpat-{}", tail(20)),
            format!("sk-{}", tail(48)),
            format!("sk-proj-{}", tail(100)),
            format!("sk-ant-api03-{}", tail(95)),
            format!("xoxb-{}-{}", "1".repeat(12), tail(24)),
            format!("sk_live_{}", tail(24)),
            format!("auth/token/lookup/s.{}", tail(24)),
            format!("/services/T{0}/B{0}/{1}", "0".repeat(8), tail(24)),
            format!("glsa_{}_{}", tail(32), "0".repeat(8)),
            format!("Bearer {}", tail(20)),
            "postgres://app:hunter2@db/app".to_owned(),
            "app:hunter2@tcp(db:3306)/app".to_owned(),
        ];
        for credential in credentials {
            assert!(is_in(credential.as_bytes()), "{credential}");
        }
    }

    #[test]
    fn ordinary_identifiers_are_not_credentials() {
        let task = format!("task-{}", "0f".repeat(16));
        for id in [
            &task,
            "eyJhbGciOiJFUzI1NiIsInR5cCI6IkpPU0UifQ",
            "https://a.example:8443/users/@bob",
            "sk-agent",
        ] {
            assert!(!is_in(id.as_bytes()), "{id}");
        }
    }

    #[test]
    fn no_random_id_in_a_million_is_a_credential() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = [0; 32];
        let mut id = [b'$'; 44];

        for _ in 0..1_000_000 {
            random.fill(&mut bytes);
            BASE64_URL_SAFE_NO_PAD
                .encode_slice(bytes, &mut id[1..])
                .unwrap();
            assert!(!is_in(&id), "{}", String::from_utf8_lossy(&id));
        }
        assert!(!is_in(format!("$sk-{}", "a".repeat(40)).as_bytes()));
    }
}
