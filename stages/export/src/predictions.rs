//! What models predicted, and their weights.

use std::path::Path;

use anyhow::Result;
use itertools::{Itertools, chain};
use pipe_data::{ModelCard, Predictions, Role, spreadsheet_text};
use safetensors::SafeTensors;

use crate::classes::class_name;
use crate::output::write_file;

/// The arrays of a learner's file that spell its vocabulary.
const VOCABULARY: [&str; 2] = ["words", "words.lengths"];

/// Each class has a column for its probability and one for its score, where the model gives those.
/// The column `answer` is empty where the model abstains. With sets of labels, `class` has them all
/// joined by `+`, and each class also has a column that says whether it is among them.
pub fn csv(predictions: &Predictions, folder: &Path) -> Result<()> {
    let classes = &predictions.info.classes;
    let have_scores = predictions.of(Role::Test).any(|test| !test.prediction.scores.is_empty());
    let with_probability = 0..if predictions.have_probabilities() { classes.len() } else { 0 };
    let with_score = 0..if have_scores { classes.len() } else { 0 };
    let with_mark = 0..if predictions.samples.has_label_sets() { classes.len() } else { 0 };
    let heading = |prefix: &str, class: usize| format!("{prefix}_{}", class_name(&classes[class]));
    let mut table = csv::Writer::from_path(folder.join("predictions.csv"))?;
    table.write_record(chain!(
        ["id", "class", "problem", "role", "answer"].map(String::from),
        with_probability.clone().map(|class| heading("p", class)),
        with_score.clone().map(|class| heading("score", class)),
        with_mark.clone().map(|class| heading("has", class)),
    ))?;
    for row in chain(predictions.of(Role::Validation), predictions.of(Role::Test)) {
        let labels = predictions.samples.label_set(row.row as usize);
        let texts = [
            row.sample.id.as_str(),
            &labels.iter().map(class_name).join("+"),
            &row.problem.to_string(),
            row.role.name(),
            predictions.predicted_class(&row).map_or("", class_name),
        ];
        let prediction = &row.prediction;
        let score =
            |class| prediction.score(class).map(|score| score.to_string()).unwrap_or_default();
        table.write_record(chain!(
            texts.map(spreadsheet_text),
            with_probability.clone().map(|class| prediction.probability(class).to_string()),
            with_score.clone().map(score),
            with_mark.clone().map(|class| u8::from(labels.contains(&classes[class])).to_string()),
        ))?;
    }
    Ok(table.flush()?)
}

/// Copies the models' files. Their words are only numbered, unless their features have
/// `show_words`.
pub fn weights(source: &Path, folder: &Path) -> Result<()> {
    let card = ModelCard::open(source)?;
    let mut recipes = card.inputs.values().flatten();
    let shows_words = recipes.any(|recipe| recipe.params.get("show_words") == Some(&true.into()));
    for entry in fs_err::read_dir(source)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with("model") {
            continue;
        }
        let mut bytes = fs_err::read(source.join(&name))?;
        if name.ends_with(".safetensors") && !shows_words {
            let mut arrays = SafeTensors::deserialize(&bytes)?.tensors();
            arrays.retain(|(name, _)| !VOCABULARY.contains(&name.as_str()));
            bytes = safetensors::serialize(arrays, None)?;
        }
        write_file(&folder.join(name), |file| Ok(file.write_all(&bytes)?))?;
    }
    Ok(())
}
