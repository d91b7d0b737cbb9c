//! What figures draw, and how they fit a paper.

use itertools::Itertools;

use super::experiment;
use crate::lab::Lab;

/// One attack against many settings of FRONT, over two seeds.
const SETTINGS: &str = r#"
[sweep]
seed = [1, 2]
budget = [10, 20, 40]

[stages]
traces = { kind = "traffic.load", path = "data" }
split = { kind = "split.holdout", data = "@traces", test = 0.3 }
defense = { kind = "defense.front", traces = "@traces", server_budget = "${budget}", client_budget = 5, max_window_s = 1 }
features = { kind = "features.counts", traces = "@defense" }
model = { kind = "learn.knn", features = "@features", split = "@split" }
score = { kind = "metrics.closed-world", predictions = "@model" }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defense" }

[stages.report]
kind = "report"
results = ["@score", "@overhead"]
pick_figures = false

[[stages.report.plots]]
name = "mine"
x = "data_overhead"
y = "accuracy"
"#;

fn settings(plot_keys: &str) -> Lab {
    let lab = Lab::new(&format!("{SETTINGS}{plot_keys}"));
    lab.write_crawl(3, 10, 0);
    lab
}

/// Returns the first four fields of each point of a figure: its series, its label, x and y.
fn points(lab: &Lab, figure: &str) -> Vec<Vec<String>> {
    let fields = |row: &str| row.split(',').take(4).map(String::from).collect();
    lab.read(&format!("out/figure-{figure}.csv")).lines().skip(1).map(fields).collect()
}

#[test]
fn a_line_against_an_overhead_joins_the_settings_at_their_means_over_seeds() {
    let lab = settings("style = 'lines'\npoint_labels = true");
    lab.run("m.toml");
    let points = points(&lab, "mine");
    assert!(points.iter().map(|point| &point[0]).all_equal(), "{points:?}");
    assert_eq!(points.len(), 3);
    for budget in [10, 20, 40] {
        let label = format!("budget {budget}");
        let point = points.iter().find(|point| point[1] == label).unwrap();
        let at_seed = |seed| lab.result(&format!("{seed},{budget},overhead,data_overhead"));
        assert!((point[2].parse::<f64>().unwrap() - at_seed(1).midpoint(at_seed(2))).abs() < 1e-12);
        assert!(lab.read("out/figure-mine.svg").contains(&label));
    }
}

#[test]
fn no_series_is_dropped() {
    let lab = settings("series = 'budget'");
    let series_in = |figure: &str| points(&lab, figure).into_iter().map(|point| point[0].clone());
    lab.run(&format!("m.toml --sweep seed=1 --sweep budget={}", (2..=18).join(",")));
    assert_eq!(series_in("mine").unique().count(), 17);
    assert!(lab.read("out/figure-mine.svg").contains("budget 17"));

    lab.run(&format!("m.toml --sweep seed=1 --sweep budget={}", (2..=31).join(",")));
    assert_eq!(series_in("mine").chain(series_in("mine-2")).unique().count(), 30);
}

#[test]
fn a_figure_takes_its_ranges_size_and_font_from_the_manifest() {
    let lab = settings("x_range = [0, 8]\ny_range = [0.98, 1]\nwidth_in = 5");
    lab.run("m.toml --set report.font=sans --set report.font_size_pt=8");
    let svg = lab.read("out/figure-mine.svg");
    assert!(svg.contains("800%") && svg.contains("98%") && svg.contains("DejaVu Sans"), "{svg}");
    let float = lab.read("out/figure-mine.tex");
    assert!(float.contains(r"\begin{figure*}") && float.contains("beyond the axes"), "{float}");

    // A PDF's unit is the point.
    let number_after = |text: &str, start: &str| {
        let rest = text.split_once(start).unwrap().1;
        rest.split([' ', '"']).next().unwrap().parse::<f64>().unwrap()
    };
    let width_pt = number_after(&lab.read("out/figure-mine.pdf"), "/MediaBox [0 0 ");
    assert!((width_pt - 5.0 * 72.0).abs() < 0.5, "{width_pt}");
    let size_pt = number_after(&svg, "font-size=\"") * width_pt / number_after(&svg, "width=\"");
    assert!((size_pt - 8.0).abs() < 0.01, "{size_pt}");
}

#[test]
fn a_wrong_range_or_font_is_refused() {
    let lab = settings("x_range = [2, 1]");
    assert!(lab.mistakes("run m.toml").contains("`x_range` must be a low end and a high end"));
    let lab = settings("");
    let run = lab.run_failing("m.toml --set report.font_file=data/0-0");
    assert_eq!(run.error(), "`font_file`: it is not a TrueType or OpenType font");
}

#[test]
fn the_page_opens_with_the_table_and_the_main_figures() {
    let lab = experiment("");
    lab.run("m.toml --only scale=large");
    let page = lab.read("out/report.html");
    let (opening, rest) = page.split_once("<nav>").unwrap();
    assert_eq!(opening.matches("<figcaption>").count(), 2);
    assert!(opening.contains("table-headline.tex") && opening.contains("figure-trade-off.pdf"));
    for link in rest.split("<a href=\"#").skip(1) {
        let section = link.split_once('"').unwrap().0;
        assert!(rest.contains(&format!("<h2 id=\"{section}\">")), "{section}");
    }
    let figure_count = lab.list("out").iter().filter(|name| name.ends_with(".pdf")).count();
    assert_eq!(page.matches("<figcaption>").count(), figure_count);
}
