//! The layouts of query logs and feeds.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

const LOADING: &str = "stages.log = { kind = 'queries.load', path = 'log' }";

/// One user's two searches in each layout, with the options that it needs.
pub const LAYOUTS: [(&str, &[u8]); 14] = [
    ("", b"1\tyak, \"wool\"\t2006-03-02 07:17:12\n1\tzebra\t2006-03-21 19:00:00\n"),
    ("", b"Searches\n\nTime,User ID,Query,Note\n\
          3/2/06 7:17:12 AM,1,\"yak, \"\"wool\"\"\",\"a\nb\"\n,,,\n3/21/06 7:00 PM,1,zebra,\n"),
    ("", b"user;date;time;query\r1;02/03/2006;07:17:12;\"yak, \"\"wool\"\"\"\r1;21/03/2006;19:00;zebra\r"),
    ("", b"user\tquery\ttimestamp\n1\t\"yak, \"\"wool\"\"\"\t1141283832\n1.0\tzebra\t1142967600000\n"),
    (
        "--set log.user_column=wer --set log.query_column=was \
          --set log.time_column=wann --set log.date_format=%H%M%S_%d%m%y",
        b"Wer|Was|Wann\n1|yak, \"wool\"|071712_020306\n1|zebra|190000_210306",
    ),
    ("", br#"{"uid": 1, "q": "yak, \"wool\"", "ts": "2006-03-02T08:17:12+01:00"}
{"ts": 1142967600, "q": "zebra", "uid": "1", "more": [1]}"#),
    ("", b"1\t060302071712\tyak, \"wool\" \n1\t060321190000\tzebra\n1\t060321190001\t\n"),
    ("", b"20060302071712\t1\tyak, \"wool\"\t1\t1\thttp://a\n20060321190000\t1\tzebra\t2\t1\thttp://b\n"),
    ("", br#"[{"header": "Search", "title": "Gesucht nach: zebra", "time": "2006-03-21T19:00:00.000Z",
  "titleUrl": "https://www.google.de/search?hl=de&q=%7Aebra", "products": ["Search"], "locationInfos": []},
 {"header": "Search", "title": "Visited a",
  "titleUrl": "https://www.google.com/url?q=https://www.google.a/search?q=b", "time": "2006-03-05T00:00:00Z"},
 {"header": "YouTube", "title": "Searched for a",
  "titleUrl": "https://www.youtube.com/results?search_query=a", "time": "2006-03-04T00:00:00Z"},
 {"header": "Search", "title": "Searched for yak, \"wool\"", "time": "2006-03-02T07:17:12Z"}]"#),
    ("", b"[INFO] started\n[QUERY] engine=google | mode=timed | query='yak, \"wool\"' | qpm=4.870 | \
          Thu, 02 Mar 2006 07:17:12 GMT |\n\
           [QUERY] engine=bing | mode=burst(i) | query='zebra' | qpm=Na | Tue, 21 Mar 2006 19:00:00 GMT |\n"),
    ("", br#"{"logs_tmn": [{"type": "query", "engine": "bing", "query": "zebra", "date": "19:00:00   3/21/2006"},
 {"type": "click", "query": "a"}, {"type": "query", "query": "yak, \"wool\"", "date": "07:17:12   3/2/2006"}]}"#),
    ("", concat!(r#""[{\"type\":\"query\",\"engine\":\"a\",\"query\":\"zebra\",\"date\":\"19:00:00   3/21/2006\"},"#,
        r#"{\"type\":\"query\",\"query\":\"yak, \\\"wool\\\"\",\"date\":\"07:17:12   3/2/2006\"}]""#).as_bytes()),
    ("", b"1;\"yak, \"\"wool\"\"\";2006-03-02 07:17:12\n1;zebra;2006-03-21 19:00:00\n"),
    ("", b"\"user\"\t\"query\"\t\"time\"\n\
          1\t\"yak, \"\"wool\"\"\"\t02.03.2006 07:17:12\n1\t\"zebra\"\t21.03.2006 19:00\n"),
];

const TEXTS: &str = "import pyarrow as pa, sys\n\
    rows = pa.ipc.open_file(sys.argv[1] + '/queries.arrow').read_all().to_pylist()\n\
    for row in rows: print(row['time'], ascii(row['text']))";

#[test]
fn every_layout_loads_to_the_same_queries() {
    let lab = Lab::new(LOADING);
    let runs = LAYOUTS.map(|(options, content)| {
        lab.write("log", content);
        lab.run(&format!("m.toml {options}"))
    });
    let expected = "2006-03-02 07:17:12 'yak, \"wool\"'\n2006-03-21 19:00:00 'zebra'\n";
    assert_eq!(lab.python(TEXTS, &runs[0].folder("log")), expected);
    let outputs = runs.iter().map(|run| &run.node("log")["output"]).collect_vec();
    assert!(outputs.iter().all_equal(), "{outputs:?}");
}

#[test]
fn sogous_first_log_is_dated_by_its_name_and_decoded_as_gbk() {
    let lab = Lab::new(LOADING);
    lab.write(
        "log/access_log.20080601.decode",
        b"00:00:05\t298\t[\xcc\xec\xc6\xf8+a]\t8 3\tb.cn/\n",
    );
    let expected = "2008-06-01 00:00:05 '\\u5929\\u6c14 a'\n";
    assert_eq!(lab.python(TEXTS, &lab.run("m.toml").folder("log")), expected);
    let alone = "m.toml --set log.path=log/access_log.20080601.decode";
    assert!(lab.run_failing(alone).error().contains("give its `date`"));
    assert_eq!(
        lab.python(TEXTS, &lab.run(&format!("{alone} --set log.date=2008-06-01")).folder("log")),
        expected
    );
}

#[test]
fn what_is_ambiguous_names_the_key_that_settles_it() {
    let files: [(&[u8], &str); 3] = [
        (b"user,query,time\n1,zebra,01/03/2006\n", "day_first=true"),
        (b"user,query,time\n1,z\xe9bra,2006-03-01\n", "encoding=latin1"),
        (b"who,query,time\n1,zebra,2006-03-01\n", "user_column=who"),
    ];
    let errors = files.map(|(content, key)| {
        let lab = Lab::new(LOADING);
        lab.write("log", content);
        let error = lab.run_failing("m.toml").error().to_owned();
        error
            + "\n"
            + &lab.python(TEXTS, &lab.run(&format!("m.toml --set log.{key}")).folder("log"))
    });
    assert_snapshot!(errors.concat());
}

#[test]
fn a_damaged_log_is_named_and_never_shown() {
    let files = [
        "user,query,time\n1,\"zebra,2006-03-01\n1,yak,2006-03-02\n",
        "user,query,time\n1,\"zebra,2006-03-01\n1,yak\",2006-03-02\n",
        "user,query,time\n1,zebra,13/01/2006\n1,yak,01/13/2006\n",
        "{\"user\": 1, \"query\": \"yak\", \"time\": \"2006-03-01\"}\n{\"user\": 1, \"query\": \"zebra",
        "[{\"header\": \"Search\", \"products\": [],\n\"title\": [\"zebra\"]}]",
        "zebra yak\n",
    ];
    let errors = files.map(|content| {
        let lab = Lab::new(LOADING);
        lab.write("log", content);
        lab.run_failing("m.toml").error().to_owned()
    });
    assert!(errors.iter().all(|error| !error.contains("zebra") && !error.contains("yak")));
    assert_snapshot!(errors.join("\n"));
}

#[test]
fn neither_inspect_nor_export_shows_a_word() {
    let lab = Lab::new(&format!(
        "{LOADING}\nstages.words = {{ kind = 'features.words', queries = '@log' }}"
    ));
    lab.write("log", LAYOUTS[0].1);
    assert_snapshot!(lab.stdout("inspect log"));
    lab.stdout("export m.toml words hidden --format arff");
    lab.stdout("export m.toml words shown --format arff --set words.show_words=true");
    let shows =
        ["hidden", "shown"].map(|own| lab.read(&format!("{own}/features.arff")).contains("zebra"));
    assert_eq!(shows, [false, true]);
}

pub const FEEDS: [&str; 3] = [
    "Storms Reach North Dakota\nYaks & Zebras Meet In Paris\n",
    "<?xml version='1.0'?><rss><channel><title>News Of Today</title>\
     <item><title>Storms Reach\n North Dakota</title></item>\
     <item><title><![CDATA[Yaks & Zebras]]> Meet In Paris</title></item></channel></rss>",
    "<feed xmlns='http://www.w3.org/2005/Atom'><entry><title>Storms Reach North Dakota</title></entry>\
     <entry><title type='text'>Yaks &amp; Zebras Meet In Paris</title></entry></feed>",
];

#[test]
fn rss_and_atom_give_the_decoys_that_their_headlines_do() {
    let decoys = "stages.decoys = { kind = 'obfuscate.trackmenot', queries = '@log', feed = 'feed', \
                  start = 2006-03-20, days = 2, period_s = 600 }";
    let lab = Lab::new(&format!("{LOADING}\n{decoys}"));
    lab.write("log", LAYOUTS[0].1);
    let outputs = FEEDS.iter().chain(&["Other News From Rome"]).map(|feed| {
        lab.write("feed", feed);
        lab.run("m.toml").node("decoys")["output"].clone()
    });
    assert_eq!(outputs.dedup_with_count().map(|(count, _)| count).collect_vec(), [3, 1]);
}
