//! Features as NumPy, LIBSVM and WEKA read them. The words of queries are numbered, unless
//! their stage has `show_words`.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Features, Shape, spreadsheet_text};

use crate::classes::NumberedClasses;
use crate::npz::Npz;
use crate::output::write_file;

fn column_names(shape: &Shape) -> Vec<String> {
    let name = |column| shape.name(column).unwrap_or_else(|| format!("word_{column}"));
    (0..shape.width()).map(name).collect()
}

/// The values of a row that are not zero, each with its column.
fn entries(features: &Features, row: usize) -> impl Iterator<Item = (usize, f32)> {
    let columns = features.columns(row);
    let values =
        features.row(row).into_owned().into_iter().enumerate().filter(|&(_, value)| value != 0.0);
    let column_at = move |place: usize| columns.map_or(place, |sparse| sparse[place] as usize);
    values.map(move |(place, value)| (column_at(place), value))
}

pub fn npz(features: &Features, folder: &Path) -> Result<()> {
    let mut npz = Npz::create(&folder.join("features.npz"))?;
    let rows = 0..features.samples.len();
    let width = features.shape.width();
    if let Shape::Words { .. } = features.shape {
        let all_entries = || rows.clone().flat_map(|row| entries(features, row));
        let row_ends = rows.clone().scan(0, |end, row| {
            *end += entries(features, row).count() as i64;
            Some(*end)
        });
        let count = all_entries().count();
        npz.numbers("data", &[count], [all_entries().map(|(_, value)| value).collect()])?;
        npz.numbers(
            "indices",
            &[count],
            [all_entries().map(|(column, _)| column as i64).collect()],
        )?;
        npz.numbers("indptr", &[rows.len() + 1], [vec![0], row_ends.collect()])?;
        npz.numbers("shape", &[2], [vec![rows.len() as i64, width as i64]])?;
        npz.texts("format", &[], &["csr"])?;
    } else {
        let padded = |row| features.row(row).iter().copied().pad_using(width, |_| 0.0).collect();
        npz.numbers("X", &[rows.len(), width], rows.clone().map(padded))?;
    }
    NumberedClasses::of(&features.samples).add_arrays(&mut npz, &rows.clone().collect_vec())?;
    npz.texts("columns", &[width], &column_names(&features.shape))?;
    let samples = &features.samples;
    npz.texts("ids", &[rows.len()], &samples.iter().map(|sample| &sample.id).collect_vec())?;
    if samples.is_derived() {
        // Rows with the same source must stay on one side of any split that the user makes.
        let sources = rows.clone().map(|row| samples.sources(row).join(" ")).collect_vec();
        npz.texts("sources", &[rows.len()], &sources)?;
        npz.numbers("copy", &[rows.len()], [rows.map(|row| samples.copy(row)).collect()])?;
    }
    npz.finish()
}

/// The rows of a format that cannot say which rows are copies of one trace: those of copy 0.
fn first_copies(features: &Features) -> impl Iterator<Item = usize> {
    (0..features.samples.len()).filter(|&row| features.samples.copy(row) == 0)
}

/// Commas separate the labels of a set, as in LIBSVM's multi-label data.
pub fn libsvm(features: &Features, folder: &Path) -> Result<()> {
    let NumberedClasses { names: classes, labels, .. } = NumberedClasses::of(&features.samples);
    write_file(&folder.join("features.libsvm"), |file| {
        for row in first_copies(features) {
            let label = labels[row].iter().format(",");
            let entries = entries(features, row)
                .format_with("", |(column, value), f| f(&format_args!(" {}:{value}", column + 1)));
            writeln!(file, "{label}{entries}")?;
        }
        Ok(())
    })?;
    let mut table = csv::Writer::from_path(folder.join("classes.csv"))?;
    table.write_record(["label", "class"])?;
    for (label, class) in classes.iter().enumerate() {
        table.serialize((label, spreadsheet_text(class)))?;
    }
    Ok(table.flush()?)
}

/// Quotes a name for ARFF.
fn quoted(name: &str) -> String {
    let escaped =
        name.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n").replace('\r', r"\r");
    format!("'{escaped}'")
}

/// Writes ARFF's sparse form, which WEKA reads for dense rows too. Sets of labels take a last
/// attribute of 0 or 1 for each class, as MEKA and Mulan read them.
pub fn arff(features: &Features, folder: &Path) -> Result<()> {
    let NumberedClasses { names, labels, are_sets } = NumberedClasses::of(&features.samples);
    let classes = names.iter().map(|class| quoted(class)).collect_vec();
    let width = features.shape.width();
    write_file(&folder.join("features.arff"), |file| {
        writeln!(file, "@relation features")?;
        for name in column_names(&features.shape) {
            writeln!(file, "@attribute {} numeric", quoted(&name))?;
        }
        // No word has a full stop, so none has one of these names.
        if are_sets {
            for name in &names {
                writeln!(file, "@attribute {} {{0,1}}", quoted(&format!(".has_{name}")))?;
            }
        } else {
            writeln!(file, "@attribute .class {{{}}}", classes.join(","))?;
        }
        writeln!(file, "@data")?;
        for row in first_copies(features) {
            let entries = entries(features, row)
                .format_with("", |(column, value), f| f(&format_args!("{column} {value},")));
            let targets = if are_sets {
                labels[row].iter().map(|class| format!("{} 1", width + class)).join(",")
            } else {
                format!("{width} {}", classes[labels[row][0]])
            };
            writeln!(file, "{{{entries}{targets}}}")?;
        }
        Ok(())
    })
}
