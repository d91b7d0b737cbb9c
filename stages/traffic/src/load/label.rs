//! The name, site and place in a split of a trace.

use std::fmt;

use pipe_data::{Class, Lineage, Name, Part};

/// What pandas, R, NumPy and SQL write for a value that is missing.
const MISSING_MARKS: [&str; 8] = ["", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"];

/// The name of a site, a page or a subpage. Numbers sort by value, and before other names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Word {
    Number(u64),
    Text(Name),
}

/// The class that a label in a file stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    Unmonitored,
    Monitored(Word),
    /// The sites in the tabs of one trace, of which there are at least two.
    Several(Vec<Word>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TraceName {
    Visit {
        site: Word,
        subpage: Option<Word>,
        visit: u64,
    },
    Unmonitored(Word),
    /// A trace with a set of labels. It has `sources` if `pipe export` wrote it as a merge of
    /// those.
    Tabs {
        name: Word,
        labels: Vec<Class>,
        sources: Vec<Name>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: TraceName,
    pub part: Option<Part>,
    /// The page whose visits must stay on one side of a split.
    pub page: Option<Name>,
}

/// Whether a folder, file or site of this name stands for the unmonitored pages.
pub fn names_the_unmonitored(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_', ' '], "");
    ["unmon", "nonmon"].iter().any(|word| name.starts_with(word))
        || ["unmon", "unmonitored", "nonmonitored"].iter().any(|word| name.ends_with(word))
}

/// Whether `text` stands for a missing value.
pub fn is_missing_mark(text: &str) -> bool {
    MISSING_MARKS.iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// Takes off the `.0` that pandas adds to whole numbers in a column that has a gap.
pub fn without_point_zero(text: &str) -> &str {
    text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text)
}

impl Site {
    /// Reads a field of a table's column of sites. -1 and a missing value are unmonitored.
    pub fn of_field(field: &str) -> Self {
        let field = without_point_zero(field);
        if field == "-1" || is_missing_mark(field) || names_the_unmonitored(field) {
            Self::Unmonitored
        } else {
            Self::Monitored(field.into())
        }
    }

    pub fn monitored(&self) -> Option<&Word> {
        match self {
            Self::Monitored(site) => Some(site),
            Self::Unmonitored | Self::Several(_) => None,
        }
    }

    /// The name of each monitored site that it stands for.
    pub fn names(&self) -> &[Word] {
        match self {
            Self::Unmonitored => &[],
            Self::Monitored(site) => std::slice::from_ref(site),
            Self::Several(sites) => sites,
        }
    }
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        match text.parse() {
            Ok(number) if !text.starts_with('+') => Self::Number(number),
            _ => Self::Text(text.into()),
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl TraceName {
    pub fn site(&self) -> Option<&Word> {
        match self {
            Self::Visit { site, .. } => Some(site),
            Self::Unmonitored(_) | Self::Tabs { .. } => None,
        }
    }

    pub fn class(&self) -> Class {
        self.site().map(|site| site.to_string().into())
    }

    /// The trace's lineage in a data set that has sets of labels, where even one label is a set.
    pub fn lineage_with_label_set(&self) -> Lineage {
        let (labels, sources) = match self {
            Self::Tabs { labels, sources, .. } => (labels.clone(), sources.clone()),
            _ => (vec![self.class()], Vec::new()),
        };
        Lineage { sources, copy: 0, labels: Some(labels) }
    }
}

impl fmt::Display for TraceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Visit { site, subpage: None, visit } => write!(f, "{site}-{visit}"),
            Self::Visit { site, subpage: Some(page), visit } => write!(f, "{site}-{page}-{visit}"),
            Self::Unmonitored(page) => page.fmt(f),
            Self::Tabs { name: Word::Number(number), .. } => write!(f, "tabs-{number}"),
            Self::Tabs { name, .. } => name.fmt(f),
        }
    }
}
