//! Tables and figures.

use std::process::Command;

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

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

const HOSTILE: [&str; 4] = ["<script>", "=1+1", "a|b", "50%_x"];

fn experiment(more: &str) -> Lab {
    let lab = Lab::new(&format!("{EXPERIMENT}{more}"));
    lab.write_crawl(4, 20, 20);
    lab
}

/// With each hostile text as a title, a label and a site.
fn hostile() -> Lab {
    let lab = experiment(
        &CUSTOM.replace("top = 2", "").replace("Beside a paper", r"[x] \\input{y} ~^&#$"),
    );
    lab.write("m.toml", format!("title = '{}'\n{}", HOSTILE.join(" "), lab.read("m.toml")));
    lab.edit("m.toml", "each.zero-r", "each.'</svg><script>a|b'");
    lab.edit("m.toml", "each.none", "each.'=50%_x'");
    for ((site, name), visit) in HOSTILE.iter().enumerate().cartesian_product(0..20) {
        let [old, new] = [site.to_string(), format!("{name}x")]
            .map(|own| lab.path(&format!("data/{own}-{visit}")));
        std::fs::rename(old, new).unwrap();
    }
    lab.run("m.toml");
    lab
}

#[test]
fn it_picks_the_figures_that_fit() {
    let lab = experiment("");
    lab.run("m.toml --only scale=large");
    let page = lab.read("out/report.html");
    let captions = page
        .split("<figcaption>")
        .skip(1)
        .filter_map(|own| Some(own.split_once("<span")?.0.trim()));
    let stems = lab
        .list("out")
        .into_iter()
        .filter(|name| name.starts_with("figure") || name.starts_with("table"));
    let stems = stems.chunk_by(|name| name.split('.').next().unwrap().to_owned());
    let files =
        stems.into_iter().map(|(stem, names)| format!("{stem} {}", names.count())).join("\n");
    assert_snapshot!(format!("{}\n\n{files}", captions.format("\n")));
}

#[test]
fn many_sites_are_ranked_even_if_their_names_are_numbers() {
    let lab = Lab::new(EXPERIMENT);
    lab.write_crawl(30, 10, 0);
    lab.run("m.toml --only scale=small --only defense=none");
    assert!(lab.read("out/figure-sites.svg").contains("site, by rank"));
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
    let (estimate, _) = row.unwrap().rsplit_once(',').unwrap();
    assert!(lab.read("out/figure-curve.csv").contains(&format!("forest,,10,{estimate}\n")));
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
    let lab = hostile();
    let program = "import csv, glob, xml.dom.minidom as xml\n\
        pictures = [xml.parse(name) for name in glob.glob('out/*.svg')]\n\
        assert not any(own.getElementsByTagName('script') for own in pictures)\n\
        nodes = [t for own in pictures for t in own.getElementsByTagName('text')]\n\
        texts = {t.firstChild.data.strip() for t in nodes if t.firstChild}\n\
        assert {'<script>x', '=1+1x', 'a|bx', '50%_xx'} <= texts, texts\n\
        cells = [cell for name in glob.glob('out/*.csv') for row in csv.reader(open(name)) for cell in row]\n\
        print(\"'=1+1x\" in cells, [cell for cell in cells if cell.startswith('=')])";
    assert_eq!(lab.python(program, "".as_ref()), "True []\n");
    assert!(!lab.read("out/report.html").contains("<script"));
    let files = ["table-recall-tested.md", "table-recall-tested.tex"];
    assert_snapshot!(files.map(|name| lab.read(&format!("out/{name}"))).join("\n"));
}

#[test]
#[ignore = "needs pdflatex and pdftotext; `make test-ignored` runs it"]
fn tables_and_figures_compile_in_a_two_column_article() {
    let lab = hostile();
    let parts = lab.list("out").into_iter().filter_map(|name| match name.rsplit_once('.')?.1 {
        "tex" => Some(format!("\\input{{out/{name}}}")),
        "pdf" => Some(format!("\\noindent\\includegraphics[width=\\columnwidth]{{out/{name}}}")),
        _ => None,
    });
    let head = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}";
    lab.write("paper.tex", format!("{head}\n{}\n\\end{{document}}", parts.format("\n\n")));
    let script = "pdflatex -halt-on-error -interaction=batchmode paper.tex && pdftotext paper.pdf";
    let status =
        Command::new("sh").args(["-c", script]).current_dir(lab.path("")).output().unwrap().status;
    let log = lab.read("paper.log");
    assert!(status.success() && !log.contains("Overfull \\hbox"), "{log}");
    assert!(
        ["<script>", "=1+1", "a|b", "50%", "Multi-TPR"]
            .iter()
            .all(|text| lab.read("paper.txt").contains(text))
    );
}

/// Loads `out/report.html` in Chromium, and returns what went wrong at a laptop's and a phone's width.
pub fn faults_in_a_browser(lab: &Lab) -> String {
    lab.python(include_str!("reporting/browse.py"), &lab.path("out/report.html"))
}

#[test]
#[ignore = "needs chromium; `make test-ignored` runs it"]
fn the_page_loads_in_a_browser_with_no_error_and_no_request() {
    let lab = hostile();
    assert_eq!(faults_in_a_browser(&lab), "");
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
    let row =
        |day: usize| format!("1\tzebra w{day}\t2006-03-1{day}\n2\tyak w{day}\t2006-03-1{day}\n");
    lab.write("log", (0..9).map(row).join(""));
    assert!(lab.run_failing("m.toml").error().contains("`show_words = true`"));
    lab.run("m.toml --set words.show_words=true --set log.pseudonyms=false");
    let heaviest = |user| {
        lab.read(&format!("out/figure-words-user-{user}.csv"))
            .lines()
            .nth(1)
            .unwrap()
            .split(',')
            .nth(2)
            .map(String::from)
    };
    assert_eq!([1, 2].map(heaviest), ["zebra", "yak"].map(|word| Some(word.into())));
}
