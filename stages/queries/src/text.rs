//! Lines of users' files, and words of their queries.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// Far above the longest query, headline or article.
const MAX_LINE: u64 = 16 << 20;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Calls `visit` with each line that is not blank and its number. The file may be gzipped.
pub fn each_line(path: &Path, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
    let mut file = BufReader::new(fs_err::File::open(path)?);
    let bytes: Box<dyn Read> = match file.fill_buf()?.starts_with(&GZIP) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoder = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
    let (mut text, mut line) = (BufReader::with_capacity(1 << 16, decoder), String::new());
    for number in 1.. {
        line.clear();
        let read = text.by_ref().take(MAX_LINE).read_line(&mut line);
        let length =
            read.with_context(|| format!("{}:{number}: cannot read on", path.display()))?;
        ensure!((length as u64) < MAX_LINE, "{}:{number}: the line is over 16 MiB", path.display());
        if length == 0 {
            break;
        }
        // A lone carriage return ends a line too, as old spreadsheets for the Mac save them.
        for line in line.split(['\r', '\n']).filter(|line| !line.trim().is_empty()) {
            visit(number, line).map_err(|error| anyhow!("{}:{number}: {error}", path.display()))?;
        }
    }
    Ok(())
}

/// WEKA's tokens: case is kept, and `-`, `/`, `&`, `+` and `_` are part of a word.
pub fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    let parts = |c| {
        matches!(
            c,
            ' ' | '\t' | '\r' | '\n' | '.' | ',' | ';' | ':' | '\'' | '"' | '(' | ')' | '?' | '!'
        )
    };
    text.split(parts).filter(|word| !word.is_empty())
}

/// The English root of a word, in lower case.
pub fn stem(word: &str) -> String {
    rust_stemmers::Stemmer::create(rust_stemmers::Algorithm::English)
        .stem(&word.to_lowercase())
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_part_where_wekas_do() {
        let found = Vec::from_iter(words("\"Bake a-cake\" -pie www.example.com/a_b (it's)?"));
        assert_eq!(found, ["Bake", "a-cake", "-pie", "www", "example", "com/a_b", "it", "s"]);
    }
}
