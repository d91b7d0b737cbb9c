//! What a search removes from the cache, and how it comes back.

use itertools::Itertools;

use super::{LARGE, SEARCH, large_outputs, points_of};
use crate::lab::{Lab, NOTHING};

#[test]
fn large_outputs_do_not_pile_up_and_come_back_when_they_are_needed() {
    // This counts the defended crawls that exist at the time.
    let count = r#"
        [stages.count]
        kind = "command"
        run = ["sh", "-c", 'find .pipe/v1/blobs -type f -size +10000000c | wc -l >> counts']
        inputs.traces = "@defense"
        files = ["m.toml"]
        record_reads = false
    "#;
    let lab = Lab::new(&format!("{SEARCH}{count}"));
    lab.run(&format!("m.toml report count {LARGE} --set search.setting.points=8 -j 1"));
    let counts = lab.read("counts");
    assert!(
        counts.lines().all(|count| (1..=3).contains(&count.trim().parse().unwrap())),
        "{counts}"
    );
    assert_eq!(large_outputs(&lab), 0);

    let run = lab.run(&format!("m.toml {LARGE}"));
    assert_eq!(lab.run(&format!("m.toml {LARGE}")).ran(), NOTHING);
    assert!(run.node("defense/1")["path"].is_null());

    // Other features for the frontier need its defended traces again, and only those.
    let later = "[stages.later]\nkind = 'features.cumul'\ntraces = '@defense'\nat = '@frontier'\n";
    lab.write("m.toml", format!("{SEARCH}{later}"));
    let later = lab.run(&format!("m.toml later {LARGE}"));
    let kept = points_of(&run, "score");
    assert!(kept.len() < 4);
    let expected = ["defense", "later"].into_iter().cartesian_product(&kept);
    assert_eq!(
        later.ran(),
        expected.map(|(stage, point)| format!("{stage}/{point}")).collect_vec()
    );
    assert_eq!(large_outputs(&lab), 0);

    // An output that is asked for stays.
    lab.run(&format!("m.toml defense {LARGE} --only setting=1"));
    lab.run(&format!("m.toml {LARGE} --force features"));
    assert_eq!(large_outputs(&lab), 1);
}

#[test]
fn an_output_that_comes_back_differently_rekeys_all_that_was_made_from_it() {
    let lab = Lab::new(
        r#"
        [search.s]
        points = 2
        size = { min = 11000000, max = 12000000 }

        [stages.noise]
        kind = "command"
        run = ["sh", "-c", 'head -c "$0" /dev/urandom > "$PIPE_OUT/x"', "${s.size}"]

        [stages.sum]
        kind = "command"
        run = ["sh", "-c", 'cksum < "$PIPE_IN_X/x" > "$PIPE_OUT/x"']
        inputs.x = "@noise"
        each.first.params.n = 1
        each.second.params.n = 2
        "#,
    );
    lab.run("m.toml --only sum=first");
    assert_eq!(large_outputs(&lab), 0);
    let run = lab.run("m.toml");
    for point in [1, 2] {
        assert_eq!(run.x(&format!("sum/first/{point}")), run.x(&format!("sum/second/{point}")));
    }
    assert_eq!(lab.run("m.toml").ran(), NOTHING);
}
