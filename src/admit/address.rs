//! Reads an IP address in any of its spellings. Only the address comes out, so that it has one
//! stored spelling.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};

/// Whether the text is a bare IPv4 address, which has no other spelling.
#[inline]
pub(super) fn is_plain_ipv4(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<Ipv4Addr>().is_ok())
}

/// Reads an address, and drops its port, its brackets and its interface. An IPv4 address that is
/// mapped into IPv6 becomes itself.
pub(super) fn parse(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    if let Ok(address) = text.parse::<Ipv4Addr>() {
        return Some(address.into());
    }
    if let Ok(socket) = text.parse::<SocketAddrV4>() {
        return Some((*socket.ip()).into());
    }

    let address = without_brackets(text)?;
    let (address, _interface) = address.split_once('%').unwrap_or((address, ""));
    Some(address.parse::<Ipv6Addr>().ok()?.to_canonical())
}

/// Takes `::1` out of `[::1]` or `[::1]:443`.
fn without_brackets(text: &str) -> Option<&str> {
    let Some(rest) = text.strip_prefix('[') else {
        return Some(text);
    };
    let (address, port) = rest.split_once(']')?;
    if !port.is_empty() {
        port.strip_prefix(':')?.parse::<u16>().ok()?;
    }
    Some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_has_one_spelling() {
        for (stored, spellings) in [
            (
                "192.0.2.7",
                "192.0.2.7 192.0.2.7:443 ::ffff:192.0.2.7 [::FFFF:c000:207]:80",
            ),
            (
                "2001:db8::5",
                "2001:DB8:0:0:0:0:0:5 2001:0db8::0005 [2001:db8::5] [2001:db8::5%eth0]:443",
            ),
        ] {
            for spelling in spellings.split(' ') {
                assert_eq!(parse(spelling.as_bytes()).unwrap().to_string(), stored);
            }
        }
    }

    #[test]
    fn what_could_be_two_addresses_is_none() {
        for text in [
            "010.0.0.1",
            "192.0.2",
            "::::",
            "192.0.2.7:99999",
            "[::1]x",
            "host:80",
        ] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }
}
