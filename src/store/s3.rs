//! A store in an S3 bucket, or in one of S3's look-alikes, with Object Lock.
//!
//! The AWS SDK finds the credentials, and retries each request briefly. `If-None-Match: *` makes a
//! put create-only, and every other request for a file names one version of it.

use std::ops::Range;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{
    ConfigBag, Intercept, Region, RequestChecksumCalculation, ResponseChecksumValidation,
    RuntimeComponents,
};
use aws_sdk_s3::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::list_object_versions::ListObjectVersionsOutput;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{
    ChecksumMode, ExpirationStatus, LifecycleRule, ObjectLockEnabled, ObjectLockLegalHold,
    ObjectLockLegalHoldStatus, ObjectLockMode, ServerSideEncryption, TransitionStorageClass,
};
use base64::prelude::*;
use bytes::Bytes;
use jiff::SignedDuration;

use super::bucket::{
    ATTEMPT_TIMEOUT, Bucket, CONNECT_TIMEOUT, LIFECYCLE_FIX, range_header, variable, with_causes,
};
use super::interface::{
    Created, Hazard, Result, Retention, Store, StoreError, Version, VersionFilter, VersionKind,
};
use super::skew::Skew;
use crate::digest::Digest;
use crate::policy::LockMode;

const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 412;
const NOT_IMPLEMENTED: u16 = 501;

/// The SDK needs a region even for a store that has none.
const DEFAULT_REGION: &str = "us-east-1";

/// An archive in an S3 bucket.
pub(super) struct S3Store {
    client: aws_sdk_s3::Client,
    bucket: Bucket,
    /// The client updates it from every reply.
    skew: Skew,
    /// The KMS key, for a bucket whose policy wants it named in each request.
    kms_key: Option<String>,
}

/// Starts a request, such as `get_object`, for one version. The SDK's builders share no trait, so
/// this can't be a function.
macro_rules! request_for_version {
    ($store:ident . $request:ident, $version:ident) => {
        $store
            .client
            .$request()
            .bucket(&$store.bucket.name)
            .key($store.bucket.key(&$version.path))
            .set_version_id($version.id.clone())
    };
}

impl S3Store {
    /// Takes the endpoint, the region and the credentials from the environment.
    pub async fn new(bucket: Bucket) -> Result<Self> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(ATTEMPT_TIMEOUT)
            .build();
        let shared = aws_config::from_env()
            .timeout_config(timeouts)
            .retry_config(RetryConfig::standard())
            .load()
            .await;

        let endpoint =
            variable("AWS_ENDPOINT_URL_S3").or_else(|| shared.endpoint_url().map(str::to_owned));
        if let Some(endpoint) = &endpoint {
            check_endpoint(endpoint)?;
        }

        let region = shared.region().cloned();
        let skew = Skew::default();
        let config = aws_sdk_s3::config::Builder::from(&shared)
            .region(region.unwrap_or(Region::new(DEFAULT_REGION)))
            .force_path_style(endpoint.is_some())
            // Otherwise the SDK adds a trailing checksum, which several look-alikes refuse.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .interceptor(skew.clone())
            .build();
        Ok(Self {
            client: aws_sdk_s3::Client::from_conf(config),
            bucket,
            skew,
            kms_key: variable("AWS_SSE_KMS_KEY_ID"),
        })
    }

    /// The error for a failed request. `action` completes the words "cannot ...".
    fn failure<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &str,
        error: SdkError<E, HttpResponse>,
    ) -> StoreError {
        let cause = match error.code() {
            Some(code) => format!("{code}: {}", error.message().unwrap_or_default()),
            None => with_causes(&error),
        };
        let message = self.bucket.describe_failure("s3", action, &cause);
        match reply_status(&error) {
            Some(UNAUTHORIZED | FORBIDDEN) => StoreError::Denied(message),
            _ => StoreError::Unavailable(message),
        }
    }

    /// Lists the versions under `prefix`, and returns all that `pick` takes from the pages.
    async fn list_pages<T>(
        &self,
        prefix: &str,
        delimiter: Option<&str>,
        pick: impl Fn(&ListObjectVersionsOutput) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let mut request = self
            .client
            .list_object_versions()
            .bucket(&self.bucket.name)
            .prefix(self.bucket.key(prefix))
            .set_delimiter(delimiter.map(str::to_owned));

        let mut picked = Vec::new();
        loop {
            let reply = request.clone().send().await;
            let page = reply.map_err(|error| self.failure("list versions", error))?;
            picked.extend(pick(&page));

            if page.is_truncated() != Some(true) {
                return Ok(picked);
            }
            request = request
                .set_key_marker(page.next_key_marker)
                .set_version_id_marker(page.next_version_id_marker);
        }
    }

    /// A page's objects, and then its delete markers.
    fn versions_in(&self, page: &ListObjectVersionsOutput) -> Vec<Version> {
        let mut versions = Vec::new();
        for object in page.versions() {
            versions.push(Version {
                path: self.bucket.path(object.key().unwrap_or_default()),
                id: object.version_id().map(str::to_owned),
                size: object.size().unwrap_or(0) as u64,
                is_current: object.is_latest().unwrap_or(true),
                kind: VersionKind::Object,
            });
        }
        for marker in page.delete_markers() {
            versions.push(Version {
                path: self.bucket.path(marker.key().unwrap_or_default()),
                id: marker.version_id().map(str::to_owned),
                size: 0,
                is_current: marker.is_latest().unwrap_or(true),
                kind: VersionKind::DeleteMarker,
            });
        }
        versions
    }
}

#[async_trait]
impl Store for S3Store {
    async fn check_lock(&self, mode: LockMode, _: SignedDuration) -> Result<()> {
        let request = self
            .client
            .get_object_lock_configuration()
            .bucket(&self.bucket.name);
        let is_enabled = match request.send().await {
            Ok(reply) => reply.object_lock_configuration.is_some_and(|settings| {
                settings.object_lock_enabled == Some(ObjectLockEnabled::Enabled)
            }),
            Err(error) if error.code() == Some("ObjectLockConfigurationNotFoundError") => false,
            Err(error) if reply_status(&error) == Some(NOT_IMPLEMENTED) => false,
            // Without locks, the request is only made for the store's time, which any reply gives.
            Err(error) if mode == LockMode::None && reply_status(&error).is_some() => false,
            Err(error) => return Err(self.failure("read the Object Lock settings", error)),
        };

        if mode != LockMode::None && !is_enabled {
            return Err(StoreError::CannotLock(format!(
                "the bucket {} does not have Object Lock enabled",
                self.bucket.name
            )));
        }
        Ok(())
    }

    fn skew(&self) -> SignedDuration {
        self.skew.get()
    }

    async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created> {
        let mut request = self
            .client
            .put_object()
            .bucket(&self.bucket.name)
            .key(self.bucket.key(path))
            .body(bytes.into())
            .if_none_match("*")
            .checksum_sha256(BASE64_STANDARD.encode(digest.bytes()));
        if let Some(mode) = object_lock_mode(retention.mode) {
            let end = self.skew.lock_end(retention);
            request = request
                .object_lock_mode(mode)
                .object_lock_retain_until_date(DateTime::from_secs(end.as_second()));
        }
        if let Some(key) = &self.kms_key {
            request = request
                .server_side_encryption(ServerSideEncryption::AwsKms)
                .ssekms_key_id(key);
        }

        match request.send().await {
            Ok(_) => Ok(Created::New),
            // A 409 does not count: S3 sends it while another write to the key is in flight, and
            // that write may yet fail.
            Err(error) if reply_status(&error) == Some(PRECONDITION_FAILED) => Ok(Created::Exists),
            Err(error) => Err(self.failure("store an object", error)),
        }
    }

    async fn list(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>> {
        let kept_versions = |page: &ListObjectVersionsOutput| {
            let mut versions = self.versions_in(page);
            versions.retain(&*keep);
            versions
        };
        self.list_pages(prefix, None, kept_versions).await
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let folder_names = |page: &ListObjectVersionsOutput| {
            page.common_prefixes()
                .iter()
                .filter_map(|common| common.prefix())
                .map(|key| self.bucket.folder_name(folder, key))
                .collect()
        };
        self.list_pages(folder, Some("/"), folder_names).await
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        // HTTP has no way to ask for an empty range.
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }

        let request = request_for_version!(self.get_object, version).range(range_header(&range));
        let reply = match request.send().await {
            Ok(reply) => reply,
            Err(error) if reply_status(&error) == Some(NOT_FOUND) => return Ok(None),
            Err(error) => return Err(self.failure("read an object", error)),
        };

        match reply.body.collect().await {
            Ok(body) => Ok(Some(body.into_bytes())),
            Err(error) => Err(StoreError::Unavailable(format!(
                "cannot read {}: {}",
                version.path,
                with_causes(&error)
            ))),
        }
    }

    async fn checksum(&self, version: &Version) -> Result<Option<Digest>> {
        let request =
            request_for_version!(self.head_object, version).checksum_mode(ChecksumMode::Enabled);
        match request.send().await {
            Ok(reply) => Ok(reply.checksum_sha256().and_then(decode_checksum)),
            Err(error) => Err(self.failure("read an object's checksum", error)),
        }
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        let request = request_for_version!(self.delete_object, version);
        match request.send().await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure("delete a version", error)),
        }
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        let status = if is_on {
            ObjectLockLegalHoldStatus::On
        } else {
            ObjectLockLegalHoldStatus::Off
        };
        let hold = ObjectLockLegalHold::builder().status(status).build();

        let request = request_for_version!(self.put_object_legal_hold, version).legal_hold(hold);
        match request.send().await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure("change a legal hold", error)),
        }
    }

    async fn hazards(&self) -> Result<Vec<Hazard>> {
        let request = self
            .client
            .get_bucket_lifecycle_configuration()
            .bucket(&self.bucket.name);
        let rules = match request.send().await {
            Ok(reply) => reply.rules.unwrap_or_default(),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Vec::new(),
            Err(error) => return Err(self.failure("read the lifecycle rules", error)),
        };

        let mut hazards = Vec::new();
        for rule in &rules {
            let applies = rule.status == ExpirationStatus::Enabled
                && self.bucket.is_reached_by(rule_prefix(rule));
            if applies && let Some(effect) = harmful_effect(rule) {
                let name = rule.id().unwrap_or_default();
                hazards.push(Hazard {
                    problem: format!("the lifecycle rule `{name}` {effect}"),
                    fix: LIFECYCLE_FIX,
                });
            }
        }
        Ok(hazards)
    }
}

/// Lets the skew see each reply, including those that are errors.
impl Intercept for Skew {
    fn name(&self) -> &'static str {
        "clock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.note(context.response().headers().get("date"));
        Ok(())
    }
}

/// Refuses an endpoint without TLS, unless the operator has allowed that.
fn check_endpoint(endpoint: &str) -> Result<()> {
    let is_http = endpoint.to_ascii_lowercase().starts_with("http:");
    let allows_http =
        variable("AWS_ALLOW_HTTP").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if is_http && !allows_http {
        return Err(StoreError::Setup(
            "the S3 endpoint is plain HTTP; use HTTPS, or set AWS_ALLOW_HTTP=true".into(),
        ));
    }
    Ok(())
}

/// The HTTP status of a failed request, or `None` if no reply came.
fn reply_status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    let reply = error.raw_response()?;
    Some(reply.status().as_u16())
}

fn object_lock_mode(mode: LockMode) -> Option<ObjectLockMode> {
    match mode {
        LockMode::None => None,
        LockMode::Governance => Some(ObjectLockMode::Governance),
        LockMode::Compliance => Some(ObjectLockMode::Compliance),
    }
}

/// A multipart upload's checksum ends in `-N`, so it fails to decode. The caller then hashes the
/// object itself.
fn decode_checksum(text: &str) -> Option<Digest> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    Some(Digest::from_bytes(bytes.try_into().ok()?))
}

/// What the keys that a rule applies to start with. A rule can say that in any of three places.
fn rule_prefix(rule: &LifecycleRule) -> &str {
    if let Some(filter) = rule.filter() {
        if let Some(prefix) = filter.prefix() {
            return prefix;
        }
        if let Some(prefix) = filter.and().and_then(|conditions| conditions.prefix()) {
            return prefix;
        }
    }
    #[expect(deprecated, reason = "buckets still hold rules in the older form")]
    let prefix = rule.prefix();
    prefix.unwrap_or_default()
}

/// What a rule does to objects that an archive can't bear, if anything.
fn harmful_effect(rule: &LifecycleRule) -> Option<&'static str> {
    if let Some(expiration) = rule.expiration()
        && (expiration.days.is_some() || expiration.date.is_some())
    {
        return Some("hides objects behind delete markers");
    }

    for transition in rule.transitions() {
        if let Some(TransitionStorageClass::Glacier | TransitionStorageClass::DeepArchive) =
            transition.storage_class()
        {
            return Some("makes objects unreadable until restored");
        }
    }
    None
}
