//! Tests that every parameter of every stage is part of the cache key.
//!
//! - A [`Kind`] is a type of stage, such as `command`, with the list of its parameters.
//! - The *cache key* is the digest under which a stage's result is stored.
//! - A *resource* is a parameter such as `threads`, which is left out of the key on purpose.
//! - An *edge* is a parameter that names another stage, whose output is an input of this one.
//!
//! If any other parameter were left out, changing it would return another experiment's result from
//! the cache. The test makes up values for each parameter from its type, so a new stage or
//! parameter needs no new test.

use itertools::Itertools;
use pipe_engine::{Kind, Param, Type};
use serde_json::{Map, Value, json};

use crate::registry::registry;

/// The parameters that must not change a key. They say where or how fast a stage runs, `after`
/// which other stages and `at` which points, and whether `pipe` records the files that a user's
/// program reads.
const RESOURCES: [&str; 7] =
    ["after", "at", "device", "threads", "memory_gb", "gpus", "record_reads"];

/// The parameters that have only one valid value. All learners share them, and SimAttack refuses
/// every value but one.
const FIXED: [&str; 2] = ["learn.simattack: scale", "learn.simattack: weighting"];

/// A `command` must have a `seed` if `random` is true, and none otherwise. So `random` cannot vary
/// while all else stays the same, and it has a test of its own.
const COMMAND_RANDOM: &str = "command: random";

const EXAMPLE_NUMBERS: [f64; 10] = [0.1, 0.2, 1.0, 2.0, 3.0, 9.0, 10.0, 100.0, 200.0, 5000.0];

/// Texts for every format that some parameter demands: dates, encodings, addresses, patterns and,
/// last, a serialised Maybenot machine. A parameter needs two values that it accepts, and a list
/// gets them from a single text.
const EXAMPLE_TEXTS: [&str; 10] = [
    "2006-05-01",
    "2006-05-02",
    "2006-05-03",
    "gbk",
    "latin1",
    "::1",
    "::2",
    "(?<site>a)",
    "(?<site>b)",
    "02eNpjYEAHjIyMMGbHZQcUGotaINFgD+cDAJbsA/s=",
];

/// The values of a stage's parameters, by name.
type Settings = Map<String, Value>;

/// Returns some distinct values of a type. A run replaces each edge and path by the digest of its
/// content before it makes the key, so here any text can stand for one.
fn example_values(ty: &Type) -> Vec<Value> {
    match ty {
        Type::Bool => vec![json!(false), json!(true)],
        Type::Number { whole, min, max } => {
            let range = min.unwrap_or(f64::MIN)..=max.unwrap_or(f64::MAX);
            let numbers = EXAMPLE_NUMBERS.into_iter().filter(|number| range.contains(number));
            if *whole {
                let integers = numbers.filter(|number| number.fract() == 0.0);
                integers.map(|number| json!(number as u64)).collect()
            } else {
                numbers.map(Value::from).collect()
            }
        }
        Type::Text => EXAMPLE_TEXTS.map(Value::from).into(),
        Type::Choice(choices) => choices.iter().map(|(word, _doc)| json!(word)).collect(),
        // An edge that gathers reads all results of a sweep. Each is a pair of its place in the
        // sweep, which is empty here, and its digest.
        Type::Edge { gather: true, .. } => vec![json!([[{}, "a"]]), json!([[{}, "b"]])],
        Type::Edge { .. } | Type::Path | Type::Any => vec![json!("a"), json!("b")],
        Type::List(item_type) => {
            // Two lengths give two distinct lists, even if only one item is valid.
            let items = example_values(item_type);
            items.iter().flat_map(|item| [json!([item]), json!([item, item])]).collect()
        }
        Type::Map(value_type) => {
            example_values(value_type).iter().map(|value| json!({ "name": value })).collect()
        }
        Type::Table(fields) => {
            // A table that spells out a default rightly gives the cache key of one that omits it.
            let spells_a_default = |table: &Settings| {
                let mut with_defaults = fields.iter().filter(|field| field.default.is_some());
                with_defaults.any(|field| table.get(&field.name) == field.default.as_ref())
            };
            let tables = single_changes(&minimal_settings(fields), fields);
            tables.into_iter().filter(|table| !spells_a_default(table)).map(Value::from).collect()
        }
    }
}

/// Returns a value for each of `params` that is required.
fn minimal_settings(params: &[Param]) -> Settings {
    let required = params.iter().filter(|param| param.required);
    required.map(|param| (param.name.clone(), example_values(&param.ty).remove(0))).collect()
}

/// Returns a copy of `base` for each example value of each of `params`.
fn single_changes(base: &Settings, params: &[Param]) -> Vec<Settings> {
    let mut all = Vec::new();
    for param in params {
        for value in example_values(&param.ty) {
            let mut changed = base.clone();
            changed.insert(param.name.clone(), value);
            all.push(changed);
        }
    }
    all
}

struct KeyCounts {
    /// How many of the example values the stage accepts.
    valid_values: usize,
    /// How many different cache keys those give.
    distinct_keys: usize,
}

/// Tries each example value of `param`, with the other parameters as in `base`.
fn count_keys(kind: &Kind, param: &Param, base: &Settings) -> KeyCounts {
    let mut variants = single_changes(base, std::slice::from_ref(param));
    // A parameter with one example, such as a choice of one word, can still be given or left out.
    if variants.len() == 1 {
        let mut without = base.clone();
        without.retain(|name, _| *name != param.name);
        variants.push(without);
    }
    let distinct_variants = variants.into_iter().map(Value::from).unique_by(Value::to_string);
    // Making a key also checks the settings, and fails if the stage does not accept them.
    let keys = distinct_variants.filter_map(|settings| kind.key(settings).ok()).collect_vec();
    KeyCounts { valid_values: keys.len(), distinct_keys: keys.iter().unique().count() }
}

/// Counts keys under the simplest settings in which `param` has two or more valid values. Some
/// parameters are valid only when one or two others are set.
fn count_keys_where_it_can_vary(kind: &Kind, param: &Param) -> Option<KeyCounts> {
    let minimal = minimal_settings(&kind.params);
    let one_change = single_changes(&minimal, &kind.params);
    let two_changes = one_change.iter().flat_map(|base| single_changes(base, &kind.params));
    let bases = [minimal].into_iter().chain(one_change.clone()).chain(two_changes);
    bases.map(|base| count_keys(kind, param, &base)).find(|counts| counts.valid_values > 1)
}

#[test]
fn every_parameter_but_the_resources_changes_the_key() {
    for kind in registry().kinds() {
        for param in &kind.params {
            let name = format!("{}: {}", kind.name, param.name);
            let is_resource = RESOURCES.contains(&param.name.as_str());
            assert_eq!(param.resource, is_resource, "{name}");
            if let Some(counts) = count_keys_where_it_can_vary(kind, param) {
                let expected = if is_resource { 1 } else { counts.valid_values };
                assert_eq!(counts.distinct_keys, expected, "{name}");
            } else {
                let is_known = FIXED.contains(&name.as_str()) || name == COMMAND_RANDOM;
                assert!(is_known, "no example gives {name} two valid values");
            }
        }
    }
}

#[test]
fn making_a_command_random_changes_its_key() {
    let registry = registry();
    let command = registry.get("command").unwrap();
    let plain = command.key(json!({ "run": ["a"] })).unwrap();
    let random = command.key(json!({ "run": ["a"], "random": true, "seed": 1 })).unwrap();
    assert_ne!(plain, random);
}
