//! Features. The words of queries are numbered, unless their stage has `show_words`.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Features, Shape, spreadsheet_text};

use crate::npz::Npz;
use crate::{labels, write_file};

fn names(shape: &Shape) -> Vec<String> {
    let name = |column| shape.name(column).unwrap_or_else(|| format!("word_{column}"));
    (0..shape.width()).map(name).collect()
}

/// The values of a row that are not zero, each with its column.
fn entries(features: &Features, row: usize) -> impl Iterator<Item = (usize, f32)> {
    let columns = features.columns(row);
    let values = features.row(row).iter().enumerate().filter(|(_, value)| **value != 0.0);
    values.map(move |(place, &value)| (columns.map_or(place, |own| own[place] as usize), value))
}

pub fn npz(features: &Features, folder: &Path) -> Result<()> {
    let (mut npz, (classes, labels)) =
        (Npz::create(&folder.join("features.npz"))?, labels(&features.samples));
    let (rows, width) = (0..labels.len(), features.shape.width());
    if let Shape::Words { .. } = features.shape {
        let all = || rows.clone().flat_map(|row| entries(features, row));
        let ends = rows.clone().scan(0, |end, row| {
            *end += entries(features, row).count() as i64;
            Some(*end)
        });
        let count = all().count();
        npz.numbers("data", &[count], [all().map(|(_, value)| value).collect()])?;
        npz.numbers("indices", &[count], [all().map(|(column, _)| column as i64).collect()])?;
        npz.numbers("indptr", &[rows.len() + 1], [vec![0], ends.collect()])?;
        npz.numbers("shape", &[2], [vec![rows.len() as i64, width as i64]])?;
        npz.texts("format", &[], &["csr"])?;
    } else {
        let padded = |row| features.row(row).iter().copied().pad_using(width, |_| 0.0).collect();
        npz.numbers("X", &[rows.len(), width], rows.clone().map(padded))?;
    }
    npz.numbers("y", &[rows.len()], [labels])?;
    npz.texts("classes", &[classes.len()], &classes)?;
    npz.texts("columns", &[width], &names(&features.shape))?;
    npz.texts(
        "ids",
        &[rows.len()],
        &features.samples.iter().map(|sample| &sample.id).collect_vec(),
    )?;
    npz.finish()
}

pub fn libsvm(features: &Features, folder: &Path) -> Result<()> {
    let (classes, labels) = labels(&features.samples);
    write_file(&folder.join("features.libsvm"), |file| {
        for (row, label) in labels.iter().enumerate() {
            let entries = entries(features, row)
                .format_with("", |(column, value), f| f(&format_args!(" {}:{value}", column + 1)));
            writeln!(file, "{label}{entries}")?;
        }
        Ok(())
    })?;
    let mut table = csv::Writer::from_path(folder.join("classes.csv"))?;
    table.write_record(["label", "class"])?;
    classes
        .iter()
        .enumerate()
        .try_for_each(|(label, class)| table.serialize((label, spreadsheet_text(class))))?;
    Ok(table.flush()?)
}

/// In its sparse form, which WEKA reads for dense rows too.
pub fn arff(features: &Features, folder: &Path) -> Result<()> {
    let quoted = |text: &str| {
        let escapes = [("\\", "\\\\"), ("'", "\\'"), ("\n", "\\n"), ("\r", "\\r")];
        format!(
            "'{}'",
            escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
        )
    };
    let ((classes, labels), width) = (labels(&features.samples), features.shape.width());
    let classes = classes.iter().map(|class| quoted(class)).collect_vec();
    write_file(&folder.join("features.arff"), |file| {
        writeln!(file, "@relation features")?;
        for name in names(&features.shape) {
            writeln!(file, "@attribute {} numeric", quoted(&name))?;
        }
        // No word has a full stop, so none has this name.
        writeln!(file, "@attribute .class {{{}}}\n@data", classes.join(","))?;
        for (row, &label) in labels.iter().enumerate() {
            let entries = entries(features, row)
                .format_with("", |(column, value), f| f(&format_args!("{column} {value},")));
            writeln!(file, "{{{entries}{width} {}}}", classes[label as usize])?;
        }
        Ok(())
    })
}
