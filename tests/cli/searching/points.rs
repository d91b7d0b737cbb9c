//! How the points of a search are drawn.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

#[test]
fn points_fill_their_ranges_evenly_and_have_a_seed_of_their_own() {
    let lab = Lab::new(
        r#"
        [search.s]
        points = 16
        whole = { min = 1, max = 16 }
        wide = { min = 0.01, max = 100.0, log = true }
        word = ["a", "b"]
        also = [{ whole = 99, wide = 7, word = "c" }, { label = "paper", whole = 0, wide = 1, word = "d" }]

        [stages.echo]
        kind = "command"
        run = ["sh", "-c", 'echo "$0" > "$PIPE_OUT/x"', "${s.whole} ${s.wide} ${s.word}"]
        "#,
    );
    let drawn = |options: &str| {
        let run = lab.run(&format!("m.toml {options}"));
        assert_eq!(run.x("echo/also-1") + &run.x("echo/paper"), "99 7 c\n0 1 d\n");
        (1..=16).map(|point| run.x(&format!("echo/{point}"))).collect_vec()
    };
    let points = drawn("");
    let field = |index| points.iter().map(move |line| line.split_whitespace().nth(index).unwrap());
    assert!(field(0).map(|whole| whole.parse::<u32>().unwrap()).sorted().eq(1..=16));
    let decades = field(1).map(|wide| wide.parse::<f64>().unwrap().log10().floor() as i32);
    assert_eq!(
        decades.sorted().dedup_with_count().collect_vec(),
        [(4, -2), (4, -1), (4, 0), (4, 1)]
    );
    assert_eq!(field(2).filter(|&word| word == "a").count(), 8);
    assert_snapshot!(points.concat());

    assert_eq!(drawn("--set seed=2"), points);
    assert_ne!(drawn("--set search.s.seed=2"), points);
    assert_eq!(lab.run("m.toml --sweep s=3,paper").with_status("cached"), ["echo/3", "echo/paper"]);
    assert_eq!(lab.run("m.toml --set s=3").x("echo"), points[2]);
}
