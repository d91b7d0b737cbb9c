//! The delay of real cells, beside NumPy's.

use crate::lab::{Lab, python};

/// A defense that holds each outgoing cell until the next tick of 400 ms.
const TICKS: &str = "import os, numpy as np, pyarrow as pa, pyarrow.feather as feather
rows = []
for row in feather.read_table(os.environ['PIPE_IN_TRACES'] + '/traces.arrow').to_pylist():
    times, signs, tick = np.array(row['time_ns']), np.array(row['direction']), 400_000_000
    times = np.where(signs > 0, (times // tick + 1) * tick, times)
    order = np.argsort(times, kind='stable')
    cells = {'time_ns': times[order], 'direction': signs[order], 'dummy': row['dummy']}
    rows.append({'id': row['id']} | cells)
feather.write_feather(pa.Table.from_pylist(rows), os.environ['PIPE_OUT'] + '/traces.arrow')";

/// Prints the mean, the 95th percentile and the maximum of the delays of the first copy, in ms.
const ORACLE: &str = "import collections, sys, numpy as np, pyarrow as pa
def streams(folder):
    found = collections.defaultdict(list)
    for row in pa.ipc.open_file(folder + '/traces.arrow').read_all().to_pylist():
        for time, sign, dummy in zip(row['time_ns'], row['direction'], row['dummy']):
            if not dummy and not row.get('copy'):
                found[row.get('sources', [row['id']])[0], sign].append(time + row['delay_ns'])
    return found
before, after = streams(open('original').read()), streams(sys.argv[1])
delays = np.concatenate([np.sort(after[key]) - before[key] for key in before]).clip(0) / 1e6
print(delays.mean(), np.quantile(delays, 0.95, method='inverted_cdf'), delays.max())";

#[test]
fn delays_are_those_that_numpy_finds() {
    let lab = Lab::new(&format!(
        "[stages]
        traces = {{ kind = 'traffic.synthetic', sites = 2, per_site = 4, objects = 4 }}
        split = {{ kind = 'split.holdout', data = '@traces', test = 0.25, validation = 0 }}
        overhead = {{ kind = 'metrics.overhead', original = '@traces', defended = '@defense' }}
        [stages.defense]
        traces = '@traces'
        each.front = {{ kind = 'defense.front' }}
        each.tamaraw = {{ kind = 'defense.tamaraw', copies = 2 }}
        each.palette = {{ kind = 'defense.palette', split = '@split', shrink_steps = 10 }}
        each.sliver = {{ kind = 'defense.traffic-sliver', copies = 2 }}
        [stages.defense.each.ticks]
        kind = 'command'
        run = ['{}', 'ticks.py']
        inputs.traces = '@traces'
        output = 'traces'",
        python()
    ));
    lab.write("ticks.py", TICKS);
    let run = lab.run("m.toml");
    lab.write("original", run.folder("traces").display().to_string());
    for defense in ["tamaraw", "palette", "sliver", "ticks"] {
        let printed = lab.python(ORACLE, &run.folder(&format!("defense/{defense}")));
        for (name, theirs) in ["mean", "p95", "max"].into_iter().zip(printed.split_whitespace()) {
            let ratio = lab.result(&format!("{defense},overhead,delay_{name}_ms"))
                / theirs.parse::<f64>().unwrap();
            let tolerance = if name == "p95" { 1e-3 } else { 1e-9 };
            assert!((-1e-9..tolerance).contains(&(ratio - 1.0)), "{defense}, {name}: {ratio}");
        }
    }
    assert_eq!(lab.result("front,overhead,delay_max_ms"), 0.0);
    assert_eq!(lab.result("ticks,overhead,delay_max_ms"), 400.0);
    assert_eq!(lab.result("ticks,overhead,delay_mean_in_ms"), 0.0);
    assert!(lab.result("ticks,overhead,delay_mean_out_ms") > 100.0);
}
