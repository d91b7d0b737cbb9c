//! `obfuscate.python`.

use insta::assert_snapshot;

use super::with_package;
use crate::lab::Lab;

const MANIFEST: &str = r#"
[stages]
log = { kind = "queries.synthetic", users = 60 }
users = { kind = "queries.select", queries = "@log", users = 20, active_around = 2006-05-01 }
obfuscator = { kind = "obfuscate.python", queries = "@users", start = 2006-05-01, function = "mine.py:obfuscate" }
"#;

fn write_obfuscator(lab: &Lab, body: &str) {
    let imports = "import numpy as np\nfrom pipe_privacy import Decoys, Fakes\n";
    lab.write("mine.py", format!("{imports}def obfuscate(queries, rng):\n    {body}\n"));
}

#[test]
fn the_examples_add_timed_decoys_and_joined_ones() {
    let lab = Lab::with_pipelines();
    lab.run("pipelines/examples/own-obfuscator.toml --only attack=simattack");
    for obfuscator in ["nearby", "joined"] {
        assert_eq!(lab.result(&format!("{obfuscator},,1,overhead,query_overhead")), 1.0);
        assert_eq!(lab.result(&format!("{obfuscator},,5,overhead,query_overhead")), 5.0);
        let result = |metric| lab.result(&format!("{obfuscator},simattack,5,score,{metric}"));
        let (naive, found) = (result("p_naive"), result("p_class"));
        assert!((naive - 1.0 / 6.0).abs() < 1e-5 && found > 1.5 * naive, "{naive}, {found}");
    }
}

#[test]
fn the_attacker_learns_decoys_only_from_queries_before_the_start() {
    let lab = Lab::new(MANIFEST);
    write_obfuscator(&lab, "return Decoys(queries.times, [str(time) for time in queries.times])");
    assert_eq!(lab.outputs_on_threads("m.toml", 1), lab.outputs_on_threads("m.toml", 3));
    lab.run("m.toml");
    let printed = with_package(
        &lab,
        "decoys = run.load('obfuscator').query('origin > 0')\n\
         is_early = decoys.text < '2006-05-01'\n\
         print(is_early.sum() > 100, (~is_early).sum() > 100, \
         is_early.equals(decoys.user == 'attacker'))",
    );
    assert_eq!(printed, "True True True\n");
}

#[test]
fn what_an_obfuscator_returns_is_checked_and_no_error_quotes_a_query() {
    let lab = Lab::new(MANIFEST);
    let mut errors = Vec::new();
    for body in [
        "return list(queries.texts)",
        "return Decoys([1.5], ['a'])",
        "return Decoys([queries.start - 1], ['a'])",
        "return Decoys([], [])",
        "return Fakes([['a']])",
        "return Fakes(queries.texts)",
        "return Fakes([['a'] * rng.integers(1, 3) for _ in queries.texts])",
        "return {}[queries.texts[0]]",
    ] {
        write_obfuscator(&lab, body);
        let run = lab.run_failing("m.toml");
        errors.push(format!("{body}\n    {}", run.error().lines().last().unwrap()));
    }
    assert_snapshot!(errors.join("\n"));

    let stderr = lab.pipe("run m.toml").stderr;
    let (_, command) = stderr.split_once("foreground: pipe ").unwrap();
    assert!(command.contains("--sample"), "{command}");
    assert!(lab.pipe(command.lines().next().unwrap()).stderr.contains("KeyError: '"));
}
