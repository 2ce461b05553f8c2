//! Well-known credentials, which a pattern for identifiers would otherwise admit.

use std::sync::{LazyLock, OnceLock};

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::hir::literal::Extractor;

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
    r"hvs\.[\w-]{24}",
    r"\bsyt_[A-Za-z0-9]+_[A-Za-z]{20}_",
    // A password in a URL, and a PEM header
    r"://[^/:@]*:[^/@]+@",
    r"-----BEGIN",
];

const SHORTEST: usize = "://:x@".len();

/// Unpadded base64url of 32 bytes, a usual form for random IDs and digests.
const DIGEST_LEN: usize = 43;

/// Whether any three bytes may be how a shape starts. Values are short, so this costs far less than a search.
#[inline]
fn may_be_in(text: &[u8]) -> bool {
    // The multiplier shifts the fourth byte out.
    let slot = |four: [u8; 4]| (u32::from_le_bytes(four).wrapping_mul(0x3779_b100) >> 18) as usize;
    static STARTS: OnceLock<Box<[bool; 1 << 14]>> = OnceLock::new();
    let starts = STARTS.get_or_init(|| {
        let shapes = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            .build()
            .parse(&SHAPES.join("|"))
            .expect("the shapes are valid");
        let (literals, mut starts) = (
            Extractor::new().limit_literal_len(3).extract(&shapes),
            Box::new([false; 1 << 14]),
        );
        literals
            .literals()
            .expect("each shape starts with three known bytes")
            .iter()
            .for_each(|start| {
                starts[slot([
                    start.as_bytes()[0],
                    start.as_bytes()[1],
                    start.as_bytes()[2],
                    0,
                ])] = true
            });
        starts
    });
    // No shape fits in what is left after the last window.
    text.array_windows()
        .take(text.len().saturating_sub(SHORTEST - 1))
        .fold(false, |any, four| any | starts[slot(*four)])
}

pub(super) fn is_in(text: &[u8]) -> bool {
    static ANY: LazyLock<Regex> = LazyLock::new(|| {
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        Regex::builder()
            .syntax(syntax)
            .build(&SHAPES.join("|"))
            .expect("the shapes are valid")
    });
    if !may_be_in(text) {
        return false;
    }
    // Random IDs spell any short prefix now and then, and whoever can choose one could grind for it to have their
    // record withheld. So a match that lies inside one does not count.
    let is_digit = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    ANY.find_iter(text).any(|found| {
        let before = text[..found.start()]
            .iter()
            .rev()
            .take_while(is_digit)
            .count();
        let after = text[found.start()..].iter().take_while(is_digit).count();
        after < found.len() || before + after != DIGEST_LEN
    })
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
            "postgres://app:hunter2@db/app".to_owned(),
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
        let (mut random, mut bytes, mut id) = (fastrand::Rng::with_seed(1), [0; 32], [b'$'; 44]);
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
