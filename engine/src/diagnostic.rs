//! Mistakes in a manifest or on the command line, and where they stand.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use miette::{LabeledSpan, NamedSource, SourceCode};

/// The name that messages give to a document that is a command-line option.
const COMMAND_LINE: &str = "command line";

/// A text that mistakes can point into: a manifest file, or one option of the command line.
#[derive(Debug)]
pub(crate) struct Document {
    source: NamedSource<String>,
    /// The folder that paths in the document are relative to.
    folder: PathBuf,
}

/// A range of bytes in a [`Document`], such as the place where a value was written.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    document: Arc<Document>,
    bytes: Range<usize>,
    /// The spelling of a value that was worked out from these bytes, and is written nowhere.
    stands_for: Option<Arc<str>>,
}

impl Span {
    /// Creates a span over the whole `text` of the manifest at `path`.
    pub fn file(path: &Path, text: String) -> Self {
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::whole(&path.display().to_string(), text, folder)
    }

    /// Creates a span over an option's `argument`. Messages show it after its `flag`.
    pub fn option(flag: &str, argument: &str) -> Self {
        let text = format!("{flag} {argument}");
        let bytes = flag.len() + 1..text.len();
        Self::whole(COMMAND_LINE, text, Path::new("")).part(bytes)
    }

    fn whole(name: &str, text: String, folder: &Path) -> Self {
        Self {
            bytes: 0..text.len(),
            stands_for: None,
            document: Arc::new(Document {
                source: NamedSource::new(name, text),
                folder: folder.to_owned(),
            }),
        }
    }

    /// The name that messages give to the span's document, which for a file is its path.
    pub fn source_name(&self) -> &str {
        self.document.source.name()
    }

    /// Narrows the span to `bytes`, which count from its own start.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        Self {
            document: self.document.clone(),
            bytes: self.bytes.start + bytes.start..self.bytes.start + bytes.end,
            stands_for: None,
        }
    }

    /// Returns a span at the same place whose [`Self::text`] is `spelling`, as for a number that
    /// was drawn from the range written here.
    pub fn standing_for(&self, spelling: &str) -> Self {
        Self { stands_for: Some(spelling.into()), ..self.clone() }
    }

    /// Splits the span at each `separator`, and trims the spaces around the items.
    pub fn split(&self, separator: char) -> impl Iterator<Item = Self> {
        let mut next = 0;
        self.text().split(separator).map(move |item| {
            let start = next + item.len() - item.trim_start().len();
            next += item.len() + separator.len_utf8();
            self.part(start..start + item.trim().len())
        })
    }

    /// Whether the span is on the command line, and not in a file.
    pub fn is_option(&self) -> bool {
        self.document.source.name() == COMMAND_LINE
    }

    pub fn text(&self) -> &str {
        self.stands_for.as_deref().unwrap_or(&self.document.source.inner()[self.bytes.clone()])
    }

    /// Resolves a `path` that is written here: from the home folder if it starts with `~/`, and
    /// otherwise from the document's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(below_home), Some(home)) => home.join(below_home),
            _ => self.document.folder.join(path),
        }
    }

    /// The folder that paths in the span's document are relative to.
    pub fn folder(&self) -> &Path {
        let folder = &self.document.folder;
        if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
    }

    pub fn in_same_document(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.document, &other.document)
    }

    /// Creates a diagnostic that points at this span.
    pub fn diagnostic(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span: Some(self.clone()), ..Diagnostic::new(message) }
    }
}

/// One mistake: a message, and where known its place and a hint.
#[derive(Debug)]
pub struct Diagnostic {
    message: String,
    span: Option<Span>,
    hint: Option<String>,
}

impl Diagnostic {
    /// Creates a diagnostic for a mistake that no line can be blamed for.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, hint: None }
    }

    /// Adds a hint that says what to do about the mistake.
    pub fn hint(self, hint: impl Into<Option<String>>) -> Self {
        let hint = hint.into();
        Self { hint, ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl std::error::Error for Diagnostic {}

impl miette::Diagnostic for Diagnostic {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(self.hint.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.span.as_ref()?.document.source)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let label = LabeledSpan::underline(self.span.as_ref()?.bytes.clone());
        Some(Box::new(std::iter::once(label)))
    }
}

/// All the mistakes that were found.
///
/// They are keyed by message and position, so that one is shown once however many points of a sweep
/// repeat it.
#[derive(Debug, Default)]
pub struct Diagnostics(IndexMap<(String, Option<Range<usize>>), Diagnostic>);

impl Diagnostics {
    /// Iterates over the mistakes in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.values()
    }

    pub(crate) fn add(&mut self, diagnostic: Diagnostic) {
        let bytes = diagnostic.span.as_ref().map(|span| span.bytes.clone());
        let key = (diagnostic.message.clone(), bytes);
        self.0.entry(key).or_insert(diagnostic);
    }

    pub(crate) fn merge(&mut self, others: Self) {
        others.0.into_values().for_each(|diagnostic| self.add(diagnostic));
    }

    /// Adds the error of `result`, if it has one, so that checking can go on. Otherwise returns its
    /// value.
    pub(crate) fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.add(diagnostic)).ok()
    }

    /// Returns `value` if no mistake was found, and otherwise the mistakes.
    pub(crate) fn into_result<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        let mut diagnostics = Self::default();
        diagnostics.add(diagnostic);
        diagnostics
    }
}

/// Returns a hint for the unknown name `typed`: the nearest of the `valid` names, or a list of all
/// of them if none is near.
pub fn suggest(typed: &str, valid: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let valid = valid.into_iter().collect_vec();
    if valid.is_empty() {
        return None;
    }
    let all_names = valid.iter().map(AsRef::as_ref).unique().join(", ");
    nearest(typed, valid).or_else(|| Some(format!("expected one of: {all_names}")))
}

/// Returns a hint with the `valid` name that `typed` may be a typing error for, if one is near
/// enough.
pub(crate) fn nearest(
    typed: &str,
    valid: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<String> {
    let typed = typed.to_lowercase();
    let similarity = |name: &str| strsim::normalized_damerau_levenshtein(&typed, name);
    let scored = valid.into_iter().map(|name| (similarity(name.as_ref()), name));
    let (similarity, name) = scored.max_by(|(a, _), (b, _)| a.total_cmp(b))?;
    (similarity >= 0.5).then(|| format!("did you mean `{}`?", name.as_ref()))
}
