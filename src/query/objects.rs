//! The one way that the query engine reads a file: the version that matches its signed digest.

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

use super::Source;
use crate::catalog::{Problem, candidates};
use crate::format::manifest::Object;
use crate::store::{StoreError, Version};

/// Up to this size, one request for the whole object costs less than several for its parts.
const SMALL: u64 = 512 << 10;
const FOOTER: usize = 32 << 10;

/// An object that a scan may open. Several readers can share it, each with a part of its rows.
pub(super) struct Stored {
    pub source: Arc<Source>,
    pub object: Object,
    pub versions: Vec<Version>,
    pub chosen: OnceCell<Version>,
}

#[derive(Debug)]
pub(super) struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let stored = file
            .extension::<Arc<Stored>>()
            .expect("every file comes from a scan")
            .clone();
        Ok(Box::new(Reader {
            stored,
            whole: None,
        }))
    }
}

struct Reader {
    stored: Arc<Stored>,
    whole: Option<Bytes>,
}

fn failed(error: StoreError) -> ParquetError {
    ParquetError::External(error.into())
}

impl Stored {
    async fn mismatch(&self) -> ParquetError {
        ParquetError::General(
            self.source
                .explain_mismatch(Problem::Changed, &self.object)
                .await,
        )
    }

    /// If it had to read the object to tell, the bytes go into `whole`.
    async fn choose(&self, whole: &mut Option<Bytes>) -> Result<Version> {
        let (archive, object) = (&self.source.catalog.archive, &self.object);
        let candidates = candidates(object, &self.versions);
        if let ([only], false) = (&candidates[..], self.source.verifies) {
            return Ok((*only).clone());
        }
        for version in candidates.into_iter().filter(|_| object.size > SMALL) {
            if archive
                .store
                .checksum(version)
                .await
                .is_ok_and(|digest| digest == Some(object.sha256))
            {
                return Ok(version.clone());
            }
        }
        let Some((version, bytes)) = archive.find(object, &self.versions).await.map_err(failed)?
        else {
            return Err(self.mismatch().await);
        };
        *whole = Some(bytes);
        Ok(version)
    }

    async fn read(&self, version: &Version, range: Range<u64>) -> Result<Bytes> {
        let bytes = self
            .source
            .catalog
            .archive
            .read(version, range.clone())
            .await
            .map_err(failed)?;
        match bytes {
            Some(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            _ => Err(self.mismatch().await),
        }
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.get_byte_ranges(vec![range])
            .map(|parts| Ok(parts?.remove(0)))
            .boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            let Self { stored, whole } = self;
            let (size, version) = (
                stored.object.size,
                stored
                    .chosen
                    .get_or_try_init(|| stored.choose(whole))
                    .await?,
            );
            if ranges
                .iter()
                .any(|range| range.start > range.end || range.end > size)
            {
                return Err(stored.mismatch().await);
            }
            if whole.is_none() && size <= SMALL {
                *whole = Some(stored.read(version, 0..size).await?);
            }
            match whole {
                Some(whole) => Ok(ranges
                    .iter()
                    .map(|range| whole.slice(range.start as usize..range.end as usize))
                    .collect()),
                None => {
                    let gap = if stored.source.catalog.archive.store.is_remote() {
                        1 << 20
                    } else {
                        16 << 10
                    };
                    object_store::coalesce_ranges(&ranges, |range| stored.read(version, range), gap)
                        .await
                }
            }
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (reader, size) = (
            ParquetMetaDataReader::new().with_arrow_reader_options(options),
            self.stored.object.size,
        );
        reader
            .with_prefetch_hint(Some(FOOTER))
            .load_and_finish(self, size)
            .map(|metadata| metadata.map(Arc::new))
            .boxed()
    }
}
