//! The fields of a line of text, as people save them.

use itertools::Itertools;
use pipe_files::{Header, find_header};

/// A comma separates fields only where nothing else does; otherwise it is a decimal point.
pub fn fields(line: &str) -> Vec<&str> {
    let split = |separates: fn(char) -> bool| {
        let fields = line.split(separates).map(|field| field.trim_matches(['"', ',']));
        fields.filter(|field| !field.is_empty()).collect_vec()
    };
    match split(|c| c.is_whitespace() || ";|".contains(c)) {
        fields if fields.len() == 1 => split(|c| c.is_whitespace() || ";|,".contains(c)),
        fields => fields,
    }
}

/// Words, and not a damaged cell such as `nan 1`, `0.2x 1` or `#VALUE! 1`.
pub fn is_words(fields: &[&str]) -> bool {
    let is_number = |field: &str| field.parse::<f64>().is_ok();
    let starts_as_number = fields[0].starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let is_sign = |field: &str| ["1", "+1", "-1"].contains(&field);
    let parts = fields.iter().flat_map(|field| field.split(',')).collect_vec();
    let ends_as_cell = match parts[..] {
        ["#", ..] => false,
        [_, last] => is_sign(last),
        [.., time, last] => is_sign(last) && is_number(time),
        _ => false,
    };
    !starts_as_number && !is_number(fields[0]) && !ends_as_cell
}

/// Those of a table whose header has more than a time and then a direction.
pub struct Columns {
    header: Header,
    time: usize,
    direction: usize,
    size: Option<usize>,
}

impl Columns {
    pub fn of(line: &str) -> Option<Self> {
        let (header, (time, direction, size)) = find_header(line, |names| {
            let place = |usual: &[&str]| names.iter().position(|own| usual.contains(&own.as_str()));
            let time = place(&["time", "timestamp", "t", "seconds"])?;
            Some((time, place(&["direction", "dir"])?, place(&["size", "length", "bytes"])))
        })?;
        (header.width > 2 || time > direction).then_some(Self { header, time, direction, size })
    }

    /// The time, the direction, and the size if there is one.
    pub fn pick<'a>(&self, line: &'a str) -> Result<Vec<&'a str>, String> {
        let all = line
            .split(char::from(self.header.delimiter))
            .map(|own| own.trim().trim_matches('"'))
            .collect_vec();
        if all.len() != self.header.width {
            return Err(format!("expected {} fields, found {}", self.header.width, all.len()));
        }
        Ok([self.time, self.direction]
            .into_iter()
            .chain(self.size)
            .map(|place| all[place])
            .collect())
    }
}
