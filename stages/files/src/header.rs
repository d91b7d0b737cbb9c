//! The line of a table that names its columns.

/// How many lines of title may stand above it.
const TITLE_LINES: usize = 50;

/// Where it is, and what it shows of the file.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// What separates the fields.
    pub delimiter: u8,
    /// Whether its own names are in quotes.
    pub is_quoted: bool,
    /// Its number, from 1.
    pub line: usize,
    /// Where the next line starts.
    pub end: usize,
    /// How many fields it has.
    pub width: usize,
}

/// A column's name, without its case, spaces and punctuation.
pub fn plain_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Takes the first line off `text`, however it ends.
pub fn take_line<'a>(text: &mut &'a str) -> &'a str {
    let (line, next) = text.split_once(['\n', '\r']).unwrap_or((text, ""));
    *text = text[line.len()..].strip_prefix("\r\n").unwrap_or(next);
    line
}

/// The first line of `text` in whose [`plain_name`]s `read` finds what it needs.
pub fn find_header<T>(text: &str, read: impl Fn(&[String]) -> Option<T>) -> Option<(Header, T)> {
    let mut rest = text;
    for line in 1..=TITLE_LINES {
        let own = take_line(&mut rest);
        for delimiter in *b"\t,;|" {
            let names: Vec<_> = own.split(char::from(delimiter)).map(plain_name).collect();
            if let Some(found) = read(&names) {
                let (is_quoted, end) = (own.contains('"'), text.len() - rest.len());
                return Some((
                    Header { delimiter, is_quoted, line, end, width: names.len() },
                    found,
                ));
            }
        }
    }
    None
}
