//! A URL, or a request's target such as `/orders?page=2`.
//!
//! The parts are found as RFC 3986 describes. Unlike a browser's parser, this resolves no `..`,
//! since an auditor wants the path that was asked for. The user, the password and the fragment are
//! never yielded.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::admit::byte_regex;
use crate::admit::escapes::Encoding;
use crate::admit::fast::bytes::find_any;
use crate::admit::raw_value::{ValueKind, ValueSpan};

/// `values` are in the order of [`URL_PARTS`](crate::policy::URL_PARTS).
#[inline]
pub fn cut(text: &[u8], start: usize, values: &mut [Option<ValueSpan>]) -> bool {
    let [scheme, host, port, path, query] = values else {
        return false;
    };

    let end = find(b'#', text, start..text.len()).unwrap_or(text.len());
    let end_of_path = find(b'?', text, start..end).unwrap_or(end);
    if end_of_path < end {
        *query = Some(plain(end_of_path + 1..end));
    }

    if may_hide_password(&text[start..]) {
        return false;
    }

    let mut start_of_path = start;
    if !matches!(text[start..end_of_path], [b'/', ..] | [b'*']) {
        let Some(origin) = find_origin(text, start..end_of_path) else {
            return false;
        };
        *scheme = Some(plain(origin.scheme));
        *host = Some(plain(origin.host));
        *port = origin.port.map(plain);
        start_of_path = origin.end;
    }

    if start_of_path < end_of_path {
        let range = start_of_path..end_of_path;
        *path = Some(ValueSpan::of_text(text, range, Some(Encoding::Percent)));
    }
    true
}

/// Whether the text starts like `//user:password@host`, or like `scheme://user:12/34@host`. Both
/// would be read as having the password in their path. A path's `/@name` is spared.
#[inline]
fn may_hide_password(text: &[u8]) -> bool {
    static USER_AND_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        let without_scheme = "//[^/?#]*:[^?#]*@";
        let with_slash = r"[^/?#]*://[^/?#@\[]*:(?:/[^?#]*|[0-9]+/[^?#]*[^/?#])@";
        let pattern = format!("^(?:{without_scheme}|{with_slash})");
        byte_regex::compile(&pattern).expect("it is valid")
    });
    find_any([b'@'], text).is_some() && USER_AND_PASSWORD.is_match(text)
}

/// What comes before the path.
struct UrlOrigin {
    scheme: Range<usize>,
    host: Range<usize>,
    port: Option<Range<usize>>,
    end: usize,
}

/// `range` ends where the path does.
fn find_origin(text: &[u8], range: Range<usize>) -> Option<UrlOrigin> {
    let colon = find(b':', text, range.clone())?;
    let scheme = &text[range.start..colon];
    let is_in_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    if scheme.is_empty() || !scheme.iter().all(is_in_scheme) {
        return None;
    }
    if !text[colon..range.end].starts_with(b"://") {
        return None;
    }

    let authority_start = colon + "://".len();
    let end = find(b'/', text, authority_start..range.end).unwrap_or(range.end);
    let user_end = memchr::memrchr(b'@', &text[authority_start..end]);
    let host_start = authority_start + user_end.map_or(0, |at| at + 1);

    // An IPv6 address has colons of its own, inside brackets.
    let after_address = find(b']', text, host_start..end).unwrap_or(host_start);
    let host_end = find(b':', text, after_address..end).unwrap_or(end);
    let port = (host_end < end).then(|| host_end + 1..end);

    // Anything but digits here may be a password with a slash in it.
    if let Some(port) = &port
        && !text[port.clone()].iter().all(u8::is_ascii_digit)
    {
        return None;
    }
    Some(UrlOrigin {
        scheme: range.start..colon,
        host: host_start..host_end,
        port,
        end,
    })
}

#[inline]
fn find(byte: u8, text: &[u8], range: Range<usize>) -> Option<usize> {
    let start = range.start;
    Some(start + find_any([byte], &text[range])?)
}

fn plain(range: Range<usize>) -> ValueSpan {
    ValueSpan::new(ValueKind::Text, range)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::formats::show;

    fn parts(text: &str) -> Option<String> {
        let mut values = [None; 5];
        cut(text.as_bytes(), 0, &mut values).then(|| show(text, &values))
    }

    #[test]
    fn a_url_yields_neither_its_password_nor_its_fragment() {
        for (url, expected) in [
            (
                "https://u:p@ss@db.example:8443/a%20b?x=1#t",
                "https|db.example|8443|/a b|x=1",
            ),
            ("http://[::1]:80#a?b", "http|[::1]|80|-|-"),
            (
                "/a/../b+c?next=https://x/",
                "-|-|-|/a/../b+c|next=https://x/",
            ),
            ("*", "-|-|-|*|-"),
            ("//a/b@c", "-|-|-|//a/b@c|-"),
            ("http://h:80/@a?b=c@d", "http|h|80|/@a|b=c@d"),
            ("http://h/a@b", "http|h|-|/a@b|-"),
        ] {
            assert_eq!(parts(url).unwrap(), expected);
        }
    }

    #[test]
    fn other_text_is_no_url() {
        for text in [
            "",
            "?a=1",
            "u:p@host/a",
            "see http://a/",
            "postgres://u:p/w@db/a",
            "postgres://u:/w@db/a",
            "postgres://u:12/w@db/a",
            "//u:p@db/a",
        ] {
            assert_eq!(parts(text), None, "{text}");
        }
    }
}
