//! Google Cloud Storage, through its JSON API. `object_store` supplies the credentials, but has no call for
//! retention, holds or versions.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::*;
use bytes::Bytes;
use jiff::SignedDuration;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::{
    Bucket, Created, Hazard, Keep, Result, Retention, Skew, Store, StoreError, Version, VersionKind,
};
use crate::digest::Digest;
use crate::policy::LockMode;

pub(super) struct Gcs {
    client: reqwest::Client,
    endpoint: Url,
    /// `None` for an emulator.
    credentials: Option<GcpCredentialProvider>,
    bucket: Bucket,
    skew: Skew,
    /// Whether objects carry their own retention. If not, the bucket's policy locks them.
    has_object_retention: OnceLock<bool>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    items: Vec<Item>,
    #[serde(default)]
    prefixes: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    name: String,
    generation: String,
    #[serde(default)]
    size: Value,
    /// Set once a version is no longer the live one.
    time_deleted: Option<String>,
}

/// The API writes 64-bit numbers as strings.
fn number(value: &Value) -> i64 {
    value
        .as_i64()
        .or_else(|| value.as_str()?.parse().ok())
        .unwrap_or(0)
}

impl Gcs {
    pub fn new(bucket: Bucket) -> Result<Self> {
        let setup = |error: &(dyn std::error::Error + 'static)| {
            StoreError::Setup(format!("cannot use GCS: {}", super::causes(error)))
        };
        let emulator = std::env::var("STORAGE_EMULATOR_HOST")
            .ok()
            .filter(|host| !host.is_empty());
        let (endpoint, credentials) = match emulator {
            Some(host) => (
                if host.contains("://") {
                    host
                } else {
                    format!("http://{host}")
                },
                None,
            ),
            None => {
                let store = GoogleCloudStorageBuilder::from_env()
                    .with_bucket_name(&bucket.name)
                    .build();
                (
                    "https://storage.googleapis.com".to_owned(),
                    Some(store.map_err(|e| setup(&e))?.credentials().clone()),
                )
            }
        };
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(120));
        Ok(Self {
            client: client.build().map_err(|error| setup(&error))?,
            endpoint: endpoint
                .parse()
                .map_err(|error| setup(&error as &url::ParseError))?,
            credentials,
            bucket,
            skew: Skew::default(),
            has_object_retention: OnceLock::new(),
        })
    }

    fn request(&self, method: Method, root: &[&str], rest: &[&str]) -> RequestBuilder {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear()
                .extend(root)
                .extend(["storage", "v1", "b", &self.bucket.name])
                .extend(rest);
        }
        self.client.request(method, url)
    }

    fn at(&self, method: Method, version: &Version) -> RequestBuilder {
        self.request(method, &[], &["o", &self.bucket.key(&version.path)])
            .query(&[("generation", &version.id)])
    }

    fn failure(&self, action: &str, cause: &str) -> String {
        format!(
            "cannot {action} in gs://{}/{}: {cause}",
            self.bucket.name, self.bucket.prefix
        )
    }

    /// `None` for the `expected` status. Google's advice is to retry 408, 429 and 5xx, and every request here can
    /// safely be repeated.
    async fn send(
        &self,
        action: &str,
        request: RequestBuilder,
        expected: Option<StatusCode>,
    ) -> Result<Option<Response>> {
        let mut cause = String::new();
        for delay in std::iter::once(Duration::ZERO)
            .chain(backon::BackoffBuilder::build(crate::retry::GCS_REQUEST))
        {
            tokio::time::sleep(delay).await;
            let mut request = request.try_clone().expect("no body is a stream");
            if let Some(credentials) = &self.credentials {
                let token = credentials.get_credential().await;
                request = request.bearer_auth(
                    &token
                        .map_err(|e| StoreError::Denied(self.failure(action, &super::causes(&e))))?
                        .bearer,
                );
            }
            let reply = match request.send().await {
                Ok(reply) => reply,
                Err(error) => {
                    cause = super::causes(&error);
                    continue;
                }
            };
            self.skew.note(
                reply
                    .headers()
                    .get("date")
                    .and_then(|date| date.to_str().ok()),
            );
            let status = reply.status();
            if status.is_success() || Some(status) == expected {
                return Ok(status.is_success().then_some(reply));
            }
            let body: Value = reply.json().await.unwrap_or_default();
            cause = format!(
                "{status}: {}",
                body["error"]["message"].as_str().unwrap_or_default()
            );
            match status.as_u16() {
                401 | 403 => return Err(StoreError::Denied(self.failure(action, &cause))),
                408 | 429 | 500.. => {}
                _ => break,
            }
        }
        Err(StoreError::Unavailable(self.failure(action, &cause)))
    }

    async fn fetch<T: DeserializeOwned>(&self, action: &str, request: RequestBuilder) -> Result<T> {
        let reply = self
            .send(action, request, None)
            .await?
            .expect("no status but success is expected");
        reply
            .json()
            .await
            .map_err(|error| StoreError::Unavailable(self.failure(action, &super::causes(&error))))
    }

    async fn settings(&self) -> Result<Value> {
        self.fetch(
            "read the bucket's settings",
            self.request(Method::GET, &[], &[]),
        )
        .await
    }

    async fn pages<T>(
        &self,
        prefix: &str,
        delimiter: Option<&str>,
        pick: impl Fn(Page) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let (key, mut token, mut picked) = (self.bucket.key(prefix), None, Vec::new());
        loop {
            let query = [
                ("prefix", Some(&*key)),
                ("versions", Some("true")),
                ("delimiter", delimiter),
                ("pageToken", token.as_deref()),
            ];
            let mut page: Page = self
                .fetch(
                    "list objects",
                    self.request(Method::GET, &[], &["o"]).query(&query),
                )
                .await?;
            token = page
                .next_page_token
                .take()
                .filter(|token| !token.is_empty());
            picked.extend(pick(page));
            if token.is_none() {
                return Ok(picked);
            }
        }
    }
}

#[async_trait]
impl Store for Gcs {
    async fn check_lock(&self, mode: LockMode, retention: SignedDuration) -> Result<()> {
        let settings = match self.settings().await {
            Err(StoreError::Denied(_)) if mode == LockMode::None => return Ok(()),
            settings => settings?,
        };
        let policy = &settings["retentionPolicy"];
        let is_firm = policy["isLocked"] == true || mode < LockMode::Compliance;
        let has_policy = is_firm && number(&policy["retentionPeriod"]) >= retention.as_secs();
        let has_object_retention = settings["objectRetention"]["mode"] == "Enabled";
        if mode != LockMode::None && !has_policy && !has_object_retention {
            let (name, days) = (&self.bucket.name, retention.as_hours() / 24);
            let lacks = format!(
                "neither Object Lock (object retention) nor a locked retention policy of {days} days"
            );
            return Err(StoreError::CannotLock(format!(
                "the bucket {name} has {lacks}"
            )));
        }
        self.has_object_retention
            .get_or_init(|| has_object_retention);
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
        let crc = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &bytes) as u32;
        let mut about = json!({"name": self.bucket.key(path), "crc32c": BASE64_STANDARD.encode(crc.to_be_bytes())});
        if retention.mode != LockMode::None && self.has_object_retention.get().is_none() {
            self.check_lock(retention.mode, SignedDuration::ZERO)
                .await?;
        }
        if retention.mode != LockMode::None && self.has_object_retention.get() == Some(&true) {
            let mode = if retention.mode == LockMode::Compliance {
                "Locked"
            } else {
                "Unlocked"
            };
            about["retention"] =
                json!({"mode": mode, "retainUntilTime": self.skew.lock_end(retention)});
        }
        // Bytes can't contain their own digest, so it makes a safe boundary.
        let part = |kind: &str| format!("--{digest}\r\nContent-Type: application/{kind}\r\n\r\n");
        let start = format!("{}{about}\r\n{}", part("json"), part("octet-stream"));
        let request = (self.request(Method::POST, &["upload"], &["o"]))
            .query(&[("uploadType", "multipart"), ("ifGenerationMatch", "0")])
            .header(
                "Content-Type",
                format!("multipart/related; boundary={digest}"),
            )
            .body(
                [
                    start.as_bytes(),
                    &bytes,
                    format!("\r\n--{digest}--\r\n").as_bytes(),
                ]
                .concat(),
            );
        let reply = self
            .send(
                "store an object",
                request,
                Some(StatusCode::PRECONDITION_FAILED),
            )
            .await?;
        Ok(reply.map_or(Created::Exists, |_| Created::New))
    }

    async fn list(&self, prefix: &str, keep: Keep) -> Result<Vec<Version>> {
        let version = |item: Item| Version {
            path: self.bucket.path(&item.name),
            id: Some(item.generation),
            size: number(&item.size) as u64,
            is_current: item.time_deleted.is_none(),
            kind: VersionKind::Object,
        };
        let versions = self
            .pages(prefix, None, |page| {
                page.items.into_iter().map(version).filter(&*keep).collect()
            })
            .await?;
        // GCS lists the oldest generation first.
        Ok(versions.into_iter().rev().collect())
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let keys = self
            .pages(folder, Some("/"), |page| page.prefixes)
            .await?
            .into_iter();
        Ok(keys
            .map(|key| self.bucket.folder_name(folder, &key))
            .collect())
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Option<Bytes>> {
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        let request = self
            .at(Method::GET, version)
            .query(&[("alt", "media")])
            .header("Range", super::range_header(&range));
        let Some(reply) = self
            .send("read an object", request, Some(StatusCode::NOT_FOUND))
            .await?
        else {
            return Ok(None);
        };
        reply.bytes().await.map(Some).map_err(|e| {
            StoreError::Unavailable(self.failure("read an object", &super::causes(&e)))
        })
    }

    async fn delete(&self, version: &Version) -> Result<()> {
        self.send(
            "delete a version",
            self.at(Method::DELETE, version),
            Some(StatusCode::NOT_FOUND),
        )
        .await
        .map(drop)
    }

    async fn hold(&self, version: &Version, is_on: bool) -> Result<()> {
        // An event-based hold would start the bucket's retention period afresh on its release.
        let request = self
            .at(Method::PATCH, version)
            .json(&json!({"temporaryHold": is_on}));
        self.send("change a hold", request, None).await.map(drop)
    }

    async fn hazards(&self) -> Result<Vec<Hazard>> {
        let (settings, mut hazards) = (self.settings().await?, Vec::new());
        let reaches = |rule: &Value| {
            let is_reached = |prefix: &Value| {
                self.bucket
                    .is_reached_by(prefix.as_str().unwrap_or_default())
            };
            rule["condition"]["matchesPrefix"]
                .as_array()
                .is_none_or(|all| all.is_empty() || all.iter().any(is_reached))
        };
        let mut rules = settings["lifecycle"]["rule"]
            .as_array()
            .into_iter()
            .flatten();
        if rules.any(|rule| rule["action"]["type"] == "Delete" && reaches(rule)) {
            let problem =
                "a lifecycle rule deletes objects, which `verify` will take for tampering"
                    .to_owned();
            hazards.push(Hazard {
                problem,
                fix: "keep the rule away from the archive, and schedule `auditsink expire`",
            });
        }
        if let seconds @ 1.. = number(&settings["softDeletePolicy"]["retentionDurationSeconds"]) {
            let problem = format!(
                "soft delete keeps objects for {} days after they expire",
                seconds / 86_400
            );
            hazards.push(Hazard {
                problem,
                fix: "run `gcloud storage buckets update --clear-soft-delete` on the bucket",
            });
        }
        Ok(hazards)
    }
}
