//! The SQL functions that auditsink adds, which docs/recipes.md describes.
//!
//! Each is written as a plain function of one row's texts. [`text_function`] makes it work on
//! columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, StringArray};
use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use serde_json::Value;

use crate::admit::PseudonymKey;

/// In SEC 1, this byte starts a point that is given by both of its coordinates.
const UNCOMPRESSED_POINT: u8 = 4;

/// Every function. If the archive `has_pseudonyms`, then `pseudonym` fails without the key, since a
/// search for its null would miss rows.
pub(super) fn all(key: Option<PseudonymKey>, has_pseudonyms: bool) -> [ScalarUDF; 4] {
    let pseudonym = move |[value]: [&str; 1]| match &key {
        Some(key) => Ok(Some(key.pseudonym(value))),
        None if has_pseudonyms => {
            exec_err!("the archive holds pseudonyms; give --pseudonym-key FILE")
        }
        None => Ok(None),
    };

    [
        text_function::<1, _, StringArray>("pseudonym", DataType::Utf8, pseudonym),
        text_function::<1, _, StringArray>("json_string", DataType::Utf8, json_string),
        text_function::<1, _, StringArray>("base64url", DataType::Utf8, base64url),
        text_function::<3, _, BooleanArray>("es256_verify", DataType::Boolean, es256_verify),
    ]
}

/// A SQL function of `N` texts, which is null if any of them is. `A` is the array of its results,
/// whose type must be `returns`.
fn text_function<const N: usize, T, A: Array + FromIterator<Option<T>> + 'static>(
    name: &str,
    returns: DataType,
    work: impl Fn([&str; N]) -> Result<Option<T>> + Send + Sync + 'static,
) -> ScalarUDF {
    let call = move |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let result_of = |row| {
            if !columns.iter().all(|column| column.is_valid(row)) {
                return Ok(None);
            }
            let texts = std::array::from_fn(|index| columns[index].as_string::<i32>().value(row));
            work(texts)
        };

        let rows = 0..columns[0].len();
        let results = rows.map(result_of).collect::<Result<A>>()?;
        Ok(ColumnarValue::Array(Arc::new(results)))
    };

    let takes = vec![DataType::Utf8; N];
    create_udf(name, takes, returns, Volatility::Immutable, Arc::new(call))
}

fn json_string([text]: [&str; 1]) -> Result<Option<String>> {
    Ok(Some(Value::from(text).to_string()))
}

fn base64url([text]: [&str; 1]) -> Result<Option<String>> {
    Ok(Some(URL_SAFE_NO_PAD.encode(text)))
}

/// A malformed key is the user's mistake, and so an error. A malformed signature comes from a
/// record, and simply doesn't verify.
fn es256_verify([jwk, message, signature]: [&str; 3]) -> Result<Option<bool>> {
    let Some(key) = parse_public_key(jwk) else {
        return exec_err!("the key is not one JWK with kty EC, crv P-256, x and y");
    };
    let Some(signature) = parse_signature(signature) else {
        return Ok(Some(false));
    };
    Ok(Some(key.verify(message.as_bytes(), &signature).is_ok()))
}

fn parse_public_key(jwk: &str) -> Option<VerifyingKey> {
    let jwk: Value = serde_json::from_str(jwk).ok()?;
    if jwk["kty"] != "EC" || jwk["crv"] != "P-256" {
        return None;
    }

    let mut point = vec![UNCOMPRESSED_POINT];
    for coordinate in ["x", "y"] {
        let encoded = jwk[coordinate].as_str()?;
        point.extend(URL_SAFE_NO_PAD.decode(encoded).ok()?);
    }
    VerifyingKey::from_sec1_bytes(&point).ok()
}

fn parse_signature(encoded: &str) -> Option<Signature> {
    let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
    Signature::from_slice(&bytes).ok()
}

#[cfg(test)]
mod tests {
    use p256::ecdsa::SigningKey;
    use p256::ecdsa::signature::Signer;

    use super::*;

    fn jwk_of(key: &SigningKey, curve: &str) -> String {
        let point = key.verifying_key().to_sec1_point(false);
        let x = URL_SAFE_NO_PAD.encode(point.x().unwrap());
        let y = URL_SAFE_NO_PAD.encode(point.y().unwrap());
        serde_json::json!({"kty": "EC", "crv": curve, "x": x, "y": y}).to_string()
    }

    #[test]
    fn only_the_signed_message_verifies() {
        let key = SigningKey::from_slice(&[7; 32]).unwrap();
        let jwk = jwk_of(&key, "P-256");
        let signature: Signature = key.sign(b"paid");
        let signature = URL_SAFE_NO_PAD.encode(signature.to_bytes());

        let verifies = |message, signature| es256_verify([&jwk, message, signature]).unwrap();
        assert_eq!(verifies("paid", &signature), Some(true));
        assert_eq!(verifies("unpaid", &signature), Some(false));
        assert_eq!(verifies("paid", "no signature"), Some(false));
    }

    #[test]
    fn a_key_of_another_kind_is_an_error() {
        let key = SigningKey::from_slice(&[7; 32]).unwrap();
        for jwk in [&jwk_of(&key, "P-384"), "[]", "not JSON"] {
            assert!(es256_verify([jwk, "paid", ""]).is_err(), "{jwk}");
        }
    }
}
