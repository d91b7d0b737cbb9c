//! The lines of a log. Nothing is quoted or escaped in them, and no error repeats one.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use pipe_data::{Moment, Name};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::each_line;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// AnonID, Query and QueryTime, and perhaps ItemRank and ClickURL. A header may reorder them.
    Aol,
    /// A label such as `sensitive` and a query, to train a classifier of queries on. Each label
    /// stands as a user.
    Labelled,
}

pub type Searches = Vec<(Moment, Name)>;

#[derive(Default)]
pub struct Rows {
    /// By source id.
    pub users: FxHashMap<Name, Searches>,
    /// How many had bytes that are not UTF-8.
    pub damaged: usize,
}

impl Rows {
    pub fn read(&mut self, path: &Path, layout: Layout) -> Result<()> {
        let (mut places, mut width) = ([0, 1, 2], 5);
        // What stands above a header is a title. Without a header it is a fault.
        let (mut begun, mut doubt) = (false, None);
        let read = each_line(path, |number, line| {
            let fields = line.split('\t').map(str::trim).collect_vec();
            if let Some(named) = header(&fields, layout) {
                doubt = doubt.take().filter(|_| begun);
                (places, width, begun) = (named, fields.len().max(5), true);
                return Ok(());
            }
            let row = match layout {
                Layout::Aol => aol(&fields, places, width),
                Layout::Labelled => labelled(&fields, number),
            };
            match row {
                Ok((user, time, text)) => {
                    self.damaged += usize::from(line.contains('\u{fffd}'));
                    self.users.entry(user.into()).or_default().push((time, text.into()));
                    begun = true;
                }
                Err(error) if begun => return Err(error),
                Err(error) => drop(doubt.get_or_insert((number, error))),
            }
            Ok(())
        });
        doubt.map_or(read, |(number, error)| bail!("{}:{number}: {error}", path.display()))
    }
}

/// The places of the user, the text and the time, if these are the columns' names.
fn header(fields: &[&str], layout: Layout) -> Option<[usize; 3]> {
    let place = |name: &str| fields.iter().position(|field| field.eq_ignore_ascii_case(name));
    match layout {
        Layout::Aol => Some([place("AnonID")?, place("Query")?, place("QueryTime")?]),
        Layout::Labelled => (place("label")? < place("query")?).then_some([0; 3]),
    }
}

fn aol<'a>(
    fields: &[&'a str],
    places: [usize; 3],
    width: usize,
) -> Result<(&'a str, Moment, &'a str)> {
    let found = fields.len();
    let ([Some(user), Some(text), Some(time)], true) =
        (places.map(|place| fields.get(place)), found <= width)
    else {
        bail!(
            "expected AnonID, Query and QueryTime among 3 to {width} fields between tabs, found {found}"
        );
    };
    ensure!(!user.is_empty(), "expected a user in field {}", places[0] + 1);
    let time = time.parse().map_err(|expected| anyhow!("{expected} in field {}", places[2] + 1))?;
    Ok((user, time, text))
}

fn labelled<'a>(fields: &[&'a str], number: usize) -> Result<(&'a str, Moment, &'a str)> {
    match *fields {
        [label, text] if !label.is_empty() => Ok((label, Moment(number as i64), text)),
        _ => bail!("expected a label and a query with a tab between them"),
    }
}
