//! Reads an Arrow file from any writer, and casts its columns to the types that stages use.

use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type, UInt32Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_ipc::reader::FileReader;
use itertools::Itertools;
use pipe_data::Name;
use serde::de::DeserializeOwned;

use super::cast::{to_lists, to_numbers, to_strings};

/// An Arrow IPC file that a user's program wrote. Nothing in it is trusted.
pub struct ArrowFile<'a> {
    pub path: &'a Path,
}

impl ArrowFile<'_> {
    /// Starts to read the file's record batches.
    pub fn batches(&self) -> Result<FileReader<BufReader<fs_err::File>>> {
        let file = fs_err::File::open(self.path)?;
        FileReader::try_new_buffered(file, None).context("expected Arrow's IPC file format")
    }

    pub fn has_column(&self, name: &str) -> Result<bool> {
        Ok(self.batches()?.schema().column_with_name(name).is_some())
    }

    /// Parses the JSON under `pipe` in the schema's metadata, or gives the default if there is
    /// none.
    pub fn header<H: DeserializeOwned + Default>(&self) -> Result<H> {
        match self.batches()?.schema().metadata.get("pipe") {
            Some(json) => serde_json::from_str(json).context("the metadata `pipe`"),
            None => Ok(H::default()),
        }
    }

    /// Lazily gives what `read` makes of each row's id and the row. An error names its row. Fails
    /// at once if the file has no rows.
    pub fn read_rows<T>(
        &self,
        mut read: impl FnMut(&str, &ArrowRow) -> Result<T>,
    ) -> Result<impl Iterator<Item = Result<T>>> {
        let mut row_number = 0;
        let batches = self.batches()?.map(move |batch| -> Result<Vec<T>> {
            let batch = cast_known_columns(&batch?)?;
            let mut results = Vec::with_capacity(batch.num_rows());
            for index in 0..batch.num_rows() {
                let row = ArrowRow { batch: &batch, index };
                row_number += 1;
                let id = row.text("id").context("there is no column `id`")?;
                let id = id.with_context(|| format!("row {row_number} has no id"))?;
                results.push(read(&id, &row).with_context(|| format!("row {row_number}, {id}"))?);
            }
            Ok(results)
        });
        let mut rows = batches.flatten_ok().peekable();
        ensure!(rows.peek().is_some(), "it has no rows");
        Ok(rows)
    }
}

/// Gives each column that [`ArrowRow`] may be asked for the type that it expects.
fn cast_known_columns(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let cast = |source: &dyn Array| -> Result<ArrayRef> {
            Ok(match field.name().as_str() {
                "id" | "class" | "answer" => Arc::new(to_strings(source)?),
                "problem" | "copy" | "subtrace" => Arc::new(to_numbers::<UInt32Type>(source)?),
                "sources" | "labels" => Arc::new(to_lists(source, to_strings)?),
                "time_ns" | "direction" | "dummy" | "size" => {
                    Arc::new(to_lists(source, to_numbers::<Int64Type>)?)
                }
                "values" | "probabilities" => {
                    Arc::new(to_lists(source, to_numbers::<Float32Type>)?)
                }
                _ => column.clone(),
            })
        };
        columns.push((field.name(), cast_column(batch, field.name(), cast)?));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Converts the column `name` with `cast`. An error names the column.
pub fn cast_column<T>(
    batch: &RecordBatch,
    name: &str,
    cast: impl Fn(&dyn Array) -> Result<T>,
) -> Result<T> {
    let column =
        batch.column_by_name(name).with_context(|| format!("there is no column `{name}`"))?;
    cast(column).with_context(|| format!("the column `{name}`"))
}

/// One row of a batch whose columns have been cast.
pub struct ArrowRow<'a> {
    batch: &'a RecordBatch,
    index: usize,
}

impl ArrowRow<'_> {
    pub fn has_column(&self, name: &str) -> bool {
        self.batch.column_by_name(name).is_some()
    }

    /// The column `name`, if there is one and this row is not null in it.
    fn column_with_value(&self, name: &str) -> Option<&ArrayRef> {
        self.batch.column_by_name(name).filter(|column| column.is_valid(self.index))
    }

    /// The row's string in a column. This is `None` if there is no such column, and `Some(None)`
    /// for a null, which as a class means an unmonitored page.
    pub fn text(&self, name: &str) -> Option<Option<Name>> {
        let column = self.batch.column_by_name(name)?.as_string::<i64>();
        Some(column.is_valid(self.index).then(|| Name::from(column.value(self.index))))
    }

    /// The row's number in a column, unless the column is missing or the number null.
    pub fn number<T: ArrowPrimitiveType>(&self, name: &str) -> Option<T::Native> {
        Some(self.column_with_value(name)?.as_primitive::<T>().value(self.index))
    }

    /// The row's list of strings in a column, unless the column is missing or the list null.
    pub fn texts(&self, name: &str) -> Option<Vec<Option<Name>>> {
        let items = self.column_with_value(name)?.as_list::<i64>().value(self.index);
        Some(items.as_string::<i64>().iter().map(|item| item.map(Name::from)).collect())
    }

    /// The row's list of numbers in a column, which must be there and hold no null.
    pub fn list<T: ArrowPrimitiveType>(&self, name: &str) -> Result<Vec<T::Native>> {
        let lists = self.batch.column_by_name(name);
        let lists = lists.with_context(|| format!("there is no column `{name}`"))?;
        let items = lists.as_list::<i64>().value(self.index);
        ensure!(lists.is_valid(self.index) && items.null_count() == 0, "`{name}` has a null");
        Ok(items.as_primitive::<T>().values().to_vec())
    }
}
