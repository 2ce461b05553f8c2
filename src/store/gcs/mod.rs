//! A store in a Google Cloud Storage bucket.
//!
//! `client` sends the requests, and `replies` reads the answers. `ifGenerationMatch=0` makes an
//! upload create-only. GCS locks objects in either of two ways: each object has a retention of its
//! own, or one policy of the bucket keeps them all. The first is used wherever the bucket has it.

mod client;
mod replies;

use std::ops::Range;
use std::sync::OnceLock;

use async_trait::async_trait;
use base64::prelude::*;
use bytes::Bytes;
use jiff::SignedDuration;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::client::GcsClient;
use self::replies::{BucketSettings, ListingPage};
use super::bucket::{Bucket, range_header};
use super::interface::{
    Created, Hazard, Result, Retention, Store, StoreError, Version, VersionFilter,
};
use crate::digest::Digest;
use crate::policy::LockMode;

/// An archive in a GCS bucket.
pub(super) struct GcsStore {
    client: GcsClient,
    /// Whether objects carry their own retention. If not, the bucket's policy locks them. It is set
    /// by the first `check_lock` that reads the settings and passes.
    has_object_retention: OnceLock<bool>,
}

impl GcsStore {
    /// Takes the endpoint and the credentials from the environment.
    pub fn new(bucket: Bucket) -> Result<Self> {
        Ok(Self {
            client: GcsClient::new(bucket)?,
            has_object_retention: OnceLock::new(),
        })
    }

    async fn settings(&self) -> Result<BucketSettings> {
        let request = self.client.settings_request();
        self.client
            .fetch("read the bucket's settings", request)
            .await
    }

    /// Lists the versions under `prefix`, and returns all that `pick` takes from the pages.
    async fn list_pages<T>(
        &self,
        prefix: &str,
        delimiter: Option<&str>,
        pick: impl Fn(ListingPage) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let key = self.client.bucket.key(prefix);
        let mut page_token: Option<String> = None;
        let mut picked = Vec::new();
        loop {
            let request = self.client.list_request().query(&[
                ("prefix", Some(key.as_str())),
                ("versions", Some("true")),
                ("delimiter", delimiter),
                ("pageToken", page_token.as_deref()),
            ]);
            let mut page: ListingPage = self.client.fetch("list objects", request).await?;
            page_token = page.next_page_token.take();
            picked.extend(pick(page));

            if page_token.as_deref().is_none_or(str::is_empty) {
                return Ok(picked);
            }
        }
    }

    /// The `retention` of a new object's metadata. Returns `None` if the object needs no lock, or
    /// the bucket's policy gives it one.
    async fn object_retention(&self, retention: Retention) -> Result<Option<Value>> {
        let mode = match retention.mode {
            LockMode::None => return Ok(None),
            LockMode::Governance => "Unlocked",
            LockMode::Compliance => "Locked",
        };

        if self.has_object_retention.get().is_none() {
            self.check_lock(retention.mode, SignedDuration::ZERO)
                .await?;
        }
        if self.has_object_retention.get() != Some(&true) {
            return Ok(None);
        }

        let end = self.client.skew.lock_end(retention);
        Ok(Some(json!({"mode": mode, "retainUntilTime": end})))
    }
}

#[async_trait]
impl Store for GcsStore {
    async fn check_lock(&self, mode: LockMode, retention: SignedDuration) -> Result<()> {
        let settings = match self.settings().await {
            Ok(settings) => settings,
            // Without locks, nothing depends on the settings.
            Err(StoreError::Denied(_)) if mode == LockMode::None => return Ok(()),
            Err(error) => return Err(error),
        };

        let has_object_retention = settings.has_object_retention();
        let can_lock = has_object_retention || settings.has_retention_policy(mode, retention);
        if mode != LockMode::None && !can_lock {
            let name = &self.client.bucket.name;
            let days = retention.as_hours() / 24;
            return Err(StoreError::CannotLock(format!(
                "the bucket {name} has neither Object Lock (object retention) \
                 nor a locked retention policy of {days} days"
            )));
        }

        self.has_object_retention
            .get_or_init(|| has_object_retention);
        Ok(())
    }

    fn skew(&self) -> SignedDuration {
        self.client.skew.get()
    }

    async fn create(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created> {
        let key = self.client.bucket.key(path);
        let mut metadata = json!({"name": key, "crc32c": crc32c(&bytes)});
        if let Some(object_retention) = self.object_retention(retention).await? {
            metadata["retention"] = object_retention;
        }

        // Bytes can't contain their own digest, so it makes a safe boundary.
        let boundary = digest.to_string();
        let content_type = format!("multipart/related; boundary={boundary}");
        let request = self
            .client
            .upload_request()
            .query(&[("uploadType", "multipart"), ("ifGenerationMatch", "0")])
            .header("Content-Type", content_type)
            .body(multipart_body(&boundary, &metadata, &bytes));

        let taken = StatusCode::PRECONDITION_FAILED;
        let reply = self
            .client
            .send("store an object", request, Some(taken))
            .await?;
        if reply.status() == taken {
            Ok(Created::Exists)
        } else {
            Ok(Created::New)
        }
    }

    async fn list(&self, prefix: &str, keep: VersionFilter) -> Result<Vec<Version>> {
        let kept_versions = |page: ListingPage| {
            page.items
                .into_iter()
                .map(|item| item.into_version(&self.client.bucket))
                .filter(&*keep)
                .collect()
        };
        let mut versions = self.list_pages(prefix, None, kept_versions).await?;

        // GCS lists the oldest generation first.
        versions.reverse();
        Ok(versions)
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let keys = self
            .list_pages(folder, Some("/"), |page| page.prefixes)
            .await?;
        let names = keys
            .iter()
            .map(|key| self.client.bucket.folder_name(folder, key));
        Ok(names.collect())
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        // HTTP has no way to ask for an empty range.
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }

        let action = "read an object";
        let request = self
            .client
            .version_request(Method::GET, version)
            .query(&[("alt", "media")])
            .header("Range", range_header(&range));
        let gone = StatusCode::NOT_FOUND;
        let reply = self.client.send(action, request, Some(gone)).await?;
        if reply.status() == gone {
            return Ok(None);
        }

        match reply.bytes().await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) => Err(self.client.body_error(action, &error)),
        }
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        let request = self.client.version_request(Method::DELETE, version);
        self.client
            .send("delete a version", request, Some(StatusCode::NOT_FOUND))
            .await?;
        Ok(())
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        // An event-based hold would start the bucket's retention period afresh on its release.
        let request = self
            .client
            .version_request(Method::PATCH, version)
            .json(&json!({"temporaryHold": is_on}));
        self.client.send("change a hold", request, None).await?;
        Ok(())
    }

    async fn hazards(&self) -> Result<Vec<Hazard>> {
        let settings = self.settings().await?;
        Ok(settings.hazards(&self.client.bucket))
    }
}

/// The checksum by which GCS refuses an upload that was damaged on its way.
fn crc32c(bytes: &[u8]) -> String {
    let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32;
    BASE64_STANDARD.encode(checksum.to_be_bytes())
}

/// The body of an upload: the object's metadata, and then its bytes.
fn multipart_body(boundary: &str, metadata: &Value, bytes: &[u8]) -> Vec<u8> {
    let start = format!(
        "--{boundary}\r\nContent-Type: application/json\r\n\r\n{metadata}\r\n\
         --{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
    );
    let end = format!("\r\n--{boundary}--\r\n");
    [start.as_bytes(), bytes, end.as_bytes()].concat()
}
