//! What helps to write a manifest, and the limits on one.

use itertools::Itertools;

use crate::lab::{Lab, PROJECT};

#[test]
fn the_reference_page_is_current() {
    let page = Lab::new("").stdout("stages --markdown");
    let path = format!("{PROJECT}/docs/reference/stages.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "`INSTA_UPDATE=always make test` rewrites it"
    );
}

#[test]
fn the_schema_accepts_every_shipped_manifest_and_no_mistake() {
    let lab = Lab::with_pipelines();
    lab.write("schema.json", lab.stdout("schema"));
    let program = r#"
import json, pathlib, sys, tomllib, jsonschema
schema = json.load(open("schema.json"))
jsonschema.Draft7Validator.check_schema(schema)
check = jsonschema.Draft7Validator(schema)
read = lambda text: json.loads(json.dumps(tomllib.loads(text), default=str))
manifests = list(pathlib.Path(sys.argv[1]).resolve().rglob("*.toml"))
for path in manifests:
    check.validate(read(path.read_text()))
wrong = [
    "kind = 'defense.tamarow'",
    "kind = 'defense.tamaraw', pad = 1",
    "kind = 'net.df', width = 0",
    "each.a = { kind = 'net.df', schedule = 'fast' }",
    "kind = 'report', results = 'score'",
]
print(len(manifests) > 20, [check.is_valid(read("stages.s = { %s }" % keys)) for keys in wrong])
"#;
    assert_eq!(
        lab.python(program, &lab.path("pipelines")),
        "True [False, False, False, False, False]\n"
    );
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Lab::new("").stdout(&format!("completions {shell}")).contains("accept-old-code"));
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let refusal = |manifest: &str| Lab::new(manifest).mistakes("check m.toml");
    let stage = "\n[stages.s]\nkind = 'command'\nrun = 'true'\nparams.x =";
    let values = format!("{:?}", (0..2000).collect_vec());
    let sweep = format!("sweep = {{ a = {values}, b = {values} }}{stage} '${{a}} ${{b}}'");
    assert!(refusal(&sweep).contains("more than 1000000 nodes"));

    // Each variable refers nine times to the next.
    let multiplying = (0..15)
        .map(|n| format!("vars.v{n} = {:?}\n", vec![format!("${{v{}}}", n + 1); 9]))
        .join("");
    assert!(
        refusal(&format!("{multiplying}vars.v15 = 1{stage} '${{v0}}'"))
            .contains("more than 10000 references")
    );

    let lab = Lab::new("include = ['0.toml']");
    for n in 0..40 {
        lab.write(&format!("{n}.toml"), format!("include = ['{}.toml']", n + 1));
    }
    assert!(lab.mistakes("check m.toml").contains("nested more than 32 deep"));
    assert!(refusal(&"#".repeat(17 << 20)).contains("is over 16 MiB"));
}
