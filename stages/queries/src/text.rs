//! The words of queries.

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
