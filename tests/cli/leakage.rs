//! The estimates of leakage in bits.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

/// Four sites of the synthetic crawl, with a forest on WeFDE's features.
const LEAKAGE: &str = r#"
[stages.defense]
traces = "@traces"
each.none = { kind = "defense.none" }
each.front = { kind = "defense.front", client_budget = 200, server_budget = 200 }

[stages]
traces = { kind = "traffic.synthetic", sites = 4, per_site = 30, unmonitored = 20, objects = 4 }
split = { kind = "split.holdout", data = "@traces", test = 0.4 }
features = { kind = "features.wefde", traces = "@defense" }
wefde = { kind = "metrics.wefde", features = "@features" }
forest = { kind = "learn.forest", features = "@features", split = "@split", trees = 20 }
bound = { kind = "metrics.bits-bound", predictions = "@forest" }
report = { kind = "report", results = ["@wefde", "@bound"] }
"#;

/// A lab whose `data/` has four sites of 24 visits, whose `counts` tell them apart only in pairs:
/// every visit to sites 0 and 1 has one length, and every visit to sites 2 and 3 another. So one
/// bit leaks, and no attack errs less than half the time.
fn lab_with_twin_sites(stages: &str) -> Lab {
    let lab = Lab::new(&format!(
        r#"
        [stages]
        traces = {{ kind = "traffic.load", path = "data" }}
        split = {{ kind = "split.holdout", data = "@traces", test = 0.5 }}
        counts = {{ kind = "features.counts", traces = "@traces" }}
        {stages}
        "#
    ));
    for (site, visit) in (0..4).cartesian_product(0..24) {
        // The traces differ in one time, so that they are not duplicates.
        let cells = format!("0\t1\n0.0000{site}{visit:02}\t1\n")
            + &"0.001\t-1\n".repeat(10 + 60 * (site / 2));
        lab.write(&format!("data/{site}-{visit}"), cells);
    }
    lab
}

#[test]
fn each_feature_stands_beside_shuffled_sites_in_tables_and_figures() {
    let lab = Lab::new(LEAKAGE);
    lab.run("m.toml");
    assert_snapshot!(lab.read_rounded("out/leakage_by_category.csv"));
    assert_eq!(lab.read("out/leakage.csv").lines().count(), 1 + 2 * 3043);
    for defense in ["none", "front"] {
        let points = lab.read(&format!("out/figure-leakage-by-feature-{defense}.csv"));
        let series = points.lines().skip(1).map(|row| row.split(',').next().unwrap());
        let expected = [(3043, "True sites"), (3043, "Shuffled sites"), (14, "Entropy")];
        assert_eq!(series.dedup_with_count().collect_vec(), expected);
    }
    assert_eq!(lab.read("out/figure-leakage.csv").lines().count(), 1 + 2 * 3);
    assert!(lab.read("out/table-headline.csv").contains("\"Best feature, shuffled\""));
}

#[test]
fn copies_and_threads_change_no_estimate_of_a_feature() {
    let lab = Lab::new(LEAKAGE);
    let one_node = "m.toml wefde --only defense=front";
    let outputs = lab.outputs_on_threads(one_node, 1);
    assert_eq!(outputs, lab.outputs_on_threads(one_node, 3));
    let with_copies = lab.run(&format!("{one_node} --set defense.front.copies=2"));
    assert_eq!(Some(&with_copies.node("wefde/front")["output"]), outputs.last());
}

#[test]
fn a_feature_and_any_model_find_the_one_bit_that_twin_sites_leak() {
    let lab = lab_with_twin_sites(
        r#"
        wefde = { kind = "metrics.wefde", features = "@counts" }
        bound = { kind = "metrics.bits-bound", predictions = "@model" }
        [stages.model]
        features = "@counts"
        split = "@split"
        each.forest = { kind = "learn.forest", trees = 50 }
        each.knn = { kind = "learn.knn" }
        each.svm = { kind = "learn.svm" }
        "#,
    );
    lab.run("m.toml");
    assert_eq!(lab.result(",wefde,best_feature_bits"), 1.0);
    assert!(lab.result(",wefde,best_feature_shuffled") < 0.5);
    for model in ["forest", "knn", "svm"] {
        let bits = lab.result(&format!("{model},bound,lower_bound_bits"));
        assert!((0.9..=1.0).contains(&bits), "{model} proves {bits} bits");
    }
}

#[test]
fn a_model_that_has_learnt_nothing_proves_no_leakage() {
    let lab = Lab::new(LEAKAGE);
    lab.edit("m.toml", "learn.forest", "learn.zero-r");
    lab.edit("m.toml", ", trees = 20", "");
    lab.run("m.toml bound --only defense=none");
    assert!(lab.result("none,bound,plain_bound_bits").abs() < 1e-9);
    assert!(lab.result("none,bound,recalibrated_bound_bits").abs() < 1e-9);
    // Its ties are drawn, so its accuracy may be a little above chance.
    assert!(lab.result("none,bound,lower_bound_bits") < 0.1);
    // The unmonitored pages are no fifth site.
    assert_eq!(lab.result("none,bound,site_bits"), 2.0);
}

#[test]
fn only_a_network_has_a_hidden_layer() {
    let lab = Lab::new(LEAKAGE);
    lab.edit("m.toml", "metrics.bits-bound", "metrics.deep-se");
    let message = lab.mistakes("check m.toml").split_whitespace().join(" ");
    assert!(message.contains("needs a network's last hidden layer, but `forest"), "{message}");

    let applied = r#"applied = { kind = "predict", model = "@forest", features = "@features" }"#;
    lab.edit(
        "m.toml",
        r#"predictions = "@forest" }"#,
        &format!("predictions = \"@applied\" }}\n{applied}"),
    );
    let run = lab.run_failing("m.toml bound --only defense=none");
    assert!(run.error().contains("`model` is a learn.forest"), "{}", run.error());
}

#[cfg(feature = "torch")]
mod networks {
    use super::*;

    #[test]
    fn deep_se_finds_the_one_bit_of_twin_sites_although_their_traces_tie() {
        let lab = lab_with_twin_sites(
            r#"
            network = { kind = "net.mlp", features = "@counts", split = "@split", epochs = 2 }
            deep-se = { kind = "metrics.deep-se", predictions = "@network" }
            "#,
        );
        for references in ["others", "half"] {
            lab.run(&format!("m.toml --set deep-se.references={references}"));
            // So few references make the estimate a little too high.
            let bits = lab.result("deep-se,deep_se_bits");
            assert!((1.0..1.1).contains(&bits), "{bits}");
            let error = lab.result("deep-se,neighbour_error");
            assert!((0.499..0.53).contains(&error), "{error}");
        }
        let run = lab.run_failing("m.toml --set deep-se.neighbours=12");
        assert!(run.error().contains("has 11 references of that site"), "{}", run.error());
    }

    #[test]
    fn predict_gives_a_networks_hidden_layer_without_training_it_again() {
        let lab = Lab::new(
            r#"
            [stages.network]
            kind = "net.df"
            features = "@features"
            split = "@split"
            width = 2
            epochs = 1

            [stages]
            traces = { kind = "traffic.synthetic", sites = 3, per_site = 20, objects = 4 }
            split = { kind = "split.holdout", data = "@traces", test = 0.4 }
            features = { kind = "features.sequence", traces = "@traces", length = 300 }
            "#,
        );
        lab.run("m.toml");
        let trained = lab.read("m.toml");
        let applied = r#"
            applied = { kind = "predict", model = "@network", features = "@features" }
            deep-se = { kind = "metrics.deep-se", predictions = "@applied" }"#;
        lab.write("m.toml", trained.clone() + applied);
        let through_predict = lab.run("m.toml");
        assert_eq!(through_predict.ran(), ["applied", "deep-se"]);

        lab.write(
            "m.toml",
            trained + r#"deep-se = { kind = "metrics.deep-se", predictions = "@network" }"#,
        );
        let direct = lab.run("m.toml");
        assert_eq!(direct.node("deep-se")["output"], through_predict.node("deep-se")["output"]);

        // The stored values are those from which the last layer computes the probabilities.
        let check = "
import sys, numpy as np, pyarrow.ipc, safetensors.numpy
table = pyarrow.ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all()
model = safetensors.numpy.load_file(sys.argv[1] + '/model-0.safetensors')
hidden, stored = (np.array(table[name].to_pylist()) for name in ['embedding', 'probabilities'])
scores = np.exp(hidden @ model['logits.weight'].T + model['logits.bias'])
print(np.allclose(scores / scores.sum(axis=1, keepdims=True), stored, atol=1e-4))";
        assert_eq!(lab.python(check, &direct.folder("network")), "True\n");
    }

    #[test]
    fn the_shipped_experiment_runs_without_data() {
        let lab = Lab::with_pipelines();
        lab.run(
            "pipelines/leakage.toml --set sites=3 --set loaded.per_site=30 \
             --set loaded.objects=4 --set forest.trees=10 --set rf.width=2 --set rf.epochs=1 \
             --set mlp.epochs=1 --only defense=none,tamaraw",
        );
        assert!(lab.read("out/table-categories.csv").contains("transposition"));
        // Each of the two defenses has a point for each of four estimates.
        let points = lab.read("out/figure-leakage.csv");
        assert_eq!(points.lines().count(), 1 + 2 * 4, "{points}");
        let bounds = points.lines().filter(|row| row.starts_with("Leaks at least,"));
        assert_eq!(bounds.count(), 2, "only the stronger attack's bound is drawn: {points}");
    }
}
