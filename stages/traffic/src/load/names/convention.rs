//! What the paths of the public sets say.

use std::collections::HashSet;

use itertools::Itertools;
use pipe_data::Part;

use super::{Format, Label, Name, Word};

const EXTENSIONS: [&str; 10] =
    ["cell", "csv", "tsv", "txt", "dat", "log", "trace", "pcap", "pcapng", "cap"];

/// Whether a folder, file or site of this name is the background.
pub fn is_unmonitored(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_', ' '], "");
    ["unmon", "nonmon"].iter().any(|word| name.starts_with(word))
        || ["unmon", "unmonitored", "nonmonitored"].iter().any(|word| name.ends_with(word))
}

/// A file's path, taken apart.
struct Parts<'a> {
    /// Less any that names a part of a split.
    folders: Vec<&'a str>,
    stem: &'a str,
    part: Option<Part>,
}

impl<'a> Parts<'a> {
    fn of(path: &'a str) -> Self {
        let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
        let stem = match file.rsplit_once('.') {
            Some((stem, extension)) if EXTENSIONS.contains(&&*extension.to_lowercase()) => stem,
            _ => file,
        };
        let folders = folders.split('/').filter(|folder| !folder.is_empty());
        let part = folders.clone().filter_map(Part::named).next_back();
        Self {
            folders: folders.filter(|folder| Part::named(folder).is_none()).collect(),
            stem,
            part,
        }
    }
}

/// What stands before a name's last number, and that number.
fn numbered(stem: &str) -> Option<(&str, u64)> {
    let (rest, number) = stem.rsplit_once(['-', '_'])?;
    Some((rest, number.parse().ok()?))
}

/// Nothing for a path that cannot be told.
pub fn labels(paths: &[&str], format: Format, all_unmonitored: bool) -> Vec<Option<Label>> {
    let all = paths.iter().map(|path| Parts::of(path)).collect_vec();
    let is_background = |own: &Parts| {
        all_unmonitored || own.folders.iter().chain([&own.stem]).any(|name| is_unmonitored(name))
    };
    let repeats =
        all.iter().filter(|own| is_background(own)).map(|own| (own.part, own.stem)).duplicates();
    let repeats: HashSet<_> = repeats.collect();
    // Beside `3-17`, a bare number is an unmonitored page.
    let flat: HashSet<_> =
        all.iter().filter(|own| numbered(own.stem).is_some()).map(|own| &own.folders).collect();
    let labels = all.iter().map(|own| {
        let (name, page) = if is_background(own) {
            let is_repeat = repeats.contains(&(own.part, own.stem));
            let lead = own
                .folders
                .iter()
                .filter(|_| is_repeat)
                .map(|folder| format!("{folder}/"))
                .join("");
            // `7-0` and `7-1` are two visits to one page.
            let page = numbered(own.stem)
                .map(|(page, _)| page)
                .filter(|page| page.starts_with(|c: char| c.is_ascii_digit()));
            (
                Name::Unmonitored(Word::from(&*(lead.clone() + own.stem))),
                page.map(|page| (lead + page).into()),
            )
        } else {
            let name = name(own, format, flat.contains(&own.folders))?;
            let page = if let Name::Visit(_, Some(page), _) = &name {
                Some(page.to_string().into())
            } else {
                None
            };
            (name, page)
        };
        Some(Label { name, part: own.part, page })
    });
    labels.collect()
}

fn name(Parts { folders, stem, .. }: &Parts, format: Format, is_flat: bool) -> Option<Name> {
    let folder = folders.last().copied();
    let Some((before, visit)) = numbered(stem) else {
        return match (Word::from(*stem), folder) {
            _ if stem.is_empty() => Some(Name::Unmonitored(Word::Number(0))),
            (Word::Number(visit), Some(site)) if format != Format::Wang && !is_flat => {
                Some(Name::Visit(site.into(), None, visit))
            }
            (page @ Word::Number(_), _) => Some(Name::Unmonitored(page)),
            (site, _) => (format == Format::Circpad).then_some(Name::Visit(site, None, 0)),
        };
    };
    // Elsewhere `3-1-7` may as well be a second copy. As site `3-1` it would be a class of its own.
    let subpage = before.rsplit_once('-').filter(|&(site, page)| {
        Some(site) == folder
            || format == Format::Maybenot && [site, page].iter().all(|n| n.parse::<u64>().is_ok())
    });
    let (site, page) = match (subpage, Word::from(before)) {
        (Some((site, page)), _) => (site.into(), Some(page.into())),
        (_, Word::Number(both)) if format == Format::Circpad => {
            (Word::Number(both / 10), Some(Word::Number(both % 10)))
        }
        (_, Word::Text(site)) if !site.contains(char::is_alphabetic) => return None,
        (_, site) => (site, None),
    };
    // k-FP numbers its onion services from 0 again.
    let is_onion = folder.is_some_and(|folder| folder.eq_ignore_ascii_case("HS_Monitored"));
    Some(Name::Visit(if is_onion { Word::from(&*format!("hs{site}")) } else { site }, page, visit))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each as its name, its class and its subpage.
    fn read(paths: &str, format: Format) -> String {
        let labels = labels(&paths.split(' ').collect_vec(), format, false).into_iter();
        let show = |own: Label| {
            format!(
                "{}:{}:{}",
                own.name,
                own.name.class().unwrap_or_default(),
                own.page.unwrap_or_default()
            )
        };
        labels.map(|label| label.map_or("?".to_owned(), show)).join(" ")
    }

    #[test]
    fn spellings_of_a_name_are_one_trace() {
        assert_eq!(
            read("3-17 3_17 003-017 a/3-17.cell 3-17.TXT", Format::Wang),
            ["3-17:3:"; 5].join(" ")
        );
        assert_eq!(
            read("my-bank.example-2.csv a/42.cell", Format::Wang),
            "my-bank.example-2:my-bank.example: 42::"
        );
    }

    #[test]
    fn doubtful_names_are_not_guessed() {
        assert_eq!(read("3-1-7 3-17.bak -17 labels.csv", Format::Wang), "? ? ? ?");
    }

    #[test]
    fn each_sets_folders_are_understood() {
        let kfp = "Alexa_Monitored/0_1 HS_Monitored/0_1.txt Unmonitored/a.com_1 unmonitored-7";
        assert_eq!(read(kfp, Format::Wang), "0-1:0: hs0-1:hs0: a.com_1:: unmonitored-7::");
        assert_eq!(
            read("rend/2.log 7/0007-0003-0001.log", Format::Maybenot),
            "rend-2:rend: 7-3-1:7:3"
        );
        assert_eq!(
            read("monitored/57-3.trace unmonitored/57-3.trace", Format::Circpad),
            "5-7-3:5:7 57-3::57"
        );
    }
}
