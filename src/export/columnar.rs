//! Gathers rows into Arrow batches, and writes those as Parquet or as an Arrow stream.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::builder::{ArrayBuilder, make_builder};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::typed::Type;
use super::{internal, unique_names};
use crate::error::fail;
use crate::row::JsonCell;
use crate::{Column, Error, ErrorKind, Result};

/// Counted in bytes of JSON.
const BATCH_BYTES: usize = 1 << 20;
/// Parquet holds a whole row group in memory before it writes any of it.
const ROW_GROUP_BYTES: usize = 16 << 20;
const SHOWN_CHARS: usize = 60;

pub(super) struct Writer {
    file: File,
    schema: SchemaRef,
    columns: Vec<(Type, Box<dyn ArrayBuilder>)>,
    batch_bytes: usize,
}

enum File {
    Parquet(ArrowWriter<Vec<u8>>),
    Arrow(StreamWriter<Vec<u8>>),
}

impl Writer {
    pub fn parquet(columns: &[Column]) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
        Self::new(columns, |schema| {
            ArrowWriter::try_new(Vec::new(), schema, Some(properties)).map(File::Parquet).map_err(internal)
        })
    }

    pub fn arrow(columns: &[Column]) -> Result<Self> {
        Self::new(columns, |schema| StreamWriter::try_new(Vec::new(), &schema).map(File::Arrow).map_err(internal))
    }

    fn new(columns: &[Column], open: impl FnOnce(SchemaRef) -> Result<File>) -> Result<Self> {
        if columns.is_empty() {
            fail!(Unsupported, "a result with no columns cannot be exported as Parquet or Arrow");
        }
        let field = |(column, name): (&Column, String)| {
            let metadata = HashMap::from([("native_type".to_owned(), column.native_type.clone())]);
            Field::new(name, Type::of(column).arrow(), true).with_metadata(metadata)
        };
        let schema = Arc::new(Schema::new(columns.iter().zip(unique_names(columns)).map(field).collect::<Vec<_>>()));
        let builders = schema.fields().iter().map(|field| make_builder(field.data_type(), 0));
        let columns = columns.iter().map(Type::of).zip(builders).collect();
        Ok(Self { file: open(schema.clone())?, schema, columns, batch_bytes: 0 })
    }

    pub fn write(&mut self, cells: &[JsonCell], out: &mut Vec<u8>) -> Result<()> {
        for (((kind, builder), cell), field) in self.columns.iter_mut().zip(cells).zip(self.schema.fields()) {
            kind.append(*cell, builder.as_mut()).ok_or_else(|| does_not_fit(field, *cell))?;
            self.batch_bytes += cell.json().len();
        }
        if self.batch_bytes >= BATCH_BYTES {
            self.write_batch(out)?;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.batch_bytes > 0 {
            self.write_batch(out)?;
        }
        out.extend(match self.file {
            File::Parquet(file) => file.into_inner().map_err(internal)?,
            File::Arrow(file) => file.into_inner().map_err(internal)?,
        });
        Ok(())
    }

    fn write_batch(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let arrays = self.columns.iter_mut().map(|(_, builder)| builder.finish()).collect();
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(internal)?;
        self.batch_bytes = 0;
        // Both writers count their own offsets, so what they have written can be taken from under them.
        let written = match &mut self.file {
            File::Parquet(file) => {
                file.write(&batch).map_err(internal)?;
                if file.memory_size() >= ROW_GROUP_BYTES {
                    file.flush().map_err(internal)?;
                }
                file.inner_mut()
            }
            File::Arrow(file) => {
                file.write(&batch).map_err(internal)?;
                file.get_mut()
            }
        };
        out.append(written);
        Ok(())
    }
}

fn does_not_fit(field: &Field, cell: JsonCell) -> Error {
    let (name, data_type, value) = (field.name(), field.data_type(), cell.json());
    ErrorKind::Unsupported.error(format_args!(
        "column {name} holds {value:.SHOWN_CHARS$}, which {data_type} cannot; cast it to text, or export csv or jsonl"
    ))
}
