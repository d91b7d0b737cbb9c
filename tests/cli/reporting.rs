//! The tables and figures of a report.

mod figures;
mod tables;

use std::process::Command;

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

/// Two attacks against two defenses at two sizes, with the defenses' overheads.
const EXPERIMENT: &str = r#"
[sweep.scale]
small = { per_site = 10 }
large = { per_site = 20 }

[stages]
traces = { kind = "traffic.load", path = "data" }
split = { kind = "split.holdout", data = "@traces", per_site = "${scale.per_site}", test = 0.3 }
features = { kind = "features.kfp", traces = "@defense" }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defense" }
score = { kind = "metrics.open-world", predictions = "@attack" }

[stages.defense]
traces = "@traces"
each.none = { kind = "defense.none" }
each.tamaraw = { kind = "defense.tamaraw" }

[stages.attack]
features = "@features"
split = "@split"
each.forest = { kind = "learn.forest", trees = 10 }
each.zero-r = { kind = "learn.zero-r" }

[stages.report]
kind = "report"
results = ["@score", "@overhead"]
"#;

/// Two tables and a plot, to be appended to [`EXPERIMENT`].
const CUSTOM: &str = r#"
[[stages.report.tables]]
name = "joined"
title = "Beside a paper"
rows = "defense"
columns = ["attack", "multi_tpr", "data_overhead"]
only.scale = "large"
counts = true
published = { defense = "none", attack = "forest", multi_tpr = 0.9 }

[[stages.report.tables]]
rows = "site"
columns = ["recall", "tested"]
only = { scale = "large", defense = "tamaraw", attack = "forest" }
sort = "recall"
top = 2
total = true
counts = true

[[stages.report.plots]]
name = "curve"
x = "scale.per_site"
y = "multi_tpr"
only.defense = "tamaraw"
"#;

/// Texts that HTML, a spreadsheet, Markdown and LaTeX would each take for markup.
const MARKUP_TEXTS: [&str; 4] = ["<script>", "=1+1", "a|b", "50%_x"];

const VISITS: usize = 20;

/// Makes a lab that has [`EXPERIMENT`] with `additions`, and a crawl for it.
fn experiment(additions: &str) -> Lab {
    let lab = Lab::new(&format!("{EXPERIMENT}{additions}"));
    lab.write_crawl(MARKUP_TEXTS.len(), VISITS, 20);
    lab
}

/// Runs the experiment with markup in its titles, its labels and the names of its sites.
fn run_with_markup() -> Lab {
    let custom = CUSTOM.replace("top = 2", "").replace("Beside a paper", r"[x] \\input{y} ~^&#$");
    let lab = experiment(&custom);
    lab.write("m.toml", format!("title = '{}'\n{}", MARKUP_TEXTS.join(" "), lab.read("m.toml")));
    lab.edit("m.toml", "each.zero-r", "each.'</svg><script>a|b'");
    lab.edit("m.toml", "each.none", "each.'=50%_x'");
    for (site, text) in MARKUP_TEXTS.iter().enumerate() {
        for visit in 0..VISITS {
            let numbered = lab.path(&format!("data/{site}-{visit}"));
            std::fs::rename(numbered, lab.path(&format!("data/{text}x-{visit}"))).unwrap();
        }
    }
    lab.run("m.toml");
    lab
}

#[test]
fn it_picks_the_figures_that_fit() {
    let lab = experiment("");
    lab.run("m.toml --only scale=large");
    let page = lab.read("out/report.html");
    // A caption ends where the links to the figure's files begin.
    let captions = (page.split("<figcaption>").skip(1))
        .map(|rest| rest.split_once("<span").unwrap().0.trim())
        .join("\n");

    let files = lab.list("out");
    let stems = (files.iter())
        .filter(|name| name.starts_with("figure") || name.starts_with("table"))
        .map(|name| name.split_once('.').unwrap().0);
    let file_counts =
        stems.dedup_with_count().map(|(count, stem)| format!("{stem} {count}")).join("\n");
    assert_snapshot!(format!("{captions}\n\n{file_counts}"));
}

#[test]
fn many_sites_are_ranked_even_if_their_names_are_numbers() {
    let lab = Lab::new(EXPERIMENT);
    lab.write_crawl(30, 10, 0);
    lab.run("m.toml --only scale=small --only defense=none");
    assert!(lab.read("out/figure-sites.svg").contains("Site, by rank"));
}

#[test]
fn tables_join_sort_and_total_and_a_plot_has_its_data() {
    let lab = experiment(CUSTOM);
    lab.run("m.toml");
    let files =
        ["table-joined.md", "table-joined.tex", "table-recall-tested.csv", "figure-curve.csv"];
    assert_snapshot!(files.map(|name| lab.read(&format!("out/{name}"))).join("\n"));
    let point = format!("forest,,20,{:?},", lab.result("tamaraw,forest,large,score,multi_tpr"));
    assert!(lab.read("out/figure-curve.csv").contains(&point));
}

#[test]
fn over_seeds_a_point_is_the_mean_with_its_interval() {
    let lab = experiment(CUSTOM);
    lab.run("m.toml --sweep seed=1,2,3");
    let seeds = lab.read("out/seeds.csv");
    let row =
        seeds.lines().find_map(|row| row.strip_prefix("tamaraw,forest,small,score,multi_tpr,"));
    let mean_and_interval = row.unwrap().split(',').take(3).join(",");
    let point = format!("forest,,10,{mean_and_interval}\n");
    assert!(lab.read("out/figure-curve.csv").contains(&point));
}

#[test]
fn an_edit_to_a_plot_reruns_only_the_report_and_a_wrong_name_is_told() {
    let lab = experiment(CUSTOM);
    lab.run("m.toml");
    lab.edit("m.toml", "y = \"multi_tpr\"", "y = 'multi_trp'");
    lab.edit("m.toml", "sort = \"recall\"", "sort = 'precision'");
    let run = lab.run("m.toml");
    assert_eq!(run.ran(), ["report"]);
    assert_snapshot!(run.node("report")["warnings"]);
    assert!(!lab.path("out/figure-curve.pdf").exists());
}

#[test]
fn users_text_stays_text_in_every_format() {
    let lab = run_with_markup();
    let program = r#"
import csv, glob, xml.dom.minidom

texts = set()
for name in glob.glob('out/*.svg'):
    figure = xml.dom.minidom.parse(name)
    assert not figure.getElementsByTagName('script')
    elements = figure.getElementsByTagName('text')
    texts |= {element.firstChild.data.strip() for element in elements if element.firstChild}
assert {'<script>x', '=1+1x', 'a|bx', '50%_xx'} <= texts, texts

cells = [cell for name in glob.glob('out/*.csv') for row in csv.reader(open(name)) for cell in row]
formulas = [cell for cell in cells if cell.startswith('=')]
print("'=1+1x" in cells, formulas)
"#;
    assert_eq!(lab.python(program, "".as_ref()), "True []\n");
    assert!(!lab.read("out/report.html").contains("<script"));
    let files = ["table-recall-tested.md", "table-recall-tested.tex"];
    assert_snapshot!(files.map(|name| lab.read(&format!("out/{name}"))).join("\n"));
}

#[test]
#[ignore = "needs pdflatex and pdftotext; `make test-ignored` runs it"]
fn tables_and_figures_compile_in_a_two_column_article() {
    assert_typesets(&run_with_markup(), &["<script>", "=1+1", "a|b", "50%", "Multi-TPR"]);
}

/// Puts every table and figure in `out/` into a two-column article. Nothing may reach into the
/// margin or off the page, and the PDF must have `texts`.
fn assert_typesets(lab: &Lab, texts: &[&str]) {
    let floats = lab.list("out").into_iter().filter(|name| name.ends_with(".tex"));
    let parts = floats.map(|name| format!("\\input{{out/{name}}}\\clearpage"));
    let preamble =
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}";
    lab.write("paper.tex", format!("{preamble}\n{}\n\\end{{document}}", parts.format("\n\n")));
    let script = "pdflatex -halt-on-error -interaction=batchmode paper.tex && pdftotext paper.pdf";
    let status =
        Command::new("sh").args(["-c", script]).current_dir(lab.path("")).output().unwrap().status;
    let log = lab.read("paper.log");
    let is_cut_off = log.contains("Overfull \\hbox") || log.contains("Float too large");
    assert!(status.success() && !is_cut_off, "{log}");
    let typeset = lab.read("paper.txt");
    for text in texts {
        assert!(typeset.contains(text), "the PDF lacks {text}");
    }
}

/// Loads `out/report.html` in Chromium at a laptop's and a phone's width, and returns a line for
/// each error, request for another file, and piece of text that is cut off.
pub fn faults_in_a_browser(lab: &Lab) -> String {
    lab.python(include_str!("reporting/browse.py"), &lab.path("out/report.html"))
}

#[test]
#[ignore = "needs chromium; `make test-ignored` runs it"]
fn the_page_loads_in_a_browser_with_no_error_and_no_request() {
    let lab = run_with_markup();
    assert_eq!(faults_in_a_browser(&lab), "");
    // The check must be able to fail: this adds a request, its error and an overflow at each width.
    lab.edit("out/report.html", "<h1>", "<img src='absent.png'><h1 style='width: 99rem'>");
    assert_eq!(faults_in_a_browser(&lab).lines().count(), 6);
}

#[test]
fn a_users_heaviest_words_appear_only_on_request() {
    let lab = Lab::new(
        "[stages]\nlog = { kind = 'queries.load', path = 'log' }
        split = { kind = 'split.time', data = '@log', test = 0.3 }
        words = { kind = 'features.words', queries = '@log' }
        model = { kind = 'learn.svm', features = '@words', split = '@split', \
                  kernel = 'linear', multiclass = 'ova', heaviest_words = 2 }
        score = { kind = 'metrics.attribution', predictions = '@model' }",
    );
    let rows_of_day =
        |day: usize| format!("1\tzebra w{day}\t2006-03-1{day}\n2\tyak w{day}\t2006-03-1{day}\n");
    lab.write("log", (0..9).map(rows_of_day).join(""));
    assert!(lab.run_failing("m.toml").error().contains("`show_words = true`"));
    lab.run("m.toml --set words.show_words=true --set log.pseudonyms=false");
    let heaviest_word = |user: u32| {
        let points = lab.read(&format!("out/figure-words-user-{user}.csv"));
        // The first row after the header is the highest bar, and its third field is its x.
        let first_row = points.lines().nth(1).unwrap();
        first_row.split(',').nth(2).unwrap().to_owned()
    };
    assert_eq!(heaviest_word(1), "zebra");
    assert_eq!(heaviest_word(2), "yak");
}

#[test]
fn a_published_value_does_not_displace_the_strongest_measured_attack() {
    let table = "[[stages.report.tables]]\nname = 'best'\nrows = ['defense', 'attack']\n\
                 columns = ['multi_tpr']\nhighest = 'attack'\nonly.defense = 'none'\n\
                 published = { scale = 'large', defense = 'none', attack = 'zero-r', \
                 multi_tpr = 9 }";
    let lab = experiment(table);
    lab.run("m.toml");
    let best = lab.read("out/table-best.csv");
    assert_eq!(best.matches("forest").count(), 2, "{best}");
}

#[test]
fn a_total_counts_a_value_once_that_several_rows_repeat() {
    let lab = Lab::new(
        r#"
        [stages]
        log = { kind = "queries.synthetic", users = 60 }
        users = { kind = "queries.select", queries = "@log", users = 4, active_around = 2006-05-01 }
        sent = { kind = "obfuscate.goopir", queries = "@users", start = 2006-05-01 }
        split = { kind = "split.decoys", data = "@sent" }
        words = { kind = "features.words", queries = "@sent" }
        score = { kind = "metrics.attribution", predictions = "@attack" }
        overhead = { kind = "metrics.decoy-overhead", queries = "@sent" }

        [stages.attack]
        features = "@words"
        split = "@split"
        each.simattack = { kind = "learn.simattack" }
        each.zero-r = { kind = "learn.zero-r" }

        [stages.report]
        kind = "report"
        results = ["@score", "@overhead"]
        tables = [{ name = "sum", rows = "attack", columns = ["mean_tpr", "decoys"], total = true }]
        "#,
    );
    lab.run("m.toml");
    let table = lab.read("out/table-sum.md");
    let last_cells = table.lines().filter_map(|row| row.strip_suffix('|')?.rsplit('|').next());
    let decoys = last_cells.filter_map(|cell| cell.trim().replace(',', "").parse::<f64>().ok());
    assert_eq!(decoys.collect_vec(), [lab.result(",overhead,decoys"); 3], "{table}");

    // GooPIR's three fakes for each query are a ratio, and not 300%.
    let headline = lab.read("out/table-headline.md");
    assert!(headline.contains("Decoys per query |") && headline.contains("| 3.0 |"), "{headline}");
}
