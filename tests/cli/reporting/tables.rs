//! How tables name, write and arrange their values.

use itertools::Itertools;

use super::{assert_typesets, experiment, faults_in_a_browser};
use crate::lab::Lab;

/// Returns the cells of the Markdown row that starts with `labels`.
fn row(table: &str, labels: &str) -> Vec<String> {
    let row = table.lines().find(|row| row.starts_with(&format!("| {labels} |")));
    let row = row.unwrap_or_else(|| panic!("there is no {labels} in\n{table}"));
    row.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect()
}

#[test]
fn tables_and_legends_have_display_names_and_files_keep_the_labels() {
    let names = "names = { forest = 'Random forest', defense = 'Protection', multi_tpr = 'Hits' }";
    let lab = experiment(names);
    lab.run("m.toml --only scale=large");
    let table = lab.read("out/table-headline.md");
    assert!(table.starts_with("| Protection | Scale | Random forest Hits |"), "{table}");
    assert!(table.contains("ZeroR FPR") && table.contains("| Undefended |"), "{table}");
    assert!(lab.read("out/figure-multi-tpr-defense.svg").contains("Random forest"));
    assert!(lab.path("out/figure-trace-tamaraw.svg").exists());
    assert!(lab.read("out/results.csv").contains("none,forest,large,score,multi_tpr,"));
}

#[test]
fn a_cell_has_the_standard_deviation_or_on_request_the_interval() {
    let lab = experiment("digits = 3\nbold = false");
    let options = "m.toml --only scale=small --sweep seed=1,2,3";
    lab.run(options);
    let rates =
        [1, 2, 3].map(|seed| lab.result(&format!("tamaraw,forest,{seed},small,score,multi_tpr")));
    let mean = rates.iter().sum::<f64>() / 3.0;
    let deviation = (rates.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / 2.0).sqrt();
    assert!(deviation > 0.0, "the seeds must differ");
    // This is the 97.5th percentile of Student's t with two degrees of freedom.
    let margin = 4.302_653 * deviation / 3f64.sqrt();

    let table = lab.read("out/table-headline.md");
    let cell = |spread: f64| format!("{:.3} ± {:.3}%†", 100.0 * mean, 100.0 * spread);
    assert_eq!(row(&table, "Tamaraw")[2], cell(deviation));
    assert!(table.contains("the mean ± standard deviation over 3 seeds"), "{table}");
    let csv = lab.read("out/table-headline.csv");
    // One heading has a comma within its quotes.
    let headings = csv.replace("Delay, p95", "Delay");
    let mut headings = headings.split(',');
    let low_column = headings.position(|heading| heading == "forest Multi-TPR low").unwrap();
    let low = csv.lines().nth(2).unwrap().split(',').nth(low_column).unwrap();
    assert!((low.parse::<f64>().unwrap() - (mean - margin)).abs() < 1e-5, "{csv}");

    lab.run(&format!("{options} --set report.spread=interval"));
    assert_eq!(row(&lab.read("out/table-headline.md"), "Tamaraw")[2], cell(margin));
}

#[test]
fn bold_marks_the_strongest_attack_and_its_equals_or_the_best_defense() {
    let lab = experiment("");
    lab.edit(
        "m.toml",
        "each.zero-r",
        "each.twin = { kind = 'learn.forest', trees = 9 }\neach.zero-r",
    );
    let bold_columns = |defense: &str| {
        let cells = row(&lab.read("out/table-headline.md"), defense);
        cells.iter().positions(|cell| cell.starts_with("**")).collect_vec()
    };
    // After two labels come Multi-TPR and FPR for each attack. Only ZeroR fails.
    lab.run("m.toml --only scale=large");
    assert_eq!(bold_columns("Undefended"), [2, 4]);
    assert!(lab.read("out/table-headline.tex").contains("highest Multi-TPR of any attack"));

    // ZeroR finds nothing under either defense, so both are its best.
    lab.run("m.toml --only scale=large --set report.best_of=defense");
    assert_eq!((bold_columns("Undefended"), bold_columns("Tamaraw")), (vec![6], vec![2, 4, 6]));
}

#[test]
fn each_setting_of_a_defense_has_its_own_strongest_attack() {
    let lab = experiment(
        "tables = { name = 'top', rows = 'defense', columns = 'multi_tpr', highest = 'attack' }",
    );
    let front = "each.front = { kind = 'defense.front', server_budget = '${dummies}' }\neach.none";
    lab.edit("m.toml", "each.none", front);
    lab.edit("m.toml", "[sweep.scale]", "[sweep]\ndummies = [2, 500]\n[sweep.scale]");
    lab.run("m.toml --only scale=large");

    let headline = lab.read("out/table-headline.md");
    let front_rows = headline.lines().filter(|row| row.starts_with("| FRONT |")).collect_vec();
    assert_eq!(front_rows.len(), 2, "{headline}");
    assert!(front_rows.iter().all(|row| row.contains("**")), "{headline}");

    let strongest = lab.read("out/table-top.md");
    assert_eq!(
        strongest.lines().filter(|row| row.contains("| forest |")).count(),
        4,
        "{strongest}"
    );
    assert!(strongest.contains("those of the attack with the highest Multi-TPR"), "{strongest}");
}

#[test]
fn the_results_of_a_predict_have_their_stages_name() {
    let lab = experiment(
        "names.later-score = 'A week later'
        [stages.later]\nkind = 'predict'\nmodel = '@attack[attack=forest,defense=none]'
        features = '@features[defense=none]'
        [stages.later-score]\nkind = 'metrics.open-world'\npredictions = '@later'",
    );
    lab.edit("m.toml", "\"@overhead\"]", "'@later-score']");
    lab.run("m.toml --only scale=small");
    let table = lab.read("out/table-headline.md");
    assert!(table.contains("A week later"), "{table}");
}

/// Twelve attacks on fourteen defenses over two seeds, whose table fits no page either way up.
fn run_a_large_grid() -> Lab {
    let lab = experiment("pick_figures = false\ntables = { rows = 'attack', columns = 'fpr' }");
    let attacks = (0..10).map(|number| format!("each.attack-{number}.kind = 'learn.zero-r'\n"));
    lab.edit("m.toml", "each.zero-r", &(attacks.collect::<String>() + "each.zero-r"));
    let defenses = (0..12).map(|number| format!("each.defense-{number}.kind = 'defense.none'\n"));
    lab.edit("m.toml", "each.none", &(defenses.collect::<String>() + "each.none"));
    lab.run("m.toml --only scale=small --sweep seed=1,2");
    lab
}

#[test]
fn a_table_is_cut_into_sections_and_floats_and_loses_no_cell() {
    let lab = run_a_large_grid();
    // Of the overheads, only Tamaraw's three vary with the seed.
    for (name, cell_count) in [("headline", 14 * 24 + 3), ("fpr", 14 * 12)] {
        let latex = lab.read(&format!("out/table-{name}.tex"));
        let body = latex.lines().filter(|line| !line.contains(r"\caption")).join("\n");
        assert_eq!(body.matches(r"$\pm$").count(), cell_count, "{latex}");
        assert!(!latex.contains("resizebox") && latex.contains("continued"), "{latex}");
    }
}

#[test]
#[ignore = "needs pdflatex, pdftotext and chromium; `make test-ignored` runs it"]
fn a_large_table_fits_the_pages_of_an_article_and_a_browser() {
    let lab = run_a_large_grid();
    assert_typesets(&lab, &["attack-9", "defense-11"]);
    assert_eq!(faults_in_a_browser(&lab), "");
}

#[test]
fn the_terminal_keeps_a_table_on_one_set_of_rows_if_it_is_wide_enough() {
    let lab = experiment("");
    let rows_with_tamaraw = |width: &str| {
        let output = lab.command("run m.toml --only scale=large").env("COLUMNS", width).output();
        let stdout = String::from_utf8(output.unwrap().stdout).unwrap();
        let table = stdout.split("\n\n").next().unwrap();
        assert!(
            table.lines().all(|line| line.chars().count() <= width.parse().unwrap()),
            "{table}"
        );
        table.lines().filter(|line| line.starts_with("Tamaraw")).count()
    };
    assert_eq!(rows_with_tamaraw("120"), 1);
    // Here the table is transposed, so Tamaraw heads a column.
    assert_eq!(rows_with_tamaraw("50"), 0);
}
