//! S3 and its look-alikes, with Object Lock.

use std::ops::Range;
use std::time::Duration;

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
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{
    ChecksumMode, ExpirationStatus, ObjectLockEnabled, ObjectLockLegalHold,
    ObjectLockLegalHoldStatus, ObjectLockMode, ServerSideEncryption, TransitionStorageClass,
};
use base64::prelude::*;
use bytes::Bytes;
use jiff::SignedDuration;

use super::{
    Bucket, Created, Hazard, Keep, Result, Retention, Skew, Store, StoreError, Version, VersionKind,
};
use crate::digest::Digest;
use crate::policy::LockMode;

pub(super) struct S3 {
    client: aws_sdk_s3::Client,
    bucket: Bucket,
    skew: Skew,
    /// For a bucket whose policy wants the key named in each request.
    kms_key: Option<String>,
}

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

fn status<E>(error: &SdkError<E, HttpResponse>) -> u16 {
    error
        .raw_response()
        .map_or(0, |response| response.status().as_u16())
}

impl S3 {
    pub async fn new(bucket: Bucket) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(120));
        let shared = aws_config::from_env()
            .timeout_config(timeouts.build())
            .retry_config(RetryConfig::standard())
            .load()
            .await;
        let endpoint =
            variable("AWS_ENDPOINT_URL_S3").or_else(|| shared.endpoint_url().map(str::to_owned));
        let allows_http =
            variable("AWS_ALLOW_HTTP").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if endpoint
            .as_ref()
            .is_some_and(|url| url.to_ascii_lowercase().starts_with("http:"))
            && !allows_http
        {
            return Err(StoreError::Setup(
                "the S3 endpoint is plain HTTP; use HTTPS, or set AWS_ALLOW_HTTP=true".into(),
            ));
        }
        let skew = Skew::default();
        let config = aws_sdk_s3::config::Builder::from(&shared)
            .region(shared.region().cloned().unwrap_or(Region::new("us-east-1")))
            .force_path_style(endpoint.is_some())
            // Otherwise the SDK adds a trailing checksum, which several S3-compatible stores refuse.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            .interceptor(skew.clone());
        let client = aws_sdk_s3::Client::from_conf(config.build());
        Ok(Self {
            client,
            bucket,
            skew,
            kms_key: variable("AWS_SSE_KMS_KEY_ID"),
        })
    }

    fn failure<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &str,
        error: SdkError<E, HttpResponse>,
    ) -> StoreError {
        let cause = match error.code() {
            Some(code) => format!("{code}: {}", error.message().unwrap_or_default()),
            None => super::causes(&error),
        };
        let text = format!(
            "cannot {action} in s3://{}/{}: {cause}",
            self.bucket.name, self.bucket.prefix
        );
        if matches!(status(&error), 401 | 403) {
            StoreError::Denied(text)
        } else {
            StoreError::Unavailable(text)
        }
    }

    /// With no `keep`, it lists folders.
    async fn versions(
        &self,
        prefix: &str,
        keep: Option<Keep>,
    ) -> Result<(Vec<Version>, Vec<String>)> {
        let request = self
            .client
            .list_object_versions()
            .bucket(&self.bucket.name)
            .prefix(self.bucket.key(prefix));
        let mut request = request.set_delimiter(keep.is_none().then(|| "/".to_owned()));
        let (mut versions, mut folders) = (Vec::new(), Vec::new());
        loop {
            let page = request
                .clone()
                .send()
                .await
                .map_err(|error| self.failure("list versions", error))?;
            let version = |key: Option<&str>,
                           id: Option<&str>,
                           size: Option<i64>,
                           is_latest: Option<bool>,
                           kind| Version {
                path: self.bucket.path(key.unwrap_or_default()),
                id: id.map(str::to_owned),
                size: size.unwrap_or(0) as u64,
                is_current: is_latest.unwrap_or(true),
                kind,
            };
            let (objects, markers) = (page.versions().iter(), page.delete_markers().iter());
            let objects = objects.map(|v| {
                version(
                    v.key(),
                    v.version_id(),
                    v.size(),
                    v.is_latest(),
                    VersionKind::Object,
                )
            });
            let markers = markers.map(|m| {
                version(
                    m.key(),
                    m.version_id(),
                    None,
                    m.is_latest(),
                    VersionKind::DeleteMarker,
                )
            });
            versions.extend(
                objects
                    .chain(markers)
                    .filter(|version| keep.as_ref().is_some_and(|keep| keep(version))),
            );
            folders.extend(
                page.common_prefixes()
                    .iter()
                    .filter_map(|p| Some(self.bucket.folder_name(prefix, p.prefix()?))),
            );
            if page.is_truncated() != Some(true) {
                return Ok((versions, folders));
            }
            request = request
                .set_key_marker(page.next_key_marker)
                .set_version_id_marker(page.next_version_id_marker);
        }
    }
}

/// Points a request at one version.
macro_rules! at {
    ($store:ident . $request:ident, $version:ident) => {
        $store
            .client
            .$request()
            .bucket(&$store.bucket.name)
            .key($store.bucket.key(&$version.path))
            .set_version_id($version.id.clone())
    };
}

#[async_trait]
impl Store for S3 {
    async fn check_lock(&self, mode: LockMode, _: SignedDuration) -> Result<()> {
        let is_enabled = match self
            .client
            .get_object_lock_configuration()
            .bucket(&self.bucket.name)
            .send()
            .await
        {
            Ok(reply) => {
                reply
                    .object_lock_configuration
                    .and_then(|c| c.object_lock_enabled)
                    == Some(ObjectLockEnabled::Enabled)
            }
            Err(error)
                if error.code() == Some("ObjectLockConfigurationNotFoundError")
                    || status(&error) == 501 =>
            {
                false
            }
            // Without locks, the request only fetches the store's time.
            Err(error) if mode == LockMode::None && status(&error) != 0 => false,
            Err(error) => return Err(self.failure("read the Object Lock settings", error)),
        };
        match is_enabled || mode == LockMode::None {
            true => Ok(()),
            false => Err(StoreError::CannotLock(format!(
                "the bucket {} does not have Object Lock enabled",
                self.bucket.name
            ))),
        }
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
        let mode = match retention.mode {
            LockMode::None => None,
            LockMode::Governance => Some(ObjectLockMode::Governance),
            LockMode::Compliance => Some(ObjectLockMode::Compliance),
        };
        let until = mode
            .as_ref()
            .map(|_| DateTime::from_secs(self.skew.lock_end(retention).as_second()));
        let request = (self
            .client
            .put_object()
            .bucket(&self.bucket.name)
            .key(self.bucket.key(path))
            .body(bytes.into()))
        .if_none_match("*")
        .checksum_sha256(BASE64_STANDARD.encode(digest.bytes()))
        .set_object_lock_mode(mode)
        .set_object_lock_retain_until_date(until)
        .set_server_side_encryption(self.kms_key.as_ref().map(|_| ServerSideEncryption::AwsKms))
        .set_ssekms_key_id(self.kms_key.clone());
        match request.send().await {
            Ok(_) => Ok(Created::New),
            // Not 409, which S3 sends when another write to the key is in flight and may yet fail.
            Err(error) if status(&error) == 412 => Ok(Created::Exists),
            Err(error) => Err(self.failure("store an object", error)),
        }
    }

    async fn list(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>> {
        Ok(self.versions(prefix, Some(keep)).await?.0)
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.versions(folder, None).await?.1)
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        match at!(self.get_object, version)
            .range(super::range_header(&range))
            .send()
            .await
        {
            Ok(reply) => match reply.body.collect().await {
                Ok(body) => Ok(Some(body.into_bytes())),
                Err(error) => Err(StoreError::Unavailable(format!(
                    "cannot read {}: {}",
                    version.path,
                    super::causes(&error)
                ))),
            },
            Err(error) if status(&error) == 404 => Ok(None),
            Err(error) => Err(self.failure("read an object", error)),
        }
    }

    async fn checksum(&self, version: &Version) -> Result<Option<Digest>> {
        let reply = at!(self.head_object, version)
            .checksum_mode(ChecksumMode::Enabled)
            .send()
            .await;
        let checksum = reply
            .map_err(|error| self.failure("read an object's checksum", error))?
            .checksum_sha256;
        // A multipart upload's checksum ends in `-N`, so it fails to decode, and the object is hashed instead.
        Ok(checksum
            .and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok())
            .map(Digest::from_bytes))
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        at!(self.delete_object, version)
            .send()
            .await
            .map(drop)
            .map_err(|error| self.failure("delete a version", error))
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        let state = if is_on {
            ObjectLockLegalHoldStatus::On
        } else {
            ObjectLockLegalHoldStatus::Off
        };
        match at!(self.put_object_legal_hold, version)
            .legal_hold(ObjectLockLegalHold::builder().status(state).build())
            .send()
            .await
        {
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure("change a legal hold", error)),
        }
    }

    async fn hazards(&self) -> Result<Vec<Hazard>> {
        let rules = match self
            .client
            .get_bucket_lifecycle_configuration()
            .bucket(&self.bucket.name)
            .send()
            .await
        {
            Ok(reply) => reply.rules.unwrap_or_default(),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Vec::new(),
            Err(error) => return Err(self.failure("read the lifecycle rules", error)),
        };
        let mut hazards = Vec::new();
        for rule in rules
            .iter()
            .filter(|rule| rule.status == ExpirationStatus::Enabled)
        {
            #[expect(deprecated, reason = "buckets still hold rules in the older form")]
            let prefix = rule
                .filter()
                .and_then(|f| f.prefix().or(f.and().and_then(|and| and.prefix())))
                .or(rule.prefix());
            let expires = rule
                .expiration()
                .is_some_and(|when| when.days.is_some() || when.date.is_some());
            let cold = [
                TransitionStorageClass::Glacier,
                TransitionStorageClass::DeepArchive,
            ];
            let freezes = rule
                .transitions()
                .iter()
                .filter_map(|step| step.storage_class())
                .any(|class| cold.contains(class));
            if (expires || freezes) && self.bucket.is_reached_by(prefix.unwrap_or_default()) {
                let effect = if expires {
                    "hides objects behind delete markers"
                } else {
                    "makes objects unreadable until restored"
                };
                let problem = format!(
                    "the lifecycle rule `{}` {effect}",
                    rule.id().unwrap_or_default()
                );
                hazards.push(Hazard {
                    problem,
                    fix: "keep the rule away from the archive, and schedule `auditsink expire`",
                });
            }
        }
        Ok(hazards)
    }
}
