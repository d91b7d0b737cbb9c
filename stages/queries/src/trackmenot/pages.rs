//! Stand-in result pages: a corpus ranked by BM25, and what TrackMeNot would take from each page.

use std::sync::OnceLock;

use itertools::Itertools;
use pipe_data::{Document, Name};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Version;
use super::list::{admissible, is_furniture};

const K1: f64 = 1.2;
const B: f64 = 0.75;
const RESULTS: usize = 10;

/// A snippet's words, and how many of them may come before the query's first.
const SNIPPET: usize = 30;
const LEAD: usize = 10;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Extraction {
    /// The first four successive words of four letters or more.
    Phrase,
    /// The second word.
    Word,
}

struct Posting {
    document: usize,
    score: f64,
    /// The word of the text at which the term first occurs, if it is not only in the title.
    first: Option<usize>,
}

struct Page<'a> {
    title: Option<Name>,
    words: Vec<&'a str>,
    /// The candidate of the snippet that starts at each word.
    snippets: Vec<OnceLock<Option<Name>>>,
}

pub struct Engine<'a> {
    postings: FxHashMap<String, Vec<Posting>>,
    pages: Vec<Page<'a>>,
    extraction: Extraction,
    version: Version,
}

fn terms(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|term| !term.is_empty())
        .map(str::to_lowercase)
}

impl<'a> Engine<'a> {
    pub fn new(documents: &'a [Document], extraction: Extraction, version: Version) -> Self {
        let mut engine =
            Self { postings: FxHashMap::default(), pages: Vec::new(), extraction, version };
        let mut lengths = Vec::new();
        for (document, Document { title, text }) in documents.iter().enumerate() {
            let words = text.split_whitespace().collect_vec();
            let placed = words
                .iter()
                .enumerate()
                .flat_map(|(at, word)| terms(word).map(move |term| (term, Some(at))));
            let mut length = 0.0;
            for (term, first) in placed.chain(terms(title).map(|term| (term, None))) {
                let postings = engine.postings.entry(term).or_default();
                match postings.last_mut().filter(|last| last.document == document) {
                    Some(last) => last.score += 1.0,
                    None => postings.push(Posting { document, score: 1.0, first }),
                }
                length += 1.0;
            }
            lengths.push(length);
            let title = engine.candidate(&title.split_whitespace().collect_vec());
            engine.pages.push(Page {
                title,
                snippets: vec![OnceLock::new(); words.len() + 1],
                words,
            });
        }
        let (count, total) = (lengths.len() as f64, lengths.iter().sum::<f64>());
        for postings in engine.postings.values_mut() {
            let idf = libm::log(
                1.0 + (count - postings.len() as f64 + 0.5) / (postings.len() as f64 + 0.5),
            );
            for Posting { document, score, .. } in postings {
                *score *= idf * (K1 + 1.0)
                    / (*score + K1 * (1.0 - B + B * lengths[*document] * count / total));
            }
        }
        engine
    }

    /// The best documents, each with the first word of its text that the query has.
    fn search(&self, query: &str) -> Vec<(usize, usize)> {
        let (negated, wanted): (Vec<_>, Vec<_>) =
            query.split(' ').partition(|word| word.starts_with('-'));
        let postings = |words: Vec<&str>| {
            let terms = words.into_iter().flat_map(terms).unique().collect_vec();
            terms.into_iter().filter_map(|term| self.postings.get(&term)).flatten()
        };
        let mut found = FxHashMap::<_, (f64, Option<usize>)>::default();
        for posting in postings(wanted) {
            let (score, first) = found.entry(posting.document).or_default();
            (*score, *first) =
                (*score + posting.score, first.iter().copied().chain(posting.first).min());
        }
        for posting in postings(negated) {
            found.remove(&posting.document);
        }
        let best = found
            .into_iter()
            .k_smallest_by(RESULTS, |a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(&b.0)));
        best.map(|(document, (_, first))| (document, first.unwrap_or(0))).collect()
    }

    /// What the query's result page offers to the list, unless nothing matches.
    pub fn candidates(&self, query: &str) -> Option<Vec<&Name>> {
        let results = Some(self.search(query)).filter(|results| !results.is_empty())?;
        let offered = results.into_iter().flat_map(|(document, first)| {
            let (Page { title, words, snippets }, start) =
                (&self.pages[document], first.saturating_sub(LEAD));
            [
                title,
                snippets[start].get_or_init(|| {
                    self.candidate(&words[start..words.len().min(start + SNIPPET)])
                }),
            ]
        });
        Some(offered.flatten().collect())
    }

    fn candidate(&self, fragment: &[&str]) -> Option<Name> {
        let is_plain =
            |word: &&str| word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
        let text = match self.extraction {
            // A space must follow the fourth.
            Extraction::Phrase => {
                fragment.windows(5).find(|run| run[..4].iter().all(is_plain))?[..4].join(" ")
            }
            Extraction::Word => (*fragment.get(1)?).to_owned(),
        };
        admissible(&text, self.version).filter(|text| !is_furniture(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_ranked_and_give_their_first_plain_phrases() {
        let documents = [
            (
                "Rivers rise over stone bridge",
                "a b c d e f g h i j k l Rain. then cold wind blew hard today",
            ),
            ("Rain again", "rain, rain and heavy snow fell over hills"),
            ("Sun", "warm days ahead"),
        ];
        let documents =
            documents.map(|(title, text)| Document { title: title.into(), text: text.into() });
        let engine = Engine::new(&documents, Extraction::Phrase, Version::Classic);
        assert_eq!(engine.search("RAIN"), [(1, 0), (0, 12)]);
        assert_eq!(engine.search("\"rain\" -snow"), [(0, 12)]);
        let offered = ["heavy snow fell over", "Rivers rise over stone", "then cold wind blew"];
        assert_eq!(engine.candidates("rain").unwrap(), offered.map(Name::from).each_ref());
        assert!(engine.candidates("hail").is_none());
    }
}
