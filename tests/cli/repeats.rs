//! `repeats = "daily"`, with which a learner trains on a user's query once a day.

use crate::lab::Lab;

const ATTACK: &str = "
[stages]
log = { kind = 'queries.load', path = 'log.tsv', unit = 'rows' }
split = { kind = 'split.time', data = '@log', test_from = 2006-05-01 }
words = { kind = 'features.words', queries = '@log' }
score = { kind = 'metrics.attribution', predictions = '@model' }
applied = { kind = 'predict', model = '@model', features = '@words' }
again = { kind = 'metrics.attribution', predictions = '@applied' }

[stages.model]
kind = 'learn.svm'
features = '@words'
split = '@split'
kernel = 'linear'
multiclass = 'ova'
loss = 'squared-hinge'
";

/// User 1 sends `maps` five times on one day, and user 2 on three days. In May, user 2 sends it
/// twice on one day, and user 1 sends something else.
#[test]
fn a_query_belongs_to_the_user_who_sent_it_on_more_days() {
    let mut log = String::from("AnonID\tQuery\tQueryTime\n");
    for minute in 0..5 {
        log += &format!("1\tmaps\t2006-04-01 10:0{minute}:00\n");
    }
    log += "1\tnews\t2006-04-02 10:00:00\n1\tnews\t2006-05-02 10:00:00\n";
    for time in ["04-01 09", "04-01 23", "04-02 00", "04-03 09", "05-01 09", "05-01 10"] {
        log += &format!("2\tmaps\t2006-{time}:00:00\n");
    }
    let lab = Lab::new(ATTACK);
    lab.write("log.tsv", log);
    for (repeats, expected) in [("all", 0.5), ("daily", 1.0)] {
        let run = lab.run(&format!("m.toml --set model.repeats={repeats}"));
        assert_eq!(lab.result("score,mean_tpr"), expected, "{repeats}");
        // The repeats that were dropped are not tested, and those of the test period all are.
        let count = "import sys, pyarrow as pa
print(pa.ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all().num_rows)";
        for node in ["model", "applied"] {
            assert_eq!(lab.python(count, &run.folder(node)), "3\n");
        }
    }
}

#[test]
fn linfa_has_no_squared_hinge() {
    let lab = Lab::new(ATTACK);
    lab.write("log.tsv", "");
    assert!(lab.mistakes("check m.toml --set model.solver=linfa").contains("linfa's solver needs"));
}
