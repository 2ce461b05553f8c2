//! The SQL functions that auditsink adds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};

use crate::admit::PseudonymKey;

/// A function of `N` texts, which is null if any of them is.
fn function<const N: usize, T, A: Array + FromIterator<Option<T>> + 'static>(
    name: &str,
    returns: DataType,
    work: impl Fn([&str; N]) -> Result<Option<T>> + Send + Sync + 'static,
) -> ScalarUDF {
    let call = move |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let row = |row| match columns.iter().all(|column| column.is_valid(row)) {
            true => work(std::array::from_fn(|index| {
                columns[index].as_string::<i32>().value(row)
            })),
            false => Ok(None),
        };
        Ok(ColumnarValue::Array(
            Arc::new((0..columns[0].len()).map(row).collect::<Result<A>>()?) as ArrayRef,
        ))
    };
    create_udf(
        name,
        vec![DataType::Utf8; N],
        returns,
        Volatility::Immutable,
        Arc::new(call),
    )
}

fn public_key(jwk: &str) -> Option<VerifyingKey> {
    let jwk: serde_json::Value = serde_json::from_str(jwk)
        .ok()
        .filter(|jwk: &serde_json::Value| jwk["kty"] == "EC" && jwk["crv"] == "P-256")?;
    let coordinate = |name| URL_SAFE_NO_PAD.decode(jwk.get(name)?.as_str()?).ok();
    VerifyingKey::from_sec1_bytes(&[vec![4], coordinate("x")?, coordinate("y")?].concat()).ok()
}

fn es256_verify([jwk, message, signature]: [&str; 3]) -> Result<Option<bool>> {
    let Some(key) = public_key(jwk) else {
        return exec_err!("the key is not one JWK with kty EC, crv P-256, x and y");
    };
    let signature = URL_SAFE_NO_PAD
        .decode(signature)
        .ok()
        .and_then(|bytes| Signature::from_slice(&bytes).ok());
    Ok(Some(signature.is_some_and(|signature| {
        key.verify(message.as_bytes(), &signature).is_ok()
    })))
}

/// `is_needed` says whether the archive holds pseudonyms: a search without the key would then miss rows.
pub fn all(key: Option<PseudonymKey>, is_needed: bool) -> [ScalarUDF; 4] {
    let pseudonym = move |[value]: [&str; 1]| match &key {
        None if is_needed => exec_err!("the archive holds pseudonyms; give --pseudonym-key FILE"),
        key => Ok(key.as_ref().map(|key| key.pseudonym(value))),
    };
    [
        function::<1, _, StringArray>("pseudonym", DataType::Utf8, pseudonym),
        function::<1, _, StringArray>("json_string", DataType::Utf8, |[text]| {
            Ok(Some(serde_json::Value::from(text).to_string()))
        }),
        function::<1, _, StringArray>("base64url", DataType::Utf8, |[text]| {
            Ok(Some(URL_SAFE_NO_PAD.encode(text)))
        }),
        function::<3, _, BooleanArray>("es256_verify", DataType::Boolean, es256_verify),
    ]
}
