//! The program away from its checkout, and a cache away from its machine.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use insta::assert_snapshot;

use crate::lab::{Lab, NOTHING, OVERHEADS, Output, Run};

/// Trains a tiny network on the crawl in `data/`, and scores it.
const NETWORK: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
split = { kind = "split.holdout", data = "@traces", test = 0.3 }
features = { kind = "features.sequence", traces = "@traces", length = 64 }
model = { kind = "net.df", features = "@features", split = "@split", width = 2, epochs = 1 }
score = { kind = "metrics.closed-world", predictions = "@model" }
"#;

/// Runs the copy of `pipe` in `bin/`, which can find no other LibTorch than one in the lab.
fn installed(lab: &Lab, words: &str) -> Output {
    let mut command = lab.command_of(&lab.path("bin/pipe"), words);
    command
        .env("PATH", "")
        .env_remove("LIBTORCH")
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .unwrap()
        .into()
}

#[test]
fn init_writes_each_experiment_whole_and_overwrites_nothing() {
    let lab = Lab::new("");
    lab.write("pipelines/lib/defenses.toml", "# Mine.");
    assert_snapshot!(
        lab.stdout("init") + &lab.stdout("init own-code") + &lab.mistakes("init opnworld")
    );
    assert_eq!(lab.read("pipelines/lib/defenses.toml"), "# Mine.");
    let listed = lab.stdout("init --list");
    assert!(listed.lines().count() > 20);
    // After the heading, each line starts with a name, or is indented and continues a description.
    let first_words = listed.lines().skip(1).filter_map(|line| line.split(' ').next());
    for name in first_words.filter(|word| !word.is_empty()) {
        let lab = Lab::new("");
        assert!(
            lab.stdout(&format!("init {name}"))
                .contains(&format!("pipe run pipelines/{name}.toml"))
        );
        let Output { code, stderr, .. } = lab.pipe(&format!("check pipelines/{name}.toml"));
        let only_lacks_a_variable = stderr.contains("--set") && !stderr.contains("cannot read");
        assert!(code == Some(0) || only_lacks_a_variable, "{stderr}");
    }
}

#[test]
fn without_the_worker_a_network_is_refused_before_anything_runs() {
    let lab = Lab::new(NETWORK);
    lab.write_crawl(2, 10, 0);
    lab.shell("install -D $0 bin/pipe");
    let output = installed(&lab, "run m.toml");
    assert_eq!(output.code, Some(2));
    assert_snapshot!(output.stderr);
    assert!(!lab.path(".pipe/v1/records").exists());
    assert_eq!(installed(&lab, "run m.toml features").code, Some(0));
    assert!(installed(&lab, "doctor").stdout.contains("FAULT: networks need the worker"));
}

#[cfg(feature = "torch")]
#[test]
fn the_worker_takes_the_pytorch_of_its_own_environment_if_that_fits() {
    let lab = Lab::new("");
    lab.shell(
        "install -D $0 bin/pipe; cp $0-torch bin; mkdir -p lib/python3.9/site-packages/torch/lib",
    );
    let doctor = |version: &str| {
        lab.write(
            "lib/python3.9/site-packages/torch/version.py",
            format!("__version__ = '{version}'"),
        );
        installed(&lab, "doctor")
    };
    let empty = doctor("2.11.0+cpu");
    assert!(
        empty.code == Some(1)
            && empty.stdout.contains("pip install --force-reinstall torch==2.11.0")
    );
    // A PyTorch of the wrong version is passed over for the one that the worker was built with.
    let other = doctor("2.4.1").stdout;
    assert!(other.contains(", precision ") && !other.contains("2.4.1"), "{other}");
}

#[cfg(feature = "torch")]
#[test]
fn a_models_record_and_output_alone_let_a_laptop_redo_the_metrics() {
    let server = Lab::new(NETWORK);
    let laptop = Lab::new(NETWORK);
    server.write_crawl(2, 10, 0);
    laptop.write_crawl(2, 10, 0);
    let run = server.run("m.toml");
    let key = run.node("model")["key"].as_str().unwrap();
    let output = run.node("model")["output"].as_str().unwrap();
    laptop.shell("install -D $0 bin/pipe");
    server.shell(&format!(
        "cp -r --parents .pipe/v1/records/{key}.json .pipe/v1/blobs/{output} {}",
        laptop.path("").display()
    ));
    let printed = installed(&laptop, "run m.toml --out out --json").stdout;
    let computed = Run(serde_json::from_str(&printed).unwrap()).ran();
    assert!(computed.contains(&"score".into()) && !computed.contains(&"model".into()), "{printed}");
    assert_eq!(laptop.read("out/results.csv"), server.read("out/results.csv"));
}

#[test]
fn a_copy_of_a_cache_is_valid_as_it_is() {
    let lab = Lab::new(OVERHEADS);
    lab.run("m.toml");
    lab.shell("cp -r .pipe copy; rm -rf .pipe");
    assert_eq!(lab.run("m.toml --cache copy").ran(), NOTHING);
}

/// Only root can act as other users. For anyone else, this test checks just the permissions.
#[test]
fn a_labs_cache_serves_each_of_its_users_whatever_their_umask() {
    let lab = Lab::new(OVERHEADS);
    lab.shell("install $0 pipe; chmod 777 .; chmod 644 m.toml; mkdir -m 2770 shared");
    let folder = lab.path("shared").metadata().unwrap();
    let as_user = |user: u32, words: &str| {
        let mut command = lab.command_of("sh".as_ref(), "-c");
        command.arg(format!("umask 077; ./pipe {words} --cache shared"));
        if folder.uid() == 0 {
            command.uid(user).gid(folder.gid());
        }
        let output = Output::from(command.output().unwrap());
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        output.stdout
    };
    as_user(60_001, "run m.toml --out first");
    assert!(
        as_user(60_002, "run m.toml --out second --set defense.tamaraw.pad_multiple=7")
            .contains("3 ran, 3 cached")
    );
    // The group has full access to every folder, and others have none to anything.
    lab.shell(r#"[ -z "$(find shared -type d ! -perm -2070 -o -perm -0001)" ]"#);
    assert!(as_user(60_002, "cache gc --max-size 0").contains("kept 0 outputs"));
}
