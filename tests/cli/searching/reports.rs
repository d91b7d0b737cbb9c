//! A search's report, and the experiment `my-defense`.

use std::collections::BTreeSet;

use insta::assert_snapshot;

use super::{SEARCH, points_of, result, rivals};
use crate::lab::{Lab, Output, Run, python};

#[test]
fn the_report_names_the_settings_and_picks_the_best_within_each_budget() {
    let lab = Lab::new(&rivals());
    lab.write("search.toml", SEARCH);
    let options = "--set frontier.keep_also=true --sweep seed=1,2 --out out \
                   --set frontier.minimize=['validation_accuracy','data_overhead','time_overhead']";
    let printed = lab.command(&format!("run m.toml {options}")).env("COLUMNS", "200").output();
    assert_snapshot!(String::from_utf8(printed.unwrap().stdout).unwrap());
    assert_snapshot!(lab.read_rounded("out/figure-frontier.csv"));
    let page = lab.read("out/report.html");
    assert!(page.find("figure-frontier").unwrap() < page.find("figure-search").unwrap());
    assert!(lab.read("out/figure-frontier.svg").contains("\npaper\n"));

    // The settings of a single defense are named by their values.
    let run = lab.run("search.toml --set report.budgets=[{data_overhead=0.3},{data_overhead=0}]");
    let figure = lab.read("out/figure-frontier.svg");
    let kept = points_of(&run, "score");
    for point in &kept {
        let params = &run.node(&format!("defense/{point}"))["params"];
        let window = params["max_window_s"].as_f64().unwrap();
        assert!(figure.contains(&format!("\n{}/{window}\n", params["client_budget"])), "{point}");
    }
    let overhead = |point: &&String| result(&run, &format!("overhead/{point}"), "data_overhead");
    let within = kept.iter().filter(|point| overhead(point) <= 0.3);
    let dearest = within.max_by(|a, b| overhead(a).total_cmp(&overhead(b))).unwrap();
    let budgets = lab.read("out/table-budgets.csv");
    assert!(budgets.contains(&format!("\n30%,{dearest},")), "{budgets}");
    assert!(budgets.ends_with("\n0%,none fits,,,\n"), "{budgets}");
}

#[test]
fn my_defense_is_two_short_files_that_run_without_data() {
    let lab = Lab::new("");
    assert_snapshot!(lab.stdout("init my-defense"));
    let tiny = "pipelines/my-defense.toml --set points=1 --set sites=3 --set loaded.per_site=6 \
                --set loaded.objects=10 --set limits={data_overhead=1000} --sweep seed=1,2 \
                --sweep front=1 --sweep regulator=1 --sweep tamaraw=paper --sweep palette=1 \
                --set defense.palette.shrink_steps=10";
    let mut command = lab.command(&format!("run {tiny} --out out"));
    let output = Output::from(command.env("PIPE_PYTHON", python()).output().unwrap());
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    let figure = lab.read("out/figure-frontier.svg");
    for name in
        ["Undefended", "My defense", "FRONT", "RegulaTor", "Tamaraw", "Palette", "Synthetic data"]
    {
        assert!(figure.contains(&format!("\n{name}\n")), "{name}");
    }
    for file in ["out/table-headline.tex", "out/figure-frontier.tex"] {
        assert!(lab.read(file).contains("Attacks tried: Rocket, k-FP, Cell counts."), "{file}");
    }

    // The default budgets have each step on data twice: with little time, and with as much time.
    let table = lab.read("out/table-headline.csv");
    let budgets = table.lines().filter_map(|row| row.split_once("%,")?.0.split_once("% / "));
    let budgets = budgets.map(|(data, time)| [data, time].map(|text| text.parse().unwrap()));
    let budgets: Vec<[f64; 2]> = budgets.collect();
    let (step, step_count) = (budgets[0][0], budgets.len() / 2);
    let limits = (1..=step_count).map(|index| index as f64 * step);
    let tight = limits.clone().map(|limit| [limit, step / 5.0]);
    assert_eq!(budgets, Vec::from_iter(tight.chain(limits.map(|limit| [limit, limit]))));

    // One option adds the networks: for five defenses with two seeds, and for the undefended
    // traces.
    let mut command = lab.command(&format!("plan {tiny} --set attacks=all --json"));
    let plan =
        Run(serde_json::from_slice(&command.env("PIPE_PYTHON", python()).output().unwrap().stdout)
            .unwrap());
    assert_eq!(
        plan.with_status("will run").iter().filter(|name| name.starts_with("tam/")).count(),
        11
    );

    // Another gives the attacks more copies under each defense.
    let mut command = lab.command(&format!("run {tiny} defense --set copies=2 --json"));
    let output = command.env("PIPE_PYTHON", python()).output().unwrap();
    let run = Run(serde_json::from_slice(&output.stdout).unwrap());
    let nodes = run.0["nodes"].as_array().unwrap();
    let copied = nodes.iter().filter(|node| node["params"]["copies"] == 2);
    assert_eq!(
        copied.map(|node| node["kind"].as_str().unwrap()).collect::<BTreeSet<_>>(),
        BTreeSet::from([
            "defense.front",
            "defense.palette",
            "defense.python",
            "defense.regulator",
            "defense.tamaraw"
        ])
    );

    // A third hides the exact times from every attack.
    let mut command = lab.command(&format!("run {tiny} --set observed=coarse --json"));
    let output = command.env("PIPE_PYTHON", python()).output().unwrap();
    let run = Run(serde_json::from_slice(&output.stdout).unwrap());
    let nodes = run.0["nodes"].as_array().unwrap();
    let features =
        nodes.iter().filter(|node| node["kind"].as_str().unwrap().starts_with("features."));
    let inputs = features.flat_map(|node| node["inputs"].as_array().unwrap());
    let sources = inputs.map(|input| nodes[input.as_u64().unwrap() as usize]["kind"].as_str());
    assert_eq!(sources.collect::<BTreeSet<_>>(), BTreeSet::from([Some("traffic.coarsen")]));

    assert!(lab.mistakes("check pipelines/my-defense.toml --set data=nowhere").contains("nowhere"));
}
