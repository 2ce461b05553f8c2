//! Requests to one bucket through GCS's JSON API: their URLs, credentials, retries and errors.
//!
//! `object_store` supplies the credentials. It is used for nothing else here, since it has no call
//! for retention, holds or versions.

use std::error::Error;

use backon::Retryable;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::retry;
use crate::store::bucket::{ATTEMPT_TIMEOUT, Bucket, CONNECT_TIMEOUT, variable, with_causes};
use crate::store::interface::{Result, StoreError, Version};
use crate::store::skew::Skew;

const GOOGLE_ENDPOINT: &str = "https://storage.googleapis.com";

/// Builds and sends the requests for one bucket.
///
/// Wherever a method takes an `action`, that completes the words "cannot ..." in its errors.
pub(super) struct GcsClient {
    http: reqwest::Client,
    endpoint: Url,
    /// It is `None` for an emulator, which gets no credentials.
    credentials: Option<GcpCredentialProvider>,
    /// Where the archive is.
    pub bucket: Bucket,
    /// Every reply updates it.
    pub skew: Skew,
}

/// Why one attempt at a request failed, with the cause in words.
enum AttemptFailure {
    /// No reply came, or one whose status Google advises to retry.
    Transient(String),
    /// There are no credentials, or they don't allow the request.
    Denied(String),
    /// The status is one that an immediate retry would only get again.
    Refused(String),
}

impl GcsClient {
    /// Talks to Google, or to the emulator that `STORAGE_EMULATOR_HOST` names.
    pub fn new(bucket: Bucket) -> Result<Self> {
        let mut credentials = None;
        let endpoint = match variable("STORAGE_EMULATOR_HOST") {
            Some(url) if url.contains("://") => url,
            Some(host) => format!("http://{host}"),
            None => {
                credentials = Some(find_credentials(&bucket)?);
                GOOGLE_ENDPOINT.to_owned()
            }
        };

        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ATTEMPT_TIMEOUT)
            .build()
            .map_err(setup_error)?;
        Ok(Self {
            http,
            endpoint: Url::parse(&endpoint).map_err(setup_error)?,
            credentials,
            bucket,
            skew: Skew::default(),
        })
    }

    /// Starts a request for the bucket's settings.
    pub fn settings_request(&self) -> RequestBuilder {
        self.request(Method::GET, &[], &[])
    }

    /// Starts a request for a page of the bucket's objects.
    pub fn list_request(&self) -> RequestBuilder {
        self.request(Method::GET, &[], &["o"])
    }

    /// Starts a request that stores an object.
    pub fn upload_request(&self) -> RequestBuilder {
        self.request(Method::POST, &["upload"], &["o"])
    }

    /// Starts a request for one version, which GCS calls a generation.
    pub fn version_request(&self, method: Method, version: &Version) -> RequestBuilder {
        let key = self.bucket.key(&version.path);
        self.request(method, &[], &["o", &key])
            .query(&[("generation", &version.id)])
    }

    /// Starts a request for `/BEFORE/storage/v1/b/BUCKET/AFTER`. Each segment is escaped, so a
    /// key with slashes stays one segment.
    fn request(&self, method: Method, before: &[&str], after: &[&str]) -> RequestBuilder {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear()
                .extend(before)
                .extend(["storage", "v1", "b", &self.bucket.name])
                .extend(after);
        }
        self.http.request(method, url)
    }

    /// Sends a request, and parses the JSON of its reply.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        action: &str,
        request: RequestBuilder,
    ) -> Result<T> {
        let reply = self.send(action, request, None).await?;
        let body = reply.json().await;
        body.map_err(|error| self.body_error(action, &error))
    }

    /// Sends a request, and returns a reply whose status is a success or the `expected` one.
    ///
    /// It tries again briefly after a transient failure. Every request of this store can safely be
    /// repeated.
    pub async fn send(
        &self,
        action: &str,
        request: RequestBuilder,
        expected: Option<StatusCode>,
    ) -> Result<Response> {
        let attempt = || {
            let copy = request.try_clone().expect("no body is a stream");
            self.send_once(copy, expected)
        };
        let result = attempt
            .retry(retry::GCS_REQUEST)
            .when(|failure| matches!(failure, AttemptFailure::Transient(_)))
            .await;

        match result {
            Ok(reply) => Ok(reply),
            Err(AttemptFailure::Denied(cause)) => {
                Err(StoreError::Denied(self.describe_failure(action, &cause)))
            }
            Err(AttemptFailure::Transient(cause) | AttemptFailure::Refused(cause)) => Err(
                StoreError::Unavailable(self.describe_failure(action, &cause)),
            ),
        }
    }

    async fn send_once(
        &self,
        mut request: RequestBuilder,
        expected: Option<StatusCode>,
    ) -> Result<Response, AttemptFailure> {
        if let Some(credentials) = &self.credentials {
            match credentials.get_credential().await {
                Ok(token) => request = request.bearer_auth(&token.bearer),
                Err(error) => return Err(AttemptFailure::Denied(with_causes(&error))),
            }
        }

        let reply = match request.send().await {
            Ok(reply) => reply,
            Err(error) => return Err(AttemptFailure::Transient(with_causes(&error))),
        };
        let date = reply.headers().get("date");
        self.skew.note(date.and_then(|date| date.to_str().ok()));

        let status = reply.status();
        if status.is_success() || Some(status) == expected {
            return Ok(reply);
        }

        let body: Value = reply.json().await.unwrap_or_default();
        let message = body["error"]["message"].as_str().unwrap_or_default();
        let cause = format!("{status}: {message}");
        match status.as_u16() {
            401 | 403 => Err(AttemptFailure::Denied(cause)),
            // These are the statuses that Google advises to retry.
            408 | 429 | 500.. => Err(AttemptFailure::Transient(cause)),
            _ => Err(AttemptFailure::Refused(cause)),
        }
    }

    /// The error for a reply whose body broke off, or could not be parsed.
    pub fn body_error(&self, action: &str, error: &reqwest::Error) -> StoreError {
        StoreError::Unavailable(self.describe_failure(action, &with_causes(error)))
    }

    fn describe_failure(&self, action: &str, cause: &str) -> String {
        self.bucket.describe_failure("gs", action, cause)
    }
}

fn find_credentials(bucket: &Bucket) -> Result<GcpCredentialProvider> {
    let store = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(&bucket.name)
        .build()
        .map_err(setup_error)?;
    Ok(store.credentials().clone())
}

fn setup_error(error: impl Error + 'static) -> StoreError {
    StoreError::Setup(format!("cannot use GCS: {}", with_causes(&error)))
}
