//! An Arrow file from any writer, whose columns are cast to the types that stages use.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_ipc::reader::FileReader;
use arrow_schema::DataType;
use itertools::Itertools;
use pipe_data::{Class, Name};
use serde::de::DeserializeOwned;

pub struct Sheet<'a>(pub &'a Path);

/// One row of a batch whose columns have their types.
pub struct Row<'a>(&'a RecordBatch, usize);

impl Sheet<'_> {
    pub fn open(&self) -> Result<FileReader<BufReader<fs_err::File>>> {
        let file = fs_err::File::open(self.0)?;
        FileReader::try_new_buffered(file, None).context("expected Arrow's IPC file format")
    }

    /// The JSON under `pipe` in the schema's metadata.
    pub fn header<H: DeserializeOwned + Default>(&self) -> Result<H> {
        let schema = self.open()?.schema();
        let header = schema.metadata.get("pipe").map(|json| serde_json::from_str(json));
        Ok(header.transpose().context("the metadata `pipe`")?.unwrap_or_default())
    }

    /// What `read` makes of each row and its id. An error names the row.
    pub fn rows<T>(
        &self,
        mut read: impl FnMut(&str, &Row) -> Result<T>,
    ) -> Result<impl Iterator<Item = Result<T>>> {
        let mut number = 0;
        let batches = self.open()?.map(move |batch| {
            let batch = typed(&batch?)?;
            let rows = (0..batch.num_rows()).map(|row| {
                let row = Row(&batch, row);
                number += 1;
                let id = row.text("id").context("there is no column `id`")?;
                let id = id.with_context(|| format!("row {number} has no id"))?;
                read(&id, &row).with_context(|| format!("row {number}, {id}"))
            });
            rows.collect::<Result<Vec<T>>>()
        });
        let mut rows = batches.flatten_ok().peekable();
        ensure!(rows.peek().is_some(), "it has no rows");
        Ok(rows)
    }
}

fn typed(batch: &RecordBatch) -> Result<RecordBatch> {
    let list = |item| DataType::new_large_list(item, true);
    let columns = batch.schema_ref().fields().iter().map(|field| {
        let wanted = match field.name().as_str() {
            "id" | "class" | "answer" => DataType::Utf8,
            "problem" => DataType::UInt32,
            "time_ns" | "direction" | "dummy" | "size" => list(DataType::Int64),
            "values" | "probabilities" => list(DataType::Float32),
            _ => field.data_type().clone(),
        };
        Ok((field.name(), column(batch, field.name(), &wanted)?))
    });
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// It fails on a value that the `wanted` type cannot hold.
pub fn column(batch: &RecordBatch, name: &str, wanted: &DataType) -> Result<ArrayRef> {
    let column =
        batch.column_by_name(name).with_context(|| format!("there is no column `{name}`"))?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, wanted, &strict).with_context(|| format!("the column `{name}`"))
}

impl Row<'_> {
    fn column(&self, name: &str) -> Option<&ArrayRef> {
        self.0.column_by_name(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    /// Nothing where there is no such column. A null is an unmonitored page's class.
    pub fn text(&self, name: &str) -> Option<Class> {
        let column = self.column(name)?.as_string::<i32>();
        Some(column.is_valid(self.1).then(|| Name::from(column.value(self.1))))
    }

    pub fn number<T: ArrowPrimitiveType>(&self, name: &str) -> Option<T::Native> {
        let column = self.column(name).filter(|column| column.is_valid(self.1))?;
        Some(column.as_primitive::<T>().value(self.1))
    }

    pub fn list<T: ArrowPrimitiveType>(&self, name: &str) -> Result<Vec<T::Native>> {
        let lists = self.column(name).with_context(|| format!("there is no column `{name}`"))?;
        let items = lists.as_list::<i64>().value(self.1);
        ensure!(lists.is_valid(self.1) && items.null_count() == 0, "`{name}` has a null");
        Ok(items.as_primitive::<T>().values().to_vec())
    }
}
