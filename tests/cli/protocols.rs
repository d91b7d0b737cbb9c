//! The stages that change what an attack observes, and the shipped protocols at toy size.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::defenses::copies::{read_problems, rows_in, sources_of};
use crate::lab::Lab;

const STAGES: &str = "
[stages]
traces = { kind = 'traffic.synthetic', sites = 4, per_site = 10, unmonitored = 30, objects = 2 }
split = { kind = 'split.holdout', data = '@traces', test = 0.3, validation = 0.2 }
front = { kind = 'defense.front', traces = '@traces', copies = 2 }
coarse = { kind = 'traffic.coarsen', traces = '@front', resolution_ms = 2.5 }
by-percent = { kind = 'traffic.cut', traces = '@front', percent = 30, copies = 3 }
by-seconds = { kind = 'traffic.cut', traces = '@front', seconds = 0.75 }
trained = { kind = 'traffic.part', traces = '@front', split = '@split', part = 'train' }
tested = { kind = 'traffic.part', traces = '@front', split = '@split', part = 'test' }
joined = { kind = 'traffic.join', train = '@trained', test = '@tested' }
given = { kind = 'split.given', data = '@joined' }
one-page = { kind = 'split.one-page', split = '@split' }
";

#[test]
fn cutting_and_coarsening_change_only_what_they_say() {
    let lab = Lab::new(STAGES);
    let run = lab.run("m.toml coarse by-percent by-seconds");
    let folders = ["front", "coarse", "by-percent", "by-seconds"].map(|node| run.folder(node));
    let program = format!(
        "import pyarrow as pa
read = lambda folder: pa.ipc.open_file(folder + '/traces.arrow').read_all().to_pylist()
front, coarse, by_percent, by_seconds = map(read, {folders:?})
CELLS = ['time_ns', 'direction', 'dummy']
first = lambda trace, n: trace | {{key: trace[key][:n] for key in CELLS}}
until = lambda trace, limit: first(trace, sum(time <= limit for time in trace['time_ns']))
assert coarse == [t | dict(time_ns=[ns // 2500000 * 2500000 for ns in t['time_ns']]) for t in front]
assert by_seconds == [until(trace, 750e6) for trace in front] != front
early = [until(trace, 0.3 * trace['time_ns'][-1] + 0.5) for trace in front]
assert by_percent[:len(front)] == early
shares = []
for longest, copy in zip(early * 2, by_percent[len(front):], strict=True):
    prefix = first(longest, len(copy['time_ns']))
    assert copy == prefix | dict(id=copy['id'], copy=copy['copy']) and copy['copy'] > 1
    shares.append(len(copy['time_ns']) / len(longest['time_ns']))
print(min(shares) < 0.2, max(shares) > 0.8)"
    );
    assert_eq!(lab.python(&program, &lab.path("")), "True True\n");
}

#[test]
fn the_parts_of_a_split_join_into_the_same_split() {
    let lab = Lab::new(STAGES);
    let run = lab.run("m.toml given");
    let [split, given] = ["split", "given"].map(|node| read_problems(&lab, &run, node).remove(0));
    for (part, copies) in [("train", 2), ("test", 1)] {
        assert_eq!(sources_of(rows_in(&given, part)), sources_of(rows_in(&split, part)));
        assert_eq!(rows_in(&given, part).len(), copies * rows_in(&split, part).len());
    }
}

#[test]
fn one_page_problems_set_each_site_against_as_many_pages_of_the_same_side() {
    let lab = Lab::new(STAGES);
    let run = lab.run("m.toml one-page");
    let split = &read_problems(&lab, &run, "split")[0];
    let problems = read_problems(&lab, &run, "one-page");
    assert_eq!(problems.len(), 4);
    for (site, problem) in ["0", "1", "2", "3"].into_iter().zip(&problems) {
        for part in ["train", "validation", "test"] {
            let (pages, visits): (Vec<_>, Vec<_>) =
                rows_in(problem, part).iter().cloned().partition(|row| row["class"].is_null());
            let mut all_visits = rows_in(split, part).to_vec();
            all_visits.retain(|row| row["class"] == site);
            assert_eq!(sources_of(&visits), sources_of(&all_visits));
            assert!(pages.iter().all(|page| rows_in(split, part).contains(page)));
            match part {
                "train" => assert_eq!(pages.len(), visits.len()),
                "test" => assert_eq!(pages.len(), 9),
                _ => assert!(pages.len() <= visits.len().max(1)),
            }
        }
    }
}

#[test]
fn more_shots_train_on_more_and_test_on_the_same_traces() {
    let lab = Lab::new(STAGES);
    let [few, more] = [1, 3].map(|shots| {
        let options = "--set traces.unmonitored=0 --set split.validation=0";
        let run = lab.run(&format!("m.toml split {options} --set split.shots={shots}"));
        let problem = read_problems(&lab, &run, "split").remove(0);
        let sites = rows_in(&problem, "train").iter().counts_by(|row| row["class"].to_string());
        assert_eq!(sites.into_values().collect_vec(), [shots; 4]);
        problem
    });
    assert_eq!((&few["test"], rows_in(&few, "test").len()), (&more["test"], 12));
    assert!(rows_in(&few, "train").iter().all(|row| rows_in(&more, "train").contains(row)));
}

#[test]
fn protocols_that_the_data_cannot_supply_are_refused() {
    let fewer = "fewer = { kind = 'traffic.select', traces = '@traces', skip_sites = 4 }";
    let lab = Lab::new(&format!("{STAGES}{fewer}"));
    let failures = [
        "joined --set joined.train=@front",
        "tested --set split.validation=0 --set tested.part=validation",
        "one-page --set traces.unmonitored=0",
        "one-page --set one-page.unmonitored_train=99",
        "split --set split.shots=8",
        "fewer",
        "fewer --set fewer.skip_sites=3 --set fewer.sites=2",
    ];
    let error = |options| lab.run_failing(&format!("m.toml {options}")).error().to_owned();
    assert_snapshot!(failures.map(error).join("\n"));
    let mistake = lab.mistakes("check m.toml --set by-seconds.percent=5");
    assert!(mistake.contains("give either `percent` or `seconds`"), "{mistake}");
}

#[test]
fn macro_averages_are_means_over_the_sites() {
    let lab = Lab::new(&format!(
        "{STAGES}
        counts = {{ kind = 'features.counts', traces = '@by-seconds' }}
        model = {{ kind = 'learn.knn', features = '@counts', split = '@split' }}
        score = {{ kind = 'metrics.closed-world', predictions = '@model', macro_averages = true }}"
    ));
    let run = lab.run("m.toml score --set traces.unmonitored=0 --set traces.sites=9");
    let program = "import sys, numpy as np, pyarrow as pa
rows = pa.ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all().to_pylist()
matrix = np.zeros((9, 9))
for row in rows:
    matrix[int(row['class']), row['ranking'][0]] += 1
right = matrix.diagonal()
precision, recall = np.nan_to_num(right / matrix.sum(0)), right / matrix.sum(1)
f1 = np.nan_to_num(2 * precision * recall / (precision + recall))
print(*(f'{rates.mean():.9f}' for rates in (precision, recall, f1)))";
    let measured = ["precision", "recall", "f1"]
        .map(|name| format!("{:.9}", lab.result(&format!("score,macro_{name}"))));
    assert!(measured.iter().all_unique(), "{measured:?}");
    assert_eq!(measured.join(" "), lab.python(program, &run.folder("model")).trim());
}

#[cfg(feature = "torch")]
mod pipelines {
    use std::collections::BTreeSet;

    use super::*;
    use crate::defenses::copies::read_rows;
    use crate::lab::Run;

    /// Runs a protocol without a defense, on short traces and with tiny networks.
    fn run_at_toy_size(lab: &Lab, protocol: &str, options: &str) -> Run {
        let run = lab.run(&format!(
            "pipelines/protocols/{protocol}-synthetic.toml --only defense=none \
             --set loaded.objects=3 --set features.length=200 --set model.trees=10 \
             --set model.width=2 --set model.epochs=1 {options}"
        ));
        let page = lab.read("out/report.html");
        assert!(page.contains("<figure><svg") && !page.contains("is left out: "), "{protocol}");
        run
    }

    /// Three files list the attacks, and one that lacked an attack would silently leave it out.
    #[test]
    fn every_protocol_scores_every_attack() {
        let lab = Lab::with_pipelines();
        let attacks = |protocol: &str, stage: &str| -> BTreeSet<String> {
            let manifest = format!("pipelines/protocols/{protocol}-synthetic.toml");
            let shown = lab.stdout(&format!("show {manifest} {stage}"));
            let node = regex::Regex::new(&format!(r"(?m)^{stage}\[\S*attack=([\w-]+)")).unwrap();
            node.captures_iter(&shown).map(|found| found[1].to_owned()).collect()
        };
        let all = attacks("one-page", "score");
        assert_eq!(all.len(), 11);
        assert_eq!(attacks("early-stage", "score"), all);
        assert_eq!(attacks("few-shot", "score"), all);
        for stage in ["same-crawl", "later-crawl", "with-new-visits"] {
            assert_eq!(attacks("drift", stage), all);
        }
        let one_label_only = all.difference(&attacks("multi-tab", "score")).join(" ");
        assert_eq!(one_label_only, "counts cumul k-fp");
    }

    #[test]
    fn one_model_does_better_the_more_of_a_load_it_sees() {
        let lab = Lab::with_pipelines();
        let options = "--only attack=k-fp --set sites=6 --sweep percent=5,100 --sweep seconds=99";
        let run = run_at_toy_size(&lab, "early-stage", options);
        assert_eq!(run.nodes().filter(|(name, _)| name.starts_with("model/")).count(), 1);
        let f1 = |cut: &str| lab.result(&format!("none,k-fp,{cut},score,macro_f1"));
        assert!(f1("by-percent,5,") + 0.3 < f1("by-percent,100,"));
        assert_eq!(f1("by-percent,100,"), f1("by-seconds,,99"));
    }

    #[test]
    fn a_network_learns_its_few_shots_after_other_sites() {
        let lab = Lab::with_pipelines();
        let options = "--only attack=rocket,df --set loaded.sites=5 --set sites=3 \
                       --set loaded.per_site=10 --sweep shots=2 --set adapted.width=2 \
                       --set adapted.epochs=1";
        let run = run_at_toy_size(&lab, "few-shot", options);
        let sites = |node: &str| -> BTreeSet<String> {
            let problem = &read_problems(&lab, &run, node)[0];
            rows_in(problem, "train").iter().map(|row| row["class"].to_string()).collect()
        };
        let (others, targets) = (sites("model/none/df"), sites("adapted/none/df/2"));
        assert!(others.len() == 2 && targets.len() == 3 && others.is_disjoint(&targets));
        assert_eq!(sites("adapted/none/rocket/2"), targets);
        assert_eq!(run.node("adapted/none/df/2")["stats"]["new_last_layer"], true);
        assert!(lab.result("none,rocket,2,score,accuracy") > 0.6);
    }

    #[test]
    fn drift_costs_accuracy_and_new_visits_win_it_back() {
        let lab = Lab::with_pipelines();
        let options = "--only attack=k-fp,var-cnn --sweep shots=10 --set loaded.per_site=20 \
                       --set loaded.later.drift=1 --set sequence.length=200 \
                       --set network.width=1 --set network.epochs=1 \
                       --set adapted-network.width=1 --set adapted-network.epochs=1";
        let run = run_at_toy_size(&lab, "drift", options);
        let accuracy = |rest: &str| lab.result(&format!("none,k-fp,{rest},accuracy"));
        let stale = accuracy(",later-crawl");
        assert!(stale + 0.2 < accuracy(",same-crawl"));
        assert!(stale + 0.2 < accuracy("10,with-new-visits"));
        assert_eq!(run.node("adapted-network/none/time/10")["stats"]["new_last_layer"], false);

        let tested = ["applied/none/var-cnn", "adapted/none/var-cnn/10", "adapted/none/k-fp/10"]
            .map(|node| read_rows(&lab, &run, node, "predictions", &["id"]))
            .map(|rows| BTreeSet::from_iter(rows.iter().map(|row| row["id"].to_string())));
        assert!(tested[0].len() == 100 && tested.iter().all_equal());
    }

    #[test]
    fn one_page_is_found_far_more_often_than_others_are_taken_for_it() {
        let lab = Lab::with_pipelines();
        let options = "--only attack=rocket,k-fp,df --set sites=2 --set loaded.per_site=15 \
                       --set loaded.unmonitored=40";
        run_at_toy_size(&lab, "one-page", options);
        for attack in ["rocket", "k-fp"] {
            let rate = |name: &str| lab.result(&format!("{attack},none,score,{name}"));
            assert!(rate("multi_tpr") > rate("fpr") + 0.4, "{attack}");
        }
    }

    #[test]
    fn two_tabs_are_named_above_chance_and_a_networks_training_is_drawn() {
        let lab = Lab::with_pipelines();
        let options = "--only attack=rocket,df --set sites=6 --set loaded.per_site=15 \
                       --set per_trace=1 --sweep tabs=2 --set sides.validation=0.15 \
                       --set model.df.epochs=2";
        run_at_toy_size(&lab, "multi-tab", options);
        assert!(lab.result("none,rocket,2,score,map_at_k") > 0.6);
        assert!(lab.path("out/figure-training-map.svg").exists());
    }
}
