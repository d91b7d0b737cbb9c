//! What TrackMeNot admits to its list, and the list that it starts with.

use itertools::Itertools;
use pipe_data::{Name, Provenance, Rng};
use rand::RngExt;

use super::Version;

/// Our own, in the shape of the extension's: 26, 62, 8 and 5 entries of one to four words.
pub const SEEDS: &str = include_str!("seeds.txt");

const SLOTS: usize = 100;

const CLASSIC_BLOCKED: &str = "anal bomb bombs fuck gun guns incest kill murder naked nude porn porno \
    pornography rape sex sexy terror terrorist xxx";
const MODERN_BLOCKED: &str = "bomb porn pornographie";

/// What marks text as a result page's own furniture, even inside a word.
const FURNITURE_IN_ANY_CASE: &str = "advanced|advertis|aggregator|answers|aol|ask|bing|books|\
    business solutions|cache|calendar|comment|customize|download|feed|google|groups|html|jobs|links|\
    login|mail|options|permalink|preferences|print|privacy|result|rss|search|settings|shopping|\
    sign in|similar|sites|sponsored|submit|tell us|terms|windows live|yahoo| click|click | view ";
const FURNITURE: &str = "Blogs|cashback|Developers|Documents|Finance|Health|Images|Legal|Local|\
    MapQuest|Maps|More|Movies|Music|News|Personals|Photos|Products|QnABeta|Reader|Scholar|See all|\
    See your mess|trackback|Trademarks|Travel|Video|Webmasters|xRank|Yellow Pages|<more>|&#169;";

#[derive(Clone)]
pub struct Entry {
    pub text: Name,
    pub provenance: Provenance,
}

pub fn is_furniture(text: &str) -> bool {
    let lower = text.to_lowercase();
    FURNITURE_IN_ANY_CASE.split('|').any(|mark| lower.contains(mark))
        || FURNITURE.split('|').any(|mark| text.contains(mark))
        || lower.match_indices("help").any(|(at, _)| lower[at + 4..].starts_with(|c| c != 's'))
}

/// `text` as it would enter any list, unless it is refused whatever the list holds.
pub fn admissible(text: &str, version: Version) -> Option<Name> {
    let kept = |c: &char| match version {
        Version::Classic => *c != '\n',
        Version::Modern => {
            c.is_ascii_alphanumeric() || "_.+ ".contains(*c) || ('À'..='ÿ').contains(c)
        }
    };
    let text: Name = text.chars().filter(kept).collect();
    let blocked = if version == Version::Classic { CLASSIC_BLOCKED } else { MODERN_BLOCKED };
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let refused = words.any(|word| blocked.split(' ').any(|own| own.eq_ignore_ascii_case(word)))
        || text.chars().count() < 3
        || text.contains("--")
        || text.contains("\"\"")
        || text.starts_with('-') && !text.contains(' ');
    (!refused).then_some(text)
}

/// As the classic version compares.
pub fn holds(list: &[Entry], text: &str) -> bool {
    list.iter().any(|entry| entry.text.eq_ignore_ascii_case(text))
}

/// The phrases of one headline, one at a time, since each may change the list that the next meets.
pub struct Headline<'a> {
    tokens: std::iter::Peekable<std::vec::IntoIter<&'a str>>,
    version: Version,
}

impl<'a> Headline<'a> {
    pub fn new(text: &'a str, version: Version) -> Self {
        let tokens =
            text.split(|c| " @#<>\"/,;'’{}:?%|^~`=".contains(c)).filter(|token| !token.is_empty());
        Self { tokens: tokens.collect_vec().into_iter().peekable(), version }
    }

    /// A first word, and the words with capitals that follow it.
    pub fn next_phrase(&mut self, list: &[Entry]) -> Option<String> {
        const BRACKETS: [char; 4] = ['[', ']', '(', ')'];
        let classic = self.version == Version::Classic;
        let first = self.tokens.by_ref().find_map(|token| {
            let word = token.split(BRACKETS).next()?.replace('&', "");
            let word = if classic { word.to_lowercase() } else { word };
            (word.chars().count() >= 3 && !holds(list, &word)).then_some(word)
        });
        let mut words = vec![first?];
        while !classic || words.len() < 6 {
            let Some(token) = self.tokens.next_if(|token| !token.contains(BRACKETS)) else { break };
            let word = token.to_lowercase().replace('&', "");
            if token.contains(char::is_uppercase) && word.chars().count() >= 2 {
                words.push(word);
            }
        }
        Some(words.join(" "))
    }
}

/// The classic version's one list: seeds, overwritten and then extended by the feed's phrases.
pub fn classic(
    seeds: &[String],
    headlines: &[String],
    most_phrases: usize,
    rng: &mut Rng,
) -> Vec<Entry> {
    let (mut list, mut refused) = (Vec::new(), 0);
    let admit = |text: &str, list: &[Entry]| {
        admissible(text, Version::Classic).filter(|text| !holds(list, text))
    };
    for seed in seeds.iter().cycle().skip(rng.random_range(0..seeds.len())) {
        match admit(seed, &list).filter(|text| !is_furniture(text)) {
            Some(text) => list.push(Entry { text, provenance: Provenance::Seed }),
            None => refused += 1,
        }
        if list.len() == SLOTS || refused == SLOTS {
            break;
        }
    }
    let mut slot = 0;
    for mut headline in headlines.iter().map(|text| Headline::new(text, Version::Classic)) {
        while let Some(phrase) = headline.next_phrase(&list).filter(|_| slot < most_phrases) {
            match admit(&phrase, &list).map(|text| Entry { text, provenance: Provenance::Feed }) {
                Some(entry) if slot < SLOTS.min(list.len()) => list[slot] = entry,
                entry => list.extend(entry),
            }
            slot += 1;
        }
    }
    list
}

/// The modern version's pools: the seeds, and each headline's phrases glued into one entry.
pub fn modern(seeds: &[String], headlines: &[String], most_phrases: usize) -> Vec<Vec<Entry>> {
    let glued = headlines.iter().take(most_phrases).map(|text| {
        let mut headline = Headline::new(text, Version::Modern);
        std::iter::from_fn(|| headline.next_phrase(&[])).collect::<String>()
    });
    let feed = glued
        .filter_map(|text| admissible(&text, Version::Modern))
        .filter(|text| !is_furniture(text));
    vec![
        seeds
            .iter()
            .map(|text| Entry { text: text.into(), provenance: Provenance::Seed })
            .collect(),
        feed.unique().map(|text| Entry { text, provenance: Provenance::Feed }).collect(),
    ]
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn headlines_give_the_original_routines_phrases() {
        for (text, expected) in [
            ("Storm closes roads in North Dakota", "storm north dakota"),
            (
                "An Old Bridge Reopens After Ten Years Of Slow Repair Work",
                "old bridge reopens after ten years; slow repair work",
            ),
            ("Mayor's plan (draft) angers Leeds voters", "mayor; angers leeds"),
        ] {
            let mut headline = Headline::new(text, Version::Classic);
            assert_eq!(std::iter::from_fn(|| headline.next_phrase(&[])).join("; "), expected);
        }
    }

    #[test]
    fn the_filters_refuse_what_the_extensions_do() {
        let admitted = ["a Bomb!", "ab", "x--y", "-word", "-two words", "bombast"]
            .map(|text| admissible(text, Version::Classic).is_some());
        assert_eq!(admitted, [false, false, false, false, true, true]);
        assert_eq!(admissible("café-au \"lait\"", Version::Modern).unwrap(), "caféau lait");
        assert_eq!(
            ["basket", "helps", "helper", "news", "News"].map(is_furniture),
            [true, false, true, false, true]
        );
    }

    #[test]
    fn phrases_overwrite_the_seeds_and_then_extend_the_list() {
        let seeds = SEEDS.lines().map(String::from).collect_vec();
        let lengths = seeds.iter().counts_by(|seed| seed.split(' ').count());
        assert_eq!([1, 2, 3, 4].map(|words| lengths[&words]), [26, 62, 8, 5]);
        for (phrases, from_feed) in [(30, 30), (300, 150)] {
            let headlines = (0..150).map(|n| format!("word{n}")).collect_vec();
            let list = classic(&seeds, &headlines, phrases, &mut Rng::seed_from_u64(1));
            assert_eq!(
                list.iter().filter(|entry| entry.provenance == Provenance::Feed).count(),
                from_feed
            );
            assert!(list[0].text == "word0" && (90..=150).contains(&list.len()));
        }
    }
}
