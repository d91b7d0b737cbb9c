//! The headlines of an RSS or Atom file.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_files::Member;
use roxmltree::{Document, Node, ParsingOptions};

const MAX_MIB: u64 = 256;

/// Nothing if it is not XML.
pub fn headlines(file: &Member) -> Result<Option<Vec<String>>> {
    let bytes = file.read(MAX_MIB)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if !["<?xml", "<rss", "<feed", "<rdf"].iter().any(|tag| text.trim_start().starts_with(tag)) {
        return Ok(None);
    }
    // RSS 0.91 has a document type. The parser fetches nothing, and bounds entities.
    let options = ParsingOptions { allow_dtd: true, ..Default::default() };
    let feed = Document::parse_with_options(text.trim_start(), options)
        .with_context(|| file.to_string())?;
    let items =
        feed.descendants().filter(|node| ["item", "entry"].contains(&node.tag_name().name()));
    let titles =
        items.filter_map(|item| item.children().find(|node| node.tag_name().name() == "title"));
    let words = |title: Node| {
        let texts = title.descendants().filter(Node::is_text).filter_map(|node| node.text());
        texts.collect::<String>().split_whitespace().join(" ")
    };
    let headlines = titles.map(words).filter(|title| !title.is_empty()).collect_vec();
    ensure!(!headlines.is_empty(), "{file} has no item with a title");
    ensure!(!headlines.iter().any(|own| own.contains('\u{fffd}')), "{file} is not UTF-8");
    Ok(Some(headlines))
}
