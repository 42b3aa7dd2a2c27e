//! The crate's source files, and which of them each one names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// By path below `src/`, each up to its unit tests.
pub struct Sources(pub BTreeMap<String, String>);

type ItemPath = Vec<String>;

impl Sources {
    pub fn read() -> Sources {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let files =
            glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()))).unwrap();
        let read = |path: std::path::PathBuf| {
            let text = std::fs::read_to_string(&path).unwrap();
            let tests = ["\n#[cfg(test)]\nmod tests {", "\n#[cfg(test)]\npub"]
                .iter()
                .filter_map(|it| text.find(it))
                .min();
            (
                path.strip_prefix(&root).unwrap().display().to_string(),
                text[..tests.unwrap_or(text.len())].to_owned(),
            )
        };
        Sources(
            files.map(|path| read(path.unwrap())).filter(|(name, _)| !name.ends_with("tests.rs")).collect(),
        )
    }

    /// Without comments.
    pub fn code(&self, file: &str) -> String {
        self.0[file]
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    /// The types and traits that `file` declares at its top level.
    pub fn types(&self, file: &str) -> Vec<&str> {
        let declared = |line: &'_ str| {
            let mut words = line
                .split([' ', '(', '<', ';', ':'])
                .skip_while(|it| !["struct", "enum", "trait"].contains(it));
            words.nth(1).map(|name| line.find(name).unwrap()..line.find(name).unwrap() + name.len())
        };
        let lines =
            self.0[file].lines().filter(|line| line.starts_with(|first: char| first.is_ascii_lowercase()));
        lines.filter_map(|line| Some(&line[declared(line)?])).collect()
    }

    fn file_of(&self, module: &[String]) -> Option<&str> {
        let names = ["{}.rs", "{}/mod.rs"].map(|form| form.replace("{}", &module.join("/")));
        names.iter().find_map(|name| self.0.get_key_value(name)).map(|(name, _)| name.as_str())
    }

    /// The other files that `file` imports from or names in a path.
    pub fn named_by(&self, file: &str) -> BTreeSet<&str> {
        let own: ItemPath =
            file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(String::from).collect();
        let (mut imports, mut rest) = (Vec::new(), String::new());
        for statement in self.code(file).split_inclusive(';') {
            match statement.trim_start().trim_start_matches("pub ").strip_prefix("use ") {
                Some(tree) => {
                    imports.extend(expand(&tree.replace(|it: char| it.is_whitespace() || it == ';', "")))
                }
                None => rest += statement,
            }
        }
        let absolute = |path: &[String]| match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            _ => {
                let ups = path.iter().take_while(|it| *it == "super").count();
                [&own[..own.len() - ups], &path[ups..]].concat()
            }
        };
        let imports: Vec<_> = imports.iter().map(|path| absolute(path)).collect();
        let words = rest
            .split(|it: char| !(it.is_alphanumeric() || "_:".contains(it)))
            .filter(|word| word.contains("::"));
        let in_code = words.map(|word| {
            let path: ItemPath = word.split("::").map(String::from).collect();
            let import = imports.iter().find(|import| import.last() == path.first());
            import.map_or_else(|| absolute(&path), |import| [import, &path[1..]].concat())
        });
        // Importing a module names nothing in it yet.
        let items = imports.iter().filter(|path| self.file_of(path).is_none()).cloned().chain(in_code);
        let files =
            items.filter_map(|path| (1..=path.len()).rev().find_map(|length| self.file_of(&path[..length])));
        files.filter(|named| *named != file).collect()
    }
}

/// `a::{b,c::{self,d}}` as `a::b`, `a::c` and `a::c::d`.
fn expand(tree: &str) -> Vec<ItemPath> {
    let split = |path: &str| {
        path.split("::").filter(|it| !["", "self"].contains(it)).map(String::from).collect::<ItemPath>()
    };
    let Some((prefix, group)) = tree.split_once('{') else { return vec![split(tree)] };
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    let parts = group[..group.len() - 1].split(is_separator).filter(|part| !part.is_empty());
    parts.flat_map(expand).map(|path| [split(prefix), path].concat()).collect()
}
