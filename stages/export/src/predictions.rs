//! What models answered, and their weights.

use std::path::Path;

use anyhow::Result;
use itertools::chain;
use pipe_data::{ModelCard, Predictions, Role, spreadsheet_text};

use crate::{class_name, write_file};

/// A model that only decides has no columns of probabilities, and one that abstains no answer.
pub fn csv(predictions: &Predictions, folder: &Path) -> Result<()> {
    let are_rated = predictions.of(Role::Test).any(|own| !own.answer.probabilities.is_empty());
    let rated = predictions.classes.iter().filter(|_| are_rated);
    let mut table = csv::Writer::from_path(folder.join("predictions.csv"))?;
    let columns = ["id", "class", "problem", "role", "answer"].map(String::from);
    table.write_record(chain(
        columns,
        rated.clone().map(|class| format!("p_{}", class_name(class))),
    ))?;
    for role in [Role::Validation, Role::Test] {
        for own in predictions.of(role) {
            let answer = predictions.answered(&own).map_or("", class_name);
            let texts = [
                &own.sample.id,
                class_name(&own.sample.class),
                &own.problem.to_string(),
                role.name(),
                answer,
            ]
            .map(spreadsheet_text);
            let probabilities = rated
                .clone()
                .enumerate()
                .map(|(class, _)| own.answer.probability(class).to_string());
            table.write_record(chain(texts, probabilities))?;
        }
    }
    Ok(table.flush()?)
}

/// They are stored so already.
pub fn weights(source: &Path, folder: &Path) -> Result<()> {
    ModelCard::open(source)?;
    for entry in fs_err::read_dir(source)? {
        let name = entry?.file_name();
        if name.to_string_lossy().starts_with("model") {
            let mut stored = fs_err::File::open(source.join(&name))?;
            write_file(&folder.join(name), |file| Ok(std::io::copy(&mut stored, file).map(drop)?))?;
        }
    }
    Ok(())
}
