//! Invented words, and the topics that share them out.

use itertools::Itertools;
use pipe_data::{Document, Rng, Web};
use rand::RngExt;

/// Every topic draws on the common words, and has as many of its own.
const COMMON: usize = 3000;
const TOPIC_WORDS: usize = 3000;
pub const TOPICS: usize = 200;

/// They follow the topics' words, so no other query has one.
const KEYWORDS: usize = 60;

const HEADLINES: usize = 300;
const DOCUMENTS: usize = 3 * TOPICS;

/// A rank below `count`, each about as likely as one over it.
pub fn zipf(count: usize, rng: &mut Rng) -> usize {
    (libm::pow(count as f64 + 1.0, rng.random()) as usize - 1).min(count - 1)
}

/// A different word for each number, of two syllables or more.
fn word(number: usize) -> String {
    const CONSONANTS: &[u8] = b"bdfghjklmnprstvz";
    const VOWELS: &[u8] = b"aeiou";
    const SYLLABLES: usize = CONSONANTS.len() * VOWELS.len();
    let digits = std::iter::successors(Some(number + SYLLABLES), |rest| {
        Some(rest / SYLLABLES).filter(|&n| n > 0)
    });
    let syllables = digits.scan(0, |sum, rest| {
        *sum = (*sum + 37 * rest) % SYLLABLES;
        Some([CONSONANTS[*sum % CONSONANTS.len()], VOWELS[*sum / CONSONANTS.len()]])
    });
    syllables.flatten().map(char::from).collect()
}

pub fn keyword(rng: &mut Rng) -> String {
    word(COMMON + TOPICS * TOPIC_WORDS + zipf(KEYWORDS, rng))
}

pub fn word_on(topic: usize, rng: &mut Rng) -> String {
    match rng.random_bool(0.45) {
        true => word(zipf(COMMON, rng)),
        false => word(COMMON + topic * TOPIC_WORDS + zipf(TOPIC_WORDS, rng)),
    }
}

/// Words on one topic, with some in capitals as names are.
fn prose(topic: usize, count: usize, capitals: f64, rng: &mut Rng) -> String {
    let word = |_| {
        let mut word = word_on(topic, rng);
        if rng.random_bool(capitals) {
            word[..1].make_ascii_uppercase();
        }
        word
    };
    (0..count).map(word).join(" ")
}

pub fn web(rng: &mut Rng) -> Web {
    let headlines = (0..HEADLINES).map(|_| prose(zipf(TOPICS, rng), 7, 0.35, rng)).collect();
    let documents = (0..DOCUMENTS).map(|number| Document {
        title: prose(number % TOPICS, 7, 0.35, rng),
        text: (0..12).map(|_| prose(number % TOPICS, 9, 0.1, rng)).join(". "),
    });
    let keywords =
        (0..KEYWORDS).map(|number| word(COMMON + TOPICS * TOPIC_WORDS + number)).collect();
    Web { headlines, documents: documents.collect(), keywords }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_numbers_have_one_word() {
        assert!((0..COMMON + TOPICS * TOPIC_WORDS + KEYWORDS).map(word).all_unique());
    }
}
