//! The layers that docs/design.md describes, and the list in docs/security.md of what runs as root.

use crate::support::sources::Sources;
use std::collections::{BTreeMap, BTreeSet};

/// From the top. Those on one line do not import each other.
const LAYERS: [&[&str]; 9] = [
    &["cli", "fuzzing"],
    &["commands", "probe"],
    &["hook"],
    &["scheduler"],
    &["acquire"],
    &["pool", "device"],
    &["settings"],
    &["model"],
    &["sys", "text"],
];

fn module_of(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

fn library_files(sources: &Sources) -> impl Iterator<Item = &str> {
    sources.0.keys().map(String::as_str).filter(|file| !["lib", "main", "bin"].contains(&module_of(file)))
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let sources = Sources::read();
    let depth = |file: &str| LAYERS.iter().position(|layer| layer.contains(&module_of(file))).expect(file);
    let mut downwards = 0;
    for file in library_files(&sources) {
        for named in sources.named_by(file).into_iter().filter(|named| module_of(named) != module_of(file)) {
            assert!(depth(named) > depth(file), "{file} imports {named}");
            downwards += 1;
        }
    }
    assert!(downwards > 100, "only {downwards} imports were found");
}

#[test]
fn the_model_does_no_io() {
    let sources = Sources::read();
    for file in library_files(&sources).filter(|file| module_of(file) == "model") {
        // These are plain values.
        let values =
            ["sys::process::ProcessId", "sys::process::Pid", "sys::{open_files::FileId, process::Pid}"];
        let code = values.iter().fold(sources.code(file), |code, value| code.replace(value, ""));
        for word in [
            "sys::",
            "fs::",
            "env::",
            "std::io",
            "std::process",
            "nix::",
            "::now(",
            "say(",
            "print(",
            ".liveness(",
        ] {
            assert!(!code.contains(word), "{file} has {word}");
        }
    }
}

#[test]
fn privilege_is_looked_up_only_at_the_start() {
    let sources = Sources::read();
    let looks_it_up = |file: &&str| {
        ["Privilege::of_this_process", "uid() == 0", "geteuid"]
            .iter()
            .any(|it| sources.code(file).replace(".uid()", "").contains(it))
    };
    assert_eq!(
        Vec::from_iter(library_files(&sources).filter(looks_it_up)),
        ["cli/mod.rs", "sys/mod.rs", "sys/privilege.rs"]
    );
}

#[test]
fn no_two_types_share_a_name() {
    let (sources, mut files) = (Sources::read(), BTreeMap::<_, Vec<_>>::new());
    for file in library_files(&sources) {
        sources.types(file).into_iter().for_each(|name| files.entry(name).or_default().push(file));
    }
    assert!(files.contains_key("Ledger"));
    files.retain(|_, files| files.len() > 1);
    assert_eq!(files, BTreeMap::new());
}

/// `hook/`, every file that it names, and every file that adds methods to a type of those.
/// The probe is a program of its own.
fn roots_files(sources: &Sources) -> BTreeSet<&str> {
    let mut reached: BTreeSet<_> = library_files(sources).filter(|file| module_of(file) == "hook").collect();
    loop {
        let types: Vec<_> = reached.iter().flat_map(|file| sources.types(file)).collect();
        let extends =
            |file: &&str| types.iter().any(|name| sources.0[*file].contains(&format!("\nimpl {name} {{")));
        let named = reached.iter().flat_map(|file| sources.named_by(file));
        let more: Vec<_> = named
            .chain(library_files(sources).filter(|file| module_of(file) != "probe").filter(extends))
            .filter(|it| !reached.contains(it))
            .collect();
        if more.is_empty() {
            return reached;
        }
        reached.extend(more);
    }
}

#[test]
fn the_security_page_lists_all_that_runs_as_root() {
    let sources = Sources::read();
    let mut files = roots_files(&sources);
    files.insert("cli/mod.rs");
    let page = include_str!("../../docs/security.md");
    let section = page.split_once("## Auditing").unwrap().1.split("\n## ").next().unwrap();
    // A row of the table is a folder, and then its files.
    let mut listed = BTreeSet::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let mut names = row.split('`').skip(1).step_by(2);
        let folder = names.next().unwrap().trim_start_matches("src/");
        listed.extend(names.filter(|name| name.ends_with(".rs")).map(|name| format!("{folder}{name}")));
    }
    let missing: Vec<_> = files.iter().filter(|file| !listed.contains(**file)).collect();
    let stale: Vec<_> = listed.iter().filter(|file| !files.contains(file.as_str())).collect();
    assert!(missing.is_empty() && stale.is_empty(), "add {missing:?}, remove {stale:?}");

    let lines: usize = files.iter().map(|file| sources.0[*file].lines().count()).sum();
    let stated: usize =
        section.split_once(" lines").unwrap().0.rsplit(' ').next().unwrap().replace(',', "").parse().unwrap();
    eprintln!("{lines} lines in {} files", files.len());
    assert!(stated.abs_diff(lines) * 10 < lines, "the page says {stated} lines, and there are {lines}");
}
