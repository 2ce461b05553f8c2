//! The one way that the query engine reads a file: in the version that matches its signed digest.
//!
//! A scan attaches a [`ScannedObject`] to each file that it gives the engine. The first reader of
//! the object finds the right version, by the store's own checksum if it has one, and otherwise by
//! reading the object. From then on every reader asks the store for that version only.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio::sync::OnceCell;

use super::scan_context::ScanContext;
use crate::catalog::{ArchiveClient, Problem, candidates};
use crate::format::manifest::Object;
use crate::store::{StoreError, Version};

/// Up to this size, one request for the whole object costs less than several for its parts.
const SMALL_OBJECT_BYTES: u64 = 512 << 10;
/// This much of an object's end is read at once, in the hope that it holds the whole footer.
const FOOTER_BYTES: usize = 32 << 10;
/// Two ranges with no more than this between them are read from a bucket in one request.
const REMOTE_COALESCE_BYTES: u64 = 1 << 20;
/// The same for a directory, where a request costs little.
const LOCAL_COALESCE_BYTES: u64 = 16 << 10;

/// An object that a scan may open. Several readers can share it, each with a part of its rows.
pub(super) struct ScannedObject {
    context: Arc<ScanContext>,
    object: Object,
    /// Everything that the store has under the object's path.
    versions: Vec<Version>,
    /// The one of `versions` that is read. The first reader chooses it.
    chosen: OnceCell<Version>,
}

impl ScannedObject {
    /// Nothing is read or checked until the engine opens the object.
    pub fn new(context: Arc<ScanContext>, object: Object, versions: Vec<Version>) -> Self {
        Self {
            context,
            object,
            versions,
            chosen: OnceCell::new(),
        }
    }

    fn archive(&self) -> &ArchiveClient {
        &self.context.catalog.archive
    }

    /// Finds the version that was signed. If that takes reading it, the bytes go into `whole`.
    async fn choose_version(&self, whole: &mut Option<Bytes>) -> Result<Version> {
        let candidates = candidates(&self.object, &self.versions);
        if !self.context.verifies
            && let [only] = candidates[..]
        {
            return Ok(only.clone());
        }

        // A small object is read whole anyway, so asking for its checksum would save nothing.
        if self.object.size > SMALL_OBJECT_BYTES {
            for version in candidates {
                if let Ok(Some(digest)) = self.archive().store.checksum(version).await
                    && digest == self.object.sha256
                {
                    return Ok(version.clone());
                }
            }
        }

        let found = self.archive().find(&self.object, &self.versions).await;
        let Some((version, bytes)) = found.map_err(store_failed)? else {
            return Err(self.report_mismatch().await);
        };
        *whole = Some(bytes);
        Ok(version)
    }

    async fn read_range(&self, version: &Version, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        let read = self.archive().read(version, range).await;
        match read.map_err(store_failed)? {
            Some(bytes) if bytes.len() as u64 == length => Ok(bytes),
            _ => Err(self.report_mismatch().await),
        }
    }

    async fn read_ranges(&self, version: &Version, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let coalesce_bytes = if self.archive().store.is_remote() {
            REMOTE_COALESCE_BYTES
        } else {
            LOCAL_COALESCE_BYTES
        };
        let read = |range| self.read_range(version, range);
        object_store::coalesce_ranges(ranges, read, coalesce_bytes).await
    }

    async fn report_mismatch(&self) -> ParquetError {
        let message = self.context.report_mismatch(Problem::Changed, &self.object);
        ParquetError::General(message.await)
    }
}

fn store_failed(error: StoreError) -> ParquetError {
    ParquetError::External(error.into())
}

/// Gives the engine a reader for each file that carries an `Arc<ScannedObject>`.
#[derive(Debug)]
pub(super) struct ObjectReaderFactory;

impl ParquetFileReaderFactory for ObjectReaderFactory {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _metadata_size_hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let scanned = file
            .extension::<Arc<ScannedObject>>()
            .expect("every file comes from a scan");
        Ok(Box::new(ObjectReader {
            scanned: scanned.clone(),
            whole: None,
        }))
    }
}

struct ObjectReader {
    scanned: Arc<ScannedObject>,
    /// All the bytes of the chosen version, if this reader has had to read them.
    whole: Option<Bytes>,
}

impl ObjectReader {
    async fn fetch(&mut self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let scanned = &self.scanned;
        let version = scanned
            .chosen
            .get_or_try_init(|| scanned.choose_version(&mut self.whole))
            .await?;

        // The ranges come from the object's own footer, which may be one that nobody signed.
        let size = scanned.object.size;
        let is_outside = |range: &Range<u64>| range.start > range.end || range.end > size;
        if ranges.iter().any(is_outside) {
            return Err(scanned.report_mismatch().await);
        }

        if self.whole.is_none() && size <= SMALL_OBJECT_BYTES {
            self.whole = Some(scanned.read_range(version, 0..size).await?);
        }
        let Some(whole) = &self.whole else {
            return scanned.read_ranges(version, &ranges).await;
        };
        let part = |range: &Range<u64>| whole.slice(range.start as usize..range.end as usize);
        Ok(ranges.iter().map(part).collect())
    }
}

impl AsyncFileReader for ObjectReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        Box::pin(async move {
            let mut parts = self.fetch(vec![range]).await?;
            Ok(parts.remove(0))
        })
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.fetch(ranges).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let size = self.scanned.object.size;
        let reader = ParquetMetaDataReader::new()
            .with_arrow_reader_options(options)
            .with_prefetch_hint(Some(FOOTER_BYTES));

        Box::pin(async move {
            let metadata = reader.load_and_finish(self, size).await?;
            Ok(Arc::new(metadata))
        })
    }
}
