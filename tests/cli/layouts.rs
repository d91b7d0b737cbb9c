//! The layouts of trace sets: reading, describing and exporting them.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

const CRAWL: &str = include_str!("layouts/crawl.py");

const ATTACK: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
defended = { kind = "defense.wtf-pad", traces = "@traces" }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defended" }
split = { kind = "split.holdout", data = "@traces", test = 0.4 }
features = { kind = "features.kfp", traces = "@defended" }
model = { kind = "learn.forest", features = "@features", split = "@split", trees = 10 }
score = { kind = "metrics.open-world", predictions = "@model" }
"#;

/// With the crawl in every layout, and a manifest that loads them all.
pub fn every_layout() -> Lab {
    let lab = Lab::new("");
    lab.python(CRAWL, "make".as_ref());
    lab
}

#[test]
fn every_layout_loads_to_the_same_traces() {
    let lab = every_layout();
    lab.run("m.toml");
    assert_snapshot!(lab.python(CRAWL, "check".as_ref()));
}

#[test]
fn respellings_leave_the_results_byte_for_byte_the_same() {
    type Spelling = (&'static str, fn(f64, &str) -> String);
    let spellings: [Spelling; 10] = [
        ("Dir\tTime\n", |time, sign| format!("{sign}\t{time}\n")),
        (",timestamp,packet note,direction,size\n", |time, sign| format!("7,{time},,{sign},543\n")),
        ("", |time, sign| format!("{time}\t{sign}\n")),
        ("\u{feff}Time,Direction\r\n", |time, sign| format!("{time},{sign}\r\n")),
        ("My crawl\n\nTIME;DIR\n", |time, sign| format!("{time};{sign}\n\n").replace('.', ",")),
        ("", |time, sign| format!("  {time:e}   {sign}.0\n")),
        ("", |time, sign| format!("{:.2} {:+}\n", 1.5e9 + time, sign.parse::<i8>().unwrap())),
        ("", |time, sign| format!("\"{time}\",\"{sign}\"\n,\n")),
        ("# a comment\r", |time, sign| format!("{time:.6}\t{sign}\r")),
        ("", |time, sign| format!("{time}\t{sign}\t\n")),
    ];
    let results = spellings.map(|(head, line)| {
        let lab = Lab::new(ATTACK);
        lab.write_crawl(3, 5, 5);
        for name in lab.list("data").iter().map(|name| format!("data/{name}")) {
            let clean = lab.read(&name);
            let cells = clean.lines().filter_map(|own| own.split_once('\t'));
            let cells = cells.map(|(time, sign)| line(time.parse().unwrap(), sign));
            lab.write(&name, head.to_owned() + &cells.collect::<String>());
        }
        if !head.is_empty() {
            lab.write("data/.DS_Store", [0, 1]);
            lab.write("data/README.txt", "A crawl.");
        }
        lab.run("m.toml");
        lab.read("out/results.csv")
    });
    assert!(results[0].contains("overhead,data_overhead,") && results.iter().all_equal());
}

#[test]
fn a_download_that_was_cut_short_is_named() {
    let lab = every_layout();
    let files = [
        ("wang-zip", "wang.zip"),
        ("wang-gztar", "wang.gztar"),
        ("wang-xztar", "wang.xztar"),
        ("gzipped", "gzipped/1-1.gz"),
        ("wflib-npz", "wflib.npz"),
        ("df-lists-2", "df-lists-2/X_test_NoDef.pkl"),
        ("gtt23-lz4-hdf5", "gtt23-lz4.hdf5"),
        ("pcap", "pcap/1-1.pcap"),
        ("pcapng", "pcapng/1-1.pcapng"),
    ];
    let errors = files.map(|(layout, file)| {
        let bytes = std::fs::read(lab.path(file)).unwrap();
        lab.write(file, &bytes[..bytes.len() * 2 / 3 - 1]);
        let error = lab.run_failing(&format!("m.toml --only traces={layout}")).error().to_owned();
        (!error.contains(file)).then_some(error)
    });
    assert_eq!(errors.iter().flatten().collect_vec(), [""; 0]);
}

#[test]
fn a_pickle_is_never_executed() {
    let lab = Lab::new(ATTACK);
    lab.write("data/X_train.pkl", b"\x80\x02cos\nsystem\n(S'touch harm'\ntR.");
    lab.write("data/y_train.pkl", "(lp0\nI1\na.");
    assert_snapshot!(lab.run_failing("m.toml").error());
    assert!(!lab.path("harm").exists());
}

#[test]
fn a_published_split_is_kept_and_what_lacks_times_is_refused_by_those_that_need_them() {
    let lab = every_layout();
    let given =
        ATTACK.replace("holdout\", data = \"@traces\", test = 0.4", "given\", data = \"@traces\"");
    lab.write("m.toml", given.replace("\"data\"", "'df-lists-2'"));
    let run = lab.run_failing("m.toml");
    let stats = &run.node("split")["stats"];
    assert_eq!(["train", "validation", "test"].map(|part| &stats[part]), [4, 4, 4]);
    assert_eq!(run.error(), "it needs times, and the data has only directions");
}

#[test]
fn subpages_never_straddle_a_split_and_copies_that_do_are_reported() {
    let lab = Lab::new(ATTACK);
    for (site, page, visit) in itertools::iproduct!(0..2, 0..5, 0..3) {
        lab.write(
            &format!("data/{site}/{site}-{page}-{visit}.log"),
            format!("0,s\n{}9,r\n", site + 1),
        );
    }
    let run = lab.run("m.toml split");
    let program = "import pyarrow as pa, sys\n\
        read = lambda name: pa.ipc.open_file(f'{sys.argv[1]}/{name}.arrow').read_all().to_pylist()\n\
        pages = [{read('samples')[row]['id'][:3] for row in rows} for rows in read('problems')[0].values()]\n\
        print(sum(map(len, pages)), len(set.union(*pages)), len(pages[2]))";
    assert_eq!(lab.python(program, &run.folder("split")), "10 10 4\n");
    assert_snapshot!(run.node("split")["warnings"]);
}

#[test]
fn inspect_describes_a_crawl_and_gives_lines_that_load_it() {
    let lab = Lab::new("");
    lab.write_crawl(3, 8, 5);
    lab.write("data/0-8", "");
    lab.write("data/1-8", lab.read("data/1-0"));
    lab.write("data/2-8", "0\t1\n0.5\t-1\n0.2\t-1\n");
    let printed = lab.stdout("inspect data");
    assert_snapshot!(printed);
    assert!(!lab.path(".pipe").exists());
    let select = "[stages.kept]\nkind = 'traffic.select'\ntraces = '@traces'\nmin_cells = 4\ndrop_outliers = true";
    lab.write("m.toml", format!("{}{select}", printed.rsplit("\n\n").next().unwrap()));
    assert_eq!(lab.run("m.toml").node("kept")["stats"]["traces"], 30);
}

#[test]
fn exported_traces_load_again_as_the_same() {
    let lab = Lab::new(ATTACK);
    lab.write_crawl(3, 5, 5);
    let hash = |path: &str| {
        let printed = lab.stdout(&format!("inspect {path}"));
        printed.lines().find(|line| line.starts_with("content hash")).unwrap().to_owned()
    };
    let [original, defended] = ["traces", "defended"].map(|stage| {
        ["wang", "wflib", "maybenot"].map(|format| {
            lab.stdout(&format!("export m.toml {stage} {stage}/{format} --format {format}"));
            hash(&format!("{stage}/{format}"))
        })
    });
    assert_eq!(original, [(); 3].map(|()| hash("data")));
    assert!(defended.iter().all_equal() && defended[0] != original[0]);
    let program = "import numpy as np\n\
        npz = np.load('traces/wflib/traces.npz')\n\
        text = np.loadtxt('data/1-2')\n\
        assert np.allclose(npz['X'][7, :len(text)], text[:, 0] * text[:, 1])\n\
        assert np.sign(npz['X'][7]).tolist()[:len(text) + 1] == [*text[:, 1], 0]\n\
        print(np.bincount(npz['y']), npz['classes'])";
    assert_eq!(lab.python(program, "".as_ref()), "[5 5 5 5] ['0' '1' '2' 'unmonitored']\n");
    let refusals = ["traces data", "split new", "features new --format wang"];
    assert_snapshot!(refusals.map(|own| lab.mistakes(&format!("export m.toml {own}"))).concat());
}

#[test]
fn features_predictions_and_weights_export_whole() {
    let lab = Lab::new(ATTACK);
    lab.write_crawl(3, 5, 5);
    let exports =
        ["features npz", "features libsvm", "features arff", "model csv", "model safetensors"];
    for (stage, format) in exports.iter().filter_map(|own| own.split_once(' ')) {
        lab.stdout(&format!("export m.toml {stage} {format} --format {format}"));
    }
    let program = "import csv, sys, numpy as np, pyarrow as pa, safetensors.numpy\n\
        stored = np.array(pa.ipc.open_file(sys.argv[1] + '/features.arrow').read_all()['values'].to_pylist(), 'f4')\n\
        sparse = [[(n, np.float32(v)) for n, v in enumerate(row) if v] for row in stored]\n\
        pairs = lambda items, first, gap: [(int(n) - first, np.float32(v)) for n, v in (i.split(gap) for i in items)]\n\
        assert (np.load('npz/features.npz')['X'] == stored).all()\n\
        assert [pairs(l.split()[1:], 1, ':') for l in open('libsvm/features.libsvm')] == sparse\n\
        assert [pairs(l[1:].split(',')[:-1], 0, ' ') for l in open('arff/features.arff') if l[0] == '{'] == sparse\n\
        assert safetensors.numpy.load_file('safetensors/model-0.safetensors')\n\
        rows = list(csv.DictReader(open('csv/predictions.csv')))\n\
        assert all(float(r['p_' + r['answer']]) == max(map(float, list(r.values())[5:])) for r in rows)\n\
        print(len(rows), *rows[0])";
    let printed = lab.python(program, &lab.run("m.toml").folder("features"));
    assert_eq!(printed, "8 id class problem role answer p_0 p_1 p_2 p_unmonitored\n");
}
